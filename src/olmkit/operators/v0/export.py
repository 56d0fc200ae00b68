"""The objects that declare OLM v0's operators."""

from collections.abc import Iterable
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
    for subscription in sorted(found, key=lambda it: keys.GENERATED_BY not in annotations_of(it)):
        source, where = catalogs.get(subs.catalog(subscription)), namespace_of(subscription)
        if source and POD_OPTIONS in annotations_of(source):
            reason = "its catalog is a pod that `olmkit run bundle` keeps on this cluster"
            declaration.leaves_out(subscription, subs.package(subscription), reason)
            continue
        await add_groups(
            client, declaration, where, [g for g in groups if namespace_of(g) == where]
        )
        await add_subscription(client, declaration, as_wanted(subscription), source)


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


async def _add_catalog(client: Client, declaration: Declaration, source: Object) -> None:
    """Declare a CatalogSource, with the ConfigMaps that hold its content. Secrets stay out."""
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


async def add_subscription(
    client: Client, declaration: Declaration, subscription: Object, source: Object | None
) -> None:
    """Declare a Subscription with its CatalogSource, or without one that others look after."""
    declaration.add(subscription)
    if source and not annotations_of(source).keys() & {_OF_THE_PLATFORM, POD_OPTIONS}:
        await _add_catalog(client, declaration, source)
    else:
        declaration.needs(subscription, f"CatalogSource {'/'.join(subs.catalog(subscription))}")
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


def as_wanted(subscription: Object) -> Object:
    """A live Subscription as its user means it, such that elsewhere it gives the same version."""
    is_automatic, spec = subscriptions.is_automatic(subscription), dict(subscription["spec"])
    if subscriptions.is_held(subscription):
        spec["installPlanApproval"] = "Automatic"
    if installed := subs.installed_csv(subscription):
        # An Automatic one goes to the head anyway, and its catalog may drop the first version.
        spec.pop("startingCSV", None)
        spec |= {} if is_automatic else {"startingCSV": installed}
    annotations = {
        key: value
        for key, value in annotations_of(subscription).items()
        if not key.startswith("olmkit.")
        or (key in (keys.PINNED, pins.BEFORE_PIN) and not is_automatic)
    }
    metadata = subscription["metadata"] | {"annotations": annotations}
    return subscription | {"metadata": metadata, "spec": spec}
