"""Building a catalog folder from package folders, a few bundles in memory at a time."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from textwrap import shorten

from olmkit import events, files, yamlio
from olmkit.bundle.layout import find_packages
from olmkit.bundle.package import Package, Release, assemble, load_package
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.edit.pinning import Pins, pinned, with_digest
from olmkit.catalog.load.folder import MAX_FILE_BYTES, catalog_files
from olmkit.catalog.load.workers import Workers
from olmkit.catalog.model import Catalog
from olmkit.catalog.properties import name_error
from olmkit.catalog.render import write
from olmkit.catalog.render.blobs import PLAIN, RenderOptions
from olmkit.catalog.render.packages import bundle_blob, header_blobs, listed, plan_channels
from olmkit.catalog.validate.mistakes import shared_images
from olmkit.catalog.validate.report import size_finding
from olmkit.changes import Changes, Piece, changing
from olmkit.errors import InputError
from olmkit.findings import Finding, FindingId, abridged, has_errors, ignoring
from olmkit.objects import Object
from olmkit.results import Result
from olmkit.yamlio.splice import comments

CONTENT_DROPPED: FindingId = "catalog-content-dropped"
_FROM_MANIFESTS = ("olm.package", "olm.gvk", schemas.OBJECT, schemas.CSV_METADATA)


# Starting worker processes takes as long as rendering about this many bundles.
_MIN_BUNDLES_FOR_WORKERS = 40

_Rendered = tuple[bytes | None, str, Problems]
"""A bundle's blob, its image, and what is wrong with it."""


