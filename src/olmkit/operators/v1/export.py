"""The objects that declare OLM v1's operators."""

from olmkit.api import pins, v1
from olmkit.catalog import configmaps
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, annotations_of, dig, is_terminating
from olmkit.operators.declaration import Declaration
from olmkit.operators.v1 import state
from olmkit.operators.v1.held import HELD, intended_spec
from olmkit.operators.v1.state import Api, Operator
from olmkit.operators.v1.transaction import RETRIED, installer_objects


async def add_installed(client: Client, declaration: Declaration, namespace: str | None) -> None:
    """Declare the operators of one namespace or, with None, of all."""
    api, extensions = await Api.read(client), await client.list(v1.CLUSTER_EXTENSION)
    known = await client.list(v1.CLUSTER_CATALOG)
    for extension in extensions:
        where = v1.install_namespace(extension)
        if namespace not in (None, where) or is_terminating(extension):
            continue
        wanted = as_wanted(extension)
        await declaration.add_namespaces(client, [where])
        # As under v0, the catalogs that serve everyone belong to the export of the whole cluster.
        is_exported = namespace is None or state.selected_catalog(wanted)
        catalogs = [it for it in known if is_exported and v1.selects_catalog(wanted, it)]
        for catalog in catalogs:
            await add_catalog(client, declaration, catalog)
        installer = await add_installer(
            client, declaration, Operator(v1.package(extension), where, api, extensions)
        )
        add_extension(declaration, wanted, has_catalog=bool(catalogs), has_account=installer)


async def add_catalog(client: Client, declaration: Declaration, catalog: Object) -> None:
    """Declare a ClusterCatalog, with the ConfigMaps from which the built-in OLM may read it."""
    declaration.add(catalog)
    for name in configmaps.part_names(catalog):
        if part := await client.get(kinds.CONFIG_MAP, name, v1.NAMESPACE):
            declaration.add(part)
        else:
            declaration.needs(catalog, f"ConfigMap {name}")


async def add_installer(client: Client, declaration: Declaration, operator: Operator) -> bool:
    """Declare the account that olmkit has made for the operator's install. False if it has none."""
    found = await installer_objects(client, operator) if operator.api.needs_account else []
    for obj in reversed(found):  # a binding can be made only after its role
        declaration.add(*filter(None, [await client.get(*await client.address_of(obj))]))
    return bool(found)


def add_extension(
    declaration: Declaration, extension: Object, *, has_catalog: bool, has_account: bool
) -> None:
    declaration.add(extension)
    if not has_catalog:
        name = state.selected_catalog(extension)
        declaration.needs(extension, f"ClusterCatalog {name}" if name else "a ClusterCatalog")
    if not has_account and (account := dig(extension, "spec", "serviceAccount", "name")):
        declaration.needs(extension, f"ServiceAccount {account} with its roles")


def as_wanted(extension: Object) -> Object:
    """A live extension as it is when no command holds it."""
    passing = HELD, RETRIED, pins.ROLLED_BACK_FROM
    marks = {key: it for key, it in annotations_of(extension).items() if key not in passing}
    metadata = extension["metadata"] | {"annotations": marks}
    return extension | {"metadata": metadata, "spec": intended_spec(extension)}
