"""What every training loop shares: hardware, steps, checkpoints, weights, and the loop of policies."""
