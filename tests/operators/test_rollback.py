"""`upgrade --allow-downgrade`, `--unpin` and `--dry-run` under OLM v0."""

import asyncio
import itertools
import json

import pytest

from olmkit.api import keys, pins
from olmkit.api import kinds as olm
from olmkit.api.crd import converts
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune, readiness
from olmkit.kube.client import Client
from olmkit.objects import (
    annotations_of,
    condition_holds,
    dig,
    is_terminating,
    labels_of,
    name_of,
    owner_reference,
    owners_of,
    uid_of,
)
from olmkit.operators.publish import serving
from olmkit.operators.v0 import listing, pinning, rollback
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscribe import install_package
from olmkit.operators.v0.upgrade import is_past
from olmkit.operators.v1.held import merged
from tests import builders
from tests.faultproxy import FaultProxy
from tests.operators.lab import ids
from tests.operators.test_convergence import cut  # noqa: F401
from tests.registry import needs_registry
from tests.support import olmkit

CONFIG = {
    "env": [{"name": "HTTPS_PROXY", "value": "http://me:secret@proxy.test"}],
    "tolerations": [{"key": "infra", "operator": "Exists"}],
}
THEIRS = {"labels": {"team": "shop"}, "annotations": {"argocd.argoproj.io/sync-wave": "2"}}


@pytest.fixture
def lab(lab, monkeypatch):
    """The fault proxy cannot forward a port, so upstream's catalogs are read past it."""
    for module in ("upgrade", "preview"):
        name = f"olmkit.operators.v0.{module}.CatalogReader"
        monkeypatch.setattr(name, lambda _, registry: CatalogReader(lab.client, registry))
    return lab


def roll_back(lab, client=None, to="1.0.0", **flags):
    return lab.follow(client, to=to, allow_downgrade=True, **flags)


async def refusal(operation):
    with pytest.raises(OlmkitError) as caught:
        await operation
    return caught.value


def installing(lab, *deployments):
    """The install strategy with these Deployments, which run as the operator's account."""
    strategy = builders.csv(lab.package)["spec"]["install"]
    strategy["spec"]["deployments"] = list(deployments)
    return strategy


def deployment(lab, name="operator", account="operator", **labels):
    item = builders.deployment(f"{lab.package}-{name}")
    item["spec"]["template"]["spec"]["serviceAccountName"] = f"{lab.package}-{account}"
    item["spec"]["template"]["metadata"]["labels"] |= labels
    item["spec"]["selector"]["matchLabels"] |= labels
    return item


def webhook(lab, type_, **fields):
    return {
        "type": type_,
        "generateName": f"{lab.package}.webhook.test",
        "deploymentName": f"{lab.package}-operator",
        "containerPort": 443,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **fields,
    }


async def subscribed(lab, *bundles, approval="Automatic"):
    """An operator at 1.1.0, as a Git repository would have installed it."""
    older, newer = lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0")
    await lab.publish(*bundles or (older, newer))
    return await configured(lab, approval)


async def configured(lab, approval="Automatic"):
    await lab.subscribe("1.1.0", approval=approval)
    change = {"metadata": THEIRS, "spec": {"config": CONFIG}}
    address = olm.SUBSCRIPTION, f"my-{lab.package}", lab.namespace
    subscription = await lab.client.patch(*address, patch=change)

    def has_config(live):
        return dig(live, "spec", "template", "spec", "tolerations") and not readiness.pending(live)

    await lab.until(kinds.DEPLOYMENT, f"{lab.package}-operator", has_config)
    await lab.until(olm.CSV, lab.name("1.1.0"), lambda csv: not readiness.pending(csv))
    return subscription


async def assert_as_before(lab, before):
    after = (await lab.operator()).subscription
    assert (uid_of(after), after["spec"]) == (uid_of(before), before["spec"])
    assert annotations_of(after) == THEIRS["annotations"]
    assert THEIRS["labels"].items() <= labels_of(after).items()
    assert await lab.running() == {"1.1.0": "Succeeded"}


async def assert_rolled_back(lab):
    subscription = (await lab.operator()).subscription
    assert await lab.running() == {"1.0.0": "Succeeded"}
    assert subscription["spec"]["config"] == CONFIG
    assert pins.is_pinned(subscription)
    assert not pins.unfinished(subscription)


async def data_of(lab, owner):
    """A Secret such as an operator makes for itself."""
    metadata = {"ownerReferences": [owner_reference(owner)]}
    name = f"data-of-{name_of(owner)}"
    return await lab.client.apply(kinds.SECRET.new(name, lab.namespace, metadata=metadata))


