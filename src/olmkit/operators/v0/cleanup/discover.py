"""Finding all that an operator has on a cluster. It only reads; `removal` has the rules."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit import events, tasks
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.crd import upgrade
from olmkit.kube import kinds
from olmkit.kube.client import Client, Labels
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Kind, Object, dig, labels_of, name_of, namespace_of, ref
from olmkit.operators.outcome import Kept
from olmkit.operators.publish import serving
from olmkit.operators.v0 import state
from olmkit.operators.v0.approval.plans import Planned, read_written, written
from olmkit.operators.v0.cleanup import ownership
from olmkit.operators.v0.cleanup.provenance import History
from olmkit.operators.v0.state import Operator, uid_of

_EXISTED = "it existed before the operator"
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
class Survey:
    """What goes, by stage, and what stays."""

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
    scaffolding: list[Object] = field(default_factory=list)
    """Catalogs and the OperatorGroup."""
    shared: list[Object] = field(default_factory=list)
    """What the bundles brought, and another operator's brought too: the last of them takes it."""
    foreign: list[Object] = field(default_factory=list)
    """What OLM has tied to the operator, although it is somebody else's."""
    kept_crds: list[Object] = field(default_factory=list)
    """The operator's own CRDs that stay."""
    kept: list[Kept] = field(default_factory=list)

    @property
    def plans(self) -> list[Object]:
        return ownership.own_plans(self.operator, self.names)

    def everything(self) -> list[Object]:
        """In the order of deletion."""
        operator = self.operator
        stages = [self.operands, self.crds, self.written, operator.subscriptions, self.plans]
        stages += [
            operator.csvs,
            self.owned,
            self.scaffolding,
            [self.record] if self.record else [],
        ]
        return list({uid_of(obj): obj for stage in stages for obj in stage}.values())

    def keep(self, obj: Object, among: list[Object], reason: str) -> None:
        self.kept.append(Kept(ref(obj), reason))
        among.append(obj)

    def admit(self, obj: Object, stage: list[Object], reason_to_keep: str | None) -> bool:
        if reason_to_keep:
            self.kept.append(Kept(ref(obj), reason_to_keep))
        else:
            stage.append(obj)
        return not reason_to_keep


async def survey(
    client: Client, package: str, namespace: str, *, delete_crds: bool, delete_groups: bool
) -> Survey:
    found = await survey_csvs(client, await Operator.read(client, package, namespace))
    await tasks.gather(
        _crds(client, found, delete_crds),
        _auth_readers(client, found),
        _taken_over(client, found),
        _catalogs(client, found),
    )
    await _groups(client, found, delete_groups)
    found.kept.sort(key=lambda kept: kept.object)
    return found


async def survey_csvs(client: Client, operator: Operator) -> Survey:
    """The part of a survey that the deletion of a CSV bears on: OLM's and the bundles' objects."""
    names, record = ownership.csv_names(operator), await read_record(client, operator)
    found = Survey(operator, names, record, History.of(operator, names, record))
    owned = await owned_objects(client, operator, names)
    brought = await _bundle_objects(client, found, owned)
    users = await _other_users(client, operator, brought, owned)
    for obj in _distinct([*owned, *brought.values()]):
        if not keys.is_copy(obj) and not found.history.made(obj):
            found.keep(obj, found.foreign, _EXISTED)
        elif others := users.get(uid_of(obj)):
            found.keep(obj, found.shared, f"{min(others)} uses it too")
        else:
            (found.owned if obj in owned else found.written).append(obj)
    return found


async def read_record(client: Client, operator: Operator) -> Object | None:
    name = f"{operator.package}.{operator.namespace}"
    with suppress(ForbiddenError):
        return await client.get(olm.OPERATOR, name, metadata_only=True)
    return None


async def owned_objects(client: Client, operator: Operator, names: Collection[str]) -> list[Object]:
    where = operator.namespace
    marked = {keys.OWNER_NAMESPACE: where, keys.OWNER_KIND: olm.CSV.name}
    visiting, copies, *lists = await tasks.gather(
        client.list(olm.CSV, where, labels=keys.COPIED_FROM, metadata_only=True),
        _readable(client, olm.CSV, None, {keys.COPIED_FROM: where}),
        *(_readable(client, kind, where) for kind in _IN_THE_NAMESPACE),
        *(_readable(client, kind, None, marked) for kind in _ANYWHERE),
    )
    visitors, found = set(map(name_of, visiting)), (obj for some in lists for obj in some)
    owned = [obj for obj in found if ownership.is_owned(obj, operator, names, visitors)]
    return [copy for copy in copies if name_of(copy) in names] + _distinct(owned)


async def _crds(client: Client, found: Survey, delete: bool) -> None:
    # With `delete`, neither list may fail quietly: the second protects other people's data.
    listing = client.list(kinds.CRD, metadata_only=True) if delete else _readable(client, kinds.CRD)
    crds = ownership.owned_crds(found.operator, found.names, await listing)
    others = await _other_csvs(client, found.operator) if crds and delete else []
    for crd in crds:
        reason = ownership.reason_to_keep_crd(crd, others) if delete else "no --delete-crds"
        if not found.history.made(crd):
            found.keep(crd, found.foreign, _EXISTED)
        elif not found.admit(crd, found.crds, reason):
            found.kept_crds.append(crd)
    if found.crds:
        lists = await tasks.gather(*(_operands(client, crd) for crd in found.crds), limit=4)
        found.operands = [operand for some in lists for operand in some]
        roles, uids = await _readable(client, kinds.CLUSTER_ROLE), set(map(uid_of, found.crds))
        found.owned += (role for role in roles if ownership.is_dependent(role, uids))


