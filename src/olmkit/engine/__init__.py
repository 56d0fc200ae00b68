"""The built-in OLM: controllers for OLM's API that run in olmkit's own process.

Start at `run.py`, which lists the watches and the controllers. `runtime/` is the cache and the work
queue, `v0/` the controllers, and `packageserver.py` the PackageManifest API. `standalone.py` runs
them against a cluster of the user's, as `olmkit engine`.
"""
