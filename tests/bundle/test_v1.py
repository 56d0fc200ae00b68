"""OLM v1's loader and renderer, against upstream's recorded answers."""

import copy
import json
import random
from pathlib import Path

import pytest

from olmkit.bundle.v1.contents import Contents, read_contents
from olmkit.bundle.v1.installer import installer_rbac
from olmkit.bundle.v1.render import render
from olmkit.objects import ref
from tests import builders
from tests.bundle.v1_cases import CASES, HOOKS, ONLY_ALL, conversion, with_properties, write_case
from tests.lint.edits import CONTAINER, POD, SPEC, edited, manifest, sound_crd, webhook, write
from tests.support import SHARED, oracle

ANSWERS = json.loads((Path(__file__).parent / "v1_answers.json").read_text())
# Upstream's message goes on in the words of a Go parser here, or quotes the document.
SHARED_START = {
    "annotations that do not parse": "error converting YAML to JSON: ",
    "a file that does not parse": "error converting YAML to JSON: ",
    "UTF-16": "error converting YAML to JSON: ",
    "a document with no kind": "Object 'Kind' is missing",
    "a hidden file with no kind": "Object 'Kind' is missing",
    "no version": 'clusterserviceversion.yaml": ',
    "no time": 'parsing time "today"',
    **{name: "['olm.properties']: " for name in CASES if name.startswith("olm.properties")},
    **{name: "properties.yaml: " for name in CASES if name.startswith("properties")},
}


def rendered(folder, **options):
    rendering = render(read_contents(write(folder, **options)), "shop")
    assert not rendering.refusals
    return {obj["kind"]: obj for obj in rendering.objects}


@pytest.mark.parametrize("name", CASES)
def test_upstream_gives_the_same_answer(name, tmp_path):
    rendering, expected = render(read_contents(write_case(tmp_path, name)), "shop"), ANSWERS[name]
    if name in SHARED_START:
        assert SHARED_START[name] in expected
        assert rendering.message.startswith("".join(expected.partition(SHARED_START[name])[:2]))
    else:
        assert (rendering.message or sorted(map(ref, rendering.objects))) == expected
    for finding in (refusal.finding for refusal in rendering.refusals):
        assert finding.file.startswith(str(tmp_path))
        assert finding.line or not Path(finding.file).is_file()
        assert finding.fix


def test_the_corpus_renders_as_upstream_renders_it():
    def in_order(objects):
        return sorted(objects, key=lambda obj: json.dumps(obj, sort_keys=True))

    for row in oracle("v1-bundles"):
        rendering = render(read_contents(SHARED / "corpus" / row["bundle"]), "shop")
        assert rendering.message == (row["message"] or ""), row["bundle"]
        assert {refusal.stage for refusal in rendering.refusals} == set(row["causes"])
        assert sorted(map(ref, rendering.objects)) == sorted(row.get("names") or ())
        if "objects" in row:
            others = (it for it in rendering.objects if it["kind"] != "CustomResourceDefinition")
            assert in_order(others) == in_order(row["objects"]), row["bundle"]


def test_every_stage_is_listed_but_only_the_first_is_reported(tmp_path):
    need = {"type": "olm.package", "value": {"packageName": "gadget", "version": ">=1.0.0"}}
    label = {"type": "olm.label", "value": {"label": "stable"}}
    constraint = {"type": "olm.constraint", "value": {"cel": {"rule": "true"}}}
    csv = {"spec/installModes": [], "spec/description": 1}
    extras = [manifest("Job", "batch/v1")]
    write(tmp_path, csv, extras=extras, dependencies=[need, label], properties=[constraint])
    rendering = render(read_contents(tmp_path), "shop")
    stages = [refusal.stage for refusal in rendering.refusals]
    assert stages == ["dependency", "dependency", "loading", "install-mode", "validation"]
    assert rendering.message == (
        'bundle "widget.v1.0.0" has a dependency declared via property "olm.constraint" which is '
        "currently not supported"
    )
    place = rendering.refusals[1].finding
    assert (Path(place.file).name, place.line) == ("dependencies.yaml", 2)
    assert rendering.objects == ()


