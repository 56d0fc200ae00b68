import base64
import json
import shlex

import pytest

from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.bundle.load import load_bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.wait import Deadline
from olmkit.objects import annotations_of, dig, name_of
from olmkit.operators.installer import InstallSpec
from olmkit.operators.publish import catalog_pod, serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.v0.installer import V0Installer
from tests.builders import write_bundle
from tests.operators.lab import RETRY_SECONDS, bulky_schema, cluster_role, ids
from tests.registry import needs_registry
from tests.support import olmkit, olmkit_json

OTHER_IMAGE = "quay.io/test/sleep:2"


async def test_a_folder_is_installed_upgraded_and_cleaned_up(lab):
    role = cluster_role(f"{lab.package}-metrics")
    first, second = lab.bundle("1.0.0", role), lab.bundle("1.1.0", role, replaces="1.0.0")
    assert lab.cli("run", "bundle", first)["changed"]
    assert await lab.running() == {"1.0.0": "Succeeded"}
    assert not lab.cli("run", "bundle", first)["changed"]

    upgraded = lab.cli("run", "bundle-upgrade", second)
    assert (upgraded["previous"], upgraded["findings"]) == (lab.name("1.0.0"), [])
    assert await lab.running() == {"1.1.0": "Succeeded"}
    catalog = await lab.names(kinds.CONFIG_MAP)
    assert not (await lab.upgrade(second)).changed
    assert await lab.names(kinds.CONFIG_MAP) == catalog
    assert sum(name.startswith("olmkit-") for name in catalog) == 1

    lab.cli("cleanup", lab.package, "--delete-all")
    assert await lab.traces() == []


@pytest.mark.slow
@needs_registry
async def test_images_are_installed_and_upgraded(lab, images):
    first = lab.push(images, lab.bundle("1.0.0"), "1")
    second = lab.push(images, lab.bundle("1.1.0", replaces="1.0.0"), "2")
    lab.cli("run", "bundle", first, *images.flags)
    lab.cli("run", "bundle-upgrade", second, *images.flags)
    assert await lab.running() == {"1.1.0": "Succeeded"}
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []


@pytest.mark.slow
@needs_registry
async def test_the_clusters_secrets_open_a_private_registry(lab, private_registry):
    registry = private_registry
    image = f"{registry.host}/{lab.package}:1"
    login = {"REGISTRY_AUTH_FILE": registry.auth_file}
    olmkit("bundle", "push", lab.bundle("1.0.0"), image, "--ca-file", registry.ca_file, env=login)
    assert ids(lab.cli("run", "bundle", image, expect=1)) == ["registry-access"]
    for name, key, file in [
        ("ca", "cert.pem", registry.ca_file),
        ("login", ".dockerconfigjson", registry.auth_file),
    ]:
        data = {key: base64.b64encode(file.read_bytes()).decode()}
        await lab.client.apply(kinds.SECRET.new(name, lab.namespace, data=data))
    lab.cli("run", "bundle", image, "--ca-secret-name=ca", "--pull-secret-name=login")
    assert await lab.running() == {"1.0.0": "Succeeded"}


@needs_registry
@pytest.mark.slow
async def test_an_install_from_the_users_own_catalog_is_upgraded_without_an_edge(lab, images):
    """Every object looks healthy and, with operator-sdk, nothing happens."""
    host, folder = images.registry.host, lab.folder / "catalog"
    old = lab.bundle("1.0.0")
    template = lab.push(images, old, "1")
    olmkit("catalog", "build", old, "--output-dir", folder, "--image-template", template)
    index = f"{host}/{lab.package}-index:1"
    olmkit("catalog", "push", folder, index, "--base-image", images.opm, *images.flags)
    theirs = olm.CATALOG_SOURCE.new(
        "store", lab.namespace, spec={"sourceType": "grpc", "image": index}
    )
    theirs = await lab.client.apply(theirs)
    await lab.until(olm.CATALOG_SOURCE, "store", lambda live: not readiness.pending(live))
    await lab.subscribe("1.0.0")

    new = lab.push(images, lab.bundle("1.1.0"), "2")
    result = lab.cli("run", "bundle-upgrade", new, *images.flags)

    assert await lab.running() == {"1.1.0": "Succeeded"}
    assert ids(result) == ["no-upgrade-edge", "subscription-repointed"]
    assert result["findings"][0]["severity"] == "warning"
    live = await lab.get(olm.CATALOG_SOURCE, "store")
    assert (live["spec"], annotations_of(live)) == (theirs["spec"], annotations_of(theirs))
    assert live["metadata"]["generation"] == theirs["metadata"]["generation"]

    way_back = json.loads(shlex.split(result["findings"][1]["remedy"])[-1])
    back = await lab.client.patch(
        olm.SUBSCRIPTION, result["subscription"], lab.namespace, patch=way_back
    )
    assert subs.catalog(back) == (lab.namespace, "store")
    assert back["spec"]["installPlanApproval"] == "Automatic"
    await lab.cleanup()
    assert await lab.names(olm.CATALOG_SOURCE) == ["store"]
    assert await lab.names(olm.OPERATOR_GROUP) == ["theirs"]


