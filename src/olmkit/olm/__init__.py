"""Installing, upgrading, checking and uninstalling OLM itself.

The commands are in `install.converge`, `status` and `uninstall.remove`. Each reads the cluster
into an `Installation`, decides in pure functions, and then writes. None relies on how far an
earlier run came, so any of them can follow an interruption of any other.

The same code serves OLM v0 and v1. An `inventory.Generation` names the objects of each, and
what only v1 needs is in `v1`.
"""
