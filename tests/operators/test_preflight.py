"""What the preflight refuses and lets pass, on a real API server."""

import gzip
import json
from base64 import b64encode
from dataclasses import replace

import pytest

from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.bundle.load import load_bundle
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import annotations_of, dig, name_of
from olmkit.operators.preflight import RefusedError
from olmkit.operators.v0 import checks, subscriptions
from olmkit.operators.v0.approval import unpacked
from olmkit.operators.v0.packages import PackageQuery
from olmkit.operators.v0.subscribe import install_package
from tests import builders
from tests.operators.lab import cluster_role, ids
from tests.registry import needs_registry
from tests.support import olmkit

OWN = InstallMode("OwnNamespace")
READ_PODS = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


def with_fields(lab, *names):
    fields = {name: {"type": "string"} for name in names}
    return [lab.crd(schema={"type": "object", "properties": fields})]


async def refusal(operation):
    with pytest.raises(RefusedError) as refused:
        await operation
    return refused.value


async def verdict(lab, path, **options):
    """The preflight's errors, as pairs of an id and an object."""
    try:
        await checks.check(lab.client, [load_bundle(path)], lab.namespace, **options)
    except RefusedError as error:
        return {(it.id, it.object) for it in error.findings if it.severity == "error"}
    return set()


async def test_other_peoples_objects_are_named_and_nothing_is_written(lab):
    own, where = f"{lab.package}-operator", lab.namespace
    same, different = cluster_role(f"{lab.package}-same"), cluster_role(f"{lab.package}-other")
    helm = {"labels": {"app.kubernetes.io/managed-by": "Helm"}}
    plain, from_helm = lab.crd(), lab.crd("Gadget")
    for obj in [
        same,
        plain,
        different | {"rules": READ_PODS},
        from_helm | {"metadata": from_helm["metadata"] | helm},
        kinds.SECRET.new("login", where, stringData={"password": "hunter2"}),
        kinds.SERVICE_ACCOUNT.new(own, where),
        kinds.SERVICE.new(f"{own}-service", where, spec={"ports": [{"port": 80}]}),
        kinds.DEPLOYMENT.new(own, where, spec=builders.deployment(own)["spec"] | {"replicas": 0}),
    ]:
        await lab.client.apply(obj)
    hook = {"type": "ValidatingAdmissionWebhook", "generateName": "a.b.test", "deploymentName": own}
    secret = kinds.SECRET.new("login")
    path = lab.bundle(
        "1.0.0", same, different, secret, crds=[plain, from_helm], webhookdefinitions=[hook]
    )
    before = await lab.traces()

    error = await refusal(lab.run(path))

    assert set(ids(error)) == {"object-already-exists"}
    assert {finding.object for finding in error.findings} == {
        f"ClusterRole//{name_of(different)}",
        f"CustomResourceDefinition//{name_of(from_helm)}",
        f"Secret/{where}/login",
        f"ServiceAccount/{where}/{own}",
        f"Service/{where}/{own}-service",
        f"Deployment/{where}/{own}",
    }
    assert all("--ignore object-already-exists" in finding.remedy for finding in error.findings)
    assert "data.password would change" in str(error.findings)
    assert "hunter2" not in str(error.findings)
    assert await lab.traces() == before


async def test_a_second_namespace_may_add_to_a_crd_but_not_take_from_it(lab):
    role, dev = cluster_role(f"{lab.package}-metrics"), lab.beside(namespace=f"{lab.namespace}-dev")
    current = lab.bundle("2.0.0", role, crds=with_fields(lab, "size", "color"))
    await lab.run(current, mode=OWN)
    await lab.operand(color="red")
    older = lab.bundle("1.0.0", role, crds=with_fields(lab, "size"))

    refused = dev.cli("run", "bundle", older, "--install-mode=OwnNamespace", expect=1)

    assert ids(refused) == ["crd-shared", "crd-field-pruned"]
    assert refused["findings"][1]["evidence"] == [f"Widget/{lab.namespace}/one would lose color"]
    assert not await lab.client.get(kinds.NAMESPACE, dev.namespace)
    assert await verdict(dev, older, ignore=ids(refused)) == set()
    assert await verdict(dev, current) == set()
    wider = role | {"rules": role["rules"] + READ_PODS}
    newer = lab.bundle("3.0.0", wider, crds=with_fields(lab, "size", "color", "shape"))
    assert await verdict(dev, newer) == set()

    # Another package may ship the same role, but not change it. Its owner may.
    rival, changed = lab.beside(), role | {"rules": READ_PODS}
    assert await verdict(rival, rival.bundle("1.0.0", role)) == set()
    assert await verdict(rival, rival.bundle("1.0.0", changed)) == {
        ("object-already-exists", f"ClusterRole//{name_of(role)}")
    }
    crds = with_fields(lab, "size", "color")
    assert await verdict(lab, lab.bundle("2.1.0", changed, crds=crds)) == set()


