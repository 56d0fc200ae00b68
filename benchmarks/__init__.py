"""olmkit's speed, beside the tools that it replaces. Run `python -m benchmarks`."""
