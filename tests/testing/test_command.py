"""`olmkit test` as its users run it."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from olmkit.cli.commands import test as cli
from olmkit.diagnosis.snapshot.dump import write_dump
from olmkit.oci.image import push
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from tests.builders import catalog_blobs, crd, csv, write_bundle, write_package, write_yaml
from tests.registry import needs_registry, running_registry
from tests.support import EXAMPLE, command, olmkit, olmkit_json
from tests.testing.reading import finding, outcome, result_of, statuses, step

STEPS = ["lint", "diff", "catalog", "cluster", "olm", "install", "examples", "upgrade", "uninstall"]


def test_the_example_passes_every_step_and_kubeconfig_alone_names_no_cluster():
    report = olmkit_json("test", EXAMPLE, env={"KUBECONFIG": "/nonexistent"})
    (result,) = report["results"]
    assert report["passed"] is result["passed"] is True
    assert (result["package"], result["pods"]) == ("greeter", "simulated")
    assert result["kubernetes"].startswith("1.")
    assert [(it["name"], it["status"], it["findings"]) for it in result["steps"]] == [
        (name, "passed", []) for name in STEPS
    ]
    assert step(result, "install")["seconds"] > 0
    assert step(result, "examples")["summary"] == "1 of 1 created"


def test_a_skipped_step_takes_those_that_need_it():
    result = result_of(EXAMPLE, "--skip", "cluster", "--version", "0.1.0")
    assert result["version"] == "0.1.0"
    assert list(statuses(result).values()) == ["passed", "skipped", "passed"] + ["skipped"] * 6


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["no/such/folder"], "no/such/folder: no such folder"),
        ([EXAMPLE, "--version", "9.9.9"], "it has 0.1.0, 0.2.0"),
        ([EXAMPLE, "--from", "0.2.0"], "is not older than"),
        ([EXAMPLE, "--install-mode", "Everywhere"], "is not AllNamespaces"),
        ([EXAMPLE, "--from", "0.1.0", "--from", "0.0.9", "--skip", "cluster"], "no version 0.0.9"),
        ([EXAMPLE, "--ignore", "no-such-id"], "no finding has the id"),
        ([EXAMPLE, "--env", "HOME"], "--env needs --run"),
        ([EXAMPLE, "--run", "true", "--env", "NO_SUCH_VARIABLE"], "that variable is not set"),
        ([EXAMPLE, "--shard", "0/2"], "shards count from 1"),
        ([EXAMPLE, "--apply", "absent.yaml"], "absent.yaml: No such file"),
        ([EXAMPLE, "--run", "true", "--context", "prod"], "--run needs a sandbox"),
        ([EXAMPLE, "--kubeconfig", "absent"], "absent: No such file"),
    ],
)
def test_bad_usage_is_refused(arguments, complaint):
    assert complaint in olmkit("test", *arguments, expect=2).stderr


def test_an_unreadable_bundle_gets_its_file_line_and_cause(tmp_path):
    write_bundle(tmp_path)
    (tmp_path / "manifests" / "role.yaml").write_text("kind: Role\nrules:\n\t- verbs: []\n")
    assert (
        "manifests/role.yaml:3\n        invalid YAML" in olmkit("test", tmp_path, expect=2).stdout
    )


@pytest.mark.slow
def test_from_walks_the_graph_with_the_old_examples_in_place(tmp_path):
    for old, new in (None, "1.0.0"), ("1.0.0", "1.1.0"):
        write_bundle(tmp_path / new, csv(version=new, owns=[crd()], replaces=old), crd())
    strict = crd(
        schema={"type": "object", "required": ["size"], "properties": {"size": {"type": "integer"}}}
    )
    write_bundle(tmp_path / "2.0.0", csv(version="2.0.0", owns=[strict], replaces="1.1.0"), strict)
    result = result_of(tmp_path, "--from", "1.0.0", "--skip", "install", expect=1)
    assert outcome(result, "upgrade") == ("failed", ["crd-upgrade-unsafe"])
    assert "2.0.0" in finding(result, "upgrade", "crd-upgrade-unsafe")["file"]


@pytest.mark.slow
def test_each_install_mode_gets_a_result_and_a_new_mode_has_no_upgrade(tmp_path):
    write_bundle(tmp_path / "1.0.0", csv(modes=["AllNamespaces"]))
    modes = ["AllNamespaces", "OwnNamespace"]
    write_bundle(tmp_path / "2.0.0", csv(version="2.0.0", replaces="1.0.0", modes=modes))
    results = olmkit_json("test", tmp_path, "--install-mode", "all", "--jobs", 1)["results"]
    assert [
        (it["install_mode"], step(it, "install")["summary"], statuses(it)["upgrade"])
        for it in results
    ] == [
        ("AllNamespaces", "widget.v2.0.0, AllNamespaces", "passed"),
        ("OwnNamespace", "widget.v2.0.0, OwnNamespace", "skipped"),
    ]


@pytest.mark.slow
def test_an_ignored_error_that_stops_a_step_leaves_it_and_the_later_ones_untested(tmp_path):
    write_package(tmp_path / "widget", "1.0.0", "2.0.0", requires=[crd("Unicorn")])
    result = result_of(tmp_path / "widget", "--ignore", "dependency-unsatisfiable")
    assert finding(result, "install", "dependency-unsatisfiable")["ignored"] is True
    assert list(statuses(result).values())[-4:] == ["skipped"] * 4


def test_strict_fails_on_a_warning_but_stops_no_later_step(tmp_path):
    manifest = csv(owns=[crd()])
    manifest["metadata"]["annotations"]["alm-examples"] = "[]"
    arguments = write_bundle(tmp_path / "bundle", manifest, crd()), "--skip", "cluster", "--strict"
    result = result_of(*arguments, expect=1)
    assert outcome(result, "lint") == ("failed", ["example-missing"])
    assert statuses(result)["catalog"] == "passed"
    assert result_of(*arguments, "--ignore", "example-missing")["passed"]


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "has_logs"), [("--junit", False), ("--dump-dir", True)])
def test_a_dump_has_logs_only_where_the_user_named_its_folder(
    tmp_path, monkeypatch, flag, has_logs
):
    asked = []

    def recording(snapshot, folder, *, logs):
        asked.append(logs)
        return write_dump(snapshot, folder, logs=logs)

    monkeypatch.setattr("olmkit.testing.package_runner.write_dump", recording)
    bundle = write_bundle(tmp_path / "bundle", csv(minKubeVersion="9.0.0"))
    result = CliRunner().invoke(cli.test, [str(bundle), flag, str(tmp_path / "out")])
    assert (result.exit_code, asked) == (1, [has_logs])


@pytest.mark.slow
def test_keep_leaves_the_operator_and_its_prerequisites_on_a_sandbox(tmp_path):
    state = {"OLMKIT_STATE_DIR": tmp_path / "state"}
    api = {"group": "example.com", "version": "v1", "kind": "Gauge"}
    write_package(tmp_path / "widget", "1.0.0", nativeAPIs=[api])
    gauge = {"apiVersion": "example.com/v1", "kind": "Gauge", "metadata": {"name": "main"}}
    needs = write_yaml(tmp_path / "needs.yaml", gauge, crd("Gauge"))
    flags = ["--keep", "--apply", needs, "--install-mode", "MultiNamespace", "-n", "shop"]
    kept = result_of(tmp_path / "widget", *flags, env=state)["kept"]
    try:
        listed = olmkit("list", "--kubeconfig", kept["kubeconfig"], "-n", "shop").stdout
        assert "widget" in listed
    finally:
        olmkit("sandbox", "down", "--name", kept["sandbox"], env=state)


@pytest.mark.slow
@needs_registry
async def test_a_bundle_image_gets_its_dependency_from_a_catalog_of_images(tmp_path):
    write_bundle(tmp_path / "widget", csv(requires=[crd("Pump")]))
    write_bundle(tmp_path / "pump", csv("pump", owns=[crd("Pump")]), crd("Pump"))
    api = {"type": "olm.gvk", "value": {"group": "example.com", "version": "v1", "kind": "Pump"}}
    catalog = write_yaml(
        tmp_path / "catalog" / "index.yaml", *catalog_blobs("pump", properties=[api])
    )
    with running_registry(tmp_path) as registry:
        async with Registries(RegistryOptions(use_http=True)) as registries:
            for name in ("widget", "pump"):
                folder = tmp_path / name
                content = {str(it.relative_to(folder)): it for it in folder.glob("*/*")}
                await push(registries, f"{registry.host}/{name}-bundle:v1.0.0", content, labels={})
        result = result_of(
            f"{registry.host}/widget-bundle:v1.0.0",
            *("--catalog", catalog.parent, "--use-http"),
            *("--image-mirror", f"registry.example.com={registry.host}"),
        )
    assert step(result, "catalog")["summary"] == "channel stable, with pump.v1.0.0"
    assert outcome(result, "install") == ("passed", [])


def processes_in(folder):
    """The servers work in their sandbox's folder, and the command under --run is given one."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            traces = bytes((process / "cwd").readlink()) + (process / "environ").read_bytes()
        except OSError:
            continue
        found += [process.name] * (bytes(folder) in traces)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "moment"),
    [
        (signal.SIGKILL, "run: watching"),
        *((sent, name) for sent in (signal.SIGINT, signal.SIGKILL) for name in STEPS),
        (signal.SIGTERM, "run: watching"),
    ],
)
def test_nothing_outlives_an_interruption(tmp_path, sent, moment):
    state = tmp_path / "state"
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    run = ["--run", "sleep 600 & sleep 600", "--run-for", "5m"] if "run" in moment else []
    run += ["--ignore", "operator-idle"]
    env = os.environ | {"OLMKIT_STATE_DIR": str(state)}
    with subprocess.Popen(
        command("test", package, *run), stderr=subprocess.PIPE, text=True, env=env
    ) as process:
        assert any(f"Testing widget: {moment}" in line for line in process.stderr)
        assert processes_in(state)
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (-sent if sent == signal.SIGKILL else 130)
    while processes_in(state):
        time.sleep(0.05)
    if sent == signal.SIGKILL:
        olmkit("test", package, "--skip", "upgrade", env=env)
    assert not list(state.glob("sandboxes/[!.]*"))
