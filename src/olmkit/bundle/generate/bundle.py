"""From plain manifests and a base CSV to the files of a bundle."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from olmkit import yamlio
from olmkit.api import kinds
from olmkit.bundle.generate import csv as csvs
from olmkit.bundle.generate import layout, plan
from olmkit.bundle.generate.inputs import Inputs, collect, require_distinct
from olmkit.bundle.generate.plan import Generated
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import CSV_KIND, DEFAULT_CHANNEL, Metadata
from olmkit.bundle.package import load_package
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.objects import Kind, annotations_of, dig, labels_of, name_of, timestamp
from olmkit.oci.options import RegistryOptions
from olmkit.semver import Version
from olmkit.yamlio import Document

BASE_SUFFIX = ".clusterserviceversion.yaml"
_SCORECARD = Kind("scorecard.operatorframework.io/v1alpha3", "Configuration", "configurations")
_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_NOT_NEEDED = {
    "Namespace": "whoever installs the operator chooses its namespace",
    "Kustomization": "it is not an object of a cluster",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """The flags of `olmkit bundle generate`. What is empty comes from the base or the last run."""

    package: str = ""
    version: str = ""
    replaces: str = ""
    """The previous release: a version, a CSV's name, or a bundle's or the package's folder."""
    channels: Sequence[str] = ()
    default_channel: str = ""
    extra_service_accounts: Sequence[str] = ()
    project: Path = Path()
    """Where the PROJECT file is, and bundle.Dockerfile goes."""
    kustomize_dir: Path = Path("config/manifests")
    output_dir: Path = Path("bundle")
    manifests: bool = True
    metadata: bool = True
    overwrite: bool = True
    use_image_digests: bool = False
    registry: RegistryOptions | None = None


def generate_bundle(documents: Iterable[Document], settings: Settings) -> Generated:
    """The same input always gives the same bytes. It writes nothing: see `write_generated`."""
    inputs, folder, problems = collect(documents), settings.output_dir, Problems()
    existing, earlier = read_metadata(folder / "metadata", problems), plan.read_record(folder)
    package = settings.package or _package_name(inputs, existing, settings)
    check_package_name(package)
    settings = replace(settings, package=package)
    writes_metadata = settings.metadata and (settings.overwrite or not existing.annotations)
    made: dict[Path, str] = {}
    removed: list[Path] = []
    checksums, label_keys, scorecard = earlier.files, earlier.labels, folder / layout.SCORECARD
    if settings.manifests:
        base, recorded = _base(inputs, settings), plan.recorded_files(earlier, folder)
        edits = plan.hand_edits(recorded, [base, *inputs.documents])
        made |= _manifest_files(base, inputs, settings)
        inputs.findings += plan.lost_edits(edits, made)
        checksums = plan.checksums(folder, made)
        removed = [path for path, is_intact in recorded.items() if is_intact and path not in made]
        inputs.findings += plan.unrecorded_files(earlier, folder, made, package, removed)
        if scorecard in removed and not writes_metadata:  # the annotations still point at it
            removed.remove(scorecard)
    if writes_metadata:
        if not existing.annotations and _holds_anything(folder / "metadata/annotations.yaml"):
            raise problems.error()
        has_scorecard = scorecard in made or (scorecard.is_file() and scorecard not in removed)
        labels = _labels(existing, settings, has_scorecard)
        if scorecard in removed:
            labels = {k: v for k, v in labels.items() if k not in layout.SCORECARD_ANNOTATIONS}
        stale = (DEFAULT_CHANNEL, *label_keys)
        build, kept = layout.dockerfile(folder, settings.project, labels, stale)
        made |= layout.annotations_file(folder, labels, existing.annotations) | build
        inputs.findings += kept
        label_keys = list(labels)
    text = plan.Record(files=checksums, labels=label_keys).to_text()
    return Generated(made, inputs.findings, removed, {folder / plan.RECORD_FILE: text})


def _holds_anything(path: Path) -> bool:
    """Whether the annotations file has content. It raises if the file cannot be read."""
    documents = yamlio.load(path) if path.exists() else []
    return any(document.value not in ({}, {"annotations": None}) for document in documents)


def check_package_name(package: str) -> None:
    if not re.fullmatch("[a-z0-9]([-.a-z0-9]*[a-z0-9])?", package):
        raise InputError(f"{package!r} is not a package name: use a-z, 0-9 and inner '-' or '.'")


def _package_name(inputs: Inputs, existing: Metadata, settings: Settings) -> str:
    project = settings.project / "PROJECT"
    names = [dig(d.value, "projectName") for d in yamlio.load(project)] if project.is_file() else []
    names += [existing.package]
    names += [re.split(r"\.v?\d", name_of(csv.value))[0] for csv in inputs.of_kind(CSV_KIND)]
    if len(bases := list((settings.kustomize_dir / "bases").glob(f"*{BASE_SUFFIX}"))) == 1:
        names.append(bases[0].name.removesuffix(BASE_SUFFIX))
    if not any(names):
        raise InputError("name the package with --package")
    return str(next(filter(None, names)))


