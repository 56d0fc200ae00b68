"""Building a catalog folder from package folders, a few bundles in memory at a time."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from olmkit import events
from olmkit.bundle.layout import find_packages
from olmkit.bundle.package import Package, Release, assemble, load_package
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.edit import rebuild
from olmkit.catalog.load.workers import Workers
from olmkit.catalog.render import write
from olmkit.catalog.render.blobs import PLAIN, RenderOptions
from olmkit.catalog.render.channels import plan_channels
from olmkit.catalog.render.packages import bundle_blob, header_blobs, listed
from olmkit.catalog.validate.package_rules import name_error
from olmkit.catalog.validate.report import size_finding
from olmkit.changes import Changes, changing
from olmkit.errors import InputError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.objects import Object
from olmkit.results import Result

# Starting worker processes takes as long as rendering about this many bundles.
_MIN_BUNDLES_FOR_WORKERS = 40

_Rendered = tuple[bytes | None, Problems]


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
        rendered = workers.map(render, releases, ahead=4 * jobs)
        targets = {item.name: directory / item.name / f"catalog.{format_}" for item in packages}
        with (
            changing(directory) as changes,
            events.task("Building the catalog", total=len(releases)) as task,
        ):
            elsewhere = dict(rebuild.defined_elsewhere(directory, targets))
            output = _Output(directory, format_, targets, elsewhere, changes, problems)
            for package in packages:
                if count := output.stage(package, islice(rendered, len(package.releases)), task):
                    built.packages[package.name] = count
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


def _render(release: Release, format_: write.Format, options: RenderOptions) -> _Rendered:
    problems = Problems()
    with problems.collecting():
        blob = bundle_blob(release, options, problems)
        problems.findings += filter(None, [size_finding(blob, str(release.path))])
        return write.encode(blob, format_), problems
    return None, problems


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

    def stage(self, package: Package, rendered: Iterable[_Rendered], task: events.Task) -> int:
        """Stage the package's file, and return the number of its bundles."""
        for error in package.unreadable.values():
            self.problems.refuse(error)
        target = self.targets[package.name]
        # Channels come first in the file but depend on which bundles render, so those wait on disk.
        with tempfile.TemporaryFile(dir=self.directory) as spool:
            spans: dict[str, tuple[int, int]] = {}
            for release, (data, found) in zip(_by_name(package), rendered, strict=True):
                task.advance()
                self.problems.absorb(found)
                if data:
                    spans[release.name] = spool.tell(), spool.write(data)

            def encoded(release: Release) -> bytes:
                start, size = spans[release.name]
                spool.seek(start)
                return spool.read(size)

            package = replace(package, releases=_distinct(package, set(spans), self.problems))
            channels, warnings = plan_channels(package)
            self.problems.findings += warnings
            kept = listed(package, channels)
            if not channels or self._is_repeated(package.name, channels, kept):
                return 0
            header = write.stream(header_blobs(package, channels), self.format)
            self.changes.write(target, chain(header, map(encoded, kept)))
        if target.exists() and self.changes.is_new(target):
            loss = rebuild.dropped(package, target, self.changes.staged(target))
            self.problems.findings += filter(None, [loss])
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