async def test_a_rollback_loses_nothing_and_unpinning_undoes_it(lab):
    settings = kinds.CONFIG_MAP.new("settings", data={"a": "b"})
    more = installing(lab, deployment(lab), deployment(lab, "helper"))
    gadgets = lab.crd("Gadget")
    newer = lab.bundle("1.1.0", settings, crds=[lab.crd(), gadgets], replaces="1.0.0", install=more)
    before = await subscribed(lab, lab.bundle("1.0.0"), newer)
    owners = [await lab.get(olm.CSV, lab.name("1.1.0"))]
    owners += await lab.client.list(
        kinds.DEPLOYMENT, lab.namespace, labels={keys.OWNER: lab.name("1.1.0")}
    )
    kept = [await data_of(lab, owner) for owner in owners]
    kept += [
        await lab.operand(),
        await lab.operand(kind="Gadget"),
        await lab.get(kinds.CONFIG_MAP, "settings"),
    ]

    (finding,) = (await refusal(lab.follow(to="1.0.0"))).findings
    assert (finding.id, "--allow-downgrade" in finding.remedy) == ("downgrade-refused", True)
    synced = {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "operators"}}}
    await lab.client.patch(*await lab.client.address_of(before), patch=synced)
    outcome = lab.cli("upgrade", lab.package, "--to", "v1.0.0", "--allow-downgrade")
    assert (outcome["version"], outcome["previous"]) == ("1.0.0", lab.name("1.1.0"))
    assert sorted(ids(outcome)) == ["crd-removed", "pin-not-in-git"]
    await lab.waiting_plan("1.1.0")
    await assert_rolled_back(lab)
    for obj in kept:
        assert uid_of(await lab.client.get(*await lab.client.address_of(obj))) == uid_of(obj)
    for kind in (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.ROLE, olm.OPERATOR_CONDITION):
        assert [it for it in await lab.names(kind) if "helper" in it or "1.1.0" in it] == []
    pod = dig(
        await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator"), "spec", "template", "spec"
    )
    assert CONFIG["env"][0] in pod["containers"][0]["env"]
    assert not (await roll_back(lab)).changed

    await lab.follow(unpin=True)
    await assert_as_before(lab, before)
    await lab.cleanup(delete_crds=True)
    assert [it for it in await lab.traces() if lab.package in it or "settings" in it] == []


async def test_an_unsafe_rollback_and_a_dry_run_write_nothing(lab, target):
    sized = {"type": "object", "properties": {"size": {"type": "string"}}}
    needy = {
        "dependencies": [
            {"type": "olm.package", "value": {"packageName": "absent", "version": ">0.0.0"}}
        ]
    }
    cases = {
        "0.1.0": ("crd-upgrade-unsafe", {"crds": [lab.crd(versions=("v1alpha1",))]}),
        "0.2.0": ("crd-upgrade-unsafe", {"crds": [lab.crd(schema=sized)]}),
        "0.3.0": ("crd-field-pruned", {"crds": [lab.crd(schema={"type": "object"})]}),
        "0.4.0": ("install-mode-unsupported", {"modes": ["AllNamespaces"]}),
        "0.5.0": ("dependency-unsatisfiable", {"metadata": needy}),
        "1.0.0": (None, {"image": "quay.io/test/sleep:2"}),
        "1.1.0": (None, {}),
        "1.2.0": (None, {}),
        "1.3.0": (None, {"image": "quay.io/test/sleep:2"}),
    }
    edges = zip(cases, (None, *cases), strict=False)
    await subscribed(
        lab, *(lab.bundle(it, replaces=old, **cases[it][1]) for it, old in edges), approval="Manual"
    )
    await lab.operand(size=9)
    with FaultProxy(target.config) as proxy:
        async with Client(proxy.config) as client:
            for version, (id_, _) in itertools.islice(cases.items(), 5):
                assert id_ in ids(await refusal(roll_back(lab, client, version))), version
            flags = {"client": client, "allow_downgrade": True}
            refused = await lab.preview(to="0.3.0", **flags)
            assert (refused.passed, ids(refused)) == (False, ["crd-field-pruned"])
            back = await lab.preview(to="1.0.0", **flags)
            assert (back.passed, back.route, back.pinned) == (True, [lab.name("1.0.0")], True)
            forward = await lab.preview(client=client)
            assert forward.route == [lab.name("1.2.0"), lab.name("1.3.0")]
            assert forward.inspection.traits.images == ["quay.io/test/sleep:2"]
        assert proxy.writes == []


