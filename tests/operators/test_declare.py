"""`install` with settings, a catalog image and several packages, and the YAML that declares it."""

import itertools
import subprocess

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.objects import annotations_of, dig, name_of, ref
from olmkit.oci.options import RegistryOptions
from olmkit.operators.request import InstallRequest
from olmkit.operators.settings import Settings
from olmkit.operators.v0.install import install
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
from tests.operators.lab import Lab, ids
from tests.operators.test_convergence import cut  # noqa: F401
from tests.support import command, needs_program, olmkit

RESTRICTED = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}


def installing(lab, *others, **fields):
    request = InstallRequest(packages=[lab.package, *(it.package for it in others)], **fields)
    return lambda client=None: lab.call(install, request, client=client)


async def test_settings_hold_from_the_first_pod_and_change_one_by_one(lab, tmp_path):
    await lab.publish(lab.bundle("1.0.0"))
    file = config_file(tmp_path, tolerations=[TOLERATION], env=[{"name": "PROXY", "value": "no"}])
    flags = "--config", file, "--env", f"PROXY={SECRET}", "--approval", "MANUAL"
    done = lab.cli_text("install", lab.package, *flags)
    assert "hunter22" not in done.stdout + done.stderr
    where = lab.client, lab.namespace, lab.package
    (first,) = await revisions(*where)
    assert (variables(first), first["tolerations"]) == ({"PROXY": SECRET}, [TOLERATION])

    again = installing(lab, settings=Settings({"LEVEL": "2"}))
    assert (await again())[0].changed
    pod = await running_pod(*where)
    assert variables(pod) == {"PROXY": SECRET, "LEVEL": "2"}
    assert TOLERATION in pod["tolerations"]
    assert subs.is_manual((await lab.operator()).subscription)
    assert not (await again())[0].changed

    await installing(lab, settings=Settings(config={"env": [], "tolerations": None}))()
    assert variables(await running_pod(*where)) == {}
    assert "config" not in (await lab.operator()).subscription["spec"]


@pytest.mark.slow
async def test_a_setting_that_stops_the_pod_can_be_taken_back(lab, tmp_path):
    await lab.publish(lab.bundle("1.0.0"))
    await lab.client.patch(kinds.NAMESPACE, lab.namespace, patch=RESTRICTED)
    lab.cli("install", lab.package)
    broken = config_file(tmp_path, volumes=[{"name": "node", "hostPath": {"path": "/tmp"}}])
    assert ids(lab.cli("install", lab.package, "--config", broken, expect=1))
    assert lab.cli("install", lab.package, "--config", config_file(tmp_path, volumes=[]))["changed"]
    assert await lab.running() == {"1.0.0": "Succeeded"}


