"""Serving a bundle on a cluster as a catalog, with no image to push."""
