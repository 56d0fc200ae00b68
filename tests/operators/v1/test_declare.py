"""`install` with settings, a catalog image and several packages on OLM v1, and its YAML."""

import itertools

import pytest

from olmkit.api import v1
from olmkit.bundle.load import load_bundle
from olmkit.catalog.image import push_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import channel_blob, package_blob, render_bundle
from olmkit.kube import kinds
from olmkit.objects import name_of
from olmkit.oci.options import RegistryOptions
from olmkit.operators.request import InstallRequest
from olmkit.operators.settings import Settings
from olmkit.operators.v1.install import dry_run, install
from tests.faultproxy import FaultProxy
from tests.operators.declaring import (
    SECRET,
    TOLERATION,
    config_file,
    kubectl_apply,
    objects_in,
    push_store,
    revisions,
    running_pod,
    variables,
)
from tests.operators.lab import ids
from tests.operators.test_convergence import cut  # noqa: F401
from tests.operators.v1.lab import Lab
from tests.operators.v1.test_run import refusal
from tests.support import needs_program

# Upstream's standard release takes no config.
pytestmark = pytest.mark.parametrize("target", ["sandbox"], indirect=True)


async def test_settings_hold_from_the_first_pod_and_change_one_by_one(lab):
    await lab.publish(lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0"))
    settings = Settings({"PROXY": SECRET}, {"tolerations": [TOLERATION]})
    await lab.install(version="1.0.0", settings=settings)
    where = lab.client, lab.namespace, lab.package
    (first,) = await revisions(*where)
    assert (variables(first), first["tolerations"]) == ({"PROXY": SECRET}, [TOLERATION])

    assert (await lab.install(settings=Settings({"LEVEL": "2"}))).changed
    assert variables(await running_pod(*where)) == {"PROXY": SECRET, "LEVEL": "2"}
    assert await lab.state() == ("1.0.0", "1.0.0", False)
    unpinning = InstallRequest(packages=[lab.package], settings=Settings(approval="Automatic"))
    (foreseen,) = (await lab.call(dry_run, unpinning)).previews
    assert (foreseen.outcome.previous, foreseen.outcome.version) == (lab.name("1.0.0"), "1.1.0")
    await lab.install(settings=unpinning.settings)
    assert await lab.state() == ("1.1.0", None, False)
    await lab.install(settings=Settings(approval="Manual"))
    assert await lab.state() == ("1.1.0", "1.1.0", False)
    assert variables(await running_pod(*where)) == {"PROXY": SECRET, "LEVEL": "2"}

    (notice,) = (await lab.cleanup()).findings
    assert "LEVEL" in notice.remedy
    assert "hunter22" not in notice.remedy
    assert len(await lab.names(kinds.SECRET)) == 1


async def test_a_release_without_the_gate_is_refused_a_config(lab):
    await lab.publish(lab.bundle("1.0.0"))
    container = {
        "name": "manager",
        "image": "a",
        "args": ["--feature-gates=DeploymentConfig=false"],
    }
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    await lab.client.create(kinds.DEPLOYMENT.new(v1.OPERATOR_CONTROLLER, lab.namespace, spec=spec))
    try:
        assert (
            await refusal(lab.install(settings=Settings({"A": "1"})))
        ).id == "config-unsupported"
    finally:
        await lab.client.delete(kinds.DEPLOYMENT, v1.OPERATOR_CONTROLLER, lab.namespace)
    assert await lab.state() is None


@pytest.mark.slow
@needs_program("kubectl")
async def test_a_dry_run_writes_nothing_and_its_yaml_installs(lab, target, images, tmp_path):
    store = await push_store(images, lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0"))
    flags = lab.package, "--olm", "v1", "--catalog", store, "--approval", "manual"
    flags += "--config", config_file(tmp_path, tolerations=[TOLERATION])
    with FaultProxy(target.config) as proxy:
        watched = Lab(None, proxy.write_kubeconfig(tmp_path), lab.namespace, None, lab.package)
        assert "Rights" in watched.cli_text("install", *flags, "--dry-run").stdout
        printed = watched.cli_text("install", *flags, "--dry-run", "-o", "yaml").stdout
        assert proxy.writes == []
    objects = objects_in(printed)
    assert [it["kind"] for it in objects] == ["Namespace", "ClusterCatalog", "ClusterExtension"]

    kubectl_apply(lab.kubeconfig, printed)
    await lab.until(v1.CLUSTER_EXTENSION, lab.package, v1.installed_bundle)
    assert await lab.state() == ("1.1.0", "1.1.0", False)
    assert not lab.cli("install", *flags)["changed"]
    assert not lab.cli("install", *flags, "--dry-run")["changed"]
    exported = lab.cli_text("list", "-o", "yaml").stdout
    await lab.cleanup()
    assert await lab.get(v1.CLUSTER_CATALOG, name_of(objects[1])) is None
    kubectl_apply(lab.kubeconfig, exported)
    await lab.until(v1.CLUSTER_EXTENSION, lab.package, v1.installed_bundle)
    assert v1.deployment_config(await lab.extension()) == {"tolerations": [TOLERATION]}


@pytest.mark.slow
async def test_several_packages_are_all_checked_and_share_a_catalog(lab, images, cut):  # noqa: F811
    other, rival = (Lab(lab.client, lab.kubeconfig, lab.namespace, lab.folder) for _ in "ab")
    bundles = lab.bundle("1.0.0"), other.bundle("1.0.0"), rival.bundle("1.0.0", crds=[lab.crd()])
    store = await push_store(images, *bundles)
    flags = "--olm", "v1", "--catalog", store
    for second, cause in (
        ("absent", "no-matching-bundle"),
        (rival.package, "object-already-exists"),
    ):
        assert ids(lab.cli("install", lab.package, second, *flags, expect=1)) == [cause]
        assert await lab.traces() == []

    mistyped = InstallRequest(packages=[lab.package], catalog=f"{store}-mistyped")
    assert await cut(lambda client: lab.call(install, mistyped, client=client), 1)
    await lab.cleanup()
    assert await lab.traces() == []
    assert await cut(lambda client: lab.call(install, mistyped, client=client), 1)

    both, settings = [lab.package, other.package], Settings({"A": "1"})
    request = InstallRequest(packages=both, catalog=store, settings=settings)
    for writes in itertools.count(1):
        if not await cut(lambda client: lab.call(install, request, client=client), writes):
            break
    for it in (lab, other):
        assert await it.state() == ("1.0.0", None, False)
        assert variables(await running_pod(lab.client, lab.namespace, it.package)) == {"A": "1"}
    assert sum(it.startswith("ClusterCatalog/") for it in await lab.traces()) == 1
    await lab.cleanup(delete_crds=True)
    assert [it.partition("/")[0] for it in await lab.traces()] == ["ClusterCatalog"]
    await other.cleanup(delete_crds=True)
    assert await lab.traces() == []


@pytest.mark.slow
async def test_a_failed_install_keeps_a_catalog_that_another_operator_came_from(lab, images):
    other = Lab(lab.client, lab.kubeconfig, lab.namespace, lab.folder)
    store = await push_store(images, lab.bundle("1.0.0"), other.bundle("1.0.0"))
    await lab.call(install, InstallRequest(packages=[lab.package], catalog=store))
    await other.call(install, InstallRequest(packages=[other.package]))  # it selects every catalog
    await lab.cleanup(delete_crds=True)
    await refusal(lab.call(install, InstallRequest(packages=["absent"], catalog=store)))
    assert [it.partition("/")[0] for it in await lab.traces()] == ["ClusterCatalog"]
    await other.cleanup(delete_crds=True)
    await lab.cleanup()
    assert await lab.traces() == []


async def test_a_bundle_with_no_image_is_refused_before_any_write(lab, images):
    bundle = load_bundle(lab.bundle("1.0.0"))
    blobs = [package_blob(lab.package, "stable"), render_bundle(bundle)]
    blobs.append(channel_blob(lab.package, "stable", [bundle.entry]))
    store = f"{images.registry.host}/{lab.package}:1"
    where = Catalog.of(blobs), RegistryOptions(), store
    await push_catalog(*where, base="scratch", labels={}, overwrite=True)
    for operation in (dry_run, install):
        request = InstallRequest(packages=[lab.package], catalog=store)
        assert (await refusal(lab.call(operation, request))).id == "image-pull-failed"
    assert await lab.traces() == []
