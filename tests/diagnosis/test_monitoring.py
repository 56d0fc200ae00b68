"""`doctor -o prometheus`, and the manifests in examples/monitoring."""

import asyncio
import base64
import re
import subprocess
from urllib.parse import urlsplit

import pytest

from olmkit import yamlio
from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.cli.printers.prometheus import metrics
from olmkit.diagnosis.examine import examine
from olmkit.kube import config, kinds
from olmkit.kube.client import Client, connect
from olmkit.kube.errors import ForbiddenError
from tests import builders
from tests.diagnosis.faults import Lab
from tests.diagnosis.scenes import waiting
from tests.diagnosis.test_v1 import add_v1
from tests.faultproxy import FaultProxy
from tests.support import ROOT, needs_program, olmkit

EXAMPLES = ROOT / "examples" / "monitoring"
NAME = "olmkit-doctor"
_LABEL = r'[a-z_]+="(?:[^"\\\n]|\\[\\"n])*"'


def samples(text):
    """The value of each series. Each metric is described once, and has no series twice."""
    found, described = {}, []
    lines = iter(text.split("\n")[:-1])
    for line in lines:
        if help_ := re.fullmatch(r"# HELP (\w+) \S.*", line):
            described.append(help_[1])
            assert next(lines) == f"# TYPE {help_[1]} gauge"
            continue
        series, _ = re.fullmatch(
            rf"({described[-1]}(?:{{{_LABEL}(?:,{_LABEL})*}})?) (\d+)", line
        ).groups()
        assert found.setdefault(series.removeprefix("olmkit_doctor_"), line) is line
    assert len(set(described)) == len(described)
    return {series: int(line.rpartition(" ")[2]) for series, line in found.items()}


@pytest.fixture
def troubled(scene, widget):
    """Both OLMs, a label value that needs escapes, and two findings that differ in no label."""
    add_v1(scene)
    widget.subscription["spec"]["channel"] = 'a"b\\c\nd\x1b'
    scene.remove(widget.manifest)
    for package in ("cog", "pin"):
        scene.operator(package, "mill").stop_plan("is forbidden")
    return scene


def test_a_healthy_cluster_has_series_too(scene, widget):
    found = samples(olmkit("doctor", "--from", scene.write(), "-o", "prometheus").stdout)
    operator = '{olm="v0",namespace="shop",package="widget",name="widget"}'
    assert (found["up"], found["healthy"], found[f"operator_healthy{operator}"]) == (1, 1, 1)
    assert found['findings{severity="error"}'] == 0


def test_labels_are_escaped_and_stable(troubled):
    waiting(troubled.find(kinds.POD, "gear"), "CrashLoopBackOff")
    text = metrics(troubled.report())
    found = samples(text)
    plans = 'id="install-plan-failed",severity="error",kind="InstallPlan",namespace="mill",name=""'
    assert found[f"finding{{{plans}}}"] == 2
    assert r'channel="a\"b\\c\nd\\x1b"' in text
    health = {it.split('"')[5]: n for it, n in found.items() if it.startswith("operator_healthy")}
    assert health == {"widget": 1, "gear": 0, "cog": 0, "pin": 0}
    assert (found["up"], found["healthy"]) == (1, 0)


def test_a_cluster_that_cannot_be_read_is_reported_in_the_metrics(tmp_path):
    done = olmkit("doctor", "--kubeconfig", tmp_path / "absent", "-o", "prometheus", expect=2)
    found = samples(done.stdout)
    assert (found["up"], found["healthy"], "absent" in done.stderr) == (0, 0, True)


@needs_program("promtool")
def test_promtool_accepts_the_metrics_and_the_alerts(troubled):
    flags = "--from", troubled.write(), "--k8s-version", "1.15", "-o", "prometheus"
    for text in (olmkit("doctor", *flags, expect=1).stdout, metrics(None)):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", EXAMPLES / "alerts.rules"], check=True)


def manifests(name):
    return [document.value for document in yamlio.load(EXAMPLES / name)]


def right_for(request):
    """The verb, group and resource that a GET needs, or None for discovery."""
    parts = request.path.strip("/").split("/")
    group, rest = ("", parts[2:]) if parts[0] == "api" else (parts[1], parts[3:])
    rest = rest[2:] if rest[:1] == ["namespaces"] and rest[2:] else rest
    return ("get" if rest[1:] else "list", group, "/".join(rest[::2])) if rest else None


