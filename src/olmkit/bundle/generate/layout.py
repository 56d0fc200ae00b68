"""The names and contents of a bundle's files, as operator-sdk lays them out."""

import re
from collections.abc import Sequence
from pathlib import Path

from olmkit.bundle import model
from olmkit.objects import Object, dig, name_of

SCORECARD = Path("tests/scorecard/config.yaml")
SCORECARD_ANNOTATIONS = {
    "operators.operatorframework.io.test.mediatype.v1": "scorecard+v1",
    "operators.operatorframework.io.test.config.v1": "tests/scorecard/",
}


def file_name(obj: Object, package: str) -> str:
    group, _, version = obj.get("apiVersion", "").rpartition("/")
    if obj["kind"] == model.CSV_KIND:
        stem = f"{package.lower()}.clusterserviceversion"
    elif obj["kind"] == model.CRD_KIND:
        plural, _, group = name_of(obj).partition(".")
        stem = f"{dig(obj, 'spec', 'group', default=group)}_{plural}"
    else:
        stem = "_".join(filter(None, (name_of(obj), group, version, obj["kind"].lower())))
    # OLM makes each name a ConfigMap's key, and roles are often named like `system:reader`.
    return re.sub(r"^\.|[^-._A-Za-z0-9]", "-", stem) + ".yaml"


def annotations(
    package: str, channels: Sequence[str], default_channel: str, *, scorecard: bool = False
) -> dict[str, str]:
    core = {
        model.MEDIATYPE: "registry+v1",
        model.MANIFESTS: "manifests/",
        model.METADATA: "metadata/",
        model.PACKAGE: package,
        model.CHANNELS: ",".join(channels),
    }
    default = {model.DEFAULT_CHANNEL: default_channel} if default_channel else {}
    return core | default | (SCORECARD_ANNOTATIONS if scorecard else {})