async def test_an_upgrade_that_cannot_finish_is_not_begun(lab):
    def binding(role):
        reference = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": role}
        return kinds.ROLE_BINDING.new("reader", roleRef=reference)

    def strategy(**changes):
        item = builders.deployment(f"{lab.package}-operator")
        spec = {"deployments": [item | {"spec": item["spec"] | changes}]}
        return {"strategy": "deployment", "spec": spec}

    await lab.run(lab.bundle("1.0.0", binding("a")))
    relabelled = builders.deployment("other")["spec"]
    untyped = lab.crd("Gadget", schema={"type": "object", "properties": {"size": {"title": "?"}}})
    monitor = {"apiVersion": "absent.test/v1", "kind": "ServiceMonitor", "metadata": {"name": "a"}}
    native = [{"group": "absent.test", "version": "v1", "kind": "Thing"}]
    for expected, extras, options in [
        ("csv-requirements-not-met", [], {"minKubeVersion": "9.0.0"}),
        ("csv-requirements-not-met", [], {"nativeAPIs": native}),
        ("install-mode-unsupported", [], {"modes": ["OwnNamespace"]}),
        ("immutable-selector", [], {"install": strategy(**relabelled)}),
        ("deployment-rejected", [], {"install": strategy(template=relabelled["template"])}),
        ("crd-rejected", [], {"crds": [lab.crd(), untyped]}),
        ("crd-upgrade-unsafe", [], {"crds": [lab.crd(scope="Cluster")]}),
        ("bundle-api-missing", [monitor], {}),
        ("kind-unsupported", [kinds.JOB.new("migrate")], {}),
        ("manifest-invalid", [binding("b")], {}),
    ]:
        found = await verdict(lab, lab.bundle("1.1.0", *extras, **options))
        assert [id_ for id_, _ in found] == [expected]
    needy = lab.bundle("1.1.0", requires=[lab.beside().crd()], replaces="1.0.0")
    assert ids(await refusal(lab.upgrade(needy))) == ["dependency-unsatisfiable"]
    assert await lab.running() == {"1.0.0": "Succeeded"}


@pytest.mark.slow
async def test_a_refused_dependency_leaves_everything_as_it_was(lab):
    base = lab.beside()
    theirs = await lab.client.apply(
        kinds.CONFIG_MAP.new("settings", lab.namespace, data={"a": "b"})
    )
    await lab.publish(base.bundle("3.0.0", kinds.CONFIG_MAP.new("settings")))
    needy = lab.bundle("1.1.0", requires=[base.crd()], replaces="1.0.0")
    empty = await lab.traces()
    for attempt in (lab.run(needy), base.call(install_package, PackageQuery(base.package))):
        assert ids(await refusal(attempt))[0] == "object-already-exists"
        assert await lab.traces() == empty

    await lab.run(lab.bundle("1.0.0"))
    before, catalog = await lab.operator(), await lab.names(kinds.CONFIG_MAP)
    assert ids(await refusal(lab.upgrade(needy))) == ["object-already-exists"]
    after = await lab.operator()
    assert after.subscription["spec"] == before.subscription["spec"]
    assert not after.waiting_plan()
    assert await lab.names(kinds.CONFIG_MAP) == catalog
    assert await lab.get(kinds.CONFIG_MAP, "settings") == theirs

    accepted = await lab.upgrade(needy, ignore=["object-already-exists"])
    assert [it.id for it in accepted.findings if it.ignored] == ["object-already-exists"]
    assert await base.running() == {"3.0.0": "Succeeded"}
    subscription = (await lab.operator()).subscription
    assert not subs.is_manual(subscription)
    assert subscriptions.HELD not in annotations_of(subscription)


@needs_registry
@pytest.mark.slow
async def test_a_change_of_channel_is_checked_from_the_bundle_image(lab, images):
    package, host, folder = lab.folder / lab.package, images.registry.host, lab.folder / "catalog"
    package.mkdir()
    for version, channels, fields, replaces in [
        ("1.0.0", "stable,fast", ("size", "color"), None),
        ("2.0.0", "fast", ("size",), "1.0.0"),
    ]:
        metadata = {"channels": channels, "default_channel": "stable"}
        crds = with_fields(lab, *fields)
        path = lab.bundle(version, crds=crds, replaces=replaces, metadata=metadata)
        lab.push(images, path.rename(package / version), version)
    template, index = host + "/{{.Package}}-bundle:{{.Version}}", f"{host}/{lab.package}-index:1"
    olmkit("catalog", "build", package, "--output-dir", folder, "--image-template", template)
    olmkit("catalog", "push", folder, index, "--base-image", images.opm, *images.flags)
    spec = {"sourceType": "grpc", "image": index}
    await lab.client.apply(olm.CATALOG_SOURCE.new("store", lab.namespace, spec=spec))
    await lab.call(install_package, PackageQuery(lab.package))
    await lab.operand(color="red")
    before = (await lab.operator()).subscription["spec"]
    assert (before["channel"], before["installPlanApproval"]) == ("stable", "Automatic")

    error = await refusal(lab.follow(channel="fast"))

    assert ids(error) == ["crd-field-pruned"]
    assert (await lab.operator()).subscription["spec"] == before
    assert await lab.running() == {"1.0.0": "Succeeded"}
    await lab.follow(channel="fast", ignore=ids(error))
    assert await lab.running() == {"2.0.0": "Succeeded"}
    assert (await lab.operator()).subscription["spec"] == before | {"channel": "fast"}


