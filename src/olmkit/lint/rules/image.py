"""The bundle as an image: its labels, and whether OLM can unpack it."""

import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from olmkit import files
from olmkit.bundle import dockerfile, model
from olmkit.findings import Finding
from olmkit.lint.node import Node, grouped
from olmkit.lint.subject import Findings, Rules, Subject, v0_only

rule = Rules()

_CONFIG_MAP_BYTES = 1 << 20
_NEARLY_FULL = 0.85
_BUILDER_STAMPS = "operators.operatorframework.io.metrics."
_ANNOTATIONS_FILE = "annotations.yaml"


@rule
def labels_repeat_the_annotations(subject: Subject) -> Findings:
    """opm reads the annotations, while registries and publishing pipelines read the labels."""
    bundle = subject.bundle
    if not (document := bundle.metadata.annotations):
        return
    annotations = Node.of(document)
    if bundle.labels is not None:
        if model.PACKAGE not in bundle.labels:
            message = (
                f"the image has no label {model.PACKAGE}, so opm does not take it for a bundle"
            )
            yield annotations.warning("labels-mismatch", message, "Add the annotations as labels.")
            return
        remedy = "Build the image again with labels that repeat them, as `olmkit bundle push` does."
        yield from grouped(
            annotations.at(key).warning("labels-mismatch", f"the image {text}", remedy)
            for key, text in _differences(bundle.labels, document.value, is_complete=True)
        )
        return
    remedy = f"Make the labels repeat {Path(document.file).name}, or correct that file."
    for found in dockerfile.of_bundle(bundle.path):
        labels = {key: label.value for key, label in found.labels.items()}
        yield from grouped(
            Finding(
                "labels-mismatch",
                "warning",
                f"the Dockerfile {text}",
                fix=remedy,
                file=str(found.path),
                line=found.labels[key].line if key in labels else 1,
            )
            for key, text in _differences(labels, document.value, is_complete=found.is_complete)
        )


def _differences(
    labels: Mapping[str, str | None], annotations: Mapping[str, str], *, is_complete: bool
) -> Iterator[tuple[str, str]]:
    """Only the labels that define a bundle must be on both sides. Others must merely agree."""
    channels = _meaning(model.CHANNELS, annotations.get(model.CHANNELS, ""))
    for key in {**annotations, **labels}:
        label, annotation = labels.get(key, ""), annotations.get(key, "")
        if label is None or key.startswith(_BUILDER_STAMPS):
            continue
        is_implied = key == model.DEFAULT_CHANNEL and channels == {label or annotation}
        if is_implied and not (label and annotation):
            continue  # the only channel is the default anyway
        if label and annotation:
            if _meaning(key, label) != _meaning(key, annotation):
                yield (
                    key,
                    f"sets the label {key} to {label!r}, but the annotation is {annotation!r}",
                )
        elif key.startswith(model.PREFIX):
            if label:
                yield key, f"sets the label {key} to {label!r}, but there is no such annotation"
            elif annotation and is_complete:
                yield key, f"has no label {key}, but the annotation is {annotation!r}"


def _meaning(key: str, value: str) -> set[str]:
    """Channels are in no order, and a folder may be written with or without slashes."""
    parts = value.split(",") if key == model.CHANNELS else [value]
    return {part.strip(" /") for part in parts} - {""}


@rule
@v0_only
def olm_can_unpack_the_image(subject: Subject) -> Findings:
    """OLM copies all in manifests/ and metadata/ into one ConfigMap, with the names as its keys."""
    if not subject.bundle.metadata.annotations:
        return  # it comes from a package manifest or from a cluster, and has no such folders
    manifests = {Path(document.file) for document in subject.bundle.manifests}
    keys: dict[str, Path] = {}
    for path in _contents(subject.bundle):
        key = re.sub("[^-._A-Za-z0-9]", "~", path.name)
        if path.is_dir() and path.parent.name == "metadata":  # the loader reports the others
            message = "a folder in metadata/, on which OLM fails when it unpacks the image"
        elif key in keys and keys[key] in manifests:
            message = f"when OLM unpacks the image, this file replaces manifests/{keys[key].name}"
        elif key == _ANNOTATIONS_FILE and path in manifests:
            message = f"OLM does not install a manifest whose file is named {key}"
        else:
            keys[key] = path
            continue
        remedy = "Move it out of the bundle." if path.is_dir() else "Rename the file."
        yield Finding("bundle-invalid", "error", message, fix=remedy, file=str(path))


@rule
@v0_only
def the_bundle_fits_a_config_map(subject: Subject) -> Findings:
    """In that ConfigMap, each file is gzipped and then in base64."""
    paths = [path for path in _contents(subject.bundle) if path.is_file()]
    if sum(path.stat().st_size for path in paths) * 4 / 3 < _CONFIG_MAP_BYTES * _NEARLY_FULL:
        return
    size = sum(len(zlib.compress(files.read(path), wbits=31)) for path in paths) * 4 // 3
    if size > _CONFIG_MAP_BYTES * _NEARLY_FULL:
        yield subject.csv.finding(
            "bundle-too-large",
            "error" if size > _CONFIG_MAP_BYTES else "warning",
            f"the manifests compress to {size >> 10} KiB, and OLM's limit is 1024 KiB",
            "Shorten the CRDs' descriptions (controller-gen's crd:maxDescLen), or shrink the icon.",
        )


def _contents(bundle: model.Bundle) -> list[Path]:
    """In the order in which OLM unpacks them. The package-manifest format has only manifests."""
    if not bundle.metadata.annotations:
        return [Path(document.file) for document in bundle.manifests]
    folders = (bundle.path / "manifests", bundle.path / "metadata")
    return [path for folder in folders for path in sorted(folder.glob("[!.]*"))]
