"""The objects that declare OLM v0's operators."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys, kinds, pins
from olmkit.api import subscription as subs
from olmkit.catalog import configmaps
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import CONFIG_MAP
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, ref
from olmkit.operators.declaration import Declaration
from olmkit.operators.publish.catalog_pod import POD_OPTIONS
from olmkit.operators.v0 import state, subscriptions
from olmkit.resolver.v0.requirements import requirements_of
from olmkit.resolver.v0.sources import ResolutionError, installed_entry

_OF_THE_PLATFORM = "operatorframework.io/managed-by"
"""An annotation on the CatalogSources that OpenShift itself keeps."""


async def add_installed(client: Client, declaration: Declaration, namespace: str | None) -> None:
    """Declare the operators of one namespace or, with None, of all."""
    await state.require_olm(client)
    found, installed, groups, sources = await tasks.gather(
        client.list(kinds.SUBSCRIPTION, namespace),
        client.list(kinds.CSV, namespace, labels=keys.NOT_A_COPY),
        client.list(kinds.OPERATOR_GROUP, namespace),
        client.list(kinds.CATALOG_SOURCE, namespace),
    )
    subscribed = {(namespace_of(it), subs.package(it)) for it in found}
    for csv in installed:
        beside = (it for it in found if namespace_of(it) == namespace_of(csv))
        package = csvs.package(csv, beside)
        if (namespace_of(csv), package) not in subscribed and name_of(csv) != "packageserver":
            declaration.leaves_out(csv, package or name_of(csv), "it has no Subscription")
    catalogs = {(namespace_of(it), name_of(it)): it for it in sources}
    # A dependency comes first, or OLM would subscribe to it without its settings.
    depths = _depths(installed, found)
    for subscription in sorted(found, key=lambda it: depths.get(_installed_by(it), 0)):
        source, where = catalogs.get(subs.catalog(subscription)), namespace_of(subscription)
        if source and POD_OPTIONS in annotations_of(source):
            reason = "its catalog is a pod that `olmkit run bundle` keeps on this cluster"
            declaration.leaves_out(subscription, subs.package(subscription), reason)
            continue
        await add_groups(
            client, declaration, where, [g for g in groups if namespace_of(g) == where]
        )
        beside = (it for it in found if namespace_of(it) == where)
        wanted = as_wanted(subscription, waits=not all(map(subscriptions.is_automatic, beside)))
        add_subscription(declaration, wanted)
        await add_catalog(client, declaration, wanted, subs.catalog(wanted), source)


def _installed_by(subscription: Object) -> tuple[str, str]:
    return namespace_of(subscription), subs.installed_csv(subscription)


def _depths(installed: Sequence[Object], found: Sequence[Object]) -> dict[tuple[str, str], int]:
    """For each CSV's namespace and name, a number that is greater than those of what it needs."""
    depths: dict[tuple[str, str], int] = {}
    for namespace in set(map(namespace_of, installed)):
        with suppress(ResolutionError, ValueError):  # OLM cannot resolve this namespace either
            entries = [
                installed_entry(it, found) for it in installed if namespace_of(it) == namespace
            ]
            needs = {
                it.name: [o.name for r in requirements_of(it) for o in entries if r.matches(o)]
                for it in entries
            }
            levels = dict.fromkeys(needs, 0)
            for _ in needs:  # no chain is longer, and a cycle has no right order
                levels = {
                    name: max((levels[it] + 1 for it in some if it != name), default=0)
                    for name, some in needs.items()
                }
            depths |= {(namespace, name): level for name, level in levels.items()}
    return depths


async def add_groups(
    client: Client, declaration: Declaration, namespace: str, groups: Iterable[Object]
) -> None:
    """Declare a namespace, its OperatorGroup, and the namespaces that the group names."""
    await declaration.add_namespaces(client, [namespace])
    for group in groups:
        await declaration.add_namespaces(client, dig(group, "spec", "targetNamespaces", default=()))
        spec = dict(group.get("spec") or {})
        if spec.get("upgradeStrategy") == "Default":  # an older OLM lacks the field
            del spec["upgradeStrategy"]
        static = annotations_of(group) if spec.get("staticProvidedAPIs") else {}
        declaration.add(group | {"spec": spec}, keep=static.keys() & {keys.PROVIDED_APIS})
        if account := spec.get("serviceAccountName"):
            declaration.needs(group, f"ServiceAccount {account} with its roles")


async def add_catalog(
    client: Client,
    declaration: Declaration,
    subscription: Object,
    address: tuple[str, str],
    source: Object | None,
) -> None:
    """Declare a CatalogSource that the Subscription needs, or name one that others look after.

    The ConfigMaps that hold its content come with it. Secrets stay out.
    """
    if not source or annotations_of(source).keys() & {_OF_THE_PLATFORM, POD_OPTIONS}:
        declaration.needs(subscription, f"CatalogSource {'/'.join(address)}")
        return
    if ref(source) in map(ref, declaration.objects):
        return
    declaration.add(source)
    for name in filter(None, [*configmaps.part_names(source), dig(source, "spec", "configMap")]):
        part = None
        with suppress(ForbiddenError):
            part = await client.get(CONFIG_MAP, name, namespace_of(source))
        if part:
            declaration.add(part)
        else:
            declaration.needs(source, f"ConfigMap {name}")
    for name in dig(source, "spec", "secrets", default=()):
        declaration.needs(source, f"Secret {name}")


def add_subscription(declaration: Declaration, subscription: Object) -> None:
    declaration.add(subscription)
    if subs.is_manual(subscription):
        package, namespace = subs.package(subscription), namespace_of(subscription)
        finding = Finding(
            "first-plan-needs-approval",
            "info",
            f"the approval of {package} is Manual, so where it is new, OLM installs it only after "
            f"`olmkit approve {package} -n {namespace}`",
            ref(subscription),
        )
        declaration.findings.append(finding)


def as_wanted(subscription: Object, *, waits: bool = False) -> Object:
    """A live Subscription as its user means it, such that elsewhere it gives the same version.

    `waits` says that a Manual neighbour makes its upgrades wait for approval too.
    """
    is_automatic, spec = subscriptions.is_automatic(subscription), dict(subscription["spec"])
    if subscriptions.is_held(subscription):
        spec["installPlanApproval"] = "Automatic"
    if installed := subs.installed_csv(subscription):
        # An Automatic one goes to the head anyway, and its catalog may drop the first version.
        spec.pop("startingCSV", None)
        spec |= {} if is_automatic and not waits else {"startingCSV": installed}
    annotations = {
        key: value
        for key, value in annotations_of(subscription).items()
        if not key.startswith("olmkit.")
        or (key in (keys.PINNED, pins.BEFORE_PIN) and not is_automatic)
    }
    metadata = subscription["metadata"] | {"annotations": annotations}
    return subscription | {"metadata": metadata, "spec": spec}
