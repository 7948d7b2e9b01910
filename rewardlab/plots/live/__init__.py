"""The live cell: `trials` refits and judges, `picture` draws, and `controls` is the widget."""
