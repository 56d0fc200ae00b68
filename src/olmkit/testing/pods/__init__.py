"""Operators in real pods, on a sandbox or on a cluster that the user named.

Start with `operator`, which waits for the pods of a `workload` while a `guard` watches them for
failures. `faults` says which of those can heal, and `probes` finds the probes that can never pass.
`operands` judges the pods that the operator creates.
"""
