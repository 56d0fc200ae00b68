"""Objects that a bundle would overwrite, although they are somebody else's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from olmkit import tasks
from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding, abridged
from olmkit.findings.remedy import Comment, Step, command
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError, NotServedError
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    ref,
)
from olmkit.operators.preflight.crds import SHOWN
from olmkit.operators.v0.checks.owners import Installed, Owners, list_everywhere
from olmkit.operators.v0.ownership import Writes, crd_names
from olmkit.operators.v0.plans import kind_of

_NEVER_OWNED = (kinds.ROLE, kinds.ROLE_BINDING, kinds.SERVICE_ACCOUNT)
"""The namespaced kinds that a bundle can hold without its CSV becoming their owner."""
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status", "secrets")
_DEFAULTS = {"preemptionPolicy": "PreemptLowerPriority", "apiGroup": kinds.ROLE.group}


@dataclass(frozen=True, slots=True)
class _Target:
    """An object that the install would write."""

    kind: Kind
    name: str
    manifest: Object | None = None
    """None for what OLM derives from the CSV."""

    @property
    def is_adopted(self) -> bool:
        """Whether the object becomes the CSV's, and is deleted with it."""
        return self.manifest is None or (self.kind.namespaced and self.kind not in _NEVER_OWNED)


async def check(client: Client, bundle: Bundle, owners: Owners) -> list[Finding]:
    targets = await _targets(client, bundle)
    refusals: list[str] = []

    async def read(target: _Target) -> Object | None:
        try:
            return await client.get(target.kind, target.name, owners.namespace)
        except ForbiddenError as error:
            refusals.append(str(error))
            return None

    found = zip(targets, await tasks.gather(*map(read, targets), limit=8), strict=True)
    changed = [
        (target, live)
        for target, live in found
        if live and not is_terminating(live) and any(_effects(target, live, is_foreign=True))
    ]
    plans: list[Object] = []
    if any(not target.kind.namespaced and target.manifest for target, _ in changed):
        plans, forbidden = await list_everywhere(client, olm.INSTALL_PLAN, owners.namespace)
        refusals += filter(None, [forbidden or owners.forbidden])
    elif any(not target.is_adopted for target, _ in changed):
        plans = await client.list(olm.INSTALL_PLAN, owners.namespace)
    writes = Writes(plans)
    judged = (_judge(bundle, target, live, owners, writes) for target, live in changed)
    return [*filter(None, judged), *([_not_checked(bundle, refusals)] if refusals else [])]


async def of_csv(client: Client, bundle: Bundle, owners: Owners) -> list[Finding]:
    """OLM takes the copy of another namespace's CSV for the bundle's, and never installs that."""
    if any(name_of(it.csv) == bundle.name for it in owners.replaced):
        return []
    where, homes = owners.namespace, list[str]()
    with suppress(ForbiddenError):
        if owners.forbidden:
            copy = await client.get(olm.CSV, bundle.name, where, metadata_only=True)
            homes += filter(None, [labels_of(copy or {}).get(keys.COPIED_FROM)])
        elif namesakes := [it.csv for it in owners.others if name_of(it.csv) == bundle.name]:
            config = await client.get(olm.OLM_CONFIG, "cluster")
            homes += (
                namespace_of(it) for it in namesakes if csvs.is_copied_into(it, where, config)
            )
    if not homes:
        return []
    message = (
        f"{bundle.name} is already installed in namespace {homes[0]} and watches {where}, "
        "where OLM's copy of its CSV takes the name that a second install needs"
    )
    fix: list[Step] = [
        Comment("Use that install, or remove it:"),
        command("olmkit cleanup", bundle.package, "-n", homes[0]),
    ]
    original = ref(olm.CSV.new(bundle.name, homes[0]))
    return [Finding("operator-already-installed", "error", message, original, fix=fix)]


def of_crd(
    bundle: Bundle, owners: Owners, old: Object, new: Object, narrowings: list[str]
) -> Iterator[Finding]:
    """What replacing a CRD would do to the others who use it."""
    name = name_of(new)
    sharers = [it for it in owners.others if name in crd_names([it.csv], "owned")]
    if sharers and narrowings:
        yield Finding(
            "crd-shared",
            "error",
            f"{name} is also owned by {', '.join(map(str, sharers))}, "
            f"and {bundle.name} would take away part of its API",
            object=ref(new),
            evidence=abridged(narrowings, SHOWN),
            fix="A CRD is shared by the whole cluster. Use a version whose CRD keeps all that "
            "the other operator has, or another cluster.",
        )
    if not sharers and not owners.is_from_a_bundle(old, Writes(())):
        effects = [*narrowings, *lost_metadata(old, new)]
        if crds.converts(old):
            effects.append("its conversion webhook would be replaced")
        if effects:
            yield already_exists(bundle, old, (), abridged(effects, SHOWN))


def lost_metadata(live: Object, manifest: Object, containing: str = "") -> Iterator[str]:
    """The labels and annotations that go when OLM replaces the object. Helm finds it by these."""
    kept, olms = labels_of(manifest), ("olm.", keys.COMPONENT_PREFIX)
    labels = [key for key, value in labels_of(live).items() if kept.get(key) != value]
    lost = [("label", key) for key in labels if not key.startswith(olms)]
    if not kinds.SERVICE_ACCOUNT.matches(live):
        annotations = annotations_of(live).keys() - annotations_of(manifest) - {keys.LAST_APPLIED}
        lost += (("annotation", key) for key in sorted(annotations))
    return (f"it would lose the {what} {key}" for what, key in lost if containing in key)


