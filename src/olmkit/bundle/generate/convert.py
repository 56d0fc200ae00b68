"""Converting a package in the package-manifest format into a bundle for each version."""

from pathlib import Path

from olmkit import files
from olmkit.bundle.generate import dockerfile, layout
from olmkit.bundle.generate.plan import Generated
from olmkit.bundle.generate.record import not_generated
from olmkit.bundle.package import load_package
from olmkit.findings import Finding

_ELSEWHERE = "Delete it, or choose another --output-dir."


def convert_package(source: Path, output_dir: Path) -> Generated:
    """Manifests are copied byte for byte, into `output_dir/<version>/`."""
    package = load_package(source)
    for error in package.unreadable.values():
        raise error
    made: dict[Path, str | bytes] = {}
    findings = []
    for release in package.releases:
        if not release.channels:
            message = f"{release.name} is in no channel: no currentCSV leads to it"
            remedy = "Let a later version replace or skip it, and convert again."
            findings.append(
                Finding("left-out", "warning", message, fix=remedy, file=str(release.path))
            )
            continue
        bundle, folder = release.load(), output_dir / str(release.version)
        findings += [
            Finding("left-out", "warning", item.message, file=item.file, line=item.line)
            for item in bundle.problems
        ]
        for path in (Path(manifest.file) for manifest in bundle.manifests):
            made[folder / "manifests" / path.name] = files.read(path)
        labels = layout.annotations(package.name, release.channels, release.default_channel)
        made |= layout.annotations_file(folder, labels, None)
        made[folder / dockerfile.NAME] = dockerfile.new(folder / dockerfile.NAME, folder, labels)
        for path in sorted(set(folder.glob("manifests/[!.]*")) - made.keys()):
            message = f"this file does not belong to {release.name}, but is in its bundle's folder"
            findings.append(not_generated(path, "error", message, _ELSEWHERE))
    if (settings := source / "ci.yaml").is_file():
        made[output_dir / settings.name] = files.read(settings)
    for path in Generated(made).clashes():
        message = "the conversion would replace this file, which has other content"
        findings.append(not_generated(path, "error", message, _ELSEWHERE))
    return Generated(made, findings)
