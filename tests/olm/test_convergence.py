"""Any command may be killed after any write, and the network may fail at any time."""

from itertools import count, pairwise

import pytest

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import dig, ref
from olmkit.olm import record
from olmkit.olm.install.converge import Options, install, upgrade
from olmkit.olm.status import status
from olmkit.olm.uninstall.remove import uninstall
from tests.faultproxy import FAULTS, FaultProxy
from tests.olm import releases, tenants
from tests.olm.releases import NEW, OLD, create_as_operator_sdk
from tests.support import SHARED, needs_shared

# CI cuts at a few places; the slow run at every one.
STRIDES = [9, pytest.param(1, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
RELEASED = {*releases.refs(OLD), *releases.refs(NEW)} - {"Namespace//olm", "Namespace//operators"}


async def present(client):
    """Asked of the cluster directly, so that a blind spot of `status` cannot hide anything."""
    objects = (*releases.crds(), *releases.objects(OLD), *releases.objects(NEW))
    built_in = {kind for kind in kinds.BUILT_IN if any(map(kind.matches, objects))}
    listings = [await client.list(k, metadata_only=True) for k in (*built_in, *olm.CUSTOM_KINDS)]
    return {ref(obj) for listing in listings for obj in listing} & RELEASED


async def assert_installed(client, options):
    assert await present(client) == releases.refs(NEW) & RELEASED
    deployment = await client.get(kinds.DEPLOYMENT, "catalog-operator", "olm")
    (container,) = dig(deployment, "spec", "template", "spec", "containers")
    assert container["image"].endswith(NEW)
    assert "env" not in container
    assert (await install(client, options)).changes == ()


async def assert_uninstalls(client):
    await uninstall(client, force=True)
    assert await present(client) == set()
    assert await record.read(client) is None
    assert await tenants.traces(client) == []


async def cuts(proxy, stride, prepare, operation):
    """Yields after each cut. Each place comes twice: to go on from, and to uninstall from."""
    for writes in count(1, stride):
        for go_on in (True, False):
            await prepare()
            async with Client(proxy.config) as doomed:
                if not await proxy.interrupt(operation(doomed), after_writes=writes):
                    assert writes > stride
                    return
            yield go_on


@pytest.mark.parametrize("stride", STRIDES)
async def test_install_is_cut(borrowed_namespaces, client, proxy, options, stride):
    async def prepare():
        pass

    async for go_on in cuts(proxy, stride, prepare, lambda doomed: install(doomed, options())):
        found = await present(client)
        complete = found == releases.refs(NEW) & RELEASED
        expected = "unhealthy" if complete else "partial" if found else "absent"
        assert (await status(client)).state == expected
        if go_on:
            await install(client, options())
            await assert_installed(client, options())
        await assert_uninstalls(client)


@pytest.mark.parametrize("stride", [15, STRIDES[1]])
@pytest.mark.slow
async def test_upgrade_from_operator_sdk_is_cut(
    borrowed_namespaces, client, proxy, options, stride
):
    def prepare():
        return create_as_operator_sdk(client, OLD)

    async for go_on in cuts(proxy, stride, prepare, lambda doomed: upgrade(doomed, options())):
        assert (await status(client)).state in ("partial", "unhealthy")
        if go_on:
            await upgrade(client, options())
            await assert_installed(client, options())
        await assert_uninstalls(client)


@pytest.mark.parametrize("stride", [19, STRIDES[1]])
async def test_uninstall_is_cut(borrowed_namespaces, client, proxy, options, stride):
    async def prepare():
        await install(client, options())
        await tenants.settle(client, "operators")

    async for go_on in cuts(proxy, stride, prepare, lambda doomed: uninstall(doomed, force=True)):
        # A CRD that the cut run has deleted can finish going while `status` looks.
        before, state = await present(client), (await status(client)).state
        assert not await present(client) if state == "absent" else before
        if not go_on:
            await install(client, options())
            await assert_installed(client, options())
        await assert_uninstalls(client)


@pytest.mark.slow
@pytest.mark.timeout(1800)
async def test_uninstall_is_cut_with_its_own_namespaces_and_operands(fresh_cluster, options):
    box = fresh_cluster(bare=True)
    async with Client(box.config) as client:

        async def prepare():
            await create_as_operator_sdk(client, NEW)
            await tenants.settle(client, "operators")
            await tenants.add_operand(client, "operators", finalizers=["example.com/hold"])

        with FaultProxy(box.config) as proxy:
            async for go_on in cuts(proxy, 3, prepare, lambda c: uninstall(c, force=True)):
                await status(client)
                if not go_on:
                    await install(client, options())
                    await assert_installed(client, options())
                await assert_uninstalls(client)
                assert not await client.get(kinds.NAMESPACE, "olm")
                assert not await client.get(kinds.NAMESPACE, "operators")


async def test_every_command_gets_through_a_faulty_network(
    borrowed_namespaces, client, proxy, options
):
    proxy.inject("stale-discovery", times=5)
    proxy.scatter(rate=0.15)
    async with Client(proxy.config) as proxied:
        await install(proxied, options(OLD))
        await upgrade(proxied, options(NEW))
        await assert_installed(client, options())
        assert (await status(proxied)).state == "unhealthy"
        await tenants.settle(client, "operators")
        await uninstall(proxied, force=True)
    assert (await present(client), await tenants.traces(client)) == (set(), [])
    assert proxy.injected.keys() == set(FAULTS)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("kubernetes", [None, "1.17"])
async def test_upstreams_releases_apply_and_each_upgrades_to_the_next(fresh_cluster, kubernetes):
    folders = sorted((SHARED / "olm-releases").iterdir())
    async with Client(fresh_cluster(kubernetes, bare=True).config) as client:
        for older, newer in [*pairwise(folders), (folders[-1], None)]:
            await install(client, Options(manifests=older, wait=False))
            if newer:
                await upgrade(client, Options(manifests=newer, wait=False))
            last = newer or older
            result = await status(client)
            assert (result.state, f"v{result.version}") == ("unhealthy", last.name)
            documents = [doc for file in last.iterdir() for doc in yamlio.load(file)]
            assert {part.item.ref for part in result.parts} == {ref(d.value) for d in documents}
            again = await install(client, Options(manifests=last, wait=False))
            # An old cluster drops the newer fields, which then look like edits to repair.
            assert again.changes == () or kubernetes
            await uninstall(client)
