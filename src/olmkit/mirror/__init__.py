"""Carrying a part of a catalog, with its images, to a site that has no route to its registries.

Start with `filter.py`, which decides what is carried.
"""
