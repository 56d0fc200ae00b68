"""A Dockerfile's labels are compared with the annotations of the bundle that it builds."""

import pytest

from olmkit.bundle import model
from olmkit.bundle.load import load_bundle
from olmkit.lint.validate import validate
from tests.lint.edits import verdict, write

VERSIONS = "com.redhat.openshift.versions"


def check(tmp_path, ending, *, place="bundle.Dockerfile", source="bundle", omit=None):
    folder = write(tmp_path / "bundle", channels="stable,fast")
    with (folder / "metadata/annotations.yaml").open("a") as file:
        file.write(f"  {VERSIONS}: v4.12\n")
    labels = load_bundle(folder).metadata.annotations.value
    lines = [f"LABEL {key}={value}" for key, value in labels.items() if key != omit]
    text = "\n".join(["FROM scratch", *lines, f"COPY {source}/manifests /manifests/", ending])
    (tmp_path / place).write_text(text)
    return validate(folder).findings


@pytest.mark.parametrize(
    "ending",
    [
        "",
        f'LABEL {model.CHANNELS}="fast, stable" {model.MANIFESTS}=manifests',
        f"LABEL {model.CHANNELS}=${{CHANNELS}}",
        f"# LABEL {model.CHANNELS}=other",
        "LABEL maintainer=someone",
        'LABEL note="unclosed',
    ],
)
def test_labels_that_agree(tmp_path, ending):
    assert check(tmp_path, ending) == ()


@pytest.mark.parametrize(
    "ending",
    [
        *(f"LABEL {key}=other" for key in (*model.REGISTRY_V1, model.PACKAGE)),
        f"LABEL {VERSIONS}=v4.13",
        f"label {model.DEFAULT_CHANNEL} other",
        f'LABEL a=b \\\r\n  # why\r\n  "{model.CHANNELS}"="stable,other"\r\n',
    ],
)
@pytest.mark.parametrize("place", ["bundle.Dockerfile", "bundle/Dockerfile"])
def test_a_label_that_contradicts(tmp_path, ending, place):
    [finding] = check(tmp_path, ending, place=place)
    assert (finding.id, finding.file, finding.line) == (
        "labels-mismatch",
        str(tmp_path / place),
        10,
    )
    assert "other" in finding.message or "v4.13" in finding.message


def test_only_the_labels_that_define_a_bundle_must_be_there(tmp_path):
    assert verdict(check(tmp_path / "a", "", omit=model.PACKAGE)) == ["warning labels-mismatch"]
    assert check(tmp_path / "b", "", omit=VERSIONS) == ()


def test_the_dockerfile_of_another_bundle_is_not_compared(tmp_path):
    assert check(tmp_path, f"LABEL {model.PACKAGE}=other", source="other") == ()
