"""Each fault is provoked for real, must be named alone, and must yield to the printed remedy."""

import json

import pytest

from olmkit.api import keys as labels
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.kube.wait import StalledError
from olmkit.objects import Kind, name_of
from tests import builders
from tests.diagnosis.faults import pod_of
from tests.support import needs_program

pytestmark = [needs_program("kubectl"), needs_program("bash")]

V1, V2 = "widget.v1.0.0", "widget.v2.0.0"
UPSTREAM = pytest.param("real_cluster", marks=pytest.mark.real_cluster)


@pytest.fixture(params=["cluster", UPSTREAM])
def target(request):
    return request.getfixturevalue(request.param)


with_real_pods = pytest.mark.parametrize("target", [UPSTREAM], indirect=True)


async def apply_remedy(lab, id_, *running, saying=""):
    await lab.paste((await lab.only_cause(id_, saying)).remedy)
    await lab.running(*running)


async def test_a_misspelt_package(lab):
    await lab.install(builders.csv(), name="widgit")
    await apply_remedy(lab, "subscription-target-missing", V1)


async def test_a_starting_csv_that_is_not_in_the_channel(lab):
    await lab.install(builders.csv(), startingCSV="widget.v0.9.0")
    await apply_remedy(lab, "subscription-target-missing", V1)


async def test_a_catalog_sought_in_the_wrong_namespace(lab):
    await lab.install(builders.csv(), sourceNamespace="olm")
    await apply_remedy(lab, "subscription-target-missing", V1)


