"""`olmkit test --pods real` passes each sound operator of the table, and names each fault."""

import json

import pytest

from tests.builders import write_bundle
from tests.images import needs_busybox
from tests.registry import needs_registry, running_registry
from tests.sandbox.helpers import real_pods
from tests.support import olmkit_json
from tests.testing.real.operators import OPERATORS, manifests, push_images

pytestmark = [needs_busybox, needs_registry, pytest.mark.timeout(900)]
HOST = "registry.example.com"


def verdict(steps, expected):
    """`expected` if the steps agree with it, and otherwise what they say."""
    steps = [step for step in steps if step["name"] != "lint"]
    failed = [step["name"] for step in steps if step["status"] == "failed"]
    found = [(step["name"], it) for step in steps for it in step["findings"]]
    if expected:
        names, ids, cause = expected
        errors = [it for name, it in found if name in failed and it["id"] in ids.split("|")]
        said = json.dumps([(it["message"], it["evidence"]) for it in errors])
        if len(failed) == 1 and failed[0] in names.split("|") and cause in said:
            return expected
    elif not failed and not found:
        return None
    return failed, [(name, it["id"], it["message"], it["evidence"]) for name, it in found]


@pytest.mark.parametrize("in_ci", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_verdicts_and_their_causes(tmp_path, in_ci):
    real_pods(tmp_path)  # which skips the test where they cannot run
    chosen = {name: it for name, it in OPERATORS.items() if it.in_ci == in_ci}
    for name in chosen:
        write_bundle(tmp_path / "operators" / name / "1.0.0", *manifests(name, HOST))
    with running_registry(tmp_path) as registry:
        push_images(registry, with_python=any(it.python for it in chosen.values()))
        flags = "--pods", "real", "--use-http", "--image-mirror", f"{HOST}={registry.host}"
        results = olmkit_json("test", tmp_path / "operators", *flags, expect=1)["results"]
    steps = {result["package"]: result["steps"] for result in results}
    verdicts = {name: verdict(steps[name], it.fault) for name, it in chosen.items()}
    assert verdicts == {name: it.fault for name, it in chosen.items()}
