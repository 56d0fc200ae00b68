"""Explains why an operator's install or upgrade is stuck.

`snapshot` reads a cluster or a dump. `cluster` links its objects, from each Subscription to its
pods. The pure functions in `rules` find `Cause`s there, and `diagnose` reports the root causes.
`v1` has the links and rules of OLM v1, and `migration` says which operators could move there.
Start at `diagnose.py`, or at `rules/__init__.py` to add a rule.
"""
