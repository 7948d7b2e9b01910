"""The default model: a turn's reward is rₜ = w·φₜ, and only the features φ differ between its kinds.

In reading order: `reader`, then `ledger` or `chat`, `design`, `fitting`, `regression`.
"""
