"""The built-in OLM: controllers for OLM's API that run in olmkit's own process.

Start at `v0/run.py` or `v1/run.py`, which list the watches and the controllers. `runtime/` is the
cache and the work queue, and `packageserver.py` v0's PackageManifest API. `standalone.py` runs the
engine against a cluster of the user's, as `olmkit engine`.
"""
