"""Kubernetes objects as plain dicts, which keep the fields that olmkit does not know."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]

_SELECTOR_TERM = (
    r"\s*(?P<absent>!?)\s*(?P<key>[\w./-]++)\s*"
    r"(?:(?P<sign>==?|!=)\s*(?P<value>[\w./-]*)|(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?\s*"
)


@dataclass(frozen=True, slots=True)
class Kind:
    """A type of object, with all that is needed to address it."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def resource(self) -> str:
        """The name that kubectl takes, which is also the name of a custom kind's CRD."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def matches(self, obj: Object) -> bool:
        """Whether the object is of this kind, in any version."""
        return obj.get("kind") == self.name and group_of(obj.get("apiVersion") or "") == self.group

    def new(
        self,
        name: str,
        namespace: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> Object:
        """An object of this kind with the given top-level fields."""
        scope = {"namespace": namespace} if namespace and self.namespaced else {}
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": {"name": name, **scope, **(metadata or {})},
            **fields,
        }


class Ref(str):
    """A reference to an object. It is the string `Kind/namespace/name`, as users get it.

    The namespace is empty for a cluster-scoped kind.
    """

    kind: str
    namespace: str
    name: str

    @classmethod
    def to(cls, kind: str, name: str, namespace: str = "") -> "Ref":
        reference = cls(f"{kind}/{namespace}/{name}")
        reference.kind, reference.namespace, reference.name = kind, namespace, name
        return reference


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """The value at a path of keys, or `default` where the path ends early or holds null."""
    for key in path:
        if not isinstance(value, dict):
            return default
        value = value.get(key)
    return default if value is None else value


def name_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "name", default=""))


def namespace_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "namespace", default=""))


def uid_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "uid", default=""))


def labels_of(obj: Object) -> dict[str, str]:
    return dig(obj, "metadata", "labels") or {}


def annotations_of(obj: Object) -> dict[str, str]:
    return dig(obj, "metadata", "annotations") or {}


def owners_of(obj: Object | None) -> list[Object]:
    """The object's `ownerReferences`."""
    return dig(obj, "metadata", "ownerReferences") or []


def is_dependent(obj: Object, owners: Collection[str]) -> bool:
    """Whether the garbage collector will take the object once the owners with these uids go."""
    references = owners_of(obj)
    return bool(references) and all(reference["uid"] in owners for reference in references)


def ref(obj: Object) -> Ref:
    return Ref.to(obj.get("kind", ""), name_of(obj), namespace_of(obj))


def is_terminating(obj: Object) -> bool:
    return dig(obj, "metadata", "deletionTimestamp") is not None


def condition(obj: Object, type_: str) -> Object:
    """The status condition of that type, or an empty dict."""
    conditions = dig(obj, "status", "conditions", default=())
    return next((item for item in conditions if item.get("type") == type_), {})


def condition_holds(obj: Object, type_: str) -> bool:
    return condition(obj, type_).get("status") == "True"


def owner_reference(owner: Object, *, controller: bool = False) -> Object:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": uid_of(owner),
        "controller": controller,
        "blockOwnerDeletion": False,
    }


def timestamp(moment: datetime | None = None) -> str:
    """A moment, by default this one, as Kubernetes writes it."""
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    """Whether a LabelSelector matches. An empty one matches everything."""
    if any(labels.get(key) != value for key, value in (selector.get("matchLabels") or {}).items()):
        return False
    for term in selector.get("matchExpressions") or ():
        present = term.get("key") in labels
        listed = present and labels[term["key"]] in (term.get("values") or ())
        outcomes = {
            "In": listed,
            "NotIn": not listed,
            "Exists": present,
            "DoesNotExist": not present,
        }
        if not outcomes.get(term.get("operator")):
            return False
    return True


def parse_selector(text: str) -> Object:
    """A label or field selector in kubectl's syntax, as a LabelSelector. It raises ValueError."""
    terms = re.split(r",(?![^()]*\))", text) if text.strip() else []
    return {"matchExpressions": list(map(_parse_term, terms))}


def _parse_term(term: str) -> Object:
    match = re.fullmatch(_SELECTOR_TERM, term)
    if not match or (match["absent"] and (match["sign"] or match["set"])):
        raise ValueError(f"{term!r} is not a label selector")
    if not (match["sign"] or match["set"]):
        return {"key": match["key"], "operator": "DoesNotExist" if match["absent"] else "Exists"}
    excludes = match["sign"] == "!=" or match["set"] == "notin"
    values = [value.strip() for value in (match["value"] or match["values"] or "").split(",")]
    return {"key": match["key"], "operator": "NotIn" if excludes else "In", "values": values}
