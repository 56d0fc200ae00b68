"""Install, upgrade and status. No OLM runs on a sandbox, so `succeed` plays its part."""

import asyncio
import shlex
from dataclasses import replace
from math import inf

import pytest

from olmkit.api import csv
from olmkit.api import kinds as olm
from olmkit.engine.standalone import Lease
from olmkit.engine.v0.setup import install_api
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import annotations_of, dig, labels_of
from olmkit.olm import record
from olmkit.olm.install.converge import install, upgrade
from olmkit.olm.status import judge_catalog, status
from olmkit.olm.uninstall.remove import uninstall
from tests import builders
from tests.olm import releases
from tests.olm.releases import NEW, OLD, create_as_operator_sdk, succeed
from tests.support import olmkit, olmkit_json

pytestmark = pytest.mark.usefixtures("borrowed_namespaces")

CATALOG = "CatalogSource/olm/operatorhubio-catalog"


def changes(outcome):
    return {change.item.ref: change.action for change in outcome.changes}


async def refusal(operation):
    with pytest.raises(OlmkitError) as raised:
        await operation
    return raised.value.findings[0]


async def container(client, name="olm-operator"):
    deployment = await client.get(kinds.DEPLOYMENT, name, "olm")
    return deployment["spec"]["template"]["spec"]["containers"][0]


async def healthy(client, options):
    await succeed(client)
    return await install(client, replace(options, wait=True))


async def test_install_writes_its_record_first_and_waits_for_olm(proxy, client, options):
    async with Client(proxy.config) as proxied, watching(client, Selection(olm.CSV)) as view:
        installing = asyncio.create_task(install(proxied, options(wait=True)))
        await view.until(view.all)
        assert (await status(client)).state == "unhealthy"
        assert not installing.done()
        await succeed(client)
        outcome = await installing
        assert (outcome.state, str(outcome.version)) == ("healthy", NEW)
        assert proxy.writes[0].path.endswith("/kube-system/configmaps/olmkit-olm")

        proxy.requests.clear()
        assert changes(await install(proxied, options(wait=True))) == {}
        assert proxy.writes == []


async def test_a_dry_run_lists_the_changes_and_makes_none(proxy, options):
    async with Client(proxy.config) as client:
        planned = changes(await install(client, options(OLD, dry_run=True)))
        assert proxy.writes == []
        assert planned == changes(await install(client, options(OLD)))
        assert planned.keys() == releases.refs(OLD) - {"Namespace//olm", "Namespace//operators"}
        assert changes(await upgrade(client, options(NEW, dry_run=True))) == {
            "NetworkPolicy/olm/bundle-unpack-egress": "create",
            "Deployment/olm/olm-operator": "update",
            "Deployment/olm/catalog-operator": "update",
            "ClusterServiceVersion/olm/packageserver": "update",
            "NetworkPolicy/olm/packageserver": "delete",
        }
        assert str((await status(client)).version) == OLD


async def test_edits_are_undone_only_to_repair(client, options):
    await install(client, options())
    await client.patch(kinds.DEPLOYMENT, "olm-operator", "olm", patch={"spec": {"replicas": 2}})
    async with watching(client, Selection(kinds.DEPLOYMENT, "olm")) as view:
        await view.until(
            lambda: sum(dig(d, "status", "readyReplicas", default=0) for d in view.all()) == 3
        )
    assert changes(await healthy(client, options())) == {}

    await client.patch(kinds.DEPLOYMENT, "olm-operator", "olm", patch={"spec": {"replicas": 0}})
    assert (await status(client)).state == "unhealthy"
    await client.delete(kinds.CLUSTER_ROLE, "aggregate-olm-view")
    broken = await status(client)
    assert (broken.state, broken.findings[0].id) == ("partial", "olm-half-installed")
    assert changes(await install(client, options())) == {
        "Deployment/olm/olm-operator": "update",
        "ClusterRole//aggregate-olm-view": "create",
    }


