"""What users stored with a release opens whole. `record.py` had that release write each file."""

import asyncio
import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import filelock
import pytest

from olmkit import sandbox
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, name_of, namespace_of
from olmkit.sandbox.background import in_thread
from tests.builders import write_package
from tests.olm import releases
from tests.support import command, olmkit_json

RELEASE = Path(__file__).with_name("releases") / "17d01cc"
WIDGET = Kind("example.com/v1", "Widget", "widgets")


def test_a_dump_gives_the_diagnosis_that_it_gave():
    expected = json.loads((RELEASE / "promises.json").read_text())["dump"]
    report = olmkit_json("doctor", "--from", RELEASE / "dump", expect=1)
    # The plan in this dump waits for an operator that the release pinned, which is now an info.
    renamed = {"approval-pending": "operator-pinned"}
    findings = {(renamed.get(id_, id_), name) for id_, name in expected["findings"]}
    assert sorted((it["id"], it["object"]) for it in report["findings"]) == sorted(findings)
    assert [it["object"] for it in report["operators"]] == expected["operators"]


def test_a_sandbox_that_still_runs_is_listed(tmp_path):
    folder = tmp_path / "sandboxes" / "kept"
    folder.mkdir(parents=True)
    stored = json.loads(Path(shutil.copy(RELEASE / "sandbox.json", folder)).read_text())
    with filelock.FileLock(folder / "owner.lock"):
        [box] = olmkit_json("sandbox", "list", env={"OLMKIT_STATE_DIR": tmp_path})["sandboxes"]
    del stored["format"]
    assert (stored | {"kubeconfig": str(folder / "kubeconfig")}).items() <= box.items()


async def restore(config, file):
    """Create the objects as a backup tool would: with their status, owners and field managers."""
    saved = [json.loads(line) for line in file.read_text().splitlines()]
    saved.sort(key=lambda obj: obj["kind"] not in (kinds.NAMESPACE.name, kinds.CRD.name))
    uids = {}
    async with Client(config, manager="restore") as client:
        for obj in saved:
            kept = ("name", "namespace", "labels", "annotations", "finalizers")
            bare = obj | {"metadata": {k: v for k, v in obj["metadata"].items() if k in kept}}
            created = await client.once_served(lambda bare=bare: client.apply(bare))
            uids[obj["metadata"]["uid"]] = created["metadata"]["uid"]
        pattern = re.compile("|".join(uids))
        for obj in json.loads(pattern.sub(lambda match: uids[match[0]], json.dumps(saved))):
            where = await client.kind_of(obj), name_of(obj), namespace_of(obj)
            if obj["apiVersion"].startswith("operators.coreos.com/") and "status" in obj:
                await client.patch(*where, patch={"status": obj["status"]}, subresource="status")
            for key in ("ownerReferences", "managedFields"):
                await client.patch(*where, patch={"metadata": {key: obj["metadata"].get(key)}})


@pytest.fixture(scope="module")
def restored():
    """The release's operators, served by today's engine."""
    with ExitStack() as stack:
        box = stack.enter_context(in_thread(sandbox.start(bare=True)))
        asyncio.run(restore(box.config, RELEASE / "operators.jsonl"))
        arguments = command("engine", "--kubeconfig", box.kubeconfig)
        engine = stack.enter_context(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True))
        stack.callback(engine.kill)
        assert any(line.startswith("Serving") for line in engine.stderr)
        yield box


async def test_a_bundle_that_it_ran_is_upgraded_and_removed_and_its_resources_stay(
    restored, tmp_path
):
    where = "--kubeconfig", restored.kubeconfig, "-n", "shop"
    listed = {it["package"]: it for it in olmkit_json("list", *where)["operators"]}
    assert (listed["widget"]["version"], listed["widget"]["catalog"]) == (
        "1.0.0",
        "shop/olmkit-widget",
    )

    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    upgraded = olmkit_json("run", "bundle-upgrade", package / "1.1.0", *where)
    assert (upgraded["previous"], upgraded["csv"]) == ("widget.v1.0.0", "widget.v1.1.0")

    deleted = olmkit_json("cleanup", "widget", *where)["deleted"]
    assert {"CatalogSource/shop/olmkit-widget", "Subscription/shop/widget"} <= set(deleted)
    async with Client(restored.config) as client:
        assert (await client.get(WIDGET, "mine", "shop"))["spec"] == {"size": 3}
        left = map(name_of, await client.list(kinds.CONFIG_MAP, "shop"))
        assert not [name for name in left if name.startswith("olmkit-widget")]


def test_a_plan_that_its_engine_made_is_reviewed_and_applied(restored):
    where = "--kubeconfig", restored.kubeconfig, "-n", "shop"
    listed = {it["package"]: it for it in olmkit_json("list", *where)["operators"]}
    assert (listed["gadget"]["pinned"], listed["gadget"]["upgrade"]) == (True, "gadget.v1.1.0")
    approved = olmkit_json("approve", "gadget", "--yes", *where)
    assert approved["plan"] in (RELEASE / "operators.jsonl").read_text()
    assert approved["csv"] == "gadget.v1.1.0"


async def test_a_test_that_it_kept_goes_only_on_request(restored, tmp_path):
    test = "test", write_package(tmp_path / "gizmo", "1.0.0"), "--kubeconfig", restored.kubeconfig
    [result] = olmkit_json(*test, expect=1)["results"]
    [finding] = (
        it for step in result["steps"] for it in step["findings"] if it["severity"] == "error"
    )
    assert (finding["id"], finding["object"]) == ("earlier-test-kept", "Namespace//trial")

    assert olmkit_json(*test, "--ignore", "earlier-test-kept")["passed"]
    async with Client(restored.config) as client:
        assert await client.get(kinds.NAMESPACE, "trial") is None


async def test_an_olm_that_it_installed_is_upgraded_with_its_remembered_choices(
    fresh_cluster, tmp_path
):
    box = fresh_cluster(bare=True)
    await restore(box.config, RELEASE / "olm.jsonl")
    where = "--kubeconfig", box.kubeconfig
    assert olmkit_json("olm", "status", *where, expect=1)["version"] == releases.OLD

    manifests = releases.write(tmp_path, releases.NEW)
    upgraded = olmkit_json("olm", "upgrade", "--manifests", manifests, "--no-wait", *where)

    assert (upgraded["previousVersion"], upgraded["version"]) == (releases.OLD, releases.NEW)
    assert not [it for it in upgraded["changes"] if it["object"].startswith("CatalogSource/")]
    async with Client(box.config) as client:
        pod = (await client.get(kinds.DEPLOYMENT, "olm-operator", "olm"))["spec"]["template"]
        assert pod["spec"]["containers"][0]["image"].startswith("mirror.example.com/")
