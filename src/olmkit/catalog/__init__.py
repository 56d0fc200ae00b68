"""File-based catalogs, as opm reads and writes them.

A catalog is a stream of JSON objects that opm calls blobs: packages, channels and bundles. Start
with `model.Catalog`, which indexes them, and `load.sources.open_catalog`, which reads one from any
source. `render/` makes blobs of bundles, `validate/` checks them, and `edit/` changes a catalog's
folder. `image` and `configmaps` are the two forms in which a cluster gets a catalog, and
`channel_graph` prepares a channel for drawing.
"""