@pytest.mark.slow
async def test_automatic_approval_ends_a_pin_and_takes_the_upgrade(lab):
    await lab.publish(lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0"))
    lab.cli("install", lab.package, "--version", "1.0.0", "--approval", "automatic", expect=2)
    lab.cli("install", lab.package, "--version", "1.0.0", "--approval", "manual")
    for flags in (["--dry-run"], []):
        shown = lab.cli("install", lab.package, "--approval", "automatic", *flags)
        assert (shown["previous"], shown["version"]) == (lab.name("1.0.0"), "1.1.0")
    subscription = (await lab.operator()).subscription
    assert not subs.is_manual(subscription)
    assert annotations_of(subscription) == {}


@pytest.mark.slow
async def test_several_packages_are_all_checked_and_share_a_group(lab):
    base, rival, wide = lab.beside(), lab.beside(), lab.beside()
    await lab.publish(
        lab.bundle("1.0.0", requires=[base.crd()]),
        base.bundle("1.0.0", modes=["OwnNamespace"]),
        rival.bundle("1.0.0", crds=[base.crd()]),
        wide.bundle("1.0.0", modes=["AllNamespaces"]),
    )
    for other, cause in [
        ("absent", "subscription-target-missing"),
        (wide.package, "install-mode-unsupported"),
        (rival.package, "dependency-unsatisfiable"),
    ]:
        assert ids(lab.cli("install", base.package, other, expect=1)) == [cause]
        assert await lab.names(olm.SUBSCRIPTION) + await lab.names(olm.OPERATOR_GROUP) == []

    results = lab.cli("install", lab.package, base.package, "--env", "A=1")["results"]
    assert [it["package"] for it in results] == [base.package, lab.package]
    for package in (lab.package, base.package):
        (first,) = await revisions(lab.client, lab.namespace, package)
        assert variables(first) == {"A": "1"}
    group = await lab.get(olm.OPERATOR_GROUP, "olmkit")
    assert group["spec"]["targetNamespaces"] == [lab.namespace]


@pytest.mark.slow
async def test_an_images_catalog_goes_with_its_last_user(lab, images, cut):  # noqa: F811
    other = lab.beside()
    store = await push_store(images, lab.bundle("1.0.0"), other.bundle("1.0.0"))
    await lab.client.patch(kinds.NAMESPACE, lab.namespace, patch=RESTRICTED)
    for package, image in (("absent", store), (lab.package, f"{store}-absent")):
        failed = lab.cli("install", package, "--catalog", image, *images.flags, expect=1)
        assert "kubectl" not in failed["findings"][0]["remedy"]
        assert await lab.names(olm.CATALOG_SOURCE) == []

    assert await cut(installing(lab, catalog=f"{store}-mistyped"), 1)
    assert await lab.names(olm.CATALOG_SOURCE)  # the next install must remove it

    registry = RegistryOptions(use_http=bool(images.flags))
    for level in "12":
        settings = Settings({"LEVEL": level}, approval="Manual" if level == "2" else None)
        operation = installing(lab, other, catalog=store, settings=settings, registry=registry)
        for writes in itertools.count(1):
            if not await cut(operation, writes):
                break
        assert writes > 1
        for it in (lab, other):
            assert variables(await running_pod(lab.client, lab.namespace, it.package)) == {
                "LEVEL": level
            }
            assert subs.is_manual((await it.operator()).subscription) is (level == "2")
    (name,) = await lab.names(olm.CATALOG_SOURCE)
    refused = lab.cli("install", lab.package, "--catalog", f"{store}-next", expect=1)
    assert ids(refused) == ["operator-already-installed"]
    await lab.cleanup()
    assert await lab.names(olm.CATALOG_SOURCE) == [name]
    await other.cleanup()
    assert await lab.names(olm.CATALOG_SOURCE) == []


@needs_program("kubectl")
async def test_a_dry_run_writes_nothing_and_its_yaml_installs(lab, target, images, tmp_path):
    store = await push_store(images, lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0"))
    own = {"targetNamespaces": [lab.namespace]}
    await lab.client.apply(olm.OPERATOR_GROUP.new("theirs", lab.namespace, spec=own))
    flags = lab.package, "--catalog", store, "--version", "1.0.0", "--env", f"PROXY={SECRET}"
    flags += (*images.flags,)
    with FaultProxy(target.config) as proxy:
        watched = Lab(None, proxy.write_kubeconfig(tmp_path), lab.namespace, None, lab.package)
        shown = watched.cli("install", *flags, "--dry-run")
        printed = watched.cli_text("install", *flags, "--dry-run", "-o", "yaml")
        assert proxy.writes == []
    assert (shown["csv"], shown["inspection"]["installMode"]) == (lab.name("1.0.0"), "OwnNamespace")
    assert "hunter22" not in str(shown) + printed.stderr
    assert "credential-in-config" in printed.stderr
    assert f"olmkit approve {lab.package}" in printed.stdout
    objects = objects_in(printed.stdout)
    order = ["Namespace", "CatalogSource", "OperatorGroup", "Subscription"]
    assert [it["kind"] for it in objects] == order
    assert objects[2] == olm.OPERATOR_GROUP.new("theirs", lab.namespace, spec=own)
    assert objects[3]["metadata"]["annotations"] == {keys.PINNED: "true"}

    kubectl_apply(lab.kubeconfig, printed.stdout)
    lab.cli("install", *flags)  # it approves the first plan
    assert await lab.running() == {"1.0.0": "Succeeded"}
    assert await lab.names(olm.CATALOG_SOURCE) == [name_of(objects[1])]
    assert objects_in(lab.cli_text("list", "-o", "yaml").stdout) == objects


@pytest.mark.slow
async def test_approve_waits_for_the_first_plan_of_a_subscription_that_is_new(lab):
    spec = {"name": lab.package, "source": "store", "sourceNamespace": lab.namespace}
    spec |= {"installPlanApproval": "Manual", "config": {"env": [{"name": "A", "value": "1"}]}}
    await lab.publish(lab.bundle("1.0.0"))
    await lab.client.apply(olm.SUBSCRIPTION.new(lab.package, lab.namespace, spec=spec))
    assert ids(lab.cli("approve", lab.package, "--dry-run")) == ["plan-outdated"]
    arguments = command("approve", lab.package, "--yes", "--kubeconfig", lab.kubeconfig)
    with subprocess.Popen([*arguments, "-n", lab.namespace], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"Wait for a plan"))
        await lab.client.apply(olm.OPERATOR_GROUP.new("theirs", lab.namespace))  # OLM can plan now
        process.communicate()
    assert await lab.running() == {"1.0.0": "Succeeded"}


@pytest.mark.slow
async def test_the_yaml_has_the_catalog_and_the_version_of_a_pinned_operators_dependency(
    lab, images
):
    base = lab.beside()
    await lab.publish(lab.bundle("1.0.0", requires=[base.crd()]))
    spec = {"sourceType": "grpc", "image": await push_store(images, base.bundle("1.0.0"))}
    await lab.client.apply(olm.CATALOG_SOURCE.new("other", lab.namespace, spec=spec))
    printed = lab.cli("install", lab.package, "--dry-run", *images.flags)["objects"]
    assert f"CatalogSource/{lab.namespace}/other" in printed
    lab.cli("install", lab.package, "--version", "1.0.0")
    *_, first, second = objects_in(lab.cli_text("list", "-o", "yaml").stdout)
    starts = [it["spec"].get("startingCSV") for it in (first, second)]
    assert starts == [base.name("1.0.0"), lab.name("1.0.0")]
    assert not subs.is_manual(first)


@pytest.mark.slow
async def test_a_dry_run_is_refused_as_the_install_would_be(lab):
    settings = kinds.CONFIG_MAP.new("settings", data={"a": "b"})
    await lab.publish(lab.bundle("1.0.0", settings))
    await lab.client.create(kinds.CONFIG_MAP.new("settings", lab.namespace, data={"mine": "1"}))
    foreseen = ids(lab.cli("install", lab.package, "--dry-run", expect=1))
    assert foreseen == ids(lab.cli("install", lab.package, expect=1))
    assert lab.cli_text("install", lab.package, "--dry-run", "-o", "yaml", expect=1).stdout == ""


@pytest.mark.slow
@needs_program("kubectl")
async def test_an_export_gives_the_same_operators_on_a_new_cluster(
    lab, target, images, fresh_cluster
):
    base, local = lab.beside(), lab.beside()
    store = await push_store(
        images, lab.bundle("1.0.0", requires=[base.crd()]), base.bundle("1.0.0")
    )
    lab.cli("install", lab.package, "--catalog", store, "--install-mode", "SingleNamespace")
    lab.cli("install", base.package, "--env", "A=1")
    await local.run(local.bundle("2.0.0"))
    if images.flags:  # upstream OLM gets a bundle's catalog from a pod
        done = lab.cli_text("list", "-o", "yaml", expect=1)
        assert f"{local.package} is left out" in done.stderr
        assert lab.package in done.stdout
        return
    exported = lab.cli_text("list", "-o", "yaml").stdout

    box = fresh_cluster()
    kubectl_apply(box.kubeconfig, exported)
    async with Client(box.config) as client:
        copy = Lab(client, box.kubeconfig, lab.namespace, None)
        for name in (lab.name("1.0.0"), base.name("1.0.0"), local.name("2.0.0")):
            await copy.until(olm.CSV, name, lambda csv: not readiness.pending(csv))
        assert variables(await running_pod(client, lab.namespace, base.package)) == {"A": "1"}
        assert copy.cli("list") == lab.cli("list")
        again = objects_in(copy.cli_text("list", "-o", "yaml").stdout)
        assert list(map(ref, again)) == list(map(ref, objects_in(exported)))
    assert all(dig(it, "metadata", "uid") is None for it in objects_in(exported))
    elsewhere = olmkit("list", "--kubeconfig", box.kubeconfig, "-n", "default").stderr
    assert f"there are some in namespace {lab.namespace}" in elsewhere
