"""Is the reward right? Nothing here needs torch or draws."""