@pytest.mark.slow
async def test_a_deployment_that_olm_takes_back_during_the_deletion_stays(lab):
    await subscribed(lab)
    csv, name = await lab.get(olm.CSV, lab.name("1.1.0")), f"{lab.package}-operator"
    running = await lab.get(kinds.DEPLOYMENT, name)
    kept = [running, await data_of(lab, running)]
    busy = "test.example.com/reinstalling"  # as OLM's own finalizer stays while it works on a CSV
    await prune.add_finalizer(lab.client, csv, busy)

    async def reinstall():
        def is_orphaned(live):
            return is_terminating(live) and "orphan" not in prune.finalizers_of(live)

        await lab.until(olm.CSV, name_of(csv), is_orphaned)
        owned = {"ownerReferences": [owner_reference(csv)]}
        await prune.patch_metadata(lab.client, [(running, owned)])
        await prune.remove_finalizers(lab.client, [await lab.get(olm.CSV, name_of(csv))], busy)

    await asyncio.gather(roll_back(lab), reinstall())
    await assert_rolled_back(lab)
    for obj in kept:
        assert uid_of(await lab.client.get(*await lab.client.address_of(obj))) == uid_of(obj)


@pytest.mark.slow
async def test_a_rollback_into_another_channel_is_finished_or_left(lab, monkeypatch):
    older = lab.bundle("1.0.0", metadata={"channels": "old"})
    before = await subscribed(lab, older, lab.bundle("1.1.0"))
    assert ids(await refusal(roll_back(lab))) == ["subscription-target-missing"]

    async def killed(*_):
        raise OlmkitError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(rollback, "_finish", killed)
        await refusal(roll_back(lab, channel="old"))
    assert await lab.running() == {"1.0.0": "Succeeded"}
    await lab.follow(to="1.1.0")
    await assert_as_before(lab, before)

    await roll_back(lab, channel="old")
    await assert_rolled_back(lab)
    assert (await lab.operator()).subscription["spec"]["channel"] == "old"


@pytest.mark.slow
async def test_a_rollback_does_not_begin_while_olm_can_plan_nothing(lab):
    before = await subscribed(lab)
    address = olm.SUBSCRIPTION, name_of(before), lab.namespace
    absent = {"name": "absent", "source": "store", "sourceNamespace": lab.namespace}
    await lab.client.apply(olm.SUBSCRIPTION.new("absent", lab.namespace, spec=absent))
    await lab.until(*address[:2], lambda live: condition_holds(live, "ResolutionFailed"))
    assert ids(await refusal(roll_back(lab))) == ["resolution-failed"]
    await lab.client.delete(olm.SUBSCRIPTION, "absent", lab.namespace)

    down = {"sourceType": "configmap", "configMap": "absent"}
    await lab.client.apply(olm.CATALOG_SOURCE.new("down", lab.namespace, spec=down))
    assert ids(await refusal(roll_back(lab))) == ["sibling-catalog-down"]
    await assert_as_before(lab, before)


@pytest.mark.slow
async def test_unpinning_keeps_a_manual_approval_and_a_pin_that_protects_data(lab):
    strict = lab.crd(schema={"type": "object"})
    newer = lab.bundle("1.1.0", crds=[strict], replaces="1.0.0")
    before = await subscribed(lab, lab.bundle("1.0.0"), newer, approval="Manual")
    await roll_back(lab)
    assert ids(await lab.follow(unpin=True)) == ["approval-stays-manual"]
    after = (await lab.operator()).subscription
    assert (after["spec"], annotations_of(after)) == (before["spec"], THEIRS["annotations"])
    assert await lab.running() == {"1.0.0": "Succeeded"}

    await lab.follow(unpin=True, automatic=True)
    await roll_back(lab)
    pinned = (await lab.operator()).subscription
    await lab.operand(color="red")
    assert ids(await refusal(lab.follow(unpin=True))) == ["crd-field-pruned"]
    after = (await lab.operator()).subscription
    assert (after["spec"], annotations_of(after)) == (pinned["spec"], annotations_of(pinned))
    assert await lab.running() == {"1.0.0": "Succeeded"}


