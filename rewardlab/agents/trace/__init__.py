"""The trace kind: a sparse linear model over what each step did."""
