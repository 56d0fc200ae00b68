"""The four commands with `--olm v1`. No controller runs, so nothing else removes a finalizer."""

from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from olmkit.api import v1
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig, name_of, owners_of, ref, uid_of
from olmkit.olm.install.converge import Options, install, upgrade
from olmkit.olm.install.plan import Change
from olmkit.olm.inventory import Item
from olmkit.olm.release import load_release
from olmkit.olm.status import status
from olmkit.olm.uninstall.remove import uninstall
from olmkit.olm.v1 import prerequisites
from olmkit.olm.v1.inventory import V1
from tests.olm import v1_releases as releases
from tests.olm.test_convergence import STRIDES, cuts
from tests.olm.v1_releases import CONTROLLER, HOME, NEW, OLD, WIDGET
from tests.operators.declaring import kubectl_apply
from tests.support import needs_program, olmkit, olmkit_json

RELEASED = (releases.refs(OLD) | releases.refs(NEW)) - {f"Namespace//{HOME}"}


@pytest.fixture
async def prepared(client):
    await releases.add_cert_manager(client)
    yield
    await uninstall(client, olm="v1", force=True)


@pytest.fixture
async def borrowed(client, prepared):
    """A namespace that is there before OLM stays, which saves the 5 s that deleting it takes."""
    await client.apply(kinds.NAMESPACE.new(HOME))


@pytest.fixture
def release(tmp_path):
    def release(version=NEW, manifests=None, *, wait=False, **others):
        folder = releases.write(tmp_path / version, version, manifests)
        return Options(olm="v1", manifests=folder, wait=wait, **others)

    return release


async def present(client):
    objects = (*releases.objects(OLD), *releases.objects(NEW), releases.catalog())
    known = (*kinds.BUILT_IN, *v1.KINDS, *releases.CERT_MANAGER_KINDS)
    wanted = [kind for kind in known if any(map(kind.matches, objects))]
    listings = [await client.list(kind, metadata_only=True) for kind in wanted]
    return {ref(obj) for listing in listings for obj in listing} & RELEASED


async def assert_installed(client, options):
    assert await present(client) == releases.refs(NEW) & RELEASED
    assert str((await status(client, olm="v1")).version) == NEW
    assert (await install(client, options)).changes == ()


async def assert_uninstalls(client):
    await uninstall(client, olm="v1", force=True)
    assert await present(client) == set()
    assert not await client.get(kinds.CONFIG_MAP, "olmkit-olm-v1", "kube-system")
    assert not await client.get(kinds.SECRET, "olmv1-ca", "cert-manager")
    assert not await client.get(kinds.SECRET, "catalogd-service-cert", HOME)


async def assert_keeps_data(client):
    assert not owners_of(await client.get(kinds.CRD, WIDGET.resource))
    assert await client.get(WIDGET, "mine", "shop")


async def refusal(operation):
    with pytest.raises(OlmkitError) as raised:
        await operation
    return raised.value.findings[0]


@pytest.mark.slow
@needs_program("kubectl")
async def test_the_printed_objects_give_a_healthy_olm(prepared, client, target, release):
    flags = "--olm", "v1", "--manifests", release().manifests, "--dry-run", "-o", "yaml"
    printed = olmkit("olm", "install", *flags, "--kubeconfig", target.kubeconfig).stdout
    assert await present(client) == set()
    for check in (False, True):
        kubectl_apply(target.kubeconfig, printed, "--server-side", check=check)
    await releases.issue(client)
    async with watching(client, Selection(kinds.DEPLOYMENT, HOME)) as view:
        await view.until(lambda: not any(map(readiness.pending, view.all())))
    assert (await status(client, olm="v1")).state == "healthy"
    assert olmkit("olm", "upgrade", *flags, "--kubeconfig", target.kubeconfig).stdout == printed


async def test_the_commands_take_a_release_through_its_life(prepared, client, target, release):
    def run(*words, **options):
        return olmkit_json(
            "olm", *words, "--olm", "v1", "--kubeconfig", target.kubeconfig, **options
        )

    old = ("--manifests", release(OLD).manifests, "--no-wait")
    new = ("--manifests", release(NEW).manifests)
    assert len(run("install", *old, "--dry-run")["changes"]) >= len(releases.refs(OLD)) - 1
    assert await present(client) == set()
    run("install", *old, "--image-mirror", "images.test=mirror.test")
    waiting = {it.item.name: it.pending for it in (await status(client, olm="v1")).parts}
    assert waiting[releases.WEBHOOKS] == "has no authority from cert-manager yet"
    await releases.issue(client)

    upgraded = run("upgrade", *new)

    assert (upgraded["olm"], upgraded["state"], upgraded["previousVersion"]) == (
        "v1",
        "healthy",
        OLD,
    )
    [note] = upgraded["findings"]
    assert "mirror.test/hub/catalog:latest is not served yet" in note["message"]
    assert "--olm v1" in note["remedy"]
    assert run("status")["version"] == NEW
    assert run("uninstall")["lost"] == []
    await assert_uninstalls(client)


