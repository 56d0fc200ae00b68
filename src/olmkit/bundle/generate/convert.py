"""Converting a package in the package-manifest format into a bundle for each version."""

from pathlib import Path

from olmkit import files
from olmkit.bundle.generate import layout
from olmkit.bundle.generate.inputs import left_out
from olmkit.bundle.generate.plan import Generated, manifests_in, not_generated
from olmkit.bundle.package import load_package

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
            findings.append(left_out(message, remedy, str(release.path)))
            continue
        bundle, folder = release.load(), output_dir / str(release.version)
        findings += [left_out(item.message, "", item.file, item.line) for item in bundle.problems]
        for path in (Path(manifest.file) for manifest in bundle.manifests):
            made[folder / "manifests" / path.name] = files.read(path)
        labels = layout.annotations(package.name, release.channels, release.default_channel)
        made |= layout.annotations_file(folder, labels, None)
        dockerfile = folder / layout.DOCKERFILE
        made[dockerfile] = layout.new_dockerfile(dockerfile, folder, labels)
        for path in (path for path in manifests_in(folder) if path not in made):
            message = f"this file does not belong to {release.name}, but is in its bundle's folder"
            findings.append(not_generated(path, "error", message, _ELSEWHERE))
    for settings in filter(Path.is_file, (source / "ci.yaml", source / "ci.yml")):
        made[output_dir / settings.name] = files.read(settings)
    for path in Generated(made).clashes():
        message = "the conversion would replace this file, which has other content"
        findings.append(not_generated(path, "error", message, _ELSEWHERE))
    return Generated(made, findings)