async def _operands(client: Client, crd: Object) -> list[Object]:
    served = upgrade.served_kinds(await client.get(kinds.CRD, name_of(crd)) or {})
    return await client.list(served[0], metadata_only=True) if served else []


async def _other_csvs(client: Client, operator: Operator) -> list[Object]:
    own = set(map(uid_of, operator.csvs))
    everywhere = await client.list(olm.CSV, labels=keys.NOT_A_COPY)
    return [csv for csv in everywhere if uid_of(csv) not in own]


async def _bundle_objects(
    client: Client, found: Survey, owned: Sequence[Object]
) -> dict[Planned, Object]:
    """What the plans wrote and still exists. What is among `owned` is not read again."""
    where = found.operator.namespace
    known = {(obj["kind"], name_of(obj)): obj for obj in owned if namespace_of(obj) in ("", where)}

    async def read(planned: Planned, step: Object) -> Object | None:
        try:
            return known.get((planned.kind, planned.name)) or await read_written(
                client, step, where
            )
        except ForbiddenError:
            if not planned.kind.startswith("Cluster"):
                raise  # it may be somebody else's, and the garbage collector would take it
            events.note(f"Not allowed to read {planned.kind} {planned.name}, so it may be left")
            return None

    steps = ownership.bundle_objects(found.operator, found.names)
    live = await tasks.gather(*(read(planned, step) for planned, step in steps.items()))
    return {planned: obj for planned, obj in zip(steps, live, strict=True) if obj}


async def _other_users(
    client: Client, operator: Operator, brought: dict[Planned, Object], owned: Sequence[Object]
) -> dict[str, set[str]]:
    """The other installed CSVs whose plans wrote the same objects, by each object's uid."""
    everywhere = any(not namespace_of(obj) and obj not in owned for obj in brought.values())
    plans = await client.list(olm.INSTALL_PLAN) if everywhere else operator.plans
    others = await _other_csvs(client, operator) if everywhere else operator.other_csvs
    return {
        uid_of(obj): _users(planned, namespace_of(obj), plans, others)
        for planned, obj in brought.items()
        if namespace_of(obj) or obj not in owned
    }


async def _auth_readers(client: Client, found: Survey) -> None:
    """OLM binds a webhook's or an API's account in kube-system, and puts no owner on that."""
    names = {
        f"{csvs.service_name(item.get('deploymentName', ''))}-auth-reader"
        for csv in found.operator.csvs
        for item in (*csvs.webhooks(csv), *csvs.api_services(csv, "owned"))
    }
    for name in sorted(names):
        with suppress(ForbiddenError):
            binding = await client.get(kinds.ROLE_BINDING, name, "kube-system")
            homes = {it.get("namespace") for it in dig(binding, "subjects", default=())}
            if binding and homes == {found.operator.namespace} and found.history.made(binding):
                found.written.append(binding)


async def _taken_over(client: Client, found: Survey) -> None:
    """Installs of a package share its webhooks' bindings, and the latest install owns them."""
    where = found.operator.namespace
    component = keys.component_label(found.operator.package, where)
    for kind in (kinds.CLUSTER_ROLE_BINDING, kinds.ROLE_BINDING):
        for obj in await _readable(client, kind, None, component):
            home = labels_of(obj).get(keys.OWNER_NAMESPACE, where)
            if where != home != namespace_of(obj):
                found.keep(obj, found.foreign, f"the operator in namespace {home} uses it")


def _users(
    planned: Planned, namespace: str, plans: Sequence[Object], others: Sequence[Object]
) -> set[str]:
    installed = {(namespace_of(csv), name_of(csv)): ref(csv) for csv in others}
    return {
        installed[key]
        for plan in plans
        if namespace in ("", namespace_of(plan))
        for other, step in written([plan])
        if other == planned and (key := (namespace_of(plan), step.get("resolving"))) in installed
    }


async def _catalogs(client: Client, found: Survey) -> None:
    operator, where = found.operator, found.operator.namespace
    present = await client.list(olm.CATALOG_SOURCE, where)
    own = [source for source in present if ownership.is_own_catalog(source, operator)]
    users = operator.neighbours
    if own:  # in OLM's global namespace, a catalog can have users anywhere
        elsewhere = await _readable(client, olm.SUBSCRIPTION, metadata_only=False)
        users = users + [sub for sub in elsewhere if namespace_of(sub) != where]
    for source in own:
        if found.admit(source, found.scaffolding, ownership.reason_to_keep_catalog(source, users)):
            found.scaffolding += await _parts(client, source)
    if serving.source_name(operator.package) not in map(name_of, present):
        strays = serving.list_parts(client, serving.source_name(operator.package), where)
        found.scaffolding += await strays
    for catalog in set(map(state.catalog_of, operator.subscriptions)):
        if catalog not in [(where, name_of(source)) for source in own]:
            found.kept.append(Kept("/".join(("CatalogSource", *catalog)), "it is a shared catalog"))


async def _parts(client: Client, source: Object) -> list[Object]:
    where = namespace_of(source)
    if serving.is_ours(source):
        return await serving.list_parts(client, name_of(source), where)
    lists = [await _readable(client, kind, where) for kind in (kinds.POD, kinds.CONFIG_MAP)]
    return [obj for some in lists for obj in some if ownership.is_dependent(obj, [uid_of(source)])]


async def _groups(client: Client, found: Survey, delete: bool) -> None:
    where = found.operator.namespace
    for group in await client.list(olm.OPERATOR_GROUP, where):
        reason = ownership.reason_to_keep_group(group, found.operator)
        if found.admit(
            group, found.scaffolding, reason or (None if delete else "asked to keep it")
        ):
            marked = keys.owned_by(name_of(group), where) | {keys.OWNER_KIND: group["kind"]}
            found.scaffolding += await _readable(client, kinds.CLUSTER_ROLE, None, marked)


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