def _manifest_files(base: Document, inputs: Inputs, settings: Settings) -> dict[Path, str]:
    described, folder = dig(base.value, "spec", "version"), settings.output_dir / "manifests"
    _set_name_and_version(base, settings)
    csvs.fill(base, inputs, settings.extra_service_accounts)
    is_new_release = base.value["spec"]["version"] != described
    csvs.update_container_image(base.value, is_new_release=is_new_release)
    if is_new_release:
        _update_date(base, inputs)
    if settings.use_image_digests:
        from olmkit.oci.lookup import resolve_tags

        digests, failures = resolve_tags(csvs.images_by_tag(base.value), settings.registry)
        if failures:
            raise failures[min(failures)]
        csvs.pin_images(base.value, digests)
    tests = inputs.take(d for d in inputs.documents if _SCORECARD.matches(d.value))
    for other in tests[1:]:
        inputs.leave_out(other, "a bundle has one scorecard Configuration, and this is a second")
    made = {settings.output_dir / layout.SCORECARD: tests[0].value} if tests else {}
    for document in (base, *_extras(inputs)):
        path = folder / layout.file_name(document.value, settings.package)
        if made.setdefault(path, document.value) is not document.value:
            raise document.error(f"another manifest would also be written to {path.name}")
    return {path: yamlio.dump(obj, sort_keys=True) for path, obj in made.items()}


def _base(inputs: Inputs, settings: Settings) -> Document:
    """The CSV among the inputs, else the one in the kustomize folder, else a new one."""
    if not inputs.documents:
        raise InputError("the input holds no manifests", findings=inputs.findings)
    found = inputs.take(inputs.of_kind(CSV_KIND))
    file = settings.kustomize_dir / "bases" / f"{settings.package}{BASE_SUFFIX}"
    if not found and file.is_file():
        found = collect(yamlio.load(file)).of_kind(CSV_KIND)
        if not found:
            raise InputError("holds no ClusterServiceVersion", file=file)
    found.sort(key=lambda csv: not name_of(csv.value).startswith(f"{settings.package}."))
    for other in found[1:]:
        inputs.leave_out(other, f"a bundle has one CSV, and {name_of(found[0].value)} is the base")
    return found[0] if found else Document(csvs.new_base(settings.package), str(file))


def _set_name_and_version(base: Document, settings: Settings) -> None:
    """Also set `spec.replaces`, if the user gave one."""
    package = settings.package
    metadata, spec = base.value.setdefault("metadata", {}), base.value.setdefault("spec", {})
    try:
        version = Version.parse(settings.version or spec.get("version") or "0.0.0")
    except ValueError as error:
        if settings.version:
            raise InputError(f"--version: {error}") from None
        raise base.error(f"spec.version: {error}", "spec", "version") from None
    spec["version"] = str(version)
    if settings.version or not metadata.get("name"):
        release = spec.get("release")
        metadata["name"] = f"{package}-v{version}-{release}" if release else _name(package, version)
    if settings.replaces:
        spec["replaces"] = _previous(package, version, settings.replaces)


def _update_date(base: Document, inputs: Inputs) -> None:
    """The base's `createdAt` is out of date, and today's date would differ on every run."""
    annotations = annotations_of(base.value)
    if "createdAt" not in annotations:
        return
    if not (epoch := os.environ.get("SOURCE_DATE_EPOCH")):
        del annotations["createdAt"]
        message = "the base's createdAt is left out, since it is the date of another version"
        remedy = "Set SOURCE_DATE_EPOCH to give this version a date."
        inputs.leave_out(base, message, remedy, "info")
    elif re.fullmatch("[0-9]{1,11}", epoch):
        annotations["createdAt"] = timestamp(datetime.fromtimestamp(int(epoch), UTC))
    else:
        raise InputError(f"SOURCE_DATE_EPOCH is {epoch!r}, not a number of seconds since 1970")


def _name(package: str, version: Version) -> str:
    return f"{package}.v{version}".replace("+", "-").lower()  # a name cannot hold a plus


def _previous(package: str, version: Version, given: str) -> str:
    if "/" in given or Path(given).is_dir():
        releases = load_package(Path(given)).releases
        older = [release.name for release in releases if release.version < version]
        # On a second run, the previous bundle may already have been overwritten by this one.
        older = older or [r.entry.replaces for r in releases if r.version == version]
        if not any(older):
            raise InputError(f"holds no release older than {version}", file=given)
        return older[-1]
    try:
        return _name(package, Version.parse(given.removeprefix("v")))
    except ValueError:
        return given


def _extras(inputs: Inputs) -> list[Document]:
    """What remains of the inputs and can be a manifest of the bundle."""
    extras = inputs.take(d for d in inputs.documents if d.value["kind"] in kinds.SUPPORTED)
    require_distinct(extras)
    for document in extras:
        document.value["metadata"].pop("namespace", None)
    for document in inputs.documents:
        kind, level = document.value["kind"], labels_of(document.value).get(_POD_SECURITY)
        if kind == "Namespace" and level in ("privileged", "baseline"):
            message = f"the Namespace is left out, and with it the Pod Security level {level}"
            inputs.leave_out(document, message, f"Tell users to set the label {_POD_SECURITY}.")
        elif reason := _NOT_NEEDED.get(kind):
            inputs.leave_out(document, f"the {kind} is not needed: {reason}", severity="info")
        else:
            message = f"OLM does not install a {kind} from a bundle"
            inputs.leave_out(document, message, "Let the operator create it, or tell users to.")
    return extras


def _labels(existing: Metadata, settings: Settings, scorecard: bool) -> dict[str, str]:
    """The annotations, with those that were added by hand."""
    channels = settings.channels or existing.channels or ["alpha"]
    still_fits = existing.default_channel in channels or not settings.channels
    default = settings.default_channel or (existing.default_channel if still_fits else "")
    labels = layout.annotations(settings.package, channels, default, scorecard=scorecard)
    written = existing.annotations.value if existing.annotations else {}
    return labels | {k: v for k, v in written.items() if k not in labels and k != DEFAULT_CHANNEL}
