"""What an operator brings and may do, read from its bundle before anything is installed.

Start at `view.py`. `rights.py` and `webhooks.py` work out what holds in which namespaces,
`dangers.py` picks what to read first, and `sources.py` finds the bundle that a user names.
"""
