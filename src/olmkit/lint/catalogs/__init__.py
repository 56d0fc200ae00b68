"""The checks of `catalog diff`: what a new release of a catalog does to the users of the old one.

Start at `diff.py`. `upgrades.py` follows each installed version, `dependencies.py` looks for what
the bundles on its way require, and `content.py` compares the bundles that both catalogs have.
"""
