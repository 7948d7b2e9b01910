"""Numbers about a reward. Nothing here needs torch or draws."""