@pytest.mark.slow
@pytest.mark.parametrize("stop_before", ["installplans.operators.coreos.com", "catalog-operator"])
async def test_operator_sdks_interrupted_install_is_finished_or_removed(
    client, options, stop_before
):
    await create_as_operator_sdk(client, NEW, stop_before=stop_before)
    assert (await status(client)).state == "partial"
    await uninstall(client)
    assert (await status(client)).state == "absent"
    await create_as_operator_sdk(client, NEW, stop_before=stop_before)
    await install(client, options())
    assert (await healthy(client, options())).state == "healthy"


async def test_another_tools_healthy_olm_is_left_alone(client, options):
    await create_as_operator_sdk(client, NEW)
    await succeed(client)
    async with watching(client, Selection(kinds.DEPLOYMENT, "olm")) as view:
        await view.until(lambda: all(dig(d, "status", "readyReplicas") for d in view.all()))
    assert changes(await install(client, options())) == {}
    assert changes(await install(client, options(default_catalog=False))) == {CATALOG: "delete"}
    assert changes(await install(client, options())) == {}
    assert (await status(client)).state == "healthy"


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["olmkit", "operator-sdk"])
async def test_upgrade_drops_what_the_release_dropped_and_nothing_else(client, options, installer):
    if installer == "olmkit":
        await install(client, options(OLD, more=[kinds.CONFIG_MAP.new("retired", "olm")]))
    else:
        await create_as_operator_sdk(client, OLD)
    theirs = {"metadata": {"annotations": {"team": "a"}}, "spec": {"minReadySeconds": 1}}
    await client.using(manager="tuner").patch(kinds.DEPLOYMENT, "olm-operator", "olm", patch=theirs)
    operator = await client.apply(olm.CSV.new("widget.v1", "operators", spec={}))

    outcome = await upgrade(client, options(NEW))

    assert (str(outcome.previous), str((await status(client)).version)) == (OLD, NEW)
    assert "env" not in await container(client)
    deployment = await client.get(kinds.DEPLOYMENT, "olm-operator", "olm")
    assert deployment["spec"]["strategy"] == {"type": "Recreate"}
    assert (annotations_of(deployment)["team"], deployment["spec"]["minReadySeconds"]) == ("a", 1)
    assert "operator-sdk" not in str(deployment["metadata"]["managedFields"])
    assert await client.get(kinds.NETWORK_POLICY, "packageserver", "olm") is None
    assert await client.get(kinds.CONFIG_MAP, "retired", "olm") is None
    assert await client.get(olm.CSV, "widget.v1", "operators") == operator


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["olmkit", "operator-sdk"])
async def test_upgrades_keep_others_changes_to_resources_and_scheduling(client, options, installer):
    if installer == "olmkit":
        await install(client, options(OLD))
    else:
        await create_as_operator_sdk(client, OLD)
    resources, nodes = {"requests": {"memory": "700Mi"}}, {"role": "infra"}
    workloads = {
        (kinds.DEPLOYMENT, "olm-operator"): "/spec/template/spec",
        (olm.CSV, "packageserver"): "/spec/install/spec/deployments/0/spec/template/spec",
    }
    for address, pod in workloads.items():
        patch = [
            {"op": "add", "path": f"{pod}/containers/0/resources", "value": resources},
            {"op": "add", "path": f"{pod}/nodeSelector", "value": nodes},
        ]
        await client.using(manager="kubectl-replace").patch(*address, "olm", patch=patch)

    def release(version, memory):
        stock = [obj for obj in releases.objects(version) if "spec" in obj]
        for obj in stock:
            for item in csv.deployments(obj) or [obj]:
                for each in csv.containers(item):
                    each["resources"] = {"requests": {"memory": memory}}
        return options(version, more=stock)

    for version, memory in ((NEW, "80Mi"), (NEW, "80Mi"), ("0.32.0", "90Mi")):
        await upgrade(client, release(version, memory))
        for address in workloads:
            obj = await client.get(*address, "olm")
            pod = (csv.deployments(obj) or [obj])[0]["spec"]["template"]["spec"]
            assert (pod["containers"][0]["resources"], pod["nodeSelector"]) == (resources, nodes)
            assert pod["containers"][0]["image"].endswith(version)
        [untouched] = csv.containers(await client.get(kinds.DEPLOYMENT, "catalog-operator", "olm"))
        # Another installer's values may be the user's, as Helm's are.
        expected = memory if installer == "olmkit" else "8Mi"
        assert untouched["resources"]["requests"]["memory"] == expected


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["olmkit", "operator-sdk"])
async def test_upgrades_keep_what_others_added_to_pods_or_refuse(client, options, installer):
    if installer == "olmkit":
        await install(client, options(NEW))
    else:
        await create_as_operator_sdk(client, NEW)
    added = {
        "env": [{"name": "HTTP_PROXY", "value": "http://proxy.test"}],
        "envFrom": [{"configMapRef": {"name": "more", "optional": True}}],
        "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    }
    volumes, sidecar = [{"name": "ca", "emptyDir": {}}], {"name": "side", "image": "side.test/a:1"}
    workloads = {
        (kinds.DEPLOYMENT, "olm-operator"): "/spec/template/spec",
        (olm.CSV, "packageserver"): "/spec/install/spec/deployments/0/spec/template/spec",
    }
    values = {f"containers/0/{field}": value for field, value in added.items()}
    values |= {"volumes": volumes, "containers/-": sidecar, "containers/0/args/-": "--debug"}
    for address, pod in workloads.items():
        patch = [{"op": "add", "path": f"{pod}/{at}", "value": it} for at, it in values.items()]
        await client.using(manager="helm").patch(*address, "olm", patch=patch)

    finding = await refusal(upgrade(client, options("0.32.0")))
    assert finding.id == "olm-setting-dropped"
    assert [name.rpartition("/")[2] for name in finding.evidence] == ["debug"]
    assert str((await status(client)).version) == NEW

    for version, ignore in (("0.32.0", [finding.id]), ("0.33.0", [])):
        await upgrade(client, options(version, ignore=ignore))
        for address in workloads:
            obj = await client.get(*address, "olm")
            pod = (csv.deployments(obj) or [obj])[0]["spec"]["template"]["spec"]
            main, side = pod["containers"]
            assert {field: main[field] for field in added} == added
            assert (pod["volumes"], side["image"]) == (volumes, sidecar["image"])
            assert main["image"].endswith(version)
            assert "--debug" not in main["args"]


@pytest.mark.parametrize("kind", [kinds.DEPLOYMENT, kinds.NETWORK_POLICY])
async def test_others_traffic_is_changed_only_on_request(client, options, kind):
    is_policy = kind == kinds.NETWORK_POLICY
    spec = {"podSelector": {}} if is_policy else builders.deployment("shop")["spec"]
    await client.create(
        kind.new("shop", "operators", spec=spec | ({} if is_policy else {"replicas": 0}))
    )
    spec = {"podSelector": {}, "ingress": [{}], "egress": [{}]}
    more = [kinds.NETWORK_POLICY.new("default-allow-all", "operators", spec=spec)]
    try:
        finding = await refusal(install(client, options(more=more)))
        assert finding.id == "olm-namespace-shared"
        assert f"this reaches {kind.name}/operators/shop" in finding.evidence
        assert (await status(client)).state == "absent"
        outcome = await install(client, options(more=more, ignore=[finding.id]))
        assert [each.ignored for each in outcome.findings] == [True]
        assert await client.get(kinds.NETWORK_POLICY, "default-allow-all", "operators")
        await upgrade(client, options("0.32.0", more=more))  # it has the same policy
    finally:
        await client.delete(kind, "shop", "operators")


@pytest.mark.slow
async def test_a_remedy_names_the_users_release_and_cluster(target, client, options):
    await install(client, options(OLD))
    flags = "--manifests", options(NEW).manifests, "--no-wait", "--kubeconfig", target.kubeconfig
    [finding] = olmkit_json("olm", "install", *flags, expect=1)["findings"]
    command = finding["remedy"].splitlines()[1].removeprefix("olmkit ")
    olmkit(*shlex.split(command))
    assert str((await status(client)).version) == NEW


@pytest.mark.slow
async def test_a_crd_that_a_release_dropped_stays_until_uninstall(client, options):
    retired = builders.crd("Relic", olm.GROUP)
    await install(client, options(OLD, definitions=[*releases.crds(), retired]))
    await upgrade(client, options(NEW))
    assert await client.get(kinds.CRD, retired["metadata"]["name"])
    await uninstall(client)
    assert await client.get(kinds.CRD, retired["metadata"]["name"]) is None


async def test_versions_change_only_on_purpose(client, options):
    with pytest.raises(OlmkitError, match="no OLM to upgrade"):
        await upgrade(client, options(NEW))
    await install(client, options(NEW))
    mismatch = await refusal(install(client, options(OLD)))
    assert f"olmkit olm upgrade --version v{OLD} --allow-downgrade" in mismatch.remedy
    assert (await refusal(uninstall(client, version=OLD))).id == "olm-version-mismatch"
    assert (await refusal(upgrade(client, options(OLD)))).id == "olm-downgrade"
    await upgrade(client, options(OLD), allow_downgrade=True)
    assert str((await status(client)).version) == OLD


async def test_upgrade_stops_before_it_strands_stored_objects(client, options):
    await install(client, options(OLD))
    moved = [*releases.crds(), builders.crd("InstallPlan", olm.GROUP, ["v9"])]
    finding = await refusal(upgrade(client, options(NEW, definitions=moved)))
    assert finding.id == "crd-upgrade-unsafe"
    assert (await record.read(client)).version == OLD


async def test_mirrors_and_the_catalog_choice_are_remembered(client, options):
    with pytest.raises(InputError, match="no image of the release is under imgs"):
        await install(client, options(OLD, image_mirrors={"imgs": "mirror.test"}))
    mirrors = {"images.test": "mirror.test"}
    await install(client, options(OLD, image_mirrors=mirrors, default_catalog=False))
    await upgrade(client, options(NEW))
    assert (await container(client))["image"] == f"mirror.test/olm/olm:v{NEW}"
    assert await client.list(olm.CATALOG_SOURCE) == []
    assert changes(await install(client, options(default_catalog=True))) == {CATALOG: "create"}


async def test_what_was_there_before_olm_is_never_changed_or_deleted(client, options):
    theirs = kinds.NETWORK_POLICY.new("default-allow-all", "operators", spec={"podSelector": {}})
    before = await client.create(theirs)
    await install(client, options(more=[theirs | {"spec": {"podSelector": {}, "ingress": [{}]}}]))
    assert (await uninstall(client)).kept_namespaces == ("olm", "operators")
    assert await client.get(kinds.NETWORK_POLICY, "default-allow-all", "operators") == before
    assert len(labels_of(await client.get(kinds.NAMESPACE, "operators"))) == 1
    await client.delete(kinds.NETWORK_POLICY, "default-allow-all", "operators")


async def test_missing_permissions_are_listed_before_any_write(target, client, options):
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "create", "patch"]}]
    role = {"apiGroup": kinds.CLUSTER_ROLE.group, "kind": "ClusterRole", "name": "writer"}
    subjects = [{"kind": "User", "name": "ann"}]
    await client.apply(kinds.CLUSTER_ROLE.new("writer", rules=rules))
    await client.apply(kinds.CLUSTER_ROLE_BINDING.new("writer", roleRef=role, subjects=subjects))
    for user, lacking in (("bob", "cannot get"), ("ann", "may not escalate clusterroles")):
        async with Client(replace(target.config, user=target.config.user | {"as": user})) as lowly:
            finding = await refusal(install(lowly, options()))
        assert finding.id == "olm-permission-denied"
        assert lacking in str(finding.evidence)
    assert await record.read(client) is None


