"""The names of the folders, of the package and of its CSVs agree."""

from pathlib import Path

from olmkit.bundle import layout
from olmkit.bundle.model import PACKAGE
from olmkit.bundle.package import Release
from olmkit.findings import Finding, abridged
from olmkit.lint.package.folder import (
    PackageFolder,
    PackageRules,
    annotations_of,
    csv_of,
    for_openshift,
)
from olmkit.lint.subject import Findings

rule = PackageRules()

_CSV_SUFFIXES = (".clusterserviceversion.yaml", ".clusterserviceversion.yml")


@rule
def each_version_folder_holds_a_bundle(package: PackageFolder) -> Findings:
    if layout.is_empty_package(package.path) and not package.has_templates:
        message, remedy = "the package has no version", "Add a folder such as 0.1.0 with a bundle."
        yield Finding("bundle-invalid", "warning", message, fix=remedy, file=str(package.path))
    if not package.folders:
        return  # in the package-manifest format, the versions have no such folders
    for folder in layout.named_as_versions(package.path):
        if folder not in package.folders and any(folder.iterdir()):
            yield Finding(
                "bundle-invalid",
                "error",
                "the folder is named as a version, but has no manifests/ and metadata/",
                fix="Move the bundle's two folders into it, or remove it.",
                file=str(folder),
            )


@rule
def each_folder_is_named_after_its_version(package: PackageFolder) -> Findings:
    for release in package.releases:
        if release.path.name != str(release.version):
            yield (
                csv_of(release)
                .at("spec", "version")
                .error(
                    "folder-name-mismatch",
                    f"the folder is named {release.path.name}, but holds version {release.version}",
                    f"Rename the folder to {release.version}, or correct spec.version.",
                )
            )


@rule
def no_version_is_there_twice(package: PackageFolder) -> Findings:
    names: dict[str, Release] = {}
    versions: dict[tuple[str, str], Release] = {}
    # A folder with the right name comes first, so that its copy is blamed.
    for release in sorted(package.releases, key=lambda it: it.path.name != str(it.version)):
        same_name = names.setdefault(release.name, release)
        same_version = versions.setdefault((str(release.version), release.revision), release)
        if same_name is not release:
            yield (
                csv_of(release)
                .at("metadata", "name")
                .error(
                    "version-duplicated",
                    f"the CSV is named {release.name}, as is the one in {same_name.path.name}",
                    "Give each version a CSV name of its own, such as widget.v1.2.3.",
                )
            )
        elif same_version is not release:
            yield (
                csv_of(release)
                .at("spec", "version")
                .error(
                    "version-duplicated",
                    f"the version is {release.version}, as is the one in {same_version.path.name}",
                    "Raise spec.version.",
                )
            )


@rule
def the_package_is_named_after_its_folder(package: PackageFolder) -> Findings:
    """The pipeline refuses a first version for this. Later ones must repeat the earlier name."""
    if not (newest := package.newest):
        return
    *older, _ = package.releases
    earlier = {release.package for release in older}
    if len(earlier) == 1 and newest.package not in earlier:
        # With two versions, it is the one that departs from the folder's name that is wrong.
        is_first_odd = len(older) == 1 and newest.package == package.name
        odd, usual = (older[0], newest.package) if is_first_odd else (newest, older[0].package)
        node = annotations_of(odd).at(PACKAGE)
        yield node.error(
            "folder-name-mismatch",
            f"{odd.path.name} is in package {odd.package}, but the other versions in {usual}",
            f"Set the annotation to {usual}, or give the version a package folder of its own.",
        )
    elif strays := [release for release in package.releases if release.package != package.name]:
        yield (
            annotations_of(strays[-1])
            .at(PACKAGE)
            .finding(
                "folder-name-mismatch",
                "warning" if older else "error",
                f"the package is {strays[-1].package}, but its folder is named {package.name}",
                "Rename the folder, or correct the annotation.",
                abridged(f"also {release.path.name}" for release in strays[:-1]),
            )
        )


@rule
def the_csvs_are_named_alike(package: PackageFolder) -> Findings:
    if not (newest := package.newest):
        return
    csv = csv_of(newest)
    name = csv.at("metadata", "name")
    prefixes = list(dict.fromkeys(it.name.partition(".")[0] for it in package.releases))
    remedy = f"Name the CSV {newest.package}.v{newest.version}."
    if "." not in newest.name:
        yield for_openshift(name, f"the name {newest.name} has no version after a dot", remedy)
    elif len(prefixes) > 1 and not package.has_templates:
        message = f"the names of the CSVs start in different ways: {', '.join(abridged(prefixes))}"
        yield for_openshift(name, message, "Start every CSV's name alike, before its first dot.")
    elif len(package.folders) == 1 and prefixes != [newest.package]:
        message = f"the first CSV of package {newest.package} is named {newest.name}"
        yield for_openshift(name, message, remedy)
    if not (file := Path(csv.document.file).name).endswith(_CSV_SUFFIXES):
        remedy = f"Rename it to {newest.package}{_CSV_SUFFIXES[0]}."
        yield for_openshift(csv, f"the CSV's file is named {file}", remedy)
