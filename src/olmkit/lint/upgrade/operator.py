"""What the upgrade changes about the operator itself: its Deployments, needs and rights."""

import json
from collections.abc import Iterator

from olmkit.api import installmode, privileges
from olmkit.api.csv import apis, changed_selectors
from olmkit.findings import Finding
from olmkit.lint.subject import PairRules, Subject

rule = PairRules()


@rule
def selectors_stay(old: Subject, new: Subject) -> Iterator[Finding]:
    selectors = {item.text("name"): item.at("spec", "selector") for item in new.deployments}
    for name, was, now in changed_selectors(old.csv.value, new.csv.value):
        yield selectors[name].error(
            "immutable-selector",
            f"the Deployment {name} changes its selector, which is immutable",
            "Keep the old selector, or give the Deployment a new name.",
            [f"old: {json.dumps(was, sort_keys=True)}", f"new: {json.dumps(now, sort_keys=True)}"],
        )


@rule
def install_modes_stay(old: Subject, new: Subject) -> Iterator[Finding]:
    kept = installmode.supported(new.csv.value)
    if lost := [mode for mode in installmode.supported(old.csv.value) if mode not in kept]:
        yield new.csv.at("spec", "installModes").error(
            "install-mode-unsupported",
            f"the new version drops the install mode {', '.join(lost)}, whose users cannot upgrade",
            "Keep supporting the mode, or tell those users to reinstall.",
        )


@rule
def requirements_are_the_same(old: Subject, new: Subject) -> Iterator[Finding]:
    before = _requirements(old)
    if added := [need for need in _requirements(new) if need not in before]:
        message = "the new version adds requirements, and the upgrade waits until they are met"
        remedy = "Check that users' clusters and catalogs can meet them."
        yield new.csv.at("spec").warning("requirements-changed", message, remedy, added)


def _requirements(subject: Subject) -> list[str]:
    needs = [f"the API {api}" for api in apis(subject.csv.value, "required")]
    needs += [f"the API {api.text('kind')}" for api in subject.csv.each("spec", "nativeAPIs")]
    for dependency in (document.value for document in subject.bundle.metadata.dependencies):
        needs.append(
            f"{dependency.get('type')} {json.dumps(dependency.get('value'), sort_keys=True)}"
        )
    minimum = subject.csv.text("spec", "minKubeVersion")
    return [*needs, f"Kubernetes {minimum} or newer"] if minimum else needs


@rule
def images_are_the_same(old: Subject, new: Subject) -> Iterator[Finding]:
    before, after = ({image.text(): image for image in side.images} for side in (old, new))
    if added := [name for name in after if name not in before]:
        lines = [f"+ {name}" for name in added]
        lines += [f"- {name}" for name in before if name not in after]
        remedy = "Mirror the new images for clusters that cannot reach their registries."
        yield after[added[0]].finding("images-changed", "info", "the images change", remedy, lines)


@rule
def permissions_do_not_grow(old: Subject, new: Subject) -> Iterator[Finding]:
    before, after = ([manifest.value for manifest in side.manifests] for side in (old, new))
    if gains := privileges.gains(before, after, installmode.supported(new.csv.value)):
        first = next(it for it in new.manifests if it.value is gains[0].manifest)
        yield first.at(*gains[0].path).warning(
            "permissions-added",
            "the new version has more permissions",
            "Check that each is needed, and name them in the release notes.",
            [gain.text for gain in gains],
        )
