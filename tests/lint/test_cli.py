"""`bundle validate` and `bundle diff` as commands."""

import json
import subprocess
import sys

import pytest

from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import GONE, write
from tests.support import EXAMPLE, olmkit, olmkit_json


def test_the_example_has_no_finding_and_upgrades():
    assert olmkit_json("bundle", "validate", EXAMPLE)["findings"] == []
    assert olmkit_json("bundle", "diff", EXAMPLE / "0.1.0", EXAMPLE / "0.2.0", "--strict")["passed"]


def test_strict_and_ignore_tune_the_verdict(tmp_path):
    command = ("bundle", "validate", write(tmp_path, {"spec/minKubeVersion": GONE}))
    assert "passed, with 0 errors and 1 warning" in olmkit(*command).stdout
    olmkit(*command, "--strict", expect=1)
    olmkit(*command, "--strict", "--ignore", "min-kube-version-missing")
    assert "no finding has the id" in olmkit(*command, "--ignore", "misspelt", expect=2).stderr


def test_operator_sdks_flags_and_json_are_taken(tmp_path):
    write(tmp_path, {"spec/provider": GONE})
    flags = ("-b", "none", "--select-optional", "name=operatorhubv2", "-o", "json-alpha1")
    done = olmkit(
        "bundle", "validate", tmp_path, *flags, "--optional-values=k8s-version=1.30", expect=1
    )
    result = json.loads(done.stdout)
    assert result["passed"] is False
    assert [output["type"] for output in result["outputs"]] == ["error", "warning"]
    assert "suite=operatorframework" in olmkit("bundle", "validate", "--list-optional").stdout


def test_every_version_of_a_package_is_checked(tmp_path):
    package = builders.write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    (package / "1.0.0" / "manifests" / "broken.yaml").write_text("a: [")
    result = olmkit_json("bundle", "validate", package, expect=1)
    assert len(result["bundles"]) == 2
    assert [finding["id"] for finding in result["findings"]] == [
        "bundle-invalid",
        "older-versions-fail",
    ]


def test_many_bundles_give_the_same_findings_from_several_processes(tmp_path):
    folders = [write(tmp_path / str(n), {"spec/replaces": f"Bad{n}"}) for n in range(16)]
    findings = olmkit_json("bundle", "validate", *folders, expect=1)["findings"]
    assert findings == validate(*folders, jobs=1).to_json()["findings"]
    assert len(findings) == len(folders)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_an_external_validator_adds_findings(tmp_path):
    script = tmp_path / "validator"
    script.write_text("""#!/bin/sh\necho '{"Errors": [{"Detail": "no '$(basename $1)'"}]}'\n""")
    script.chmod(0o755)
    folder = write(tmp_path / "bundle")
    result = olmkit_json("bundle", "validate", folder, "--alpha-select-external", script, expect=1)
    assert [(f["id"], f["message"]) for f in result["findings"]] == [
        ("external-validator", "no bundle")
    ]


@pytest.mark.parametrize("arguments", [["absent"], [".", "--k8s-version", "new"], ["."], []])
def test_unusable_arguments_exit_with_2(tmp_path, arguments):
    olmkit("bundle", "validate", *arguments, cwd=tmp_path, expect=2)


def test_a_folder_is_checked_with_no_network_stack(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "olmkit",
        "bundle",
        "validate",
        write(tmp_path),
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "olmkit.lint.validate" in loaded
    assert loaded.isdisjoint({"aiohttp", "asyncio", "ssl", "rich"})
