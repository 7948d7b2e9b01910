"""Why does the agent fail? Blame, causes, findings, tasks and versions. It needs no model."""
