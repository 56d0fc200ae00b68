"""Carrying a part of a catalog, with its images, to a site that has no route to its registries.

Start with `filter.py`, which decides what is carried, and `run.py`, which is `olmkit mirror`.

`sources` and `imageset` read what is asked for. `catalogs` decides each catalog, with `merging` and
`catalog_image`, and `needs` finds its images. `names` says where they go, `record` describes a
mirror's folder, and `resources` writes what a cluster needs.
"""
