"""The part for agents' logs: their readers, their steps, their kind of model, and their diagnosis."""
