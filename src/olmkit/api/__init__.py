"""OLM's API: its kinds, labels and rules, with no I/O."""
