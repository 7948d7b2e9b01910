"""Reward models: how a turn becomes input, the network, training and probes."""
