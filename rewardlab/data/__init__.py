"""The shapes that all data takes, and the files that it comes from."""
