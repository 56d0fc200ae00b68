"""The labels and annotations by which olmkit knows its own work on a cluster."""

from olmkit.api import keys

PACKAGE = "olmkit.package"
"""A label on what was made for one package: its Subscription, and its catalog's objects."""
MANAGED = "olmkit.managed"
"""A label on an OperatorGroup or Namespace that olmkit made, which packages may share."""
SERVER = "olmkit.catalog-server"
"""A label that ties a catalog's Service to its pods."""
POD_OPTIONS = "olmkit.catalog-pod"
"""A CatalogSource's annotation: how its pod was run, so that an upgrade runs the next alike."""
DIGEST = "olmkit.bundle-digest"
"""A CSV's annotation: the content of the bundle that it came from."""
ORIGIN = "olmkit.origin"
"""A Subscription's annotation: the `namespace/name` of the catalog that olmkit took it from."""
PINNED = keys.PINNED
"""A Subscription's annotation: no plan of another operator may move this one."""
LEFT_BY = "olmkit.left-by"
"""The prefix of a label on a CRD or a shared object that outlived its operator."""
ENGINE = "olmkit.engine"
"""The built-in OLM's annotation on its OLMConfig."""
