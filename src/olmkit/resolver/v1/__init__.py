"""OLM v1's resolver, which picks one bundle for one ClusterExtension and needs no solver.

Start at `resolve.py`. `ranges.py` is the dialect of an extension's `version`, and `offline.py`
resolves from files.
"""