async def test_a_group_deleted_under_a_running_operator(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    await lab.client.delete(olm.OPERATOR_GROUP, "group", lab.namespace)
    await apply_remedy(lab, "no-operatorgroup", V1)


async def test_a_second_group_added_beside_a_running_operator(lab):
    await lab.install(builders.csv(owns=[lab.crd()]), lab.crd())
    await lab.running(V1)
    await lab.group("another")
    await apply_remedy(lab, "multiple-operatorgroups", V1)


async def test_a_group_that_targets_two_namespaces(lab):
    await lab.group(targets=[lab.namespace, "kube-public"])
    await lab.install(builders.csv(modes=["OwnNamespace"]))
    await apply_remedy(lab, "install-mode-unsupported", V1)


@pytest.mark.slow
async def test_an_automatic_subscription_beside_a_manual_one(lab):
    await lab.install(builders.csv("gadget"), installPlanApproval="Manual")
    await apply_remedy(lab, "approval-pending", "gadget.v1.0.0")
    await lab.install(builders.csv())
    await apply_remedy(lab, "approval-pending", "gadget.v1.0.0", V1, saying="because gadget")


async def pin_while_a_newer_version_waits(lab):
    await lab.publish(stable=[[builders.csv()], [builders.csv(version="2.0.0", replaces="1.0.0")]])
    await lab.subscribe(startingCSV=V1, installPlanApproval="Manual")
    await lab.paste((await lab.only_cause("approval-pending", V1)).remedy)
    pin = {"metadata": {"annotations": {labels.PINNED: "true"}}}
    await lab.client.patch(olm.SUBSCRIPTION, "widget", lab.namespace, patch=pin)
    await held_by_pin(lab)


async def held_by_pin(lab):
    def done(report, causes):
        return not causes and "operator-pinned" in [it.id for it in report.findings]

    await lab.diagnosis(done)


async def phases(lab):
    found = await lab.client.list(olm.CSV, lab.namespace, labels=labels.NOT_A_COPY)
    return {name_of(csv): csv["status"]["phase"] for csv in found}


async def test_no_remedy_moves_a_pinned_operator(lab):
    await pin_while_a_newer_version_waits(lab)
    await lab.install(builders.csv("gadget"))
    await lab.paste((await lab.only_cause("approval-pending", "gadget")).remedy)
    assert await phases(lab) == {V1: "Succeeded", "gadget.v1.0.0": "Succeeded"}


@pytest.mark.parametrize("has_neighbour", [False, True])
@pytest.mark.slow
async def test_a_pinned_csv_that_is_deleted_comes_back_in_its_version(lab, has_neighbour):
    if has_neighbour:  # OLM then plans again by itself
        await lab.install(builders.csv("gadget"))
        await lab.running("gadget.v1.0.0")
    await pin_while_a_newer_version_waits(lab)
    before = await phases(lab)
    await lab.client.delete(olm.CSV, V1, lab.namespace)
    await lab.paste((await lab.only_cause("csv-missing", V1)).remedy)
    await held_by_pin(lab)
    assert await phases(lab) == before


async def test_a_channel_that_goes_while_a_plan_waits(lab):
    await pin_while_a_newer_version_waits(lab)
    await lab.publish(next=[[builders.csv()], [builders.csv(version="2.0.0", replaces="1.0.0")]])
    await lab.diagnosis(lambda _, causes: "subscription-target-missing" in [c.id for c in causes])


@pytest.mark.slow
async def test_two_csvs_that_replace_each_other(lab):
    for version, other in (("2.0.0", "1.0.0"), ("1.0.0", "2.0.0")):
        csv = builders.csv(version=version, replaces=other)
        csv["spec"]["install"]["spec"].pop("permissions", None)
        del pod_of(csv)["serviceAccountName"]
        csv["metadata"]["namespace"] = lab.namespace
        await lab.client.apply(csv)
        if other == "1.0.0":
            await lab.wait_for(V2)
    with pytest.raises(StalledError) as stalled:
        await lab.wait_for(V1)
    assert [finding.id for finding in stalled.value.findings] == ["csv-replacement-cycle"]
    await lab.paste(stalled.value.findings[0].remedy)
    await lab.diagnosis(lambda report, causes: not causes and len(report.trees) == 1)
    assert await phases(lab) == {V1: "Succeeded"}


@pytest.mark.slow
async def test_an_abandoned_csv_of_another_package_that_provides_the_api(lab):
    await lab.install(builders.csv("gadget", owns=[lab.crd()]), lab.crd())
    await lab.running("gadget.v1.0.0")
    await lab.client.delete(olm.SUBSCRIPTION, "gadget", lab.namespace)
    await lab.install(builders.csv(owns=[lab.crd()]), lab.crd())
    await apply_remedy(lab, "orphaned-csv", V1)


async def test_a_release_that_moved_to_a_new_default_channel(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    await lab.publish(
        stable=[[builders.csv()]], next=[[builders.csv(version="2.0.0", replaces="1.0.0")]]
    )
    await apply_remedy(lab, "no-upgrade-edge", V2)


async def test_a_release_with_no_edge(lab):
    await lab.install(builders.csv(), startingCSV=V1)
    await lab.running(V1)
    await lab.publish(stable=[[builders.csv(version="2.0.0", replaces="1.5.0")]])
    await apply_remedy(lab, "no-upgrade-edge", V2)


async def test_an_upgrade_whose_dependency_nobody_provides(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    needy = builders.csv(version="2.0.0", replaces="1.0.0", requires=[lab.crd(kind="Gear")])
    await lab.publish(stable=[[builders.csv()], [needy]])
    assert "Gear" in (await lab.only_cause("dependency-unsatisfiable")).message


@pytest.mark.slow
async def test_an_upgrade_whose_schema_refuses_an_existing_resource(lab):
    loose = lab.crd()
    strict = lab.crd(
        schema={"type": "object", "required": ["spec"], "properties": {"spec": {"type": "object"}}}
    )
    first = [builders.csv(owns=[loose]), loose]
    await lab.install(*first)
    await lab.running(V1)
    widgets = Kind(f"{loose['spec']['group']}/v1", "Widget", "widgets")
    await lab.client.apply(widgets.new("old", lab.namespace))
    await lab.publish(
        stable=[first, [builders.csv(version="2.0.0", replaces="1.0.0", owns=[strict]), strict]]
    )
    await lab.diagnosis(
        lambda _, causes: any("Failed" in line for c in causes for line in c.evidence)
    )
    finding = await lab.only_cause("crd-upgrade-unsafe")
    await lab.client.apply(widgets.new("old", lab.namespace, spec={}))
    await lab.paste(finding.remedy)
    await lab.running(V2)


@pytest.mark.slow
async def test_an_upgrade_that_changes_a_selector_by_one_label(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    changed = builders.csv(version="2.0.0", replaces="1.0.0")
    deployment = changed["spec"]["install"]["spec"]["deployments"][0]["spec"]
    deployment["selector"]["matchLabels"]["tier"] = "control"
    deployment["template"]["metadata"]["labels"]["tier"] = "control"
    await lab.publish(stable=[[builders.csv()], [changed]])
    await apply_remedy(lab, "immutable-selector", V2)


async def test_an_operator_whose_role_was_deleted(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    for role in await lab.client.list(kinds.ROLE, lab.namespace, labels={"olm.owner": V1}):
        await lab.client.delete(kinds.ROLE, name_of(role), lab.namespace)
    # Upstream OLM would notice only at its next resync.
    await lab.client.patch(olm.CSV, V1, lab.namespace, patch={"metadata": {"labels": {"a": "b"}}})
    await apply_remedy(lab, "csv-requirements-not-met", V1)


@pytest.mark.slow
async def test_a_csv_deleted_from_under_its_subscription(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    await lab.client.delete(olm.CSV, V1, lab.namespace)
    await apply_remedy(lab, "csv-missing", V1)


async def test_an_unused_catalog_whose_service_does_not_exist(lab):
    spec = {"sourceType": "grpc", "address": f"nothing.{lab.namespace}.svc:50051"}
    await lab.client.apply(olm.CATALOG_SOURCE.new("unused", lab.namespace, spec=spec))
    await lab.install(builders.csv())
    await apply_remedy(lab, "sibling-catalog-down", V1)


@pytest.mark.slow
async def test_a_namespace_held_by_a_finalizer_that_nobody_serves(lab):
    await lab.client.apply(lab.crd())
    widgets = Kind(f"{lab.crd()['spec']['group']}/v1", "Widget", "widgets")
    held = widgets.new("held", lab.namespace, metadata={"finalizers": ["example.com/cleanup"]})
    await lab.client.once_served(lambda: lab.client.apply(held))
    await lab.client.delete(kinds.NAMESPACE, lab.namespace)
    await lab.paste((await lab.only_cause("namespace-stuck-terminating")).remedy)
    assert await lab.client.list(widgets, lab.namespace) == []


@pytest.mark.slow
async def test_a_crd_left_behind(lab):
    await lab.install(builders.csv(owns=[lab.crd()]), lab.crd())
    await lab.running(V1)
    await lab.client.delete(olm.SUBSCRIPTION, "widget", lab.namespace)
    await lab.client.delete(olm.CSV, V1, lab.namespace)
    await lab.diagnosis(lambda _, causes: causes and len(causes[0].evidence) == 1)
    await apply_remedy(lab, "uninstall-leftovers")


@with_real_pods
async def test_a_required_package_shows_only_in_the_catalog_itself(lab):
    await lab.install(builders.csv())
    await lab.running(V1)
    needy = builders.csv(version="2.0.0", replaces="1.0.0")
    need = {
        "type": "olm.package.required",
        "value": {"packageName": "gear", "versionRange": ">=3.0.0"},
    }
    needy["metadata"]["annotations"]["olm.properties"] = json.dumps([need])
    await lab.publish(stable=[[needy]])
    ours = await lab.client.get(olm.CATALOG_SOURCE, "olmkit-widget", lab.namespace)
    await lab.client.apply(olm.CATALOG_SOURCE.new("foreign", lab.namespace, spec=ours["spec"]))
    await lab.subscribe(source="foreign")
    await lab.only_cause("dependency-unsatisfiable", "package gear at >=3.0.0")


@with_real_pods
async def test_an_operator_that_runs_out_of_memory(lab):
    csv = builders.csv()
    hungry = 'held=$(head -c 40000000 /dev/zero | tr "\\0" x); sleep 86400'
    pod_of(csv)["containers"][0] |= {
        "command": ["sh", "-c", hungry],
        "resources": {"limits": {"memory": "16Mi"}},
    }
    await lab.install(csv)
    await apply_remedy(lab, "operator-pod-unready", V1, saying="memory")


@with_real_pods
@pytest.mark.parametrize("use", ["environment", "volume"])
async def test_an_operator_that_lacks_a_secret(lab, use):
    csv = builders.csv()
    pod = pod_of(csv)
    if use == "environment":
        pod["containers"][0]["envFrom"] = [{"secretRef": {"name": "licence"}}]
    else:
        pod["volumes"] = [{"name": "licence", "secret": {"secretName": "licence"}}]
        pod["containers"][0]["volumeMounts"] = [{"name": "licence", "mountPath": "/licence"}]
    await lab.install(csv)
    await apply_remedy(lab, "operator-pod-unready", V1, saying="Secret")


@with_real_pods
async def test_an_operator_whose_image_has_no_such_tag(lab):
    await lab.install(builders.csv(image="quay.io/test/sleep:404"))
    finding = await lab.only_cause("operator-pod-unready", "cannot pull")
    await lab.paste(finding.remedy.replace("IMAGE", builders.IMAGE))
    await lab.running(V1)


@with_real_pods
async def test_a_subscription_that_selects_no_node(lab):
    await lab.install(builders.csv(), config={"nodeSelector": {"disk": "tape"}})
    await apply_remedy(lab, "operator-pod-unready", V1, saying="no node")


@with_real_pods
async def test_an_operator_that_pod_security_refuses(lab):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await lab.client.patch(kinds.NAMESPACE, lab.namespace, patch={"metadata": {"labels": labels}})
    csv = builders.csv()
    del pod_of(csv)["securityContext"]
    await lab.install(csv)
    await apply_remedy(lab, "pod-security-rejected", V1)