async def test_a_plan_that_waits_from_the_old_catalog_is_not_the_one_approved(lab):
    await lab.publish(lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0"))
    await lab.subscribe("1.0.0", approval="Manual")
    await lab.waiting_plan("1.1.0")
    await lab.upgrade(lab.bundle("1.1.0", replaces="1.0.0", image=OTHER_IMAGE))
    assert OTHER_IMAGE in json.dumps(await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator"))
    assert subs.is_manual((await lab.operator()).subscription)


@pytest.mark.slow
async def test_a_plan_that_upgrades_a_manual_neighbour_too_is_refused(lab):
    other = lab.beside()
    newer = other.bundle("2.1.0", replaces="2.0.0")
    await lab.publish(lab.bundle("1.0.0"), other.bundle("2.0.0"), newer)
    await lab.subscribe("1.0.0")
    await other.subscribe("2.0.0", approval="Manual")
    await other.waiting_plan("2.1.0")
    path = lab.bundle("1.1.0", replaces="1.0.0")
    with pytest.raises(OlmkitError, match=other.package) as refusal:
        await lab.upgrade(path)
    assert ids(refusal.value) == ["plan-moves-neighbour"]
    assert await lab.names(olm.CATALOG_SOURCE) == ["store"]
    result = await lab.upgrade(path, ignore=ids(refusal.value))
    assert [it.id for it in result.findings if it.ignored] == ["plan-moves-neighbour"]


@pytest.mark.slow
async def test_crds_too_large_for_a_plan_are_installed_checked_and_upgraded(lab, as_upstream):
    def bundle(version, versions=("v1",), **options):
        schema = bulky_schema(560_000) | {"description": version}
        crds = [lab.crd(kind, schema=schema) for kind in ("Widget", "Gadget")]
        crds.append(lab.crd("Gizmo", schema=schema, versions=versions))
        return lab.bundle(version, crds=crds, **options)

    first = bundle("1.0.0")
    assert sum(file.stat().st_size for file in first.glob("manifests/*")) > 1.5 * 2**20
    await lab.run(first)
    with pytest.raises(OlmkitError) as refusal:
        await lab.upgrade(bundle("1.0.1", versions=("v2",), replaces="1.0.0"))
    assert ids(refusal.value) == ["crd-upgrade-unsafe"]
    await lab.upgrade(bundle("1.1.0", replaces="1.0.0"))
    assert await lab.running() == {"1.1.0": "Succeeded"}
    crd = await lab.get(kinds.CRD, name_of(lab.crd()))
    assert crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] == "1.1.0"
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []


@pytest.mark.slow
async def test_the_catalogs_pod_is_restricted_and_comes_back(lab, as_upstream):
    enforced = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await lab.client.patch(kinds.NAMESPACE, lab.namespace, patch=enforced)
    await lab.client.apply(kinds.SERVICE_ACCOUNT.new("catalog", lab.namespace))
    pod = PodOptions(service_account="catalog", decompression_image=OTHER_IMAGE)
    await lab.run(lab.bundle("1.0.0"), pod=pod)
    source = await lab.get(olm.CATALOG_SOURCE, serving.source_name(lab.package))
    assert source["spec"]["address"].endswith(f".{lab.namespace}.svc:50051")

    (evicted,) = await lab.client.list(kinds.POD, lab.namespace, labels=catalog_pod.SERVER)
    await lab.client.delete(kinds.POD, name_of(evicted), lab.namespace, grace_seconds=0)
    await lab.upgrade(lab.bundle("1.1.0", replaces="1.0.0"))

    assert await lab.running() == {"1.1.0": "Succeeded"}
    (server,) = await lab.client.list(kinds.DEPLOYMENT, lab.namespace, labels=catalog_pod.SERVER)
    spec = server["spec"]["template"]["spec"]
    assert (spec["serviceAccountName"], spec["initContainers"][0]["image"]) == (
        "catalog",
        OTHER_IMAGE,
    )


@pytest.mark.real_cluster
@pytest.mark.parametrize("target", ["upstream"], indirect=True)
async def test_a_catalog_image_that_cannot_be_pulled_is_named_and_can_be_corrected(lab):
    path = lab.bundle("1.0.0")
    failure = lab.cli("run", "bundle", path, "--index-image=quay.io/test/absent:1", expect=1)
    assert ids(failure)[0] == "catalog-pod-not-serving"
    assert await lab.names(olm.CATALOG_SOURCE) == []
    await lab.run(path)
    assert (
        len(await lab.client.list(kinds.DEPLOYMENT, lab.namespace, labels=catalog_pod.SERVER)) == 1
    )


async def test_an_edited_bundle_is_redeployed_and_its_resources_stay(lab):
    await lab.run(lab.bundle("1.0.0"))
    widget = await lab.operand()
    result = await lab.run(lab.bundle("1.0.0", image=OTHER_IMAGE))
    assert (result.changed, ids(result)) == (True, ["csv-reinstalled"])
    assert OTHER_IMAGE in json.dumps(await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator"))
    assert await lab.get(await lab.client.kind_of(widget), "one")


@pytest.mark.slow
async def test_a_lower_version_needs_a_flag(lab):
    await lab.run(lab.bundle("1.1.0"))
    older = lab.bundle("1.0.0")
    assert ids(lab.cli("run", "bundle-upgrade", older, expect=1)) == ["downgrade-refused"]
    with pytest.raises(OlmkitError) as refusal:
        await lab.run(older)
    assert ids(refusal.value) == ["operator-already-installed"]
    lab.cli("run", "bundle-upgrade", older, "--allow-downgrade")
    assert await lab.running() == {"1.0.0": "Succeeded"}


async def test_another_persons_csv_is_deleted_only_on_request(lab):
    await lab.publish(lab.bundle("1.0.0"))
    await lab.subscribe("1.0.0")
    edited = lab.bundle("1.0.0", image=OTHER_IMAGE)
    with pytest.raises(OlmkitError) as refusal:
        await lab.upgrade(edited)
    assert ids(refusal.value) == ["reinstall-needed"]
    assert await lab.names(olm.CATALOG_SOURCE) == ["store"]
    await lab.upgrade(edited, reinstall=True)
    assert OTHER_IMAGE in json.dumps(await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator"))


async def test_an_unsafe_crd_is_refused_before_anything_changes(lab):
    await lab.run(lab.bundle("1.0.0"))
    await lab.operand(size=9)
    before = await lab.traces()
    strict = lab.crd(schema={"type": "object", "properties": {"size": {"type": "string"}}})
    with pytest.raises(OlmkitError) as refusal:
        await lab.upgrade(lab.bundle("1.1.0", crds=[strict], replaces="1.0.0"))
    (finding,) = refusal.value.findings
    assert finding.id == "crd-upgrade-unsafe"
    assert f"{lab.namespace}/one" in finding.evidence[0]
    assert finding.file.endswith("customresourcedefinition.yaml")
    changed = set(await lab.traces()) ^ set(before)
    assert all(name.startswith("ClusterRole/widgets.") for name in changed)  # OLM adds these late


async def test_a_rejected_crd_is_named_with_its_file_and_line_and_a_fix_installs(lab):
    untyped = lab.crd(schema={"type": "object", "properties": {"size": {"description": "?"}}})
    path = lab.bundle("1.0.0", crds=[untyped])
    finding = lab.cli("run", "bundle", path, expect=1)["findings"][0]
    assert finding["id"] == "crd-rejected"
    (file,) = path.glob("manifests/*definition.yaml")
    assert finding["file"] == str(file)
    assert file.read_text().splitlines()[finding["line"] - 1].strip() == "size:"
    await lab.run(lab.bundle("1.0.0"))
    assert await lab.running() == {"1.0.0": "Succeeded"}


@pytest.mark.slow
async def test_an_upgrade_that_got_stuck_gives_way_to_a_newer_one(lab):
    await lab.run(lab.bundle("1.0.0"))
    with pytest.raises(OlmkitError) as stall:
        await lab.upgrade(
            lab.bundle("1.1.0", replaces="1.0.0", minKubeVersion="9.0.0"),
            ignore=["csv-requirements-not-met"],
        )
    assert ids(stall.value)[0] == "csv-requirements-not-met"
    assert await lab.running() == {"1.0.0": "Replacing", "1.1.0": "Pending"}
    await lab.upgrade(lab.bundle("1.2.0", replaces="1.0.0"))
    assert await lab.running() == {"1.2.0": "Succeeded"}


async def test_an_operator_group_that_does_not_fit_is_never_changed(lab):
    group = await lab.client.apply(olm.OPERATOR_GROUP.new("theirs", lab.namespace, spec={}))
    for path, mode in [
        (lab.bundle("1.0.0", modes=["OwnNamespace"]), None),
        (lab.bundle("1.0.0"), InstallMode("OwnNamespace")),
    ]:
        with pytest.raises(OlmkitError) as refusal:
            await lab.run(path, mode=mode)
        assert ids(refusal.value) == ["install-mode-unsupported"]
    assert await lab.traces() == ["OperatorGroup/theirs"]
    assert dig(await lab.get(olm.OPERATOR_GROUP, "theirs"), "spec") == group["spec"]


@pytest.mark.slow
async def test_a_whole_catalog_brings_dependencies_and_upgrades_along_its_edges(lab):
    base = lab.beside()
    paths = [
        lab.bundle("1.0.0", requires=[base.crd()]),
        lab.bundle("1.1.0", requires=[base.crd()], replaces="1.0.0"),
        lab.bundle("1.2.0", requires=[base.crd()], replaces="1.1.0"),
        base.bundle("3.0.0", kinds.CLUSTER_ROLE.new(f"{base.package}-viewer")),
    ]
    first, _, last, _ = bundles = [load_bundle(path) for path in paths]
    blobs = [render_bundle(bundle) for bundle in bundles]
    for package in (lab.package, base.package):
        entries = [it.entry.to_json() for it in bundles if it.package == package]
        blobs.append({"schema": "olm.package", "name": package, "defaultChannel": "a"})
        blobs.append({"schema": "olm.channel", "name": "a", "package": package, "entries": entries})
    catalog = Catalog.of(blobs)

    installer = V0Installer(lab.client, lab.namespace)

    async def install(bundle):
        spec = InstallSpec(catalog, bundle, "a")
        await installer.install(spec, deadline=Deadline(RETRY_SECONDS), ignore=())

    assert await installer.removal_order(lab.package) == []
    await install(first)
    assert await lab.running() == {"1.0.0": "Succeeded"}
    assert await base.running() == {"3.0.0": "Succeeded"}
    assert await installer.removal_order(lab.package) == [lab.package, base.package, lab.package]
    await install(last)
    assert await lab.running() == {"1.2.0": "Succeeded"}
    await lab.upgrade(lab.bundle("1.3.0", requires=[base.crd()], replaces="1.2.0"))

    await lab.cleanup(delete_crds=True)
    assert await base.running() == {"3.0.0": "Succeeded"}
    assert await lab.get(kinds.CRD, name_of(base.crd()))
    await base.cleanup(delete_crds=True)
    assert await lab.traces() == await base.traces() == []


def test_a_cluster_without_olm_is_named(bare_cluster, tmp_path):
    arguments = "run", "bundle", write_bundle(tmp_path), "--kubeconfig", bare_cluster.kubeconfig
    assert ids(olmkit_json(*arguments, expect=1)) == ["olm-not-installed"]
