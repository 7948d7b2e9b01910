"""One description of each step, which rewards, findings, blame and probes all read."""
