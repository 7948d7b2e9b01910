"""Reward models: training, splits, the model and the network."""