@dataclass(slots=True)
class Built(Result):
    JSON_KEYS = "passed directory findings"

    directory: Path
    packages: dict[str, int] = field(default_factory=dict)
    """The number of bundles written for each package."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not has_errors(self.findings)

    def json_extras(self) -> Object:
        packages = [{"name": name, "bundles": count} for name, count in self.packages.items()]
        return {"packages": packages}


def build_catalog(
    paths: Sequence[Path],
    directory: Path,
    *,
    format_: write.Format = "json",
    options: RenderOptions = PLAIN,
    pins: Pins | None = None,
    jobs: int = 1,
    ignore: Collection[str] = (),
) -> Built:
    """Write `<package>/catalog.<format>` for each package under the paths.

    After an error nothing is written, unless its id is in `ignore`. Then a bundle or package that
    cannot be used is left out.
    """
    folders = list(dict.fromkeys(folder for path in paths for folder in find_packages(path)))
    size = sum(1 for folder in folders for _ in folder.iterdir())
    problems, built = Problems(), Built(directory)
    with Workers(jobs if size >= _MIN_BUNDLES_FOR_WORKERS else 1) as workers:
        packages = _merged(_read_packages(folders, workers, problems))
        if not packages:
            raise problems.error()
        releases = [release for package in packages for release in _by_name(package)]
        render = partial(_render, format_=format_, options=options)
        if pins:
            pins.prepare(releases, options)
        work = ((release, pins.of(release) if pins else None) for release in releases)
        rendered = workers.map(render, work, ahead=4 * jobs)
        targets = {item.name: directory / item.name / f"catalog.{format_}" for item in packages}
        with (
            changing(directory) as changes,
            events.task("Building the catalog", total=len(releases)) as task,
        ):
            elsewhere = dict(_defined_elsewhere(directory, targets))
            output = _Output(directory, format_, targets, elsewhere, changes, problems, pins)
            for package in packages:
                if count := output.stage(package, islice(rendered, len(package.releases)), task):
                    built.packages[package.name] = count
            problems.findings += pins.findings(output.written) if pins else ()
            built.findings = ignoring(problems.findings, ignore)
            if not built.passed:
                changes.discard()
                built.packages.clear()
    return built


def _read_packages(folders: list[Path], workers: Workers, problems: Problems) -> Iterator[Package]:
    with events.task("Reading packages", total=len(folders)) as task:
        for package in workers.map(_try_package, folders, ahead=len(folders)):
            task.advance()
            if isinstance(package, InputError):
                problems.refuse(package)
            elif error := name_error(package.name):
                problems.refuse(InputError(error, file=package.path))
            else:
                yield package


def _try_package(folder: Path) -> Package | InputError:
    try:
        return load_package(folder)
    except InputError as error:
        return error


def _merged(packages: Iterable[Package]) -> list[Package]:
    """One package for each name, as the versions of one may be given as separate paths."""
    parts: dict[str, list[Package]] = {}
    for package in packages:
        parts.setdefault(package.name, []).append(package)
    return [
        assemble(
            group[0].path,
            (release for part in group for release in part.releases),
            next((part.mode for part in group if part.mode != "replaces"), "replaces"),
            {path: error for part in group for path, error in part.unreadable.items()},
        )
        for _, group in sorted(parts.items())
    ]


def _by_name(package: Package) -> list[Release]:
    return sorted(package.releases, key=lambda release: release.name)


def _render(
    work: tuple[Release, Mapping[str, str] | None], format_: write.Format, options: RenderOptions
) -> _Rendered:
    """`work` is a release, and the digests of its images if those are pinned."""
    (release, digests), problems = work, Problems()
    with problems.collecting():
        bundle = release.load() if digests is None else pinned(release.load(), options, digests)
        blob = bundle_blob(bundle, options, problems)
        problems.findings += filter(None, [size_finding(blob, str(release.path))])
        return write.encode(blob, format_), blob["image"], problems
    return None, "", problems


@dataclass(frozen=True, slots=True)
class _Output:
    directory: Path
    format: write.Format
    targets: dict[str, Path]
    """Each package's file."""
    elsewhere: dict[schemas.Key, Path]
    """The objects of those packages that other files have."""
    changes: Changes
    problems: Problems
    pins: Pins | None
    written: list[Release] = field(default_factory=list)

    def stage(self, package: Package, rendered: Iterable[_Rendered], task: events.Task) -> int:
        """Stage the package's file, and return the number of its bundles."""
        for error in package.unreadable.values():
            self.problems.refuse(error)
        target = self.targets[package.name]
        # Channels come first in the file but depend on which bundles render, so those wait on disk.
        held: dict[str, Piece] = {}
        images: dict[str, str] = {}
        for release, (data, image, found) in zip(_by_name(package), rendered, strict=True):
            task.advance()
            self.problems.absorb(found)
            if data:
                held[release.name], images[release.name] = self.changes.hold(data), image
        package = replace(package, releases=_distinct(package, set(held), self.problems))
        channels, warnings = plan_channels(package)
        self.problems.findings += warnings
        kept = listed(package, channels)
        if not channels or self._is_repeated(package.name, channels, kept):
            return 0
        shared = shared_images({release.name: images[release.name] for release in kept})
        self.problems.findings += (found.at(str(package.path)) for _, found in shared)
        header = write.stream(header_blobs(package, channels, self.problems), self.format)
        self.changes.write(target, chain(header, (held[release.name] for release in kept)))
        if target.exists() and self.changes.is_new(target):
            digests = self.pins.digests if self.pins else {}
            loss = _dropped(package, target, self.changes.staged(target), digests)
            self.problems.findings += filter(None, [loss])
        self.written.extend(kept)
        return len(kept)

    def _is_repeated(self, name: str, channels: Iterable[str], releases: list[Release]) -> bool:
        keys = [(name, schemas.PACKAGE, name)]
        keys += ((name, schemas.CHANNEL, channel) for channel in channels)
        keys += ((name, schemas.BUNDLE, release.name) for release in releases)
        paths = sorted({self.elsewhere[key] for key in keys if key in self.elsewhere})
        for path in paths:
            cause = f"{name} is not written to {self.targets[name]}, as this file would repeat it"
            remedy = "Add new bundles with `olmkit catalog add`, or remove the file."
            self.problems.refuse(InputError(cause, file=path), remedy)
        return bool(paths)


def _distinct(package: Package, usable: set[str], problems: Problems) -> tuple[Release, ...]:
    """The usable releases, without any that repeats a version, which opm refuses."""
    seen: dict[str, Release] = {}
    for release in (release for release in package.releases if release.name in usable):
        first = seen.setdefault(f"{release.version} {release.revision}", release)
        if first is not release:
            cause = f"{release.name} has the version {release.version}, as has {first.name}"
            problems.refuse(InputError(cause, file=release.path))
    return tuple(seen.values())


