"""The neural kind: an encoder reads each turn, and a head gives its reward."""
