"""Statistics, plots and the explorer. Nothing here imports torch."""
