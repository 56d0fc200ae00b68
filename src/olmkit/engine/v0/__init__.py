"""The controllers of OLM v0's API, with a package for each kind.

An install passes through `catalogs`, `subscriptions`, `plans` and `csvs` in that order, and
`groups` decides which namespaces it serves. `setup.py` installs the CRDs.
"""