@pytest.mark.slow
async def test_what_depends_on_the_newer_version_stops_a_rollback(lab):
    gadgets, user = lab.crd("Gadget"), lab.beside()
    needs = {"type": "olm.package", "value": {"packageName": lab.package, "version": ">=1.1.0"}}
    await subscribed(
        lab,
        lab.bundle("1.0.0"),
        lab.bundle("1.1.0", crds=[lab.crd(), gadgets], replaces="1.0.0"),
        user.bundle("1.0.0", metadata={"dependencies": [needs]}),
    )
    await user.subscribe("1.0.0")
    assert "dependency-unsatisfiable" in ids(await refusal(roll_back(lab)))
    await user.cleanup(delete_crds=True)

    await lab.client.apply(kinds.NAMESPACE.new(f"{lab.namespace}-b"))
    far = user.beside(namespace=f"{lab.namespace}-b")
    csv = builders.csv(far.package, requires=[gadgets], modes=["OwnNamespace"])
    await lab.client.apply(csv | {"metadata": csv["metadata"] | {"namespace": far.namespace}})
    assert ids(await refusal(roll_back(lab)))[0] == "dependent-operator-broken"
    await lab.client.delete(olm.CSV, name_of(csv), far.namespace)

    busy = {"type": "Upgradeable", "status": "False", "reason": "Migrating", "message": "migrating"}
    change = {"spec": {"conditions": [busy | {"lastTransitionTime": "2024-01-01T00:00:00Z"}]}}
    await lab.client.patch(olm.OPERATOR_CONDITION, lab.name("1.1.0"), lab.namespace, patch=change)
    assert "upgrade-blocked-by-condition" in ids(await refusal(roll_back(lab)))
    assert await lab.running() == {"1.1.0": "Succeeded"}


@pytest.mark.slow
async def test_an_older_version_that_does_not_run_is_left_by_the_named_command(lab):
    broken = lab.bundle(
        "1.0.0", install=installing(lab, deployment(lab, account="absent", tier="old"))
    )
    before = await subscribed(lab, broken, lab.bundle("1.1.0", replaces="1.0.0"))
    error = await refusal(roll_back(lab, seconds=20))
    (way,) = (it for it in error.findings if it.id == "rollback-unfinished")
    assert f"--to {lab.name('1.1.0')}" in way.remedy
    assert not (await listing.list_installed(lab.client, lab.namespace))[0].healthy
    assert ids(lab.cli("doctor", lab.package, expect=1))[0] == "rollback-unfinished"
    installing_again = lab.call(install_package, PackageQuery(lab.package))
    assert ids(await refusal(installing_again)) == ["rollback-unfinished"]
    await lab.follow(to=lab.name("1.1.0"))
    await assert_as_before(lab, before)


