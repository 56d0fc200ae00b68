"""Whether a CRD may replace another, by the rules that OLM applies. It reads v1 and v1beta1.

The messages are upstream's, so that one diagnosis fits both OLMs.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from olmkit.api import crd_schema
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

_FAULTS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Objection:
    message: str
    blocking: bool = True
    """False where OLM only warns, because it trusts the new CRD's conversion webhook."""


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


def served_kinds(crd: Object) -> list[Kind]:
    """The CRD's kind in each served version, the storage version first: it needs no conversion."""
    group, names = dig(crd, "spec", "group"), dig(crd, "spec", "names", default={})
    namespaced = dig(crd, "spec", "scope") != "Cluster"
    return [
        Kind(f"{group}/{name}", names.get("kind", ""), names.get("plural", ""), namespaced)
        for name, version in sorted(versions(crd).items(), key=lambda v: not v[1].get("storage"))
        if version.get("served")
    ]


def dropped_versions(old: Object, new: Object) -> list[str]:
    """Stored versions that `new` lacks. A CRD from a file has stored only its storage version."""
    stored = dig(old, "status", "storedVersions") or [
        name for name, version in versions(old).items() if version.get("storage")
    ]
    return [name for name in stored if name not in versions(new)]


def kinds_to_check(old: Object, new: Object) -> list[Kind]:
    """What to list for `objections`: the kind, in every version that both CRDs serve."""
    kept = {kind.api_version for kind in served_kinds(new)}
    return [kind for kind in served_kinds(old) if kind.api_version in kept]


def objections(
    old: Object, new: Object, resources: Mapping[Kind, Iterable[Object]]
) -> Iterator[Objection]:
    """Why `new` cannot replace `old`, given the existing resources of `kinds_to_check`."""
    name = name_of(new)
    for kind, items in resources.items():
        version = kind.api_version.rpartition("/")[2]
        check = crd_schema.checker(schema_of(new, version))
        # What a conversion webhook returns may not fit the old schema either. That is a fault of
        # the webhook, or of a sandbox's stand-in for it, and says nothing about the new CRD.
        known = crd_schema.checker(schema_of(old, version) if converts(old) else {})
        for item in items:
            if faults := [it for it in check(item) if it not in known(item)][:_FAULTS_SHOWN]:
                where = "/".join(filter(None, (namespace_of(item), name_of(item))))
                yield Objection(
                    f'error validating existing CRs against new CRD\'s schema for "{name}": '
                    f'error validating {kind.api_version}, Kind={kind.name} "{where}": '
                    f"updated validation is too restrictive: {'; '.join(faults)}",
                    blocking=not converts(new),
                )
    for dropped in dropped_versions(old, new):
        yield Objection(
            f'risk of data loss updating "{name}": new CRD removes version {dropped} '
            "that is listed as a stored version on the existing CRD"
        )