@pytest.mark.parametrize(
    ("given", "written"),
    [
        *((0.5, "500m"), ("1000m", "1"), (1000, "1k"), ("2000k", "2M"), ("0.0001m", "100n")),
        *(("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("0.5Ki", "512"), ("0.1Mi", "104857600m")),
        *(("12e6", "12e6"), ("100e1", "1e3"), ("0Mi", "0"), (None, "0")),
    ],
)
def test_quantities_are_rewritten(given, written, tmp_path):
    objects = rendered(tmp_path, csv={f"{CONTAINER}/resources": {"limits": {"cpu": given}}})
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {"limits": {"cpu": written}}


def test_unknown_and_empty_fields_are_dropped_but_pointers_stay(tmp_path):
    csv = {f"{POD}/hostNetwork": False, f"{POD}/hostUsers": False, f"{POD}/nodename": "a"}
    crd = {SPEC: {"type": "object", "nullable": False, "minimum": 0, "required": [], "x": 1}}
    objects = rendered(tmp_path, csv=csv, crd=crd)
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    assert pod.keys() & {"hostNetwork", "hostUsers", "nodename", "nodeName"} == {"hostUsers"}
    schema = objects["CustomResourceDefinition"]["spec"]["versions"][0]["schema"]
    assert schema["openAPIV3Schema"]["properties"]["spec"] == {"type": "object", "minimum": 0}


def test_properties_are_appended_to_the_annotation(tmp_path):
    declared = with_properties('[{"value": {"b": 1, "a": "<"}, "type": "x"}]')
    objects = rendered(tmp_path, **declared, properties=[{"type": "y", "value": {"z": 1, "a": 2}}])
    annotations = objects["Deployment"]["spec"]["template"]["metadata"]["annotations"]
    assert annotations["olm.properties"] == (
        '[{"type":"x","value":{"b":1,"a":"\\u003c"}},{"type":"y","value":{"a":2,"z":1}}]'
    )


def test_a_converted_crd_points_at_the_service(tmp_path):
    objects = rendered(tmp_path, csv=ONLY_ALL | {HOOKS: [conversion(containerPort=8443)]})
    crd, name = objects["CustomResourceDefinition"], "widget-operator-service"
    service = {"namespace": "shop", "name": name, "path": "/", "port": 8443}
    assert crd["spec"]["conversion"]["webhook"]["clientConfig"] == {"service": service}
    assert crd["metadata"]["annotations"] == {"cert-manager.io/inject-ca-from": f"shop/{name}-cert"}


def test_of_two_objects_with_one_name_the_useful_one_is_last(tmp_path):
    account = manifest("ServiceAccount", name="widget-operator", imagePullSecrets=[{"name": "a"}])
    service = manifest("Service", name="widget-operator-service", spec={"ports": [{"port": 1}]})
    write(tmp_path, {HOOKS: [webhook(containerPort=443)]}, extras=[account, service])
    rendering = render(read_contents(tmp_path), "shop")
    assert len(rendering.objects) == len(rendering.distinct) + 2
    kept = {obj["kind"]: obj for obj in rendering.distinct}
    assert kept["ServiceAccount"]["imagePullSecrets"] == [{"name": "a"}]
    assert kept["Service"]["spec"]["ports"][0]["port"] == 443


def test_rendering_changes_no_input_and_survives_any_wrong_type():
    hooks = ONLY_ALL | {HOOKS: [webhook(containerPort=443), conversion(containerPort=443)]}
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    role = manifest("Role", "rbac.authorization.k8s.io/v1", rules=rules)
    sound = [edited(builders.csv(owns=[sound_crd()]), hooks), sound_crd(), role]
    chance, outcomes = random.Random(1), set()
    for _ in range(400):
        objects = copy.deepcopy(sound)
        builders.spoil(chance.choices(objects, (6, 2, 1))[0], chance)
        if all(isinstance(obj["kind"], str) for obj in objects):
            before = copy.deepcopy(objects)
            rendering = render(Contents.of(objects, "widget"), "shop")
            assert installer_rbac(rendering.objects, "shop", package="widget", bundle="widget.v1")
            assert objects == before
            assert bool(rendering.objects) != bool(rendering.refusals)
            outcomes.add(bool(rendering.objects))
    assert outcomes == {True, False}