@pytest.mark.slow
async def test_an_upgrade_that_is_stuck_is_rolled_back_to_the_version_that_it_replaces(lab):
    stuck = installing(lab, deployment(lab, account="absent"))
    await lab.publish(lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0", install=stuck))
    await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    await refusal(lab.follow(seconds=15))
    assert (await lab.running()).keys() == {"1.0.0", "1.1.0"}
    await roll_back(lab)
    assert await lab.running() == {"1.0.0": "Succeeded"}


@pytest.mark.slow
async def test_a_version_that_keeps_crashing_is_rolled_back_with_its_data(lab):
    if not await serving.needs_pod(lab.client):
        pytest.skip("a simulated pod does not crash")
    await subscribed(lab)
    kept = await data_of(lab, await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator"))
    crashing = deployment(lab)
    crashing["spec"]["strategy"] = {"type": "Recreate"}
    crashing["spec"]["template"]["spec"]["containers"][0] |= {
        "command": ["/absent"],
        "readinessProbe": {"tcpSocket": {"port": 1}},
    }
    change = {"spec": {"install": installing(lab, crashing)}}
    await lab.client.patch(olm.CSV, lab.name("1.1.0"), lab.namespace, patch=change)
    await lab.until(
        olm.CSV, lab.name("1.1.0"), lambda csv: "not available" in str(csv["status"]["message"])
    )
    await roll_back(lab)
    await assert_rolled_back(lab)
    assert uid_of(await lab.get(kinds.SECRET, name_of(kept))) == uid_of(kept)


@pytest.mark.slow
async def test_conversion_stays_on_throughout_and_goes_with_a_cleanup(lab, cut):  # noqa: F811
    crd = lab.crd(versions=("v1", "v2"))
    hook = webhook(lab, "ConversionWebhook", conversionCRDs=[name_of(crd)])
    options = {"crds": [crd], "modes": ["AllNamespaces"], "webhookdefinitions": [hook]}
    stores_v1 = lab.bundle("0.9.0", crds=[lab.crd(versions=("v2", "v1"))])
    older = lab.bundle("1.0.0", replaces="0.9.0", **options)
    await lab.publish(stores_v1, older, lab.bundle("1.1.0", replaces="1.0.0", **options))
    await lab.call(install_package, PackageQuery(lab.package))
    widget = await lab.operand(apiVersion=f"{lab.package}.test/v2")
    assert "conversion-webhook-removed" in ids(await refusal(roll_back(lab, to="0.9.0")))
    await lab.client.delete(*await lab.client.address_of(widget))

    async def cut_once_the_csv_is_gone():
        for writes in itertools.count(1):
            assert await cut(lambda client: roll_back(lab, client), writes)
            await asyncio.sleep(1)
            if not await lab.running():
                return

    await cut_once_the_csv_is_gone()
    assert converts(await lab.get(kinds.CRD, name_of(crd)))
    await roll_back(lab)
    assert await lab.running() == {"1.0.0": "Succeeded"}
    await lab.follow(unpin=True)
    await cut_once_the_csv_is_gone()
    await lab.cleanup()
    assert not converts(await lab.get(kinds.CRD, name_of(crd)))


@pytest.mark.slow
async def test_a_rollback_and_an_unpinning_that_are_killed_again_and_again(lab, cut):  # noqa: F811
    before = await subscribed(lab)
    for writes in itertools.count(1):
        if not await cut(lambda client: roll_back(lab, client), writes):
            break
    await assert_rolled_back(lab)
    for writes in itertools.count(1):
        if not await cut(lambda client: lab.follow(client, unpin=True), writes):
            break
    await assert_as_before(lab, before)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("then", ["rerun", "upgrade", "cleanup"])
async def test_a_rollback_that_is_killed_at_any_write(lab, cut, then):  # noqa: F811
    # A rollback can change a selector, but no upgrade can change it back.
    selector = {"tier": "new"} if then == "cleanup" else {}
    more = installing(lab, deployment(lab, **selector), deployment(lab, "helper"))
    bundles = lab.bundle("1.0.0"), lab.bundle("1.1.0", replaces="1.0.0", install=more)
    before = None
    for writes in itertools.count(1):
        before = before or await subscribed(lab, *bundles)
        was_cut = await cut(lambda client: roll_back(lab, client), writes)
        subscription = (await lab.operator()).subscription
        assert subscription["spec"]["config"] == CONFIG
        if is_unfinished := pins.ROLLBACK in annotations_of(subscription):
            assert not (await listing.list_installed(lab.client, lab.namespace))[0].healthy
        if then == "cleanup":
            assert was_cut or await lab.running() == {"1.0.0": "Succeeded"}
            await lab.cleanup(delete_crds=True)
            assert [it for it in await lab.traces() if lab.package in it] == []
            before = None
        elif then == "upgrade" and is_unfinished:
            await lab.follow()
            await assert_as_before(lab, before)
        else:
            await roll_back(lab)
            await assert_rolled_back(lab)
            was_cut |= await cut(lambda client: lab.follow(client, unpin=True), writes)
            await lab.follow(unpin=True)
            await assert_as_before(lab, before)
        if not was_cut:
            break
    assert writes > 5


@pytest.mark.slow
async def test_a_downgrade_to_a_bundle_keeps_the_config_and_has_the_same_preflight(lab):
    newer = lab.bundle("1.1.0", crds=[lab.crd(), lab.crd("Gadget")])
    before = await subscribed(lab, newer)
    await lab.operand(kind="Gadget")
    assert "crd-removed" in ids(await lab.upgrade(lab.bundle("1.0.0"), allow_downgrade=True))
    after = (await lab.operator()).subscription
    assert (uid_of(after), after["spec"]["config"]) == (uid_of(before), CONFIG)
    assert THEIRS["annotations"].items() <= annotations_of(after).items()
    assert await lab.running() == {"1.0.0": "Succeeded"}


@needs_registry
@pytest.mark.slow
async def test_an_operator_with_a_webhook_goes_back_and_forth_in_a_catalog_image(lab, images):
    package, host, folder = lab.folder / lab.package, images.registry.host, lab.folder / "catalog"
    package.mkdir()
    rule = {"apiGroups": [f"{lab.package}.test"], "apiVersions": ["*"], "resources": ["gears"]}
    hook = webhook(lab, "ValidatingAdmissionWebhook", rules=[rule | {"operations": ["CREATE"]}])
    for version, replaces in [("1.0.0", None), ("1.1.0", "1.0.0")]:
        path = lab.bundle(version, replaces=replaces, webhookdefinitions=[hook])
        lab.push(images, path.rename(package / version), version)
    template, index = host + "/{{.Package}}-bundle:{{.Version}}", f"{host}/{lab.package}-index:1"
    olmkit("catalog", "build", package, "--output-dir", folder, "--image-template", template)
    olmkit("catalog", "push", folder, index, "--base-image", images.opm, *images.flags)
    spec = {"sourceType": "grpc", "image": index}
    await lab.client.apply(olm.CATALOG_SOURCE.new("store", lab.namespace, spec=spec))
    before = await configured(lab)
    widget = await lab.operand()

    back = "upgrade", lab.package, "--to", "1.0.0", "--allow-downgrade", *images.flags
    assert lab.cli(*back, "--dry-run")["route"] == [lab.name("1.0.0")]
    lab.cli(*back)
    await assert_rolled_back(lab)
    certificate = await lab.get(kinds.SECRET, f"{lab.package}-operator-service-cert")
    assert [it["name"] for it in owners_of(certificate)] == [lab.name("1.0.0")]
    assert lab.cli("upgrade", lab.package, "--unpin")["version"] == "1.1.0"
    # After any upgrade, upstream OLM may install again to replace the old CSV's certificate.
    await lab.until(olm.CSV, lab.name("1.1.0"), lambda csv: not readiness.pending(csv))
    assert (await lab.operator()).subscription["spec"] == before["spec"]
    assert uid_of(await lab.client.get(*await lab.client.address_of(widget))) == uid_of(widget)


def subscription(approval, annotations=(), **spec):
    return olm.SUBSCRIPTION.new(
        "widget",
        "shop",
        metadata={"annotations": dict(annotations)},
        spec={"name": "widget", "installPlanApproval": approval, **spec},
        status={"installedCSV": "widget.v1.0.0"},
    )


@pytest.mark.parametrize(
    ("before", "is_held", "start"),
    [
        (subscription("Automatic"), True, None),
        (subscription("Automatic", startingCSV="widget.v0.9.0"), True, "widget.v0.9.0"),
        (subscription("Manual"), False, None),
        (subscription("Manual", startingCSV="widget.v1.0.0"), False, "widget.v1.0.0"),
        (subscription("Manual", {pins.HELD: "true"}), True, None),
        (subscription("Manual", {keys.PINNED: "true"}), True, None),  # as the first release pins
    ],
)
def test_unpinning_restores_what_came_before_the_first_pin(before, is_held, start):
    once = merged(before, pinning.pin(before, "widget.v1.1.0"))
    twice = merged(once, pinning.pin(once, "widget.v1.0.0"))
    assert pins.is_pinned(twice)
    after = merged(twice, pinning.unpin(twice))
    assert annotations_of(after) == ({pins.HELD: "true"} if is_held else {})
    assert after["spec"].get("startingCSV") == start
    assert after["spec"]["installPlanApproval"] == "Manual"
    assert not pins.is_pinned(after)
    assert not pinning.unpin(after) or is_held


@pytest.mark.parametrize(
    ("approved", "phase", "expected"),
    [(False, "RequiresApproval", False), (True, "Installing", True), (True, "Failed", False)],
)
def test_an_upgrade_that_no_pin_can_stop_any_more_takes_a_rollback(approved, phase, expected):
    versions = {"widget.v1.0.0": "1.0.0", "widget.v1.1.0": "1.1.0"}
    channel = Channel("widget", ("shop", "store"), "stable", True, "widget.v1.1.0", versions, [])
    spec = {"approved": approved, "clusterServiceVersionNames": [channel.head]}
    plan = olm.INSTALL_PLAN.new("install", "shop", spec=spec, status={"phase": phase})
    moving = subscription("Manual") | {"status": {"currentCSV": channel.head}}
    operator = Operator.among([moving, plan, builders.csv()], "widget", "shop")
    assert is_past(operator, channel, "widget.v1.0.0") == expected


@pytest.mark.parametrize("text", ["{", "[]", json.dumps({"format": 2}), json.dumps({"format": 1})])
def test_a_record_that_cannot_be_read_stops_the_command(text):
    unknown = subscription("Manual", {pins.ROLLBACK: text})
    with pytest.raises(OlmkitError, match="a newer olmkit"):
        pins.Rollback.of(unknown)
    assert pins.unfinished(unknown).severity == "error"
