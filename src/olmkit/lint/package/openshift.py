"""What Red Hat's pipeline asks of a new version, for the catalogs of OpenShift that it joins."""

from contextlib import suppress

from olmkit.api.openshift import VERSIONS, Release, Releases
from olmkit.bundle import package as packages
from olmkit.bundle.load import inspect_bundle
from olmkit.lint.node import Node
from olmkit.lint.package.folder import (
    PackageFolder,
    PackageRules,
    annotations_of,
    csv_of,
    for_openshift,
)
from olmkit.lint.subject import Findings
from olmkit.semver import Version

rule = PackageRules()


@rule
def each_release_has_a_kubernetes_that_is_new_enough(folder: PackageFolder) -> Findings:
    if not (package := folder.linked):
        return
    newest = package.releases[-1]
    node = csv_of(newest).at("spec", "minKubeVersion")
    if not (minimum := Version.try_parse(node.value)):
        return
    if releases := _releases(newest):
        if (oldest := releases.first.kubernetes) < Version(
            minimum.major, minimum.minor, minimum.patch
        ):
            yield for_openshift(
                node,
                f"{VERSIONS} starts at {releases.first}, which has Kubernetes {oldest}, but "
                f"spec.minKubeVersion is {minimum}",
                "Start the versions at a later release, or lower spec.minKubeVersion.",
            )
    elif folder.target and annotations_of(newest).get(VERSIONS) is None:
        message = f"spec.minKubeVersion is set, but the annotation {VERSIONS} is not"
        yield for_openshift(node, message, "Add it to metadata/annotations.yaml.")


@rule
def the_replaced_version_is_in_the_same_catalog(folder: PackageFolder) -> Findings:
    if not ((package := folder.linked) and (target := folder.target)):
        return
    newest = package.releases[-1]
    for old in (it for it in package.releases if it.name == newest.entry.replaces):
        if _is_offered(newest, target) and not _is_offered(old, target):
            yield for_openshift(
                csv_of(newest).at("spec", "replaces"),
                f"{newest.name} replaces {old.name}, which the catalog of OpenShift {target} lacks",
                f"Give both the same {VERSIONS}, or name {old.name} in spec.skips instead.",
            )


@rule
def there_is_no_network_policy(folder: PackageFolder) -> Findings:
    if folder.newest and folder.target:
        bundle, _ = inspect_bundle(folder.newest.path)
        for manifest in map(Node.of, bundle.manifests if bundle else ()):
            if manifest.get("kind") == "NetworkPolicy":
                remedy = "Let the operator create it."
                yield for_openshift(manifest, "the bundle holds a NetworkPolicy", remedy)


def _is_offered(release: packages.Release, target: Release) -> bool:
    releases = _releases(release)
    return releases is None or target in releases


def _releases(release: packages.Release) -> Releases | None:
    with suppress(ValueError):  # the annotation is absent, or reported with its bundle
        return Releases.parse(annotations_of(release).text(VERSIONS))
    return None
