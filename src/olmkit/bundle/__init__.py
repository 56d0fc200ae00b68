"""Operator bundles and packages on disk.

Start at `model.py`, which defines a `Bundle`. `layout.py` tells what a folder holds, `load.py`
reads one bundle, and `package.py` reads all the versions of an operator; each uses only those
before it. `image.py` pulls and pushes bundle images, and `generate/` and `scaffold/` write bundles.
"""
