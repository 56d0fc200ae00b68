import pytest

from olmkit import yamlio
from olmkit.api import installmode
from olmkit.bundle.generate.plan import write_generated
from olmkit.bundle.load import load_bundle
from olmkit.bundle.scaffold import scaffold
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import manifest
from tests.support import olmkit, olmkit_json


def init(folder, **options):
    write_generated(folder / "bundle", lambda: scaffold(folder, **options))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["widget-operator", "My Redis", "3scale", "yes", "123"])
def test_any_folder_gets_packaging_with_no_finding(tmp_path, name):
    init(tmp_path / name)
    assert validate(tmp_path / name / "bundle").findings == ()


@pytest.mark.slow
def test_the_new_bundle_passes_the_test_that_its_workflow_runs(tmp_path):
    olmkit("init", "--package", "widget", cwd=tmp_path)
    [workflow] = yamlio.load(tmp_path / ".github" / "workflows" / "olmkit.yaml")
    program, *arguments = workflow.value["jobs"]["test"]["steps"][-1]["run"].split()
    assert program == "olmkit"
    assert olmkit_json(*arguments, cwd=tmp_path)["passed"]


@pytest.mark.parametrize(
    ("image", "flags"), [("quay.io/acme/widget:1", " --pods real"), ("controller:latest", "")]
)
def test_the_workflow_runs_real_pods_once_an_image_is_named(tmp_path, image, flags):
    init(tmp_path, package="widget", image=image)
    [workflow] = yamlio.load(tmp_path / ".github" / "workflows" / "olmkit.yaml")
    *_, allow, test = (step.get("run") for step in workflow.value["jobs"]["test"]["steps"])
    assert allow == "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    assert test == f"olmkit test bundle{flags}"


def test_generate_reproduces_the_first_bundle(tmp_path):
    init(tmp_path, package="widget")
    before = contents(tmp_path)
    olmkit("bundle", "generate", "--input-dir", "deploy", "-v", "0.1.0", cwd=tmp_path)
    assert contents(tmp_path) == before


def test_existing_manifests_are_packaged(tmp_path):
    deployment = manifest("Deployment", "apps/v1", **builders.deployment("widget"))
    stream = yamlio.dump_all(
        [deployment, manifest("ServiceAccount", name="widget"), builders.crd()]
    )
    olmkit("init", tmp_path / "widget", "--input-dir", "-", input=stream)
    bundle = load_bundle(tmp_path / "widget" / "bundle")
    assert (bundle.name, installmode.supported(bundle.csv)) == ("widget.v0.1.0", ["OwnNamespace"])
    assert validate(bundle.path).passed
    assert not (tmp_path / "widget" / "deploy").exists()


def test_it_finishes_an_interrupted_run_but_overwrites_nothing(tmp_path):
    init(tmp_path, package="widget")
    whole = contents(tmp_path)
    (tmp_path / "bundle.Dockerfile").unlink()
    init(tmp_path, package="widget")
    assert contents(tmp_path) == whole
    (tmp_path / "deploy" / "crd.yaml").write_text("# mine\n")
    assert "crd.yaml: exists" in olmkit("init", tmp_path, "--package", "widget", expect=2).stderr
    assert (tmp_path / "deploy" / "crd.yaml").read_text() == "# mine\n"
