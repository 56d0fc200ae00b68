"""Making a bundle from plain manifests, as `operator-sdk generate bundle` does.

Start at `bundle.py`. It returns the files as a `Generated`, which `plan.py` writes atomically.
"""
