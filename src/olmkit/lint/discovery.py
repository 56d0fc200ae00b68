"""The resources that are known without a cluster: Kubernetes' own, and those of a bundle's CRDs.

RBAC and webhook rules match names exactly, and the API server accepts any name in them.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from olmkit.api import crd as crds
from olmkit.lint.node import Node

# For each group, its namespaced resources and then its cluster-scoped ones.
_BUILT_IN = {
    "": (
        "bindings configmaps endpoints events limitranges persistentvolumeclaims pods podtemplates "
        "replicationcontrollers resourcequotas secrets serviceaccounts services",
        "componentstatuses namespaces nodes persistentvolumes",
    ),
    "admissionregistration.k8s.io": (
        "",
        "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations "
        "validatingadmissionpolicies validatingadmissionpolicybindings "
        "validatingwebhookconfigurations",
    ),
    "apiextensions.k8s.io": ("", "customresourcedefinitions"),
    "apiregistration.k8s.io": ("", "apiservices"),
    "apps": ("controllerrevisions daemonsets deployments replicasets statefulsets", ""),
    "authentication.k8s.io": ("", "selfsubjectreviews tokenreviews"),
    "authorization.k8s.io": (
        "localsubjectaccessreviews",
        "selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
    ),
    "autoscaling": ("horizontalpodautoscalers", ""),
    "batch": ("cronjobs jobs", ""),
    "certificates.k8s.io": (
        "podcertificaterequests",
        "certificatesigningrequests clustertrustbundles signers",
    ),
    "coordination.k8s.io": ("leasecandidates leases", ""),
    "discovery.k8s.io": ("endpointslices", ""),
    "events.k8s.io": ("events", ""),
    "flowcontrol.apiserver.k8s.io": ("", "flowschemas prioritylevelconfigurations"),
    "networking.k8s.io": ("ingresses networkpolicies", "ingressclasses ipaddresses servicecidrs"),
    "node.k8s.io": ("", "runtimeclasses"),
    "policy": ("poddisruptionbudgets", ""),
    "rbac.authorization.k8s.io": ("rolebindings roles", "clusterrolebindings clusterroles"),
    "resource.k8s.io": ("resourceclaims resourceclaimtemplates", "deviceclasses resourceslices"),
    "scheduling.k8s.io": ("", "priorityclasses"),
    "storage.k8s.io": (
        "csistoragecapacities",
        "csidrivers csinodes storageclasses volumeattachments volumeattributesclasses",
    ),
    "extensions": ("ingresses", ""),  # until Kubernetes 1.22
}


class Resource(NamedTuple):
    group: str
    plural: str
    is_namespaced: bool
    aliases: Collection[str] = ()
    """A custom resource's kind, singular and short names, in lower case."""
    versions: Collection[str] = ()
    """Known only for a custom resource."""

    def __str__(self) -> str:
        return f'{self.plural} in the group "{self.group}"'

    def child(self, subresource: str) -> "Resource":
        """A subresource, under the name that rules give it. An empty name is the resource."""
        return self._replace(plural=f"{self.plural}/{subresource}") if subresource else self

    def is_granted_by_role(self, verb: str) -> bool:
        """Whether a rule has any effect if it holds only in a namespace."""
        # A request for one namespace counts as within it, and `bind` is checked in the binding's.
        if self.plural == "namespaces":
            return verb not in ("list", "watch", "create", "deletecollection")
        return self.is_namespaced or (self.plural, verb) == ("clusterroles", "bind")

    def is_called(self, name: str) -> bool:
        """Whether `name` is the resource's plural, singular or kind, in any case."""
        name = name.lower()
        plurals = (name, f"{name}s", f"{name}es", re.sub("ys?$", "ies", name))
        return self.plural in plurals or name in self.aliases


class Suggestion(NamedTuple):
    resource: Resource
    is_certain: bool
    """Whether no cluster can have a resource that matches the entry as it is written."""


class Discovery:
    def __init__(self, crds: Sequence[Node]) -> None:
        built_in = [
            Resource(group, plural, is_namespaced)
            for group, lists in _BUILT_IN.items()
            for plurals, is_namespaced in zip(lists, (True, False), strict=True)
            for plural in plurals.split()
        ]
        self._resources = {(it.group, it.plural): it for it in (*built_in, *map(_custom, crds))}
        self.groups = {group for group, _ in self._resources}
        self.resources = list(self._resources.values())

    def find(self, group: str, name: str) -> Resource | None:
        """The resource of a rule's entry, which may name a subresource."""
        return self._resources.get((group, name.partition("/")[0]))

    def suggest(self, groups: Collection[str], name: str) -> Suggestion | None:
        """The resource that a rule's entry was meant to match, if it matches none as written."""
        name = name.partition("/")[0]
        known = self.groups if "*" in groups else groups
        if name == "*" or any(self.find(group, name) for group in known):
            return None
        near = [item for item in self._resources.values() if item.group in known]
        # Another project may have a resource of any name in any group but Kubernetes' own.
        foreign = [group for group in groups if _can_be_custom(group)]
        for item in near:
            if item.is_called(name):
                is_reserved = name != name.lower() or name in item.aliases
                is_certain = not foreign or (is_reserved and foreign == [item.group])
                return Suggestion(item, is_certain)
        for item in self._resources.values():
            if not foreign and item.is_called(name):
                return Suggestion(item, is_certain=True)
            if item.plural == name and any(_is_alike(item.group, it) for it in foreign):
                return Suggestion(item, is_certain=False)
        close = (Suggestion(item, is_certain=False) for item in near if _is_typo(name, item.plural))
        return next(close, None)


def _custom(crd: Node) -> Resource:
    names = crd.at("spec", "names")
    aliases = (names.text("kind").lower(), names.text("singular"), *names.texts("shortNames"))
    return Resource(
        crd.text("spec", "group"),
        names.text("plural"),
        crd.get("spec", "scope") != "Cluster",
        set(filter(None, aliases)),
        tuple(crds.versions(crd.value)),
    )


def _can_be_custom(group: str) -> bool:
    """No CRD can have a built-in group, or one such as `core`, `v1` and `apps/v1`."""
    return group not in _BUILT_IN and "." in group and "/" not in group and group == group.lower()


def _is_alike(group: str, other: str) -> bool:
    """Whether two groups differ as `example.com` does from `example.org` or `shop.example.com`."""
    ours, theirs = group.split("."), other.split(".")
    if group in _BUILT_IN:
        return _is_typo(group, other) or theirs == [ours[0] or "core", "k8s", "io"]
    is_nested = ours == theirs[1:] or theirs == ours[1:]
    return _is_typo(group, other) or ours[:-1] == theirs[:-1] or is_nested


def _is_typo(one: str, other: str) -> bool:
    """Whether one letter was added, dropped or changed, or two were swapped."""
    ours, theirs = ({it[:n] + it[n + 1 :] for n in range(len(it) + 1)} for it in (one, other))
    return not ours.isdisjoint(theirs)
