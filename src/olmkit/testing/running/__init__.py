"""Judging an operator whose code runs, in real pods or as a local process.

Start with `operator`, which `testing.pods` and `testing.local` implement. `audit` finds the rules
that its CSV lacks, and `history` tells from its `reports` whether it has reconciled an example.
"""
