"""`olmkit test --pods real` passes each sound operator of the table, and names each fault."""

import json

import pytest

from tests.builders import write_bundle
from tests.images import needs_busybox
from tests.registry import needs_registry, running_registry
from tests.support import olmkit_json
from tests.testing.real.operators import OPERATORS, manifests, push_images

pytestmark = [needs_busybox, needs_registry, pytest.mark.timeout(900)]
HOST = "registry.example.com"


def results_of(names, folder):
    """One batch, in which the images come through a mirror."""
    for name in names:
        write_bundle(folder / "operators" / name / "1.0.0", *manifests(name, HOST))
    with running_registry(folder) as registry:
        push_images(registry, with_python=any(OPERATORS[name].python for name in names))
        flags = "--pods", "real", "--use-http", "--image-mirror", f"{HOST}={registry.host}"
        report = olmkit_json("test", folder / "operators", *flags, expect=1)
    return {result["package"]: result for result in report["results"]}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    names = [name for name, operator in OPERATORS.items() if operator.in_ci]
    return results_of(names, tmp_path_factory.mktemp("few"))


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    names = [name for name, operator in OPERATORS.items() if not operator.in_ci]
    return results_of(names, tmp_path_factory.mktemp("others"))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.xdist_group("few") if it.in_ci else pytest.mark.slow)
        for name, it in OPERATORS.items()
    ],
)
def test_the_verdict_and_its_cause(request, name):
    operator = OPERATORS[name]
    steps = request.getfixturevalue("few" if operator.in_ci else "others")[name]["steps"]
    shown = json.dumps(steps, indent=1)
    errors = [
        (step["name"], finding["id"], json.dumps([finding["message"], finding["evidence"]]))
        for step in steps
        for finding in step["findings"]
        if finding["severity"] == "error"
    ]
    failed = [step["name"] for step in steps if step["status"] == "failed"]
    if operator.fault:
        step, id_, cause = operator.fault
        assert failed == [step], shown
        assert any(it[:2] == (step, id_) and cause in it[2] for it in errors), shown
        assert "exec format error" not in shown
    else:
        assert not failed, shown
        assert not [it for step in steps if step["name"] != "lint" for it in step["findings"]], (
            shown
        )
