"""Why one version of an operator cannot run on a version of Kubernetes or OpenShift."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from olmkit.api import openshift, removals
from olmkit.diagnosis.planning.question import Target
from olmkit.diagnosis.snapshot.model import Needs
from olmkit.objects import Object
from olmkit.semver import Version


class Obstacle(NamedTuple):
    text: str
    """The end of a sentence whose subject is the bundle."""
    blocks: bool = True
    """If false, it is only a reason to look closer."""


def block(found: Sequence[Obstacle]) -> bool:
    return any(it.blocks for it in found)


def of_properties(properties: Sequence[Object], target: Target) -> Iterator[Obstacle]:
    if not target.openshift:
        return
    try:
        last = openshift.maximum_of(properties)
    except ValueError as error:
        yield Obstacle(f"has an invalid {openshift.MAXIMUM}, which stops every upgrade: {error}")
    else:
        if last and last < target.openshift:
            yield Obstacle(f"has {openshift.MAXIMUM} {last}")


def of_needs(
    needs: Needs, olm: str, target: Target, current: int | None, *, is_installed: bool
) -> Iterator[Obstacle]:
    """`current` is the minor version of the cluster's Kubernetes, if that is known."""
    # The upgrade takes nothing away from an operator that does without the API today.
    gone = current if current and current <= target.minor else 0

    def removal(what: str, minor: int | None, blocks_after: int) -> Iterator[Obstacle]:
        if minor and minor <= target.minor:
            yield Obstacle(
                f"{what}, which was removed in Kubernetes 1.{minor}", minor > blocks_after
            )

    if (least := least_minor(needs)) > target.minor:
        yield Obstacle(f"needs Kubernetes 1.{least} or later (minKubeVersion)")
    for api, kind in needs.requires:
        yield from removal(f"requires {api} {kind} (nativeAPIs)", removals.removed_in(api, kind), 0)
    for api, kind in needs.ships:
        if not removals.is_rewritten(api, olm):
            since = gone if is_installed else 0
            yield from removal(f"ships {api} {kind}", removals.removed_in(api, kind), since)
    for resource, apis, minor in _last_removals(needs.intercepts, removals.removed_in):
        yield from removal(f"has a webhook for {resource} only in {apis}", minor, gone)
    # Rights often outlive the code that used them, and code may ask what the cluster serves.
    for resource, groups, minor in _last_removals(needs.rights, removals.removed_from_group):
        what = f"has rights on {resource} only in the group {groups}"
        yield from removal(what, minor, target.minor)


def least_minor(needs: Needs) -> int:
    version = Version.try_parse(needs.min_kubernetes)
    return version.minor if version and version.major == 1 else 0


def _last_removals(
    pairs: Sequence[tuple[str, str]], removed_in: Callable[[str, str], int | None]
) -> Iterator[tuple[str, str, int]]:
    """The resources that are named only in removed APIs, with those and the last removal."""
    for resource in sorted({name for _, name in pairs}):
        apis = [api for api, name in pairs if name == resource]
        minors = [removed_in(api, resource) or 0 for api in apis]
        if all(minors):
            yield resource, " and ".join(apis), max(minors)
