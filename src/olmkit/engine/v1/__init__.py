"""The controllers for OLM v1's API, which stand in for catalogd and operator-controller.

Start at `run.py`. `extensions.py` takes a ClusterExtension from resolution to its status, and
`apply.py` writes its objects as Helm does upstream.

A client can hand this engine a folder with no registry:

1. Render the folder as catalog blobs whose bundles hold their manifests as `olm.bundle.object`.
2. Call `catalog.configmaps.pack(blobs, NAME, v1.NAMESPACE)`, and create the ConfigMaps.
3. Apply the ClusterCatalog NAME with the annotations that `pack` returns. Its image must be a valid
   reference, such as `olmkit.invalid/NAME:TAG`, but is never pulled. If the tag changes with the
   content, the `observedGeneration` of the condition Serving tells when the new content is served.

The label `olmkit.engine` on the namespace `olmv1-system` and on the two CRDs marks this engine.
"""