def already_exists(
    bundle: Bundle, live: Object, users: Sequence[Installed], effects: Sequence[str]
) -> Finding:
    whose = f"belongs to {', '.join(map(str, users))}" if users else "was not made by OLM for it"
    if extension := v1.owner(live):
        whose = f"belongs to ClusterExtension {extension}"
    return Finding(
        "object-already-exists",
        "error",
        f"{bundle.name} would overwrite {live['kind']} {name_of(live)}, which {whose}",
        object=ref(live),
        evidence=effects,
        fix="Give the operator's object another name, or delete this one if nobody needs it.",
    )


async def _targets(client: Client, bundle: Bundle) -> list[_Target]:
    targets = {(it.kind, it.name): it for it in _derived(bundle.csv)}
    for obj in bundle.objects:
        if obj["kind"] in olm.SUPPORTED - {olm.CSV.name, kinds.CRD.name} and name_of(obj):
            try:
                kind = await kind_of(client, obj)
            except NotServedError:
                continue
            if kind != kinds.SERVICE_ACCOUNT or (kind, name_of(obj)) not in targets:
                targets[kind, name_of(obj)] = _Target(kind, name_of(obj), obj)
    return list(targets.values())


def derived(csv: Object) -> set[tuple[str, str]]:
    """The kind and name of each object that OLM makes for a CSV under a fixed name."""
    return {(it.kind.name, it.name) for it in _derived(csv)}


def _derived(csv: Object) -> Iterator[_Target]:
    """What OLM makes for a CSV under a fixed name. Its other objects have generated names."""
    named = [(kinds.SERVICE_ACCOUNT, name) for name in csvs.accounts(csv) if name != "default"]
    named += [(kinds.DEPLOYMENT, item.get("name", "")) for item in csvs.deployments(csv)]
    apis = csvs.api_services(csv, "owned")
    named += [(kinds.API_SERVICE, csvs.api_service_name(api)) for api in apis]
    for deployment in {it.get("deploymentName", "") for it in (*apis, *csvs.webhooks(csv))} - {""}:
        named.append((kinds.SERVICE, csvs.service_name(deployment)))
        named.append((kinds.CLUSTER_ROLE_BINDING, csvs.delegator_name(deployment)))
        secret = csvs.secret_name(deployment)
        named += [(kind, secret) for kind in (kinds.SECRET, kinds.ROLE, kinds.ROLE_BINDING)]
    return (_Target(kind, name) for kind, name in named if name)


def _judge(
    bundle: Bundle, target: _Target, live: Object, owners: Owners, writes: Writes
) -> Finding | None:
    users = owners.users(live, writes)
    if not users and owners.is_from_a_bundle(live, writes):
        return None
    is_shared = bool(users) and all(user.package == bundle.package for user in users)
    if is_shared and target.kind == kinds.CLUSTER_ROLE_BINDING and not target.manifest:
        return None  # OLM itself shares this one between the installs of a package
    if is_shared and target.manifest:
        effects = list(_changes(live, target.manifest, additions=False))
    else:
        effects = list(_effects(target, live, is_foreign=not users))
    return already_exists(bundle, live, users, effects) if effects else None


def _effects(target: _Target, live: Object, *, is_foreign: bool) -> Iterator[str]:
    """What the write does to the object. Operators that ship the same role may label it apart."""
    if target.manifest is None:
        yield "OLM would replace it with the one that it makes for the CSV"
    else:
        yield from _changes(live, target.manifest, additions=True)
        yield from lost_metadata(live, target.manifest, "" if is_foreign else "aggregate")
    if target.is_adopted:
        yield "it would be deleted with the operator"


def _changes(live: Object, manifest: Object, *, additions: bool) -> Iterator[str]:
    """The fields that would change. Their values are left out, since they may be secret."""
    filled_in = ("rules",) if manifest.get("aggregationRule") else ()
    for key in sorted((live.keys() | manifest.keys()) - {*_NOT_CONTENT, *filled_in}):
        old, new = (_normalized({key: it.get(key)}).get(key) for it in (live, manifest))
        if isinstance(old, dict):
            given = new if isinstance(new, dict) else {}
            inner = old.keys() | given.keys() if additions else old.keys()
            differing = (name for name in sorted(inner) if old.get(name) != given.get(name))
            yield from (f"{key}.{name} would change" for name in differing)
        elif isinstance(old, list) and isinstance(new, list):
            if any(it not in new for it in old) or (additions and any(it not in old for it in new)):
                yield f"{key} would change"
        elif old != new and (additions or old is not None):
            yield f"{key} would change"


def _normalized(value: Any) -> Any:
    """The value without the empty fields that the API server drops and the defaults it adds."""
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = {key: item for key, item in value.items() if item not in (None, "", [], {})}
    return {key: _normalized(item) for key, item in given.items() if item != _DEFAULTS.get(key)}


def _not_checked(bundle: Bundle, refusals: Sequence[str]) -> Finding:
    return Finding(
        "object-not-checked",
        "error",
        f"whether {bundle.name} would overwrite somebody else's objects could not be checked",
        evidence=sorted(refusals),
        fix="Use an account that may read these objects.",
    )
