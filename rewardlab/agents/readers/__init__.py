"""A module for each producer of agents' logs."""
