"""Images and the registries that hold them, with no container engine.

`image` pulls and pushes an image's files. Below it, `registry` moves manifests as bytes and blobs
as streams, `transport` authenticates, and `connection` does HTTP and TLS. They behave as
containers/image does, which is the client of opm, podman and skopeo.

`layout` reads and writes images on disk. It and `layers` read tar files through `archives`.

`copying` copies whole images, whose parts `manifests` finds, between registries and a `folder`.
`lookup` asks about many images at once.
"""
