"""Installing, upgrading and removing operators on a cluster.

`installer` is the interface that `olmkit test` and the pytest plugin use, and `v0` and `v1`
implement it and the commands for each OLM. `generations` chooses between the two. `publish` serves
a bundle folder as a catalog, `preflight` checks that an install loses nothing, and `locate` gives a
finding the file and line that it is about.
"""
