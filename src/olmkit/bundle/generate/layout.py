"""The names of a bundle's files and its annotations, as operator-sdk writes them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from olmkit import yamlio
from olmkit.bundle import model
from olmkit.errors import InputError
from olmkit.objects import Object, dig, name_of
from olmkit.yamlio import Document, splice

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
    core = model.REGISTRY_V1 | {model.PACKAGE: package, model.CHANNELS: ",".join(channels)}
    default = {model.DEFAULT_CHANNEL: default_channel} if default_channel else {}
    return core | default | (SCORECARD_ANNOTATIONS if scorecard else {})


def annotations_file(
    folder: Path, labels: Mapping[str, str], existing: Document | None
) -> dict[Path, str]:
    """An existing file keeps its name, its comments and its other keys."""
    if existing is None or existing.source is None:
        return {folder / "metadata/annotations.yaml": yamlio.dump({"annotations": dict(labels)})}
    path = Path(existing.file)
    text = yamlio.read_text(path)
    text += "" if text.endswith("\n") else "\n"
    first, *others = yamlio.parse(text, file=str(path))
    wanted = first.value | {"annotations": dict(labels)}
    node = first.source.roots[first.position] if first.source else None
    if node and splice.is_block(node):
        edited = splice.applied(text, splice.splices(text, node, first.value, wanted))
        if yamlio.parse(edited, file=str(path))[0].value == wanted:
            return {path: edited}
    if others or splice.comments(text):
        cause = "cannot be updated without dropping its comments; write it in plain block style"
        raise InputError(cause, file=path)
    return {path: json.dumps(wanted, indent=2) + "\n" if first.is_json else yamlio.dump(wanted)}