async def test_cert_manager_is_looked_for_before_any_download(client, target, release):
    await releases.add_cert_manager(client, running=False)
    words = ("olm", "install", "--olm", "v1", "--kubeconfig", target.kubeconfig)

    result = olmkit(*words, "--manifests", release().manifests / "absent", expect=1)

    assert "Deployment cert-manager-cainjector is missing" in result.stdout + result.stderr
    assert (await status(client, olm="v1")).state == "absent"


async def test_a_node_selector_that_no_node_meets_is_named_before_any_write(
    prepared, client, release
):
    options = release(manifests=releases.objects(NEW, node_label="other"))

    finding = await refusal(install(client, options))

    assert finding.id == "olm-no-control-plane-node"
    assert f"{releases.CONTROL_PLANE}=other" in finding.message
    assert await present(client) == set()
    assert (await install(client, replace(options, ignore=[finding.id]))).changes


@pytest.mark.parametrize(
    ("namespace", "args", "is_refused"),
    [
        ("cert-manager", ["--cluster-resource-namespace=$(POD_NAMESPACE)"], False),
        ("security", ["--cluster-resource-namespace=$(POD_NAMESPACE)"], True),
        ("security", ["--cluster-resource-namespace=cert-manager"], False),
    ],
)
async def test_cert_manager_must_be_able_to_read_the_authority(client, namespace, args, is_refused):
    controller = releases.deployment("cert-manager", namespace)
    controller["spec"]["template"]["spec"]["containers"][0]["args"] = args
    authority = Change(
        "create", Item(v1.CERTIFICATE, "olmv1-ca", "cert-manager"), {"spec": {"isCA": True}}
    )

    findings = await prerequisites.check(client, [authority], {"cert-manager": controller})

    assert [it.id for it in findings] == ["cert-manager-unavailable"] * is_refused


async def test_an_upgrade_stops_rather_than_lose_a_feature_or_the_catalog(
    borrowed, client, release
):
    experimental = releases.objects(OLD)
    definition = next(it for it in experimental if name_of(it) == v1.CLUSTER_EXTENSION.resource)
    definition["metadata"]["annotations"] = {f"{v1.GROUP}/generator": "experimental"}
    await install(client, release(OLD, experimental))
    path = "/spec/template/spec/containers/0/args/0"
    gate = [{"op": "add", "path": path, "value": "--feature-gates=Mine=true"}]
    await client.using(manager="kubectl-patch").patch(
        kinds.DEPLOYMENT, CONTROLLER, HOME, patch=gate
    )

    with pytest.raises(OlmkitError) as raised:
        await upgrade(client, release())
    features, flag = raised.value.findings
    assert "experimental feature set" in features.message
    assert list(flag.evidence) == [f"{CONTROLLER}/manager/flags/feature-gates/Mine"]

    options = release(ignore=["olm-setting-dropped"])
    (options.manifests / "default-catalogs.yaml").unlink()
    with pytest.raises(InputError, match="default catalog would be deleted"):
        await upgrade(client, options)


@pytest.mark.slow
async def test_an_olm_in_another_namespace_is_upgraded_there(prepared, client, release):
    await releases.put(client, v1.ISSUER.new("mine", "cert-manager"))
    await releases.apply_as_script(client, OLD, "elsewhere")

    await upgrade(client, release())

    name = "operator-controller-cluster-admin-rolebinding"
    [subject] = (await client.get(kinds.CLUSTER_ROLE_BINDING, name))["subjects"]
    assert subject["namespace"] == "elsewhere"
    assert not await client.get(kinds.DEPLOYMENT, CONTROLLER, HOME)
    removed = (await uninstall(client, olm="v1")).removed
    assert {"Namespace//elsewhere", "Issuer/cert-manager/self-sign-issuer"} <= set(removed)
    assert await client.get(v1.ISSUER, "mine", "cert-manager")


