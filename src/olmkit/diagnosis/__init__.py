"""Why an install is stuck.

`collect` takes a `Snapshot` of a cluster and `dump` reads one from files. The pure functions in
`rules` find `Cause`s in it, and `diagnose` keeps the roots. `wait` does all that while it waits.
"""
