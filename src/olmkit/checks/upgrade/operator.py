"""What the upgrade changes about the operator itself: its Deployments, needs and rights."""

import json
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from olmkit.api.csv import apis, supported_modes
from olmkit.checks.node import Node
from olmkit.checks.subject import PairRules, Subject
from olmkit.findings import Finding

rule = PairRules()


@rule
def selectors_stay(old: Subject, new: Subject) -> Iterator[Finding]:
    before = {item.get("name"): _selector(item) for item in old.deployments}
    for item in new.deployments:
        was, now = before.get(item.get("name")), _selector(item)
        if was not in (None, now):
            yield item.at("spec", "selector").error(
                "immutable-selector",
                f"the Deployment {item.text('name')} changes its selector, which is immutable",
                "Keep the old selector, or give the Deployment a new name.",
                [f"old: {was}", f"new: {now}"],
            )


def _selector(deployment: Node) -> str:
    parts = {part.key: part.value for part in deployment.each("spec", "selector") if part.value}
    return json.dumps(parts, sort_keys=True)


@rule
def install_modes_stay(old: Subject, new: Subject) -> Iterator[Finding]:
    kept = supported_modes(new.csv.value)
    if lost := [mode for mode in supported_modes(old.csv.value) if mode not in kept]:
        yield new.csv.at("spec", "installModes").error(
            "install-mode-unsupported",
            f"the new version drops {', '.join(lost)}, so the upgrade fails for those who use that",
            "Keep supporting it, or tell those users to reinstall.",
        )


@rule
def requirements_are_the_same(old: Subject, new: Subject) -> Iterator[Finding]:
    before = _requirements(old)
    if added := [need for need in _requirements(new) if need not in before]:
        message = "the new version has other requirements, and the upgrade waits until they are met"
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
        lines = [f"+ {name}" for name in added] + [
            f"- {name}" for name in before if name not in after
        ]
        remedy = "Mirror the new ones where clusters cannot reach their registries."
        yield after[added[0]].finding("images-changed", "info", "the images change", remedy, lines)


class _Target(NamedTuple):
    """What a rule gives rights to. Any part but the scope may be `*`."""

    scope: str
    group: str
    resource: str
    name: str

    def and_wider(self) -> Iterator["_Target"]:
        """This target, and those whose rights apply to it too."""
        resources = self.resource, "*", f"*/{self.resource.partition('/')[2]}"
        choices = (self.scope, "cluster"), (self.group, "*"), resources, (self.name, "*")
        return map(_Target._make, product(*choices))

    def __str__(self) -> str:
        resource, slash, part = self.resource.partition("/")
        what = ".".join(filter(None, (resource, self.group))) + slash + part
        return f"{what}{'' if self.name == '*' else f' named {self.name}'}, in the {self.scope}"


@rule
def permissions_do_not_grow(old: Subject, new: Subject) -> Iterator[Finding]:
    """All accounts count as one, so that renaming an account is no new right."""
    before: dict[_Target, set[str]] = {}
    for target, item in _grants(old):
        before.setdefault(target, set()).update(item.get("verbs") or ())
    added: dict[str, Node] = {}
    for target, item in _grants(new):
        held = {verb for wider in target.and_wider() for verb in before.get(wider, ())}
        if verbs := [verb for verb in item.get("verbs") or () if held.isdisjoint((verb, "*"))]:
            added.setdefault(f"{', '.join(verbs)} on {target}", item)
    if added:
        message, remedy = "the operator gains permissions", "Name them in the release notes."
        yield next(iter(added.values())).warning("permissions-added", message, remedy, list(added))


def _grants(subject: Subject) -> Iterator[tuple[_Target, Node]]:
    for holder in subject.permissions + _bound_roles(subject):
        is_wide = "clusterPermissions" in holder.path or holder.get("kind") == "ClusterRole"
        for item in holder.each("rules"):
            resources = [
                *product(item.get("apiGroups") or (), item.get("resources") or ()),
                *(("", url) for url in item.get("nonResourceURLs") or ()),
            ]
            for (group, resource), name in product(resources, item.get("resourceNames") or ["*"]):
                yield _Target("cluster" if is_wide else "namespace", group, resource, name), item


def _bound_roles(subject: Subject) -> list[Node]:
    bindings = subject.of_kind("RoleBinding", "ClusterRoleBinding")
    bound = {(item.get("roleRef", "kind"), item.get("roleRef", "name")) for item in bindings}
    roles = subject.of_kind("Role", "ClusterRole")
    return [role for role in roles if (role.get("kind"), role.get("metadata", "name")) in bound]