def _dropped(
    package: Package, target: Path, content: bytes, digests: Mapping[str, str]
) -> Finding | None:
    """An error if `target` holds something that its new content lacks.

    A catalog does not record who wrote what. So whatever the old file has and the new one lacks
    counts as the user's own, unless `build` would have made it from the old file's bundles.
    """
    data = files.read(target, limit=MAX_FILE_BYTES)
    try:
        old = [with_digest(blob, digests) for blob in _blobs(data, target)]
        lost = _lost(package, old, _blobs(content, target))
    except InputError as error:
        lost = [f"all of it, since it cannot be read: {error}"]
    else:
        lost += (f"the comment {text}" for text in comments(yamlio.decode(data, file=str(target))))
    if not lost:
        return None
    return Finding(
        CONTENT_DROPPED,
        "error",
        f"building {package.name} again would drop content that does not come from its bundles",
        evidence=[shorten(text, 160) for text in abridged(lost, 10)],
        fix="Add new bundles with `olmkit catalog add`, which keeps the rest. Or move "
        "deprecations and objects of your own to another file, or pass --overwrite to drop them.",
        file=str(target),
    )


def _defined_elsewhere(
    directory: Path, targets: Mapping[str, Path]
) -> Iterator[tuple[schemas.Key, Path]]:
    """The objects of these packages that are in any file but the package's own target."""
    for path in catalog_files(directory):
        others = {name for name, target in targets.items() if target != path}
        with suppress(InputError):  # the folder may hold more than a catalog
            data = files.read(path, limit=MAX_FILE_BYTES) if others else b""
            text = yamlio.decode(data, file=str(path))
            if "olm." in text and any(name in text for name in others):  # parsing is far slower
                documents = yamlio.parse(text, file=str(path))
                blobs = (it.value for it in documents if schemas.check_blob(it, Problems()))
                yield from ((key, path) for key in map(schemas.key_of, blobs) if key[0] in others)


def _blobs(data: bytes, path: Path) -> list[Object]:
    return Catalog.of(item.value for item in yamlio.parse(data, file=str(path))).blobs


def _lost(package: Package, old: list[Object], new: list[Object]) -> list[str]:
    names = {blob.get("name") for blob in old if blob["schema"] == schemas.BUNDLE}
    earlier = replace(package, releases=tuple(r for r in package.releases if r.name in names))
    generated = list(header_blobs(earlier, plan_channels(earlier)[0])) if earlier.releases else []
    known: dict[schemas.Key, set[str]] = {}
    for blob in (*new, *generated):
        known.setdefault(schemas.key_of(blob), set()).update(_parts(blob))
    lost: list[str] = []
    for blob in old:
        _, schema, name = key = schemas.key_of(blob)
        title = f"{schema} {name}".strip()
        if key in known:
            lost += (f"{title}: {part}" for part in _parts(blob) if part not in known[key])
        else:
            lost.append(title)
    return lost


def _parts(blob: Object) -> Iterator[str]:
    """A phrase for each fact in a blob, except those that are derived from a bundle's manifests."""
    for key, value in blob.items():
        if key == "entries" and blob["schema"] == schemas.CHANNEL:
            yield from (part for entry in value for part in _entry_parts(entry))
        elif key == "properties" and blob["schema"] in schemas.KNOWN:
            for item in (item for item in value if item.get("type") not in _FROM_MANIFESTS):
                yield f"property {item.get('type')} {json.dumps(item.get('value'), sort_keys=True)}"
        elif key == "relatedImages" and blob["schema"] == schemas.BUNDLE:
            yield from (f"the related image {item['name']}" for item in value if item.get("name"))
        elif key == "icon" and value:
            yield "its icon"
        elif value:
            yield f"{key} {json.dumps(value, sort_keys=True)}"


def _entry_parts(entry: Object) -> Iterator[str]:
    name = entry.get("name")
    yield f"the entry {name}"
    for key, value in entry.items():
        values = value if isinstance(value, list) else [value]
        yield from (f"{name} {key} {item}" for item in values if item and key != "name")
