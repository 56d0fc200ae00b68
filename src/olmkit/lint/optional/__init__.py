"""The rules that run only when `--select-optional` chooses their suite."""
