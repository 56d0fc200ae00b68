"""The checks of `bundle validate` and `bundle diff`, which need no cluster.

Start at `validate.py` or `diff.py`. A rule is a function that takes a `Subject` and yields
findings. Those in `rules/` always run, those in `optional/` run on request, and those in `diff.py`
compare two bundles. `apiserver/` repeats the API server's own validation for them.
`package/` has the rules about a package folder as a whole.
"""
