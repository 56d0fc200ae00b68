"""Finding all that an operator has on a cluster. Nothing here writes."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit import events, tasks
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.api.creator import created_by_olm
from olmkit.api.pins import Rollback
from olmkit.catalog.model import Catalog
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client, Labels
from olmkit.kube.errors import ForbiddenError, NotServedError
from olmkit.objects import (
    Kind,
    Object,
    Ref,
    dig,
    is_dependent,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    ref,
    uid_of,
)
from olmkit.operators import removal
from olmkit.operators.outcome import Kept
from olmkit.operators.publish import serving
from olmkit.operators.v0 import ownership
from olmkit.operators.v0.ownership import History, Writes
from olmkit.operators.v0.plans import StepResource, kind_of, read_written
from olmkit.operators.v0.state import Operator

_EXISTED = "it existed before the operator"
_UNRECORDED = "the bundle has it, but no InstallPlan remains to show who created it"
_IN_THE_NAMESPACE = (
    kinds.DEPLOYMENT,
    kinds.SERVICE,
    kinds.SECRET,
    kinds.CONFIG_MAP,
    kinds.SERVICE_ACCOUNT,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    olm.OPERATOR_CONDITION,
)
_ANYWHERE = (
    kinds.VALIDATING_WEBHOOKS,
    kinds.MUTATING_WEBHOOKS,
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.ROLE,
    kinds.ROLE_BINDING,
)


@dataclass(slots=True)
class Inventory:
    """What a cleanup deletes, by stage, and what it keeps."""

    operator: Operator
    names: set[str]
    record: Object | None
    """OLM's `Operator` object, which nothing else ever deletes."""
    history: History
    operands: list[Object] = field(default_factory=list)
    crds: list[Object] = field(default_factory=list)
    written: list[Object] = field(default_factory=list)
    """What OLM leaves behind with no mark on it. Only the plans and the CSVs remember it."""
    owned: list[Object] = field(default_factory=list)
    """What was made for the CSVs."""
    catalogs_and_groups: list[Object] = field(default_factory=list)
    shared: list[Object] = field(default_factory=list)
    """What another operator's bundle has too. It is deleted with the last of them."""
    foreign: list[Object] = field(default_factory=list)
    """What OLM has tied to the operator, although it is somebody else's."""
    kept_crds: list[Object] = field(default_factory=list)
    """The operator's own CRDs that stay."""
    kept: list[Kept] = field(default_factory=list)

    def everything(self) -> list[Object]:
        """In the order of deletion."""
        operator, plans = self.operator, self.history.own_plans
        stages = [self.operands, self.crds, self.written, operator.subscriptions, plans]
        stages += [operator.csvs, self.owned, self.catalogs_and_groups, [self.record or {}]]
        return _distinct(obj for stage in stages for obj in stage if obj)

    def keep(self, obj: Object, among: list[Object], reason: str) -> None:
        self.kept.append(Kept(ref(obj), reason))
        among.append(obj)

    def add(self, obj: Object, stage: list[Object], reason_to_keep: str | None) -> bool:
        if reason_to_keep:
            self.kept.append(Kept(ref(obj), reason_to_keep))
        else:
            stage.append(obj)
        return not reason_to_keep


async def discover(
    client: Client, package: str, namespace: str, *, delete_crds: bool, delete_groups: bool = True
) -> Inventory:
    found = await discover_for_csvs(client, await Operator.read(client, package, namespace))
    await tasks.gather(
        _crds(client, found, delete_crds),
        _auth_readers(client, found),
        _taken_over(client, found),
        _catalogs(client, found),
        _left_by_hand(client, found),
    )
    for subscription in found.operator.subscriptions:
        found.written = _distinct([*found.written, *await superseded(client, subscription)])
    await _groups(client, found, delete_groups)
    found.kept.sort(key=lambda kept: kept.object)
    return found


async def discover_for_csvs(client: Client, operator: Operator) -> Inventory:
    """The part of the inventory that the deletion of a CSV affects."""
    names, record = ownership.csv_names(operator), await read_record(client, operator)
    found = Inventory(operator, names, record, History.of(operator, names, record))
    owned = await owned_objects(client, operator, names)
    written = await _bundle_objects(client, found, owned)
    users = await _other_users(client, operator, written, owned)
    for obj in _distinct([*owned, *written]):
        if not keys.is_copy(obj) and not found.history.created_for(obj):
            found.keep(obj, found.foreign, _EXISTED)
        elif others := users.get(uid_of(obj)):
            found.keep(obj, found.shared, f"{min(others)} uses it too")
        else:
            (found.owned if obj in owned else found.written).append(obj)
    return found


async def superseded(client: Client, subscription: Object) -> list[Object]:
    """What an unfinished rollback has taken from a deleted CSV, and nothing has taken over."""

    async def read(reference: Object) -> Object | None:
        with suppress(NotServedError):
            kind = await client.kind_of(reference)
            live = await client.get(
                kind,
                reference["name"],
                namespace_of(subscription),
                metadata_only=kind != kinds.DEPLOYMENT,
            )
            return live if live and kind.namespaced and uid_of(live) == reference["uid"] else None
        return None

    record = Rollback.of(subscription)
    found = await tasks.gather(*map(read, record.superseded if record else ()), limit=8)
    return [obj for obj in found if obj and not owners_of(obj)]


