"""The `rewardlab` command: its arguments, and running notebooks."""
