"""What an OperatorGroup targets, and which operators and APIs it can hold."""

from collections.abc import Iterable
from typing import NamedTuple

from olmkit.api import csv as csvs
from olmkit.api import installmode, keys
from olmkit.engine.runtime.cache import key_of
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    selects,
    uid_of,
)

ALL = list(installmode.ALL_NAMESPACES)


class Refusal(NamedTuple):
    """Why a CSV cannot be a member, as its status says it."""

    reason: str
    message: str


API_CONFLICT = Refusal(
    "InterOperatorGroupOwnerConflict", "intersecting operatorgroups provide the same apis"
)
STATIC_APIS = Refusal(
    "CannotModifyStaticOperatorGroupProvidedAPIs",
    "static provided api operatorgroup cannot be modified by these apis",
)


def select_targets(group: Object, namespaces: Iterable[Object]) -> list[str]:
    if listed := dig(group, "spec", "targetNamespaces"):
        return sorted(set(listed))
    selector = dig(group, "spec", "selector", default={})
    if not any(selector.values()):
        return ALL
    return sorted(name_of(item) for item in namespaces if selects(selector, labels_of(item)))


def targets(group: Object) -> list[str]:
    return dig(group, "status", "namespaces") or []


def has_status(group: Object) -> bool:
    """Whether its status can be read: an empty list of targets may also mean "not yet"."""
    return bool(dig(group, "status", "lastUpdated"))


def fails_forward(group: Object) -> bool:
    return bool(dig(group, "spec", "upgradeStrategy") == "TechPreviewUnsafeFailForward")


def namespace_label(group: Object) -> str:
    return keys.GROUP_LABEL_PREFIX + uid_of(group)


def namespace_selector(group: Object) -> Object | None:
    """The namespaces in which a member's admission webhooks apply."""
    if dig(group, "spec", "targetNamespaces"):
        return {"matchLabels": {namespace_label(group): ""}}
    return dig(group, "spec", "selector") or None


def member_annotations(group: Object) -> dict[str, str]:
    names = {keys.OPERATOR_GROUP: name_of(group), keys.OPERATOR_NAMESPACE: namespace_of(group)}
    return names | {keys.TARGET_NAMESPACES: ",".join(targets(group))} if targets(group) else names


def refuse_count(groups: list[Object]) -> Refusal:
    if not groups:
        return Refusal("NoOperatorGroup", "csv in namespace with no operatorgroups")
    message = "csv created in namespace with multiple operatorgroups, can't pick one automatically"
    return Refusal("TooManyOperatorGroups", message)


def refuse_modes(csv: Object, group: Object) -> Refusal | None:
    """Whether the CSV's install modes rule out the group's targets."""
    watched = targets(group)
    if not watched:
        message = "no targetNamespaces are matched operatorgroups namespace selection"
        return Refusal("NoTargetNamespaces", message)
    modes = [mode["type"] for mode in dig(csv, "spec", "installModes", default=())]
    if len(modes) != len(set(modes)):
        message = f"InstallMode list contains duplicates, cannot make set: {modes}"
        return Refusal("InvalidInstallModes", message)
    wording = {
        "AllNamespaces": "all namespaces",
        "OwnNamespace": "own namespace",
        "SingleNamespace": "one namespace",
        "MultiNamespace": f"{len(watched)} namespaces",
    }
    if missing := installmode.missing(namespace_of(csv), watched, installmode.supported(csv)):
        message = f"{missing[0]} InstallModeType not supported, cannot configure to watch "
        return Refusal("UnsupportedOperatorGroup", message + wording[missing[0]])
    return None


def provided_apis(group: Object) -> set[str]:
    listed = annotations_of(group).get(keys.PROVIDED_APIS, "").split(",")
    return {api.strip() for api in listed} - {""}


def owned_apis(csv: Object) -> set[str]:
    return set(map(str, csvs.apis(csv, "owned")))


def intersecting(group: Object, groups: Iterable[Object]) -> list[Object]:
    """The other groups whose targets, with their own namespace, overlap this one's."""
    own = {namespace_of(group), *targets(group)}

    def overlaps(other: Object) -> bool:
        theirs = targets(other)
        return "" in own or theirs == ALL or not own.isdisjoint([namespace_of(other), *theirs])

    return [other for other in groups if overlaps(other) and key_of(other) != key_of(group)]


def taken_apis(group: Object, groups: Iterable[Object]) -> set[str]:
    return {api for other in intersecting(group, groups) for api in provided_apis(other)}


def claimable_apis(group: Object, members: Iterable[Object], taken: set[str]) -> set[str]:
    """What the group should list: the APIs of each member that fits, unless one is taken."""
    wanted = (owned_apis(csv) for csv in members if not refuse_modes(csv, group))
    return {api for apis in wanted if apis.isdisjoint(taken) for api in apis}


def refuse_apis(csv: Object, group: Object, taken: set[str]) -> Refusal | None:
    """Whether the CSV's APIs are barred. A dynamic group that lists a taken API will drop it."""
    apis = owned_apis(csv)
    listed, contested = apis <= provided_apis(group), not apis.isdisjoint(taken)
    if contested and not listed:
        return API_CONFLICT
    if dig(group, "spec", "staticProvidedAPIs") and (contested or not listed):
        return STATIC_APIS
    return None