@pytest.mark.slow
async def test_a_downgrade_runs_and_can_be_rolled_forward(lab):
    first, second = lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0")
    await lab.run(first)
    await lab.upgrade(second)
    assert ids(await lab.upgrade(first, allow_downgrade=True)) == []
    assert await lab.running() == {"1.0.0": "Succeeded"}
    await lab.upgrade(second)
    assert await lab.running() == {"1.1.0": "Succeeded"}


@pytest.mark.slow
async def test_a_cycle_that_an_earlier_downgrade_left_is_mended(lab):
    first, second = lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0")
    await lab.run(first)
    old = await lab.get(olm.CSV, lab.name("1.0.0"))
    await lab.upgrade(second)
    metadata = {"annotations": annotations_of(old)}
    spec = old["spec"] | {"replaces": lab.name("1.1.0")}
    await lab.client.apply(olm.CSV.new(name_of(old), lab.namespace, metadata=metadata, spec=spec))
    await lab.until(olm.CSV, lab.name("1.1.0"), lambda csv: csv["status"]["phase"] == "Replacing")
    await lab.upgrade(lab.bundle("1.2.0", replaces="1.1.0"))
    assert await lab.running() == {"1.2.0": "Succeeded"}


@pytest.mark.parametrize("target", ["sandbox"], indirect=True)
async def test_the_manifests_of_upstreams_plans_are_read(lab):
    """One bundle was unpacked into a ConfigMap, and its dependency is inline."""
    csv, role = builders.csv("widget"), cluster_role("reader")
    files = {
        f"{index}.yaml": b64encode(b64encode(gzip.compress(json.dumps(obj).encode()))).decode()
        for index, obj in enumerate([csv, role])
    }
    metadata = {"annotations": {"olm.contentEncoding": "gzip+base64"}}
    await lab.client.apply(
        kinds.CONFIG_MAP.new("unpacked", lab.namespace, metadata=metadata, binaryData=files)
    )
    reference = {"kind": "ConfigMap", "name": "unpacked", "namespace": lab.namespace}
    dependency = builders.csv("gadget", webhookdefinitions=None)
    subscription = {"metadata": {}, "spec": {"name": "gadgets", "startingCSV": "gadget.v1.0.0"}}
    steps = [
        {"resolving": f"{package}.v1.0.0", "resource": {"manifest": json.dumps(manifest)}}
        for package, manifest in [
            ("widget", reference),
            ("widget", reference),
            ("gadget", dependency),
            ("gadget", subscription),
            ("gone", reference | {"name": "absent"}),
        ]
    ]
    plan = olm.INSTALL_PLAN.new("install", lab.namespace, status={"plan": steps})
    names = ["widget.v1.0.0", "gadget.v1.0.0", "gone.v1.0.0"]

    bundles = await unpacked.bundles(lab.client, plan, names, {})

    assert [(it.package, len(it.objects)) for it in bundles] == [("widget", 2), ("gadgets", 1)]
    error = await refusal(unpacked.check(lab.client, plan, names, ()))
    assert ids(error) == ["object-not-checked"]
    assert "gone.v1.0.0" in str(error)


async def test_what_may_not_be_read_is_not_passed(lab):
    await lab.run(lab.bundle("1.0.0", crds=with_fields(lab, "size", "color")))
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    await lab.client.apply(kinds.ROLE.new("tenant", lab.namespace, rules=everything))
    await lab.client.apply(kinds.SERVICE_ACCOUNT.new("tenant", lab.namespace))
    reference = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": "tenant"}
    subjects = [{"kind": "ServiceAccount", "name": "tenant", "namespace": lab.namespace}]
    await lab.client.apply(
        kinds.ROLE_BINDING.new("tenant", lab.namespace, roleRef=reference, subjects=subjects)
    )
    path = lab.client.path(kinds.SERVICE_ACCOUNT, "tenant", lab.namespace, "token")
    token = dig(await lab.client.request("POST", path, body={}), "status", "token")
    bundle = lab.bundle("1.1.0", cluster_role("a"), crds=with_fields(lab, "size"))
    async with Client(replace(lab.client.config, user={"token": token})) as tenant:
        found = await verdict(replace(lab, client=tenant), bundle)
    assert {id_ for id_, _ in found} == {"crd-not-checked", "object-not-checked"}