async def read_record(client: Client, operator: Operator) -> Object | None:
    name = f"{operator.package}.{operator.namespace}"
    with suppress(ForbiddenError):
        return await client.get(olm.OPERATOR, name, metadata_only=True)
    return None


async def owned_objects(client: Client, operator: Operator, names: Collection[str]) -> list[Object]:
    where = operator.namespace
    marked = {keys.OWNER_NAMESPACE: where, keys.OWNER_KIND: olm.CSV.name}
    foreign_copies, copies, *lists = await tasks.gather(
        client.list(olm.CSV, where, labels=keys.COPIED_FROM, metadata_only=True),
        _readable(client, olm.CSV, None, {keys.COPIED_FROM: where}),
        *(_readable(client, kind, where) for kind in _IN_THE_NAMESPACE),
        *(_readable(client, kind, None, marked) for kind in _ANYWHERE),
    )
    copied, found = set(map(name_of, foreign_copies)), (obj for some in lists for obj in some)
    owned = [obj for obj in found if ownership.is_owned(obj, operator, names, copied)]
    return [copy for copy in copies if name_of(copy) in names] + _distinct(owned)


async def _crds(client: Client, found: Inventory, delete: bool) -> None:
    # With `delete`, neither list may fail quietly: the second protects other people's data.
    listing = client.list(kinds.CRD, metadata_only=True) if delete else _readable(client, kinds.CRD)
    crds = found.history.owned_crds(await listing)
    others = await _other_csvs(client, found.operator) if crds and delete else []
    for crd in crds:
        reason = removal.reason_to_keep_crd(crd, others) if delete else "no --delete-crds"
        if not found.history.created_for(crd):
            found.keep(crd, found.foreign, _EXISTED)
        elif not found.add(crd, found.crds, reason):
            found.kept_crds.append(crd)
    if found.crds:
        lists = (prune.list_resources(client, crd) for crd in found.crds)
        found.operands = [obj for some in await tasks.gather(*lists, limit=4) for obj in some]
        roles, uids = await _readable(client, kinds.CLUSTER_ROLE), set(map(uid_of, found.crds))
        found.owned += (role for role in roles if is_dependent(role, uids))


async def _other_csvs(client: Client, operator: Operator) -> list[Object]:
    own = set(map(uid_of, operator.csvs))
    everywhere = await client.list(olm.CSV, labels=keys.NOT_A_COPY)
    return [csv for csv in everywhere if uid_of(csv) not in own]


async def _bundle_objects(
    client: Client, found: Inventory, owned: Sequence[Object]
) -> list[Object]:
    """What the plans wrote and still exists. What is among `owned` is not read again."""
    where = found.operator.namespace
    known = {(obj["kind"], name_of(obj)): obj for obj in owned if namespace_of(obj) in ("", where)}

    async def read(planned: StepResource, step: Object) -> Object | None:
        if obj := known.get((planned.kind, planned.name)):
            return obj
        try:
            return await read_written(client, step, where)
        except ForbiddenError:
            if not planned.kind.startswith("Cluster"):
                raise  # it may be somebody else's, and the garbage collector would take it
            events.note(f"Not allowed to read {planned.kind} {planned.name}, so it may be left")
            return None

    steps = found.history.bundle_objects()
    live = await tasks.gather(*(read(planned, step) for planned, step in steps.items()))
    return [obj for obj in live if obj]


async def _other_users(
    client: Client, operator: Operator, written: Sequence[Object], owned: Sequence[Object]
) -> dict[str, list[Ref]]:
    """The other installed CSVs whose plans wrote the same objects, by each object's uid."""
    candidates = [obj for obj in written if namespace_of(obj) or obj not in owned]
    everywhere = not all(map(namespace_of, candidates))
    writes = Writes(await client.list(olm.INSTALL_PLAN) if everywhere else operator.plans)
    others = await _other_csvs(client, operator) if everywhere else operator.other_csvs
    return {
        uid_of(obj): [ref(csv) for csv in others if writes.includes(obj, csv)] for obj in candidates
    }


async def _left_by_hand(client: Client, found: Inventory) -> None:
    """After a removal by hand, only olmkit's catalog still lists the bundle's unowned objects."""
    operator = found.operator
    if operator.subscriptions or operator.csvs or found.history.writes.for_csvs(found.names):
        return
    name = serving.source_name(operator.package)
    source = await client.get(olm.CATALOG_SOURCE, name, operator.namespace)
    if not source or not serving.is_ours(source):
        return
    seen = set(map(uid_of, [*found.owned, *found.shared, *found.foreign]))
    listed = await _listed_in_catalog(client, source, operator.package)
    left = [obj for obj in listed if uid_of(obj) not in seen]
    users = await _other_users(client, operator, left, ())
    for obj in left:
        is_new = ownership.created(obj) >= ownership.created(source)
        reason = None if is_new and created_by_olm(obj) else _UNRECORDED
        if others := users[uid_of(obj)]:
            reason = f"{min(others)} uses it too"
        found.add(obj, found.written, reason)


