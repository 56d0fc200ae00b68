"""The checks of `catalog diff`: what a new release of a catalog does to the users of the old one.

Start at `diff.py`. `upgrades.py` follows each installed version, and `content.py` compares the
bundles that both catalogs have.
"""
