"""Whether RBAC rules allow what another rule does, as Kubernetes decides it for escalation."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from olmkit.objects import Object


class Right(NamedTuple):
    """One verb on one thing. A `*` here is covered only by a `*`."""

    verb: str
    group: str = ""
    resource: str = ""
    name: str | None = None
    """None means every object of the resource."""
    url: str | None = None
    """A non-resource URL, in place of a group and a resource."""

    def as_rule(self) -> Object:
        if self.url is not None:
            return {"verbs": [self.verb], "nonResourceURLs": [self.url]}
        rule = {"verbs": [self.verb], "apiGroups": [self.group], "resources": [self.resource]}
        return rule if self.name is None else rule | {"resourceNames": [self.name]}


def policy_rule(verbs: str, group: str, resource: str, name: str = "") -> Object:
    """A rule for some space-separated verbs on a resource, or with `name` on one object."""
    rule = {"verbs": verbs.split(), "apiGroups": [group], "resources": [resource]}
    return rule | {"resourceNames": [name]} if name else rule


def covers(held: Sequence[Object], rule: Object) -> bool:
    """Whether the rules held allow every request that `rule` does."""
    return not any(uncovered(held, rule))


def uncovered(held: Sequence[Object], rule: Object) -> Iterator[Right]:
    """The rights of `rule` that none of the rules held gives."""
    if rule not in held:
        yield from (it for it in rights(rule) if not any(gives(own, it) for own in held))


def rights(rule: Object) -> Iterator[Right]:
    verbs = _listed(rule, "verbs")
    names: Sequence[str | None] = _listed(rule, "resourceNames") or (None,)
    things = product(_listed(rule, "apiGroups"), _listed(rule, "resources"), names)
    for (group, resource, name), verb in product(things, verbs):
        yield Right(verb, group, resource, name)
    for url, verb in product(_listed(rule, "nonResourceURLs"), verbs):
        yield Right(verb, url=url)


def gives(rule: Object, right: Right) -> bool:
    names = rule.get("resourceNames")
    if not _has(rule, "verbs", right.verb) or (names and right.name not in names):
        return False
    if right.url is not None:
        return any(
            right.url == url or (url.endswith("*") and right.url.startswith(url.rstrip("*")))
            for url in _listed(rule, "nonResourceURLs")
        )
    _, slash, subresource = right.resource.partition("/")
    resources = (right.resource, f"*/{subresource}") if slash else (right.resource,)
    return _has(rule, "apiGroups", right.group) and _has(rule, "resources", *resources)


def _has(rule: Object, field: str, *values: str) -> bool:
    listed = _listed(rule, field)
    return "*" in listed or any(value in listed for value in values)


def _listed(rule: Object, field: str) -> list[str]:
    """Go reads a null item as the empty string, which is how some write the core group."""
    return [item or "" for item in rule.get(field) or ()]
