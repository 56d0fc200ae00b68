"""Images and the registries that hold them, with no container engine.

`image` pulls and pushes an image's files. Below it, `registry` moves manifests as bytes and blobs
as streams, and `transport` does HTTP, TLS and authentication.
"""
