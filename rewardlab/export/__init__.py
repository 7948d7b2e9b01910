"""Rewards out: returns, advantages, and what trainers call."""
