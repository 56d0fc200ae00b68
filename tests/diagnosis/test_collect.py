"""Doctor on a live cluster."""

from dataclasses import replace

import pytest

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.collect import collect
from olmkit.diagnosis.snapshot.dump import read_dump, write_dump
from olmkit.kube import kinds
from olmkit.kube.client import Client, connect
from tests import builders
from tests.diagnosis.faults import pod_of
from tests.faultproxy import FaultProxy
from tests.support import olmkit, olmkit_json


@pytest.fixture
def target(cluster):
    return cluster


async def test_the_builtin_olm_reads_as_healthy(client):
    assert (await examine(client, Scope(olm=True))).findings == []


async def test_doctor_only_reads_and_asks_for_no_copy_secret_or_crd_body(lab, cluster):
    await lab.install(builders.csv(owns=[lab.crd()]), lab.crd())
    await lab.running("widget.v1.0.0")
    with FaultProxy(cluster.config) as proxy:
        async with Client(proxy.config) as client:
            await examine(client)
    assert {request.method for request in proxy.requests} == {"GET"}
    csvs = [request for request in proxy.requests if olm.CSV.plural in request.path]
    assert [request.query["labelSelector"] for request in csvs] == ["!olm.copiedFrom"]
    paths = " ".join(request.path for request in proxy.requests)
    assert "secrets" not in paths
    assert lab.crd()["metadata"]["name"] not in paths


async def test_the_migration_list_reads_a_live_cluster(lab, cluster):
    await lab.install(builders.csv(modes=["OwnNamespace"]))
    await lab.running("widget.v1.0.0")
    where = "-n", lab.namespace, "--kubeconfig", cluster.kubeconfig
    [widget] = olmkit_json("list", "--migration", *where)["operators"]
    assert (widget["verdict"], widget["findings"][0]["id"]) == (
        "blocked",
        "install-mode-unsupported",
    )


async def tenant(lab, cluster, *resources):
    """The kubeconfig of a user who may list these kinds of OLM in the lab's namespace."""
    rules = [{"apiGroups": [olm.GROUP], "resources": resources, "verbs": ["list"]}]
    role = await lab.client.apply(kinds.ROLE.new("reader", lab.namespace, rules=rules))
    reference = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": role["metadata"]["name"]}
    subjects = [{"kind": "User", "name": "tenant"}]
    await lab.client.apply(
        kinds.ROLE_BINDING.new("reader", lab.namespace, roleRef=reference, subjects=subjects)
    )
    config = replace(
        cluster.config, user=cluster.config.user | {"as": "tenant"}, namespace=lab.namespace
    )
    kubeconfig = lab.folder / "tenant's config"
    kubeconfig.write_text(yamlio.dump(config.to_kubeconfig()))
    return kubeconfig


async def test_the_verdict_is_unknown_unless_doctor_saw_what_it_was_asked_about(lab, cluster):
    await lab.install(builders.csv())
    await lab.running("widget.v1.0.0")

    async def verdict(kubeconfig, *scope):
        async with connect(kubeconfig) as client:
            snapshot = await collect(client, Scope(*scope))
        report = diagnose(snapshot, Scope(*scope))
        assert diagnose(read_dump(write_dump(snapshot, lab.folder)), Scope(*scope)) == report
        return [report.verdict, *(it.id for it in report.findings if it.severity == "error")]

    assert await verdict(cluster.kubeconfig, "nowhere") == ["unknown", "namespace-not-found"]
    assert await verdict(cluster.kubeconfig, None, "wdget") == ["unknown", "operator-not-found"]
    kubeconfig = await tenant(lab, cluster, "operatorgroups")
    assert await verdict(kubeconfig, lab.namespace) == ["unknown", "cluster-unreadable"]
    kubeconfig = await tenant(lab, cluster, "*")
    assert await verdict(kubeconfig, lab.namespace) == ["healthy"]
    assert diagnose(read_dump(lab.folder)).healthy
    assert await verdict(kubeconfig, None, "widget") == ["healthy"]
    assert await verdict(kubeconfig) == ["unknown", "cluster-unreadable"]
    assert await verdict(kubeconfig, "default") == ["unknown", "cluster-unreadable"]


async def test_a_user_who_may_read_one_namespace_gets_its_cause_and_the_gaps(lab, cluster):
    await lab.install(builders.csv(), channel="beta")
    await lab.only_cause("subscription-target-missing")
    kubeconfig = await tenant(lab, cluster, "subscriptions", "catalogsources")
    cause, gaps = olmkit_json("doctor", "--kubeconfig", kubeconfig, expect=1)["findings"]
    assert (cause["id"], gaps["id"]) == ("subscription-target-missing", "snapshot-incomplete")
    assert cause["remedy"].startswith("kubectl '--kubeconfig=")
    assert "operatorgroups" in gaps["message"]


async def test_a_dump_gives_the_live_report_and_holds_no_literal_value(lab, cluster):
    csv = builders.csv(minKubeVersion="9.0.0")
    pod_of(csv)["containers"][0]["env"] = [{"name": "PIN", "value": "s3cret"}]
    await lab.install(csv, config={"env": [{"name": "PROXY", "value": "s3cret"}]})
    await lab.only_cause("csv-requirements-not-met")
    folder, env = lab.folder / "dump", {"KUBECONFIG": cluster.kubeconfig}
    live = olmkit("doctor", "-n", lab.namespace, "--dump", folder, expect=1, env=env).stdout
    assert olmkit("doctor", "-n", lab.namespace, "--from", folder, expect=1).stdout == live
    assert [path.name for path in folder.iterdir() if "s3cret" not in path.read_text()] == [
        "olmkit-dump.json"
    ]