async def _listed_in_catalog(client: Client, source: Object, package: str) -> list[Object]:
    """The existing objects that have a manifest in the package's bundles, apart from CRDs."""
    where, manifests, live = namespace_of(source), [], []
    with suppress(OlmkitError):  # a cleanup that was killed may have deleted its ConfigMaps
        bundles = Catalog.of(await serving.read_blobs(client, source)).package(package).bundles
        manifests = [obj for bundle in bundles.values() for obj in bundle.objects()]
    for manifest in manifests:
        if manifest["kind"] in olm.SUPPORTED - {olm.CSV.name, kinds.CRD.name}:
            with suppress(ForbiddenError, NotServedError):
                kind = await kind_of(client, manifest)
                live.append(await client.get(kind, name_of(manifest), where, metadata_only=True))
    return _distinct(filter(None, live))


async def _auth_readers(client: Client, found: Inventory) -> None:
    """OLM binds a webhook's or an API's account in kube-system, and puts no owner on that."""
    where = found.operator.namespace
    names = {
        f"{csvs.service_name(item.get('deploymentName', ''))}-auth-reader"
        for csv in found.operator.csvs
        for item in (*csvs.webhooks(csv), *csvs.api_services(csv, "owned"))
    }
    for name in sorted(names):
        with suppress(ForbiddenError):
            binding = await client.get(kinds.ROLE_BINDING, name, "kube-system")
            homes = {it.get("namespace") for it in dig(binding, "subjects", default=())}
            if binding and homes == {where} and found.history.created_for(binding):
                found.written.append(binding)


async def _taken_over(client: Client, found: Inventory) -> None:
    """Installs of a package share its webhooks' bindings, and the latest install owns them."""
    where = found.operator.namespace
    for kind in (kinds.CLUSTER_ROLE_BINDING, kinds.ROLE_BINDING):
        for obj in await _readable(client, kind, None, found.operator.component_label):
            home = labels_of(obj).get(keys.OWNER_NAMESPACE, where)
            if where != home != namespace_of(obj):
                found.keep(obj, found.foreign, f"the operator in namespace {home} uses it")


async def _catalogs(client: Client, found: Inventory) -> None:
    operator, where = found.operator, found.operator.namespace
    present = await client.list(olm.CATALOG_SOURCE, where)
    own = [source for source in present if ownership.is_own_catalog(source, operator)]
    users = operator.neighbours
    if own:  # in OLM's global namespace, a catalog can have users anywhere
        elsewhere = await _readable(client, olm.SUBSCRIPTION, metadata_only=False)
        users = users + [sub for sub in elsewhere if namespace_of(sub) != where]
    for source in own:
        reason = ownership.reason_to_keep_catalog(source, users)
        if found.add(source, found.catalogs_and_groups, reason):
            found.catalogs_and_groups += await _parts(client, source)
    if (name := serving.source_name(operator.package)) not in map(name_of, present):
        leftovers = await serving.list_parts(client, name, where)
        found.catalogs_and_groups += leftovers
    for catalog in set(map(subs.catalog, operator.subscriptions)):
        if catalog not in [(where, name_of(source)) for source in own]:
            found.kept.append(Kept("/".join(("CatalogSource", *catalog)), "it is a shared catalog"))


async def _parts(client: Client, source: Object) -> list[Object]:
    where = namespace_of(source)
    if serving.is_ours(source):
        return await serving.list_parts(client, name_of(source), where)
    lists = [await _readable(client, kind, where) for kind in (kinds.POD, kinds.CONFIG_MAP)]
    return [obj for some in lists for obj in some if is_dependent(obj, [uid_of(source)])]


async def _groups(client: Client, found: Inventory, delete: bool) -> None:
    where = found.operator.namespace
    for group in await client.list(olm.OPERATOR_GROUP, where):
        reason = ownership.reason_to_keep_group(group, found.operator)
        reason = reason or (None if delete else "asked to keep it")
        if found.add(group, found.catalogs_and_groups, reason):
            marked = keys.owned_by(name_of(group), where) | {keys.OWNER_KIND: group["kind"]}
            found.catalogs_and_groups += await _readable(client, kinds.CLUSTER_ROLE, None, marked)


async def _readable(
    client: Client,
    kind: Kind,
    namespace: str | None = None,
    selector: Labels = None,
    *,
    metadata_only: bool = True,
) -> list[Object]:
    """A user who may not list a kind can still remove the rest."""
    try:
        return await client.list(kind, namespace, labels=selector, metadata_only=metadata_only)
    except ForbiddenError:
        events.note(f"Not allowed to list {kind.resource}, so some may be left")
        return []


def _distinct(objects: Iterable[Object]) -> list[Object]:
    return list({uid_of(obj): obj for obj in objects}.values())