async def provoke_every_read(client, lab):
    await lab.group()
    await lab.install(builders.csv(minKubeVersion="9.0.0"))
    await lab.only_cause("csv-requirements-not-met")
    dead = {"sourceType": "grpc", "address": "dead.shop.svc:50051"}
    await client.apply(olm.CATALOG_SOURCE.new("dead", "shop", spec=dead))
    await lab.subscribe("gear", source="dead")
    source = {"sourceType": "Catalog", "catalog": {"packageName": "cog"}}
    await client.apply(
        v1.CLUSTER_EXTENSION.new("cog", spec={"namespace": "shop", "source": source})
    )
    crd = lab.crd(versions=("v1", "v2"))
    webhook = {"conversionReviewVersions": ["v1"]}
    webhook["clientConfig"] = {"service": {"namespace": "shop", "name": "gone"}}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    await client.apply(crd)
    spec = {"containers": [{"name": "a", "image": "a"}]}
    await client.once_served(lambda: client.apply(kinds.SERVICE_ACCOUNT.new("default", "shop")))
    await client.apply(kinds.POD.new("crashed", "shop", spec=spec))
    ended = {"name": "a", "state": {"terminated": {"exitCode": 1}}}
    # The simulated node may have made it ready, but leaves alone a status that others wrote.
    status = {"status": {"phase": "Failed", "conditions": None, "containerStatuses": [ended]}}
    await client.patch(kinds.POD, "crashed", "shop", patch=status, subresource="status")
    wanted = {"sibling-catalog-down", "catalog-pod-not-serving"}
    await lab.diagnosis(lambda _, causes: wanted & {it.id for it in causes} and len(causes) > 3)


async def enter_pod(client, box, folder, monkeypatch):
    """Give this process what the CronJob's pod has: its account's token, and no kubeconfig."""
    path = client.path(kinds.SERVICE_ACCOUNT, NAME, NAME, "token")
    token = (await client.request("POST", path, body={"spec": {}}))["status"]["token"]
    (folder / "token").write_text(token)
    authority = box.config.cluster["certificate-authority-data"]
    (folder / "ca.crt").write_bytes(base64.b64decode(authority))
    server = urlsplit(box.config.cluster["server"])
    monkeypatch.setattr(config, "_POD_ACCOUNT", folder)
    monkeypatch.setenv("KUBECONFIG", str(folder / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))


@pytest.mark.slow
async def test_the_role_has_all_that_doctor_reads_and_no_more(fresh_cluster, tmp_path, monkeypatch):
    box = await asyncio.to_thread(fresh_cluster, engines=["v0", "v1"])
    async with Client(box.config) as client:
        for obj in manifests("rbac.yaml"):
            await client.apply(obj)
        [cron_job] = manifests("cronjob.yaml")
        await client.apply(cron_job, dry_run=True)
        template = cron_job["spec"]["jobTemplate"]["spec"]["template"]
        await client.create(kinds.POD.new("run", NAME, spec=template["spec"]), dry_run=True)
        await client.apply(kinds.NAMESPACE.new("shop"))
        await provoke_every_read(client, Lab(client, "shop", box.kubeconfig, tmp_path))
        await enter_pod(client, box, tmp_path, monkeypatch)

        def said(report):
            return [(it.id, it.object, it.message) for it in report.findings]

        with FaultProxy(box.config) as proxy:
            async with Client(proxy.config) as administrator, connect() as account:
                assert said(await examine(account)) == said(await examine(administrator))
                # Doctor reads Jobs only where OLM is upstream's.
                unmark = {"metadata": {"annotations": {keys.ENGINE: None}}}
                await client.patch(olm.OLM_CONFIG, "cluster", patch=unmark)
                assert said(await examine(account)) == said(await examine(administrator))
                with pytest.raises(ForbiddenError):
                    await account.list(kinds.SECRET, NAME)

    [role] = filter(kinds.CLUSTER_ROLE.matches, manifests("rbac.yaml"))
    granted = {
        (verb, group, resource)
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    assert granted == set(map(right_for, proxy.requests)) - {None}
