"""The lifecycle of OLM itself: install, upgrade, status and uninstall.

Each operation surveys the cluster, decides in pure functions, and then writes. None relies on how
far an earlier run came, so any of them can follow an interruption of any other.
"""