async def test_a_cluster_without_rbac_is_refused(proxy, options):
    proxy.inject("404", when=lambda request: request.path.endswith("authentication-reader"))
    async with Client(proxy.config) as client:
        assert (await refusal(install(client, options()))).id == "rbac-disabled"
    assert proxy.writes == []


async def test_a_lasting_fault_is_shown_when_time_runs_out(proxy, options):
    proxy.inject(
        "503", times=inf, when=lambda request: "/clusterroles/" in request.path and request.is_write
    )
    async with Client(proxy.config) as client:
        with pytest.raises(OlmkitError, match=r"cannot create ClusterRole .*: injected"):
            await install(client, options(timeout=1))


async def test_a_wait_that_times_out_says_what_it_waited_for(client, options):
    await install(client, options())
    with pytest.raises(OlmkitError, match=r"packageserver is waiting for OLM|Deployment"):
        await install(client, options(wait=True, timeout=0.5))


@pytest.mark.parametrize(
    ("data", "message"), [({"format": "2"}, "a newer olmkit"), ({"record.json": "{"}, "damaged")]
)
async def test_a_record_that_cannot_be_read_stops_every_command(client, options, data, message):
    await client.apply(kinds.CONFIG_MAP.new("olmkit-olm", "kube-system", data=data))
    for operation in (status(client), install(client, options()), uninstall(client)):
        with pytest.raises(OlmkitError, match=message):
            await operation
    await client.delete(kinds.CONFIG_MAP, "olmkit-olm", "kube-system")


