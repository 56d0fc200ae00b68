"""Reading and writing snapshots."""

import copy
import json
import random

import pytest

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.diagnosis.cluster import INSTALL_KINDS
from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.snapshot.copies import read_originals
from olmkit.diagnosis.snapshot.dump import FILE_NAME, read_dump, write_dump
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import name_of, namespace_of, ref
from tests import builders
from tests.diagnosis.scenes import NOW, Scene, disconnect, waiting


def ids(path):
    return [f.id for f in diagnose(read_dump(path)).findings if f.severity != "info"]


def as_list(objects):
    return {"apiVersion": "v1", "items": objects, "kind": "List"}


FORMS = {
    "kubectl json": lambda objects: json.dumps(as_list(objects), indent=4),
    "compact json": lambda objects: json.dumps(as_list(objects), separators=(",", ":")),
    "json array": json.dumps,
    "kubectl yaml": lambda objects: yamlio.dump(as_list(objects)),
    "yaml stream": yamlio.dump_all,
}


@pytest.fixture
def crashing(scene, widget):
    waiting(widget.installing().pod, "CrashLoopBackOff", last={"reason": "Error"})
    return scene


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_any_output_of_kubectl_reads_the_same(crashing, tmp_path, form, encoding, newline):
    (tmp_path / "saved.txt").write_text(FORMS[form](crashing.objects), encoding, newline=newline)
    assert diagnose(read_dump(tmp_path / "saved.txt")) == crashing.report()


@pytest.mark.parametrize("form", FORMS)
def test_copies_are_cut_out_before_parsing_and_lines_keep_their_numbers(crashing, tmp_path, form):
    expected, body = crashing.report(), builders.csv(description="x" * 3000)["spec"]
    for index in range(700):
        crashing.add(
            olm.CSV, "widget.v1.0.0", f"n{index}", labels={"olm.copiedFrom": "shop"}, spec=body
        )
    random.Random(1).shuffle(crashing.objects)
    text = FORMS[form](crashing.objects)
    (path := tmp_path / "large").write_text(text)
    kept = read_originals(path)
    assert kept.count(b"olm.copiedFrom") < 3
    assert kept.count(b"\n") == text.count("\n")
    assert diagnose(read_dump(path)) == expected


def test_the_clock_is_the_newest_time_that_has_passed(scene, widget):
    widget.csv["status"]["certsRotateAt"] = "2031-01-01T00:00:00Z"
    assert read_dump(scene.write()).now == NOW


@pytest.mark.parametrize(
    ("kept", "suffices"),
    [
        ([olm.SUBSCRIPTION], False),
        ([olm.SUBSCRIPTION, olm.CSV], True),
        ([olm.CSV, kinds.CRD], False),
        (INSTALL_KINDS, True),
        ([kinds.DEPLOYMENT, kinds.POD, kinds.NAMESPACE], False),
    ],
)
def test_what_a_partial_dump_lacks_is_not_taken_to_be_missing(scene, widget, kept, suffices):
    widget.subscription["spec"] |= {"source": "community", "sourceNamespace": "olm"}
    scene.objects = [obj for obj in scene.objects if any(kind.matches(obj) for kind in kept)]
    assert scene.ids() == ([] if suffices else ["cluster-unreadable"])
    assert scene.notes() == ["snapshot-incomplete"]


def test_a_dump_of_one_namespace_still_names_a_catalog_that_olm_blames(scene, widget):
    widget.unresolved(
        "error using catalogsource olm/community: code = Unavailable", "ErrorPreventedResolution"
    )
    scene.objects = [obj for obj in scene.objects if namespace_of(obj) == "shop"]
    scene.only("sibling-catalog-down")


def test_a_group_is_missing_from_one_namespace_only_if_all_of_that_was_dumped(scene, widget):
    scene.remove(widget.unresolved().group)
    scene.objects = [obj for obj in scene.objects if namespace_of(obj) == "shop"]
    assert scene.ids() == ["cluster-unreadable"]
    scene.add(kinds.SERVICE_ACCOUNT, "default", "shop")
    scene.only("no-operatorgroup")


def test_a_must_gather(tmp_path):
    scene = Scene(tmp_path, "openshift-operator-lifecycle-manager", "openshift-marketplace")
    scene.remove(scene.auth_reader)
    scene.operator().unresolved()
    hidden = scene.operator("gadget", "ungathered")
    scene.remove(hidden.pod, hidden.deployment, hidden.catalog_pod)
    disconnect(scene.global_catalog)
    waiting(scene.global_pod, "CrashLoopBackOff", last={"reason": "Error"})
    root = tmp_path / "must-gather.local.1" / "quay-io-image-sha256-0"
    for obj in scene.objects:
        place = (
            f"namespaces/{namespace_of(obj)}" if namespace_of(obj) else "cluster-scoped-resources"
        )
        builders.write_yaml(
            root / place / "group" / obj["kind"].lower() / f"{name_of(obj)}.yaml", obj
        )
    builders.write_yaml(
        root / "namespaces/shop/batch/jobs.yaml",
        {"apiVersion": "batch/v1", "kind": "JobList", "items": None},
    )
    builders.write_yaml(root / "etcd_info/health.json", [{"health": True}])
    logs = (
        root
        / "namespaces/openshift-marketplace/pods/community-x/registry-server/registry-server/logs"
    )
    logs.mkdir(parents=True)
    (logs / "current.log").write_text("")
    (logs / "previous.log").write_text("starting\nlevel=fatal msg=no configs\nUsage: opm\n")
    [finding] = diagnose(read_dump(root.parent)).findings
    assert finding.id == "sibling-catalog-down"
    assert any("level=fatal msg=no configs" in line for line in finding.evidence)


