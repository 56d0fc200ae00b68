"""The gRPC API by which OLM reads a catalog, as `opm serve` offers it.

`server.py` serves a catalog, and `client.py` reads one. `schema.py` is the protocol, and
`bundles.py` converts its Bundle message. `catalog_sources.py` reads a cluster's CatalogSource.
"""
