"""The shapes that all data takes, and pure functions on them."""
