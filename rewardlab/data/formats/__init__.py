"""One reader or writer for each file format, and the choice among them."""
