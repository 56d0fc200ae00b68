"""Whether one CRD can replace another, and what users would lose by it.

`objections` are the checks that OLM makes, with upstream's messages, so that one diagnosis fits
both OLMs. `narrowings` and `pruned_fields` find harm that OLM does not check for.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from olmkit.api.crd import (
    converts,
    prunes,
    pruning,
    schema_of,
    served_kinds,
    storage_version,
    stored_versions,
    validation,
    versions,
)
from olmkit.api.crd.schema_diff import Change, changes
from olmkit.objects import Kind, Object, dig, name_of, namespace_of
from olmkit.yamlio.shapes import dotted

_FAULTS_SHOWN = 5
_IMMUTABLE = {("spec", "scope"): "Namespaced", ("spec", "names", "kind"): ""}


@dataclass(frozen=True, slots=True)
class Objection:
    message: str
    blocking: bool = True
    """False where OLM only warns, because it trusts the new CRD's conversion webhook."""
    version: str = ""
    """The version in which a resource does not fit."""


def dropped_versions(old: Object, new: Object) -> list[str]:
    """Stored versions that `new` lacks."""
    return [name for name in stored_versions(old) if name not in versions(new)]


def immutable_changes(old: Object, new: Object) -> Iterator[Change]:
    """Changes that the API server refuses once the CRD is established."""
    for path, default in _IMMUTABLE.items():
        was, now = (dig(crd, *path) or default for crd in (old, new))
        if was != now:
            yield Change(path, f"{dotted(path)} changes from {was} to {now}, but is immutable")


def is_same_api(old: Object, new: Object) -> bool:
    """Whether both serve and store the same versions, with the same schemas."""

    def api(crd: Object) -> object:
        return prunes(crd), {
            name: (bool(it.get("served")), bool(it.get("storage")), schema_of(crd, name))
            for name, it in versions(crd).items()
        }

    return api(old) == api(new)


def schema_changes(old: Object, new: Object, version: str) -> list[Change]:
    """What the new schema of one version accepts or keeps less of."""
    was = schema_of(old, version)
    if prunes(new) and not prunes(old):
        was = was | {pruning.PRESERVE: True}
    return list(changes(was, schema_of(new, version) or None, prunes=prunes(new)))


def narrowings(old: Object, new: Object) -> Iterator[str]:
    """All that a user of `old` could do, and no longer can under `new`."""
    kept = {kind.version for kind in served_kinds(new)}
    for version in (kind.version for kind in served_kinds(old)):
        if version not in kept:
            yield f"{version} is no longer served"
            continue
        for change in schema_changes(old, new, version):
            yield f"{version} {'loses ' if change.is_removal else ''}{change.text}"
    was, now = storage_version(old), storage_version(new)
    if was != now and not converts(new):
        found = changes(schema_of(old, was), schema_of(new, now) or None, prunes=prunes(new))
        yield from (f"{now}, now stored, lacks {it.text}" for it in found if it.is_removal)


def kinds_to_check(old: Object, new: Object) -> list[Kind]:
    """What to list for `objections`: the kind, in every version that both CRDs serve."""
    kept = {kind.api_version for kind in served_kinds(new)}
    return [kind for kind in served_kinds(old) if kind.api_version in kept]


def kinds_to_read(old: Object, new: Object) -> list[Kind]:
    """What to list for both `objections` and `pruned_fields`."""
    return list(dict.fromkeys([*served_kinds(old)[:1], *kinds_to_check(old, new)]))


def objections(
    old: Object, new: Object, resources: Mapping[Kind, Iterable[Object]]
) -> Iterator[Objection]:
    """Why `new` cannot replace `old`, given the existing resources of `kinds_to_check`."""
    name = name_of(new)
    for kind in kinds_to_check(old, new):
        version = kind.version
        check = validation.checker(schema_of(new, version), bounds=True)
        # What a conversion webhook returns may not fit the old schema either. That is a fault of
        # the webhook, or of a sandbox's stand-in for it, and says nothing about the new CRD.
        known = validation.checker(schema_of(old, version) if converts(old) else {})
        for item in resources.get(kind, ()):
            if faults := [it for it in check(item) if it not in known(item)][:_FAULTS_SHOWN]:
                where = "/".join(filter(None, (namespace_of(item), name_of(item))))
                yield Objection(
                    f'error validating existing CRs against new CRD\'s schema for "{name}": '
                    f'error validating {kind.api_version}, Kind={kind.name} "{where}": '
                    f"updated validation is too restrictive: {'; '.join(faults)}",
                    blocking=not converts(new),
                    version=version,
                )
    for dropped in dropped_versions(old, new):
        yield Objection(
            f'risk of data loss updating "{name}": new CRD removes version {dropped} '
            "that is listed as a stored version on the existing CRD"
        )


def pruned_fields(
    old: Object, new: Object, resources: Mapping[Kind, Iterable[Object]], *, has_webhook: bool
) -> Iterator[tuple[Object, list[str]]]:
    """The resources that would lose fields, each with those fields.

    The API server prunes a resource as it reads it, by the version in which it is stored, and as
    it writes it, by the storage version. `has_webhook` says that a webhook converts in between.
    """
    if not prunes(new) or is_same_api(old, new):
        return
    lost: dict[tuple[str, str], tuple[Object, dict[str, None]]] = {}
    for index, (kind, items) in enumerate(resources.items()):
        version = kind.version
        targets = {version} & set(stored_versions(old))
        if index == 0 and not has_webhook:
            targets.add(storage_version(new))
        for item in items:
            for target in sorted(targets & versions(new).keys()):
                for field in _pruned(item, schema_of(old, version), schema_of(new, target)):
                    key = namespace_of(item), name_of(item)
                    lost.setdefault(key, (item, {}))[1][field] = None
    yield from ((item, list(fields)) for item, fields in lost.values())


def _pruned(resource: Object, old: Object, new: Object) -> Iterator[str]:
    for path, value in pruning.store(resource, new, is_resource=True).pruned.items():
        field: Any = old
        for step in path:
            named = dig(field, "items") if isinstance(step, int) else dig(field, "properties", step)
            field = named or dig(field, "additionalProperties")
        if not _is_default(value, field if isinstance(field, dict) else {}):
            yield dotted(path)


def _is_default(value: Any, schema: Object) -> bool:
    """Whether the old schema would fill in this very value again, so that nothing is lost."""
    default = schema.get("default")
    if default is None:
        return value is None
    return bool(value == pruning.store(default, schema, is_resource=False).value)
