"""Building a catalog folder from package folders, a few bundles in memory at a time."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from olmkit import events, files
from olmkit.bundle.discover import assemble, find_packages, load_package
from olmkit.bundle.package import Package, Release
from olmkit.bundle.problems import Problems
from olmkit.catalog import write
from olmkit.catalog.channels import plan_channels
from olmkit.catalog.load import clear_unfinished
from olmkit.catalog.options import PLAIN, RenderOptions
from olmkit.catalog.packages import bundle_blob, header_blobs, listed
from olmkit.catalog.rules import name_fault
from olmkit.catalog.workers import Workers
from olmkit.errors import InputError
from olmkit.findings import Finding, has_errors
from olmkit.objects import Object
from olmkit.yamlio import SUFFIXES

# Starting worker processes takes as long as rendering about this many bundles.
_WORTH_WORKERS = 40

_Rendered = tuple[bytes | None, Problems]


@dataclass(slots=True)
class Built:
    directory: Path
    packages: dict[str, int] = field(default_factory=dict)
    """The number of bundles written for each package."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not has_errors(self.findings)

    def to_json(self) -> Object:
        return {
            "passed": self.passed,
            "directory": str(self.directory),
            "packages": [{"name": name, "bundles": count} for name, count in self.packages.items()],
            "findings": [finding.to_json() for finding in self.findings],
        }


def build_catalog(
    paths: Sequence[Path],
    directory: Path,
    *,
    format_: write.Format = "json",
    options: RenderOptions = PLAIN,
    jobs: int = 1,
) -> Built:
    """Write `<package>/catalog.<format>` for each package under the paths.

    What is written is valid. A bundle or package that cannot be used is left out, with a finding.
    """
    folders = list(dict.fromkeys(folder for path in paths for folder in find_packages(path)))
    size = sum(1 for folder in folders for _ in folder.iterdir())
    problems = Problems()
    built = Built(directory, findings=problems.findings)
    with Workers(jobs if size >= _WORTH_WORKERS else 1) as workers:
        packages = _merged(_read_packages(folders, workers, problems))
        if not packages:
            raise problems.error()
        releases = [release for package in packages for release in _by_name(package)]
        render = partial(_render, format_=format_, options=options)
        rendered = workers.map(render, releases, ahead=4 * jobs)
        with events.task("Building the catalog", total=len(releases)) as task:
            for package in packages:
                own = _counted(islice(rendered, len(package.releases)), task)
                target = directory / package.name / f"catalog.{format_}"
                if count := _write_package(package, own, target, format_, problems):
                    built.packages[package.name] = count
    return built


def _read_packages(folders: list[Path], workers: Workers, problems: Problems) -> Iterator[Package]:
    with events.task("Reading packages", total=len(folders)) as task:
        for package in workers.map(_try_package, folders, ahead=len(folders)):
            task.advance()
            if isinstance(package, InputError):
                problems.refuse(package)
            elif fault := name_fault(package.name):
                problems.refuse(InputError(fault, file=package.path))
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
        return write.encode(bundle_blob(release, options, problems), format_), problems
    return None, problems


def _counted(items: Iterable[_Rendered], task: events.Task) -> Iterator[_Rendered]:
    for item in items:
        task.advance()
        yield item


def _write_package(
    package: Package,
    rendered: Iterable[_Rendered],
    target: Path,
    format_: write.Format,
    problems: Problems,
) -> int:
    """Channels come first in the file but depend on which bundles render, so those wait on disk."""
    for error in package.unreadable.values():
        problems.refuse(error)
    target.parent.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=target.parent.parent) as spool:
        spans: dict[str, tuple[int, int]] = {}
        for release, (data, found) in zip(_by_name(package), rendered, strict=True):
            problems.absorb(found)
            if data:
                spans[release.name] = spool.tell(), spool.write(data)
        package = replace(package, releases=_distinct(package, set(spans), problems))
        channels, warnings = plan_channels(package)
        problems.findings += warnings
        if not channels or not _has_room(package, target, problems):
            return 0
        kept = listed(package, channels)
        clear_unfinished(target.parent)
        with files.replacing(target) as output:
            output.writelines(write.stream(header_blobs(package, channels), format_))
            for start, size in (spans[release.name] for release in kept):
                spool.seek(start)
                output.write(spool.read(size))
    return len(kept)


def _distinct(package: Package, usable: set[str], problems: Problems) -> tuple[Release, ...]:
    """The usable releases, less any that repeats a version, which opm refuses."""
    seen: dict[str, Release] = {}
    for release in (release for release in package.releases if release.name in usable):
        first = seen.setdefault(f"{release.version} {release.revision}", release)
        if first is not release:
            cause = f"{release.name} has the version {release.version}, as has {first.name}"
            problems.refuse(InputError(cause, file=release.path))
    return tuple(seen.values())


def _has_room(package: Package, target: Path, problems: Problems) -> bool:
    others = [
        path for path in map(target.with_suffix, SUFFIXES) if path != target and path.exists()
    ]
    for path in others:
        cause = f"{package.name} is not written to {target.name}, as this file would repeat it"
        problems.refuse(InputError(cause, file=path), "Remove the file, or choose its --format.")
    return not others
