"""Keeping credentials out of whatever is made to be shared."""