@pytest.mark.parametrize(
    ("reason", "severity"), [("ContainerCreating", "info"), ("ImagePullBackOff", "warning")]
)
def test_the_default_catalog_warns_only_of_real_trouble(reason, severity):
    containers = [{"state": {"waiting": {"reason": reason}}}]
    pod = kinds.POD.new("catalog", "olm", status={"containerStatuses": containers})
    finding = judge_catalog(releases.objects(NEW)[-1], [pod], None)
    assert finding.severity == severity
    assert "--no-default-catalog" in finding.remedy


async def test_the_commands_as_a_script_uses_them(target, client, options):
    env = {"KUBECONFIG": target.kubeconfig}
    absent = olmkit_json("olm", "status", env=env, expect=1)
    assert (absent["state"], absent["version"], absent["objects"]) == ("absent", None, [])
    release = ("--manifests", options().manifests, "--version", f"v{NEW}", "--timeout", "2m0s")
    assert "is applied" in olmkit("olm", "install", *release, "--no-wait", env=env).stdout
    await healthy(client, options())
    down = {"status": {"connectionState": {"lastObservedState": "TRANSIENT_FAILURE"}}}
    await client.patch(olm.CATALOG_SOURCE, "operatorhubio-catalog", "olm", patch=down)

    shown = olmkit("olm", "status", "--olm-namespace", "olm", "--version", NEW, env=env).stdout
    assert f"OLM v{NEW} is healthy" in shown
    assert "will block every Subscription" in shown
    wrong = olmkit("olm", "uninstall", "--olm-namespace", "other", env=env, expect=2)
    assert "OLM is in namespace olm" in wrong.stderr
    assert olmkit_json("olm", "uninstall", env=env)["version"] == NEW


async def test_a_stopped_engine_is_unhealthy_and_makes_way(client, options):
    await install_api(client)
    lease = Lease(client)
    await lease.acquire()
    assert (await status(client)).state == "healthy"
    await lease.release()
    assert (await status(client)).state == "unhealthy"
    await uninstall(client)
    await install(client, options())
    assert (await status(client)).provider == "upstream"
