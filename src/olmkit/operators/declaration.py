"""Operators as the objects that declare them, in the form in which Git should hold them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit.api import keys, kinds, v1
from olmkit.api import subscription as subs
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import CONFIG_MAP, NAMESPACE
from olmkit.objects import Object, annotations_of, labels_of, name_of, namespace_of, ref
from olmkit.operators.catalog_image import CREATED_FOR
from olmkit.operators.removed_config import is_credential

_FIRST = (NAMESPACE, CONFIG_MAP, kinds.CATALOG_SOURCE, v1.CLUSTER_CATALOG, kinds.OPERATOR_GROUP)
_LAST = (kinds.SUBSCRIPTION, v1.CLUSTER_EXTENSION)
_WRITTEN_BY_CONTROLLERS = (
    keys.COMPONENT_PREFIX,
    keys.GENERATED_BY,
    keys.GROUP_LABEL_PREFIX,
    keys.LAST_APPLIED,
    keys.MANAGED,
    keys.PROVIDED_APIS,
    v1.METADATA_NAME,
    CREATED_FOR,
    "kubernetes.io/metadata.name",
    "openshift.io/sa.scc.",
    "olmkit.digest",
)
"""The starts of the labels and annotations that hold a cluster's state, and nobody's wish."""


@dataclass(slots=True)
class Declaration:
    """Objects to apply, and what else is needed for them to give the same install."""

    findings: list[Finding] = field(default_factory=list)
    _objects: dict[str, Object] = field(default_factory=dict, repr=False)

    @property
    def objects(self) -> list[Object]:
        """In an order in which they can be applied."""

        def position(obj: Object) -> int:
            first = (index for index, kind in enumerate(_FIRST) if kind.matches(obj))
            return next(first, len(_FIRST) + any(kind.matches(obj) for kind in _LAST))

        return sorted(self._objects.values(), key=position)

    def add(self, *objects: Object, keep: Collection[str] = ()) -> None:
        """`keep` names annotations that are usually a controller's, but here a person's."""
        for obj in objects:
            if ref(obj) not in self._objects:
                self._objects[ref(obj)] = _cleaned(obj, keep)
                self.findings += _credentials(obj)

    async def add_namespaces(self, client: Client, names: Iterable[str]) -> None:
        """Each keeps its labels, or `kubectl apply` could remove its Pod Security level."""
        for name in dict.fromkeys(names):
            if name != "default" and not name.startswith("kube-"):  # every cluster has these
                with suppress(ForbiddenError):  # whoever may not read it may not apply it either
                    self.add(await client.get(NAMESPACE, name) or NAMESPACE.new(name))

    def needs(self, obj: Object, what: str) -> None:
        """Record that the object refers to something that is not among the objects."""
        message = f"{obj['kind']} {name_of(obj)} needs {what}, which is not among these objects"
        fix = "On another cluster, create that first."
        self.findings.append(Finding("object-not-declared", "info", message, ref(obj), fix=fix))

    def leaves_out(self, obj: Object, package: str, reason: str) -> None:
        fix = "Publish it in a catalog image, and install it with `olmkit install --catalog IMAGE`."
        message = f"{package} is left out, since {reason}"
        self.findings.append(Finding("operator-not-exported", "error", message, ref(obj), fix=fix))


def _cleaned(obj: Object, keep: Collection[str]) -> Object:
    """The object without its status, and without what the API server and OLM have added."""
    metadata: Object = {"name": name_of(obj)}
    metadata |= {"namespace": namespace_of(obj)} if namespace_of(obj) else {}
    starts: tuple[str, ...] = _WRITTEN_BY_CONTROLLERS
    if any(kind.matches(obj) for kind in _LAST):
        starts += (keys.PACKAGE,)  # or `install` would take it for the remains of a killed run
    for part, marks in (("labels", labels_of(obj)), ("annotations", annotations_of(obj))):
        kept = {key: it for key, it in marks.items() if key in keep or not key.startswith(starts)}
        if kept:
            metadata[part] = kept
    omitted = {"status", "spec"} if NAMESPACE.matches(obj) else {"status"}
    head = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}
    return head | {key: it for key, it in obj.items() if key not in (*head, *omitted)}


def _credentials(obj: Object) -> Iterator[Finding]:
    variables = (subs.config(obj) | v1.deployment_config(obj)).get("env", ())
    if names := [it["name"] for it in variables if is_credential(it["name"], it.get("value", ""))]:
        yield Finding(
            "credential-in-config",
            "warning",
            f"the YAML holds the value of {', '.join(names)}, which looks like a credential",
            ref(obj),
            fix="Before you commit it, move the value to a Secret, and use valueFrom in --config.",
        )
