"""Reading a CustomResourceDefinition, in v1 or v1beta1.

`validation` and `pruning` apply a CRD's schema to a resource as the API server does.
`schema_diff` compares two schemas, and `compatibility` two CRDs.
"""

from olmkit.objects import Kind, Object, dig


def versions(crd: Object) -> dict[str, Object]:
    """The versions by name, each in v1's shape: `served`, `storage` and `schema`."""
    spec = crd.get("spec") or {}
    listed = spec.get("versions") or []
    if not listed and spec.get("version"):
        listed = [{"name": spec["version"], "served": True, "storage": True}]
    shared = {"schema": spec["validation"]} if spec.get("validation") else {}
    return {str(version.get("name")): version | shared for version in listed}


def schema_of(crd: Object, version: str) -> Object:
    return dig(versions(crd).get(version), "schema", "openAPIV3Schema") or {}


def converts(crd: Object) -> bool:
    """Whether the CRD itself names a conversion webhook."""
    return bool(dig(crd, "spec", "conversion", "strategy") == "Webhook")


def prunes(crd: Object) -> bool:
    """Whether the API server drops the fields that the schema does not name."""
    is_beta = str(crd.get("apiVersion")).endswith("/v1beta1")
    return not dig(crd, "spec", "preserveUnknownFields", default=is_beta)


def storage_version(crd: Object) -> str:
    return next((name for name, version in versions(crd).items() if version.get("storage")), "")


def served_kinds(crd: Object) -> list[Kind]:
    """The CRD's kind in each served version, the storage version first: it needs no conversion."""
    group, names = dig(crd, "spec", "group"), dig(crd, "spec", "names", default={})
    namespaced = dig(crd, "spec", "scope") != "Cluster"
    return [
        Kind(f"{group}/{name}", names.get("kind", ""), names.get("plural", ""), namespaced)
        for name, version in sorted(versions(crd).items(), key=lambda v: not v[1].get("storage"))
        if version.get("served")
    ]


def stored_versions(crd: Object) -> list[str]:
    """A CRD from a file has stored only its storage version."""
    return dig(crd, "status", "storedVersions") or list(filter(None, [storage_version(crd)]))
