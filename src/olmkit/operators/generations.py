"""Which OLM a command works with, and what holds for the operators of both."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from olmkit import events, tasks
from olmkit.api import keys, v1
from olmkit.api import subscription as subs
from olmkit.api.kinds import CSV, SUBSCRIPTION
from olmkit.api.v1 import Olm
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Kind, Object, labels_of
from olmkit.oci.options import RegistryOptions
from olmkit.operators.listing import Available, Installed

if TYPE_CHECKING:
    from olmkit.operators.declaration import Declaration
    from olmkit.operators.installer import Installer


class Choice(NamedTuple):
    olm: Olm
    namespace: str


async def present(client: Client) -> list[Olm]:
    """The OLMs whose APIs the cluster serves."""
    kinds: dict[Olm, Kind] = {"v0": SUBSCRIPTION, "v1": v1.CLUSTER_EXTENSION}
    served = await tasks.gather(*(client.discover(it.api_version) for it in kinds.values()))
    return [olm for (olm, kind), some in zip(kinds.items(), served, strict=True) if kind in some]


async def choose(client: Client, package: str, asked: Olm | None, namespace: str | None) -> Choice:
    """The OLM for a command, given its `--olm` and its `-n`.

    Where there are both, it is v0 unless only v1 has the package in the namespace, so that adding
    v1 to a cluster changes no script. Otherwise v1 needs no `-n` to find an installed package.
    """
    found = [asked] if asked else await present(client)
    if "v1" not in found:
        return Choice("v0", client.namespace)
    if "v0" in found:
        return Choice("v1" if await _only_v1_has(client, package) else "v0", client.namespace)
    extensions = [] if namespace else await client.list(v1.CLUSTER_EXTENSION)
    homes = {v1.install_namespace(it) for it in extensions if v1.package(it) == package}
    return Choice("v1", homes.pop() if len(homes) == 1 else client.namespace)


async def _only_v1_has(client: Client, package: str) -> bool:
    """A catalog of olmkit's counts, since a run that was killed may have left only that."""
    with suppress(ForbiddenError):
        wanted = {keys.PACKAGE: package, keys.NAMESPACE: client.namespace}.items()
        extensions, catalogs = await tasks.gather(
            *map(client.list, (v1.CLUSTER_EXTENSION, v1.CLUSTER_CATALOG))
        )
        installed = [(v1.package(it), v1.install_namespace(it)) for it in extensions]
        if (package, client.namespace) in installed or any(
            wanted <= labels_of(it).items() for it in catalogs
        ):
            subscriptions = await client.list(SUBSCRIPTION, client.namespace)
            return package not in map(subs.package, subscriptions)
    return False


async def list_installed(
    client: Client,
    asked: Olm | None,
    namespace: str | None,
    registry: RegistryOptions,
    *,
    everywhere: bool,
) -> list[Installed]:
    """The operators of each OLM."""
    found, where = await _scope(client, asked, namespace, everywhere=everywhere)
    rows = []
    if "v0" in found:
        from olmkit.operators.v0 import listing

        rows += await listing.list_installed(client, where)
    if "v1" in found:
        from olmkit.operators.v1 import listing as v1_listing

        with _unless_forbidden(found):
            rows += await v1_listing.list_installed(client, where, registry)
    return rows


async def export(
    client: Client, asked: Olm | None, namespace: str | None, *, everywhere: bool
) -> "Declaration":
    """The objects that declare the operators of `list_installed`."""
    from olmkit.operators.declaration import Declaration
    from olmkit.operators.v0.export import add_installed
    from olmkit.operators.v1 import export as v1_export

    found, where = await _scope(client, asked, namespace, everywhere=everywhere)
    declaration = Declaration()
    if "v0" in found:
        await add_installed(client, declaration, where)
    if "v1" in found:
        with _unless_forbidden(found):
            await v1_export.add_installed(client, declaration, where)
    if not declaration.objects and where:
        await note_elsewhere(client)
    return declaration


async def note_elsewhere(client: Client) -> None:
    """For a list that is empty, say which other namespaces have operators."""
    from olmkit.diagnosis import elsewhere

    if places := [it for it in await elsewhere.find(client) if it.namespace != client.namespace]:
        events.note(
            f"Namespace {client.namespace} has no operators; there are some in "
            f"{elsewhere.namespaces(places)}. Pass -A to see all."
        )


async def _scope(
    client: Client, asked: Olm | None, namespace: str | None, *, everywhere: bool
) -> tuple[list[Olm], str | None]:
    """The OLMs to list, and the namespace. As in `choose`, v1 by itself needs no `-A` for all."""
    found = [asked] if asked else await present(client) or ["v0"]
    return found, None if everywhere or (found == ["v1"] and not namespace) else client.namespace


@contextmanager
def _unless_forbidden(found: list[Olm]) -> Iterator[None]:
    """A tenant of v0 may have no right to v1's objects, which are cluster-scoped."""
    try:
        yield
    except ForbiddenError:
        if "v0" not in found:
            raise
        events.note("Not allowed to see the operators of OLM v1, so they are left out")


async def list_available(
    client: Client, asked: Olm | None, namespace: str | None, registry: RegistryOptions
) -> list[Available]:
    """The packages of the OLM that `install` would use."""
    if ([asked] if asked else await present(client)) == ["v1"]:
        from olmkit.operators.v1 import listing as v1_listing

        return await v1_listing.list_available(client, registry)
    from olmkit.operators.v0 import listing

    return await listing.list_available(client, namespace)


def installer(
    olm: Olm, client: Client, namespace: str, push_to: str | None, registry: RegistryOptions
) -> "Installer":
    if olm == "v0":
        from olmkit.operators.v0.installer import V0Installer

        return V0Installer(client, namespace)
    from olmkit.operators.v1.installer import V1Installer
    from olmkit.operators.v1.publishing import Push

    return V1Installer(client, namespace, Push(push_to, registry))


def is_operator(obj: Object) -> bool:
    """Whether creating this object makes an OLM run an operator."""
    return obj["kind"] in (CSV.name, SUBSCRIPTION.name, v1.CLUSTER_EXTENSION.name)


async def has_operators(client: Client) -> bool:
    """Whether either OLM has an operator anywhere on the cluster."""
    lists = await tasks.gather(
        client.list(CSV, labels=keys.NOT_A_COPY, metadata_only=True),
        client.list(v1.CLUSTER_EXTENSION, metadata_only=True),
    )
    return any(lists)