async def test_uninstall_refuses_while_extensions_exist_and_force_keeps_their_data(
    borrowed, client, release
):
    await install(client, release())
    await releases.issue(client)
    await releases.add_extension(client)
    await client.apply(releases.catalog("mine", labels={v1.METADATA_NAME: "mine"}))

    assert (await refusal(uninstall(client, olm="v1"))).id == "olm-in-use"
    lost = (await uninstall(client, olm="v1", dry_run=True)).lost
    assert lost == ("ClusterExtension//widget", "ClusterCatalog//mine")
    await assert_installed(client, release())

    await assert_uninstalls(client)
    await assert_keeps_data(client)
    assert not await client.get(kinds.DEPLOYMENT, "widget", "shop")
    assert not await client.get(kinds.CLUSTER_ROLE, "widget")


@pytest.mark.slow
async def test_install_finishes_a_deletion_by_kubectl_and_keeps_the_operators(
    borrowed, client, release
):
    await install(client, release())
    await releases.add_extension(client)
    before = await client.get(kinds.DEPLOYMENT, "widget", "shop")
    for kind in v1.KINDS:
        await client.delete(kinds.CRD, kind.resource)

    await install(client, release())

    await assert_installed(client, release())
    await assert_keeps_data(client)
    after = await client.get(kinds.DEPLOYMENT, "widget", "shop")
    assert (uid_of(after), owners_of(after)) == (uid_of(before), [])


@pytest.mark.slow
async def test_neither_generation_touches_the_other(
    borrowed_namespaces, borrowed, client, release, options
):
    async def versions(olm):
        parts = (await status(client, olm=olm)).parts
        return {
            part.item.ref: (uid_of(part.live), dig(part.live, "metadata", "generation"))
            for part in parts
        }

    await install(client, options())
    of_v0 = await versions("v0")
    await install(client, release(OLD))
    await upgrade(client, release())
    await releases.add_extension(client)
    await assert_uninstalls(client)
    assert await versions("v0") == of_v0
    assert (await install(client, options())).changes == ()

    await install(client, release())
    await releases.add_extension(client)
    of_v1 = await versions("v1")
    assert (await uninstall(client)).lost == ()
    assert await versions("v1") == of_v1
    assert await client.get(kinds.DEPLOYMENT, "widget", "shop")
    await assert_installed(client, release())


@pytest.mark.parametrize("stride", STRIDES[1:])
async def test_install_is_cut(borrowed, client, proxy, release, stride):
    async def prepare():
        pass

    async for go_on in cuts(proxy, stride, prepare, lambda doomed: install(doomed, release())):
        assert ((await status(client, olm="v1")).state == "absent") == (not await present(client))
        if go_on:
            await install(client, release())
            await assert_installed(client, release())
        await assert_uninstalls(client)


@pytest.mark.parametrize("stride", STRIDES[1:])
async def test_upgrade_from_upstreams_script_is_cut(borrowed, client, proxy, release, stride):
    options = release(default_catalog=True)

    def prepare():
        return releases.apply_as_script(client, OLD)

    async for go_on in cuts(proxy, stride, prepare, lambda doomed: upgrade(doomed, options)):
        if go_on:
            await upgrade(client, options)
            await assert_installed(client, options)
        await assert_uninstalls(client)


@pytest.mark.parametrize("stride", [20, STRIDES[1]])
async def test_uninstall_is_cut(borrowed, client, proxy, release, stride):
    async def prepare():
        await install(client, release())
        await releases.issue(client)
        await releases.add_extension(client)

    def remove(doomed):
        return uninstall(doomed, olm="v1", force=True)

    async for go_on in cuts(proxy, stride, prepare, remove):
        if not go_on:
            await install(client, release())
            await assert_installed(client, release())
        await assert_uninstalls(client)
        await assert_keeps_data(client)
        if go_on:
            assert not await client.get(kinds.DEPLOYMENT, "widget", "shop")


async def test_a_release_is_downloaded_once_and_may_lack_the_catalogs(tmp_path, monkeypatch):
    folder = releases.write(tmp_path / "site" / "download" / f"v{NEW}", NEW)
    (folder / "default-catalogs.yaml").unlink()
    app = web.Application()
    app.router.add_static("/", tmp_path / "site")
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))
    async with TestServer(app) as server:
        monkeypatch.setenv("OLMKIT_OLM_V1_RELEASES", str(server.make_url("/")))
        first = await load_release(None, None, Deadline(30), V1)
        assert (
            await refusal(load_release("1.2.3", None, Deadline(30), V1))
        ).id == "olm-release-missing"
        with pytest.raises(InputError, match="pass --olm v0"):
            await load_release("0.46.0", None, Deadline(30), V1)

    assert list(first.objects) == releases.objects(NEW)
    assert await load_release(None, None, Deadline(30), V1) == first