def test_a_broken_file_is_an_error_alone_and_a_gap_in_a_folder(crashing, tmp_path):
    crashing.write()
    (tmp_path / "groups.yaml").write_text("kind: OperatorGroup\nmetadata:\n  name: [\n")
    with pytest.raises(InputError, match=r"groups\.yaml:\d: invalid YAML"):
        read_dump(tmp_path / "groups.yaml")
    cause, gap = diagnose(read_dump(tmp_path)).findings
    assert (cause.id, gap.id) == ("operator-pod-unready", "snapshot-incomplete")
    assert "groups.yaml" in gap.message


def test_a_wrongly_typed_field_is_reported_with_its_line(tmp_path):
    (tmp_path / "pod.yaml").write_text("apiVersion: v1\nkind: Pod\nstatus:\n  conditions: none\n")
    with pytest.raises(InputError, match=r"pod\.yaml:4: status\.conditions must be a list"):
        read_dump(tmp_path / "pod.yaml")


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("seed", range(4))
def test_no_missing_or_mangled_field_breaks_a_rule(scene, widget, seed):
    widget.upgrading().stop_plan("conversion webhook for example.com/v1, Kind=Widget failed")
    waiting(
        scene.operator("gadget").installing().pod, "CrashLoopBackOff", last={"reason": "OOMKilled"}
    )
    scene.operator("gizmo", "other").offer(stable=["2.0.0"], fast=["3.0.0"])
    scene.operator("gear", "third").unresolved().complain("BundleUnpacking")
    waiting(scene.job("gear-bundle", "third")[1], "ErrImagePull", "unauthorized: no")
    scene.operator("cog", "fourth").fail("InterOperatorGroupOwnerConflict")
    disconnect(
        scene.operator("wheel", "fifth").unresolved("subscription wheel requires a/b").catalog
    )
    sound, chance, diagnosed = scene.objects, random.Random(seed), 0
    for _ in range(15):
        scene.objects = copy.deepcopy(sound)
        spots = [
            (parent, key) for obj in scene.objects for parent, key in places(obj) if key != "kind"
        ]
        for parent, key in chance.sample(spots, 200):
            parent[key] = None if chance.random() < 0.999 else chance.choice([1, "x", [], {}])
        try:
            diagnosed += bool(scene.report().to_json())
        except InputError as error:
            assert error.line  # noqa: PT017
    assert diagnosed


def test_a_dump_holds_no_secret(scene, widget, tmp_path):
    env = [{"name": "DSN", "value": "s3cret-env-1"}, {"name": "WATCH", "value": "widget-operator"}]
    specs = (
        widget.pod["spec"],
        widget.deployment["spec"]["template"]["spec"],
        widget.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"],
    )
    for spec in specs:
        spec["containers"][0] |= {
            "env": env,
            "args": ["--key", "s3cret-2"],
            "command": ["s3cret-3"],
        }
    widget.subscription["spec"]["config"] = {"env": [{"name": "PROXY", "value": "s3cret-4"}]}
    widget.subscription["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": "s3cret-5"
    }
    widget.csv["metadata"]["annotations"] = {"alm-examples": "s3cret-6"}
    widget.plan["status"]["plan"] = [{"resource": {"kind": "BundleSecret", "manifest": "s3cret-7"}}]
    scene.add(kinds.SECRET, "login", "shop", data={"password": "s3cret-8"})
    scene.add(kinds.CONFIG_MAP, "settings", "shop", data={"password": "s3cret-9"})
    scene.objects.append(
        {
            "apiVersion": "example.com/v1",
            "kind": "Widget",
            "metadata": {"name": "w"},
            "spec": {"pin": "s3cret"},
        }
    )
    waiting(widget.installing().pod, "CrashLoopBackOff", last={"reason": "Error"})
    scene.warn(widget.pod, "Failed", "GET https://bob:s3cret-10@example.com/?token=s3cret-11&a=b")
    scene.write()
    (tmp_path / f"{name_of(widget.pod)}.log").write_text(
        'Authorization: Bearer s3cret-token-12\n{"password": "s3cret-13"}\n'
        "AWS_SECRET_ACCESS_KEY=s3cret-14\nerror: widget-operator cannot reach s3cret-env-1\n"
    )
    snapshot = read_dump(tmp_path)
    saved = write_dump(snapshot, tmp_path / "dump", logs=True).read_text()
    assert "s3cret" not in saved
    assert '"DSN"' in saved
    [finding] = diagnose(read_dump(tmp_path / "dump")).findings
    assert (
        f"{ref(widget.pod)}: log: error: widget-operator cannot reach [redacted]"
        in finding.evidence
    )


def test_a_dump_is_private_and_holds_what_containers_wrote_only_if_asked(scene, widget, tmp_path):
    last = {"reason": "Error", "message": "output 1"}
    waiting(widget.installing().pod, "CrashLoopBackOff", last=last)
    scene.warn(widget.pod, "Unhealthy", "Liveness probe failed: output 2")
    scene.write()
    (tmp_path / f"{name_of(widget.pod)}.log").write_text("output 3")
    snapshot = read_dump(tmp_path)
    path = write_dump(snapshot, tmp_path / "dumps/unasked")
    assert "output" not in path.read_text()
    assert ids(path) == ["operator-pod-unready"]
    modes = [item.stat().st_mode & 0o777 for item in (path, *path.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]
    asked = write_dump(snapshot, tmp_path / "asked", logs=True).read_text()
    assert all(f"output {number}" in asked for number in (1, 2, 3))


def test_a_dump_in_a_newer_format_is_refused(scene, tmp_path):
    path = write_dump(read_dump(scene.write()), tmp_path / "dump")
    assert path.name == FILE_NAME
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(InputError, match=r"format 2.*upgrade olmkit"):
        read_dump(path.parent)
