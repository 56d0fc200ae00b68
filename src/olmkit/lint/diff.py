"""Comparing two bundles: will the upgrade work, and what does it change?

The rules cover the upgrade graph, then the CRDs, and then the operator itself.
"""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

from olmkit.api import crd as crds
from olmkit.api import immutable, installmode, privileges
from olmkit.api.crd import compatibility, schema_diff, validation
from olmkit.api.csv import Api, apis, changed_selectors
from olmkit.api.graph import upgrades
from olmkit.api.v1 import Olm
from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import load_package
from olmkit.errors import InputError
from olmkit.findings import Finding, Severity, abridged, by_severity
from olmkit.lint.apiserver.schema import admit
from olmkit.lint.node import Node
from olmkit.lint.report import Report, local_folder, relocated
from olmkit.lint.rules.crds import sample_resources
from olmkit.lint.subject import Findings, Options, PairRules, Subject, v0_only
from olmkit.lint.v1 import diff as v1_diff
from olmkit.lint.v1.load import for_v1, load_for_v1
from olmkit.objects import Object, name_of
from olmkit.oci.options import RegistryOptions

rule = PairRules()
route_rule = PairRules()
"""The rules that ask whether any subscriber can get from the old version to the new."""


def diff_bundles(
    old: Bundle, new: Bundle, *, judge_edges: bool = True, olm: Olm = "v0"
) -> list[Finding]:
    """An error blocks the upgrade, a warning may block it, and an info describes a change.

    A caller that has checked the package's whole upgrade graph turns `judge_edges` off. For v1, a
    bundle that was read by v0's rules is read again.
    """
    if olm == "v1":
        old, new = for_v1(old), for_v1(new)
    return _compare(old, new, judge_edges, olm)


def _compare(old: Bundle, new: Bundle, judge_edges: bool, olm: Olm) -> list[Finding]:
    pair = Subject(old, Options(olm=olm)), Subject(new, Options(olm=olm))
    routes = route_rule.check(*pair) if judge_edges else ()
    own = v1_diff.rule.check(*pair) if olm == "v1" else ()
    return by_severity([*routes, *own, *rule.check(*pair)])


def diff(
    old: str | Path,
    new: str | Path,
    *,
    ignore: Collection[str] = (),
    strict: bool = False,
    registry: RegistryOptions | None = None,
    olm: Olm = "v0",
) -> Report:
    """Compare two bundle folders or images. It blocks while it asks a registry."""
    (before, _), (after, _) = local_folder(old, registry), local_folder(new, registry)
    load = load_for_v1 if olm == "v1" else load_bundle
    findings = _compare(load(before), load(after), True, olm)
    named = (relocated(finding, after, new) for finding in findings)
    return Report.of(named, (str(old), str(new)), ignore=ignore, strict=strict)


@route_rule
def an_edge_leads_to_the_new_version(old: Subject, new: Subject) -> Findings:
    before, after = old.bundle, new.bundle
    name, replaces = new.csv.at("metadata", "name"), new.csv.at("spec", "replaces")
    if before.package != after.package:
        message = f"the package changes from {before.package} to {after.package}"
        yield name.error("no-upgrade-edge", message, "Keep the package's name.")
    elif before.name == after.name:
        message = f"both CSVs are named {after.name}, so OLM does not see an upgrade"
        yield name.error("no-upgrade-edge", message, "Give the new CSV its own version and name.")
    elif not upgrades(after.entry, before.name, before.version):
        route = _route_in_package(before, after)
        if route is None:
            edges = after.entry.to_json().items()
            yield replaces.error(
                "no-upgrade-edge",
                f"{after.name} neither replaces nor skips {before.name}",
                f"Set `spec.replaces: {before.name}`, or put {before.version} in olm.skipRange.",
                [f"{key}: {value}" for key, value in edges if key != "name"],
            )
        elif route:
            message = f"the upgrade goes by way of {', '.join(route)}"
            yield replaces.finding("upgrade-indirect", "info", message, "Compare each step too.")


@route_rule
@v0_only
def some_channel_continues(old: Subject, new: Subject) -> Findings:
    if set(old.bundle.channels).isdisjoint(new.bundle.channels):
        yield from _ended_channels(old, new, "error")


@rule
def every_channel_continues(old: Subject, new: Subject) -> Findings:
    """Under v1, an extension that names no channel follows them all."""
    if new.is_v1 or not set(old.bundle.channels).isdisjoint(new.bundle.channels):
        yield from _ended_channels(old, new, "warning")


def _ended_channels(old: Subject, new: Subject, severity: Severity) -> Findings:
    if ended := [channel for channel in old.bundle.channels if channel not in new.bundle.channels]:
        yield new.channels.finding(
            "no-upgrade-edge",
            severity,
            f"{new.bundle.name} is not in channel {', '.join(ended)}, whose subscribers miss it",
            "Add the bundle to that channel, or tell users to change their channel.",
        )


@rule
def the_version_rises(old: Subject, new: Subject) -> Findings:
    if new.bundle.version < old.bundle.version:
        message = f"the new version {new.bundle.version} is below the old {old.bundle.version}"
        remedy = "Name the older bundle first, or raise spec.version."
        severity: Severity = "error" if new.is_v1 else "warning"  # v1 takes the highest version
        yield new.csv.at("spec", "version").finding("version-not-higher", severity, message, remedy)


def _route_in_package(old: Bundle, new: Bundle) -> list[str] | None:
    """The versions on the shortest route between two bundles of one package folder, if any."""
    folder = new.path.resolve().parent
    if old.path.resolve().parent != folder:
        return None
    try:
        package = load_package(folder)
    except InputError:
        return None
    versions = {release.name: release.version for release in package.releases}
    for channel in (channel for channel in old.channels if channel in new.channels):
        routes: dict[str, list[str]] = {old.name: []}
        for entry in package.entries(channel):
            if sources := [name for name in routes if upgrades(entry, name, versions.get(name))]:
                routes[entry.name] = [*min(map(routes.__getitem__, sources), key=len), entry.name]
        if new.name in routes:
            return routes[new.name][:-1]
    return None


@rule
@v0_only
def crds_remain(old: Subject, new: Subject) -> Findings:
    before, after = old.crds_by_name, new.crds_by_name
    owned = new.csv.at("spec", "customresourcedefinitions", "owned")
    if removed := [name for name in before if name not in after]:
        message = "the new version drops these CRDs; OLM leaves them and their resources in place"
        yield owned.warning("crd-removed", message, "Tell users what to do with them.", removed)


@rule
def crds_are_the_same(old: Subject, new: Subject) -> Findings:
    if added := [name for name in new.crds_by_name if name not in old.crds_by_name]:
        owned = new.csv.at("spec", "customresourcedefinitions", "owned")
        yield owned.finding("crd-added", "info", "the new version adds CRDs", "", added)


@rule
def scope_and_kind_stay(old: Subject, new: Subject) -> Findings:
    for before, after in _pairs(old, new):
        for change in compatibility.immutable_changes(before.value, after.value):
            if new.is_v1 and change.path == ("spec", "scope"):
                continue  # v1's own check reports it
            remedy = "Undo the change, or define a new CRD with another name."
            yield after.at(*change.path).error("crd-upgrade-unsafe", change.text, remedy)


@rule
def versions_remain(old: Subject, new: Subject) -> Findings:
    remedy = "Keep the version, with `served: false` if need be, until its objects are migrated."
    for before, after in _pairs(old, new):
        node, name = after.at("spec", "versions"), name_of(after.value)
        # A file's status says nothing about any cluster.
        stored = compatibility.dropped_versions(before.value | {"status": {}}, after.value)
        kept = crds.versions(after.value)
        for version, was in crds.versions(before.value).items():
            if version in stored:
                message = f"{name} drops version {version}, in which its objects are stored"
                if not new.is_v1:  # whose own check reports it
                    yield node.error("crd-upgrade-unsafe", message, remedy)
            elif version not in kept:
                message = f"{name} drops version {version}, which OLM rejects if it was ever stored"
                yield node.warning("crd-upgrade-unsafe", message, remedy)
            elif was.get("served") and not kept[version].get("served"):
                message = f"{name} no longer serves version {version}"
                advice = "Tell users to move their manifests and clients to a served version."
                yield node.warning("crd-version-unserved", message, advice)


@rule
@v0_only
def old_resources_fit_the_new_schemas(old: Subject, new: Subject) -> Findings:
    """An error needs proof that real resources break. Any other tightening is a warning."""
    samples = sample_resources(old)
    for api, before, crd in _shared_versions(old, new):
        schema = _schema(crd, api.version)
        found = compatibility.schema_changes(before, crd.value, api.version)
        stricter = [change for change in found if not change.is_removal]
        stricter.sort(key=lambda change: not change.is_certain)
        rejected = _rejected([s for s in samples if Api.of(s) == api], before, crd.value, api)
        if rejected:
            affected, is_proven = "the old version's own examples", True
        elif stricter:
            is_proven = stricter[0].is_certain
            affected = "every existing resource" if is_proven else "some resources that were valid"
        else:
            continue
        # OLM trusts a conversion webhook to fix the resources, and only warns.
        converts = crds.converts(crd.value)
        yield (schema.at(*stricter[0].path) if stricter else schema).finding(
            "crd-upgrade-unsafe",
            "error" if is_proven and not converts else "warning",
            f"the new schema of {api} rejects {affected}",
            "Keep the schema as permissive as it was, or put the change in a new API version.",
            abridged(rejected + [change.text for change in stricter]),
        )


@rule
@v0_only
def fields_remain(old: Subject, new: Subject) -> Findings:
    for api, before, crd in _shared_versions(old, new):
        found = compatibility.schema_changes(before, crd.value, api.version)
        if removed := [change for change in found if change.is_removal]:
            node = _schema(crd, api.version).at(*removed[0].path)
            yield node.warning(
                "crd-field-removed",
                f"the new schema of {api} removes fields, so their stored values will be lost",
                "Keep the fields until no resource uses them.",
                abridged([change.text for change in removed]),
            )


@rule
def the_new_storage_version_holds_every_field(old: Subject, new: Subject) -> Findings:
    """With no webhook, a resource is pruned by the schema of the version that stores it."""
    for before, after in _pairs(old, new):
        was, now = crds.storage_version(before.value), crds.storage_version(after.value)
        if was == now or crds.converts(after.value):
            continue
        schemas = crds.schema_of(before.value, was), crds.schema_of(after.value, now) or None
        found = schema_diff.changes(*schemas, prunes=crds.prunes(after.value))
        if removed := [change.text for change in found if change.is_removal]:
            yield _schema(after, now).warning(
                "crd-field-removed",
                f"{name_of(after.value)} is now stored as {now}, which lacks fields of {was}, so "
                "their values will be lost",
                "Keep the fields until no resource uses them, or add a conversion webhook.",
                abridged(removed),
            )


def _shared_versions(old: Subject, new: Subject) -> Iterator[tuple[Api, Object, Node]]:
    """Each API that both serve, with its old CRD and its new one."""
    for before, after in _pairs(old, new):
        for kind in compatibility.kinds_to_check(before.value, after.value):
            yield Api(kind.group, kind.version, kind.name), before.value, after


def _rejected(samples: list[Object], before: Object, after: Object, api: Api) -> list[str]:
    """Why the new schema rejects the examples, as the old schema would have stored them."""
    old, new = (crds.schema_of(crd, api.version) for crd in (before, after))
    admitted = [admit(sample, old, is_resource=True) for sample in samples]
    stored = [admission.stored for admission in admitted if not admission.faults]
    if not stored or old == new:
        return []
    check = validation.checker(new)
    return [f"{name_of(resource)}: {fault}" for resource in stored for fault in check(resource)]


def _schema(crd: Node, version: str) -> Node:
    own = (item for item in crd.each("spec", "versions") if item.get("name") == version)
    holder = next((item.at("schema") for item in own if item.get("schema")), None)
    return (holder or crd.at("spec", "validation")).at("openAPIV3Schema")


def _pairs(old: Subject, new: Subject) -> list[tuple[Node, Node]]:
    after = new.crds_by_name
    return [(crd, after[name]) for name, crd in old.crds_by_name.items() if name in after]


@rule
def selectors_stay(old: Subject, new: Subject) -> Findings:
    selectors = {item.text("name"): item.at("spec", "selector") for item in new.deployments}
    for name, was, now in changed_selectors(old.csv.value, new.csv.value):
        yield selectors[name].error(
            "immutable-selector",
            f"the Deployment {name} changes its selector, which is immutable",
            "Keep the old selector, or give the Deployment a new name.",
            [f"old: {json.dumps(was, sort_keys=True)}", f"new: {json.dumps(now, sort_keys=True)}"],
        )


@rule
def manifests_can_be_updated(old: Subject, new: Subject) -> Findings:
    for manifest in new.crds + new.extras:
        kind, name = manifest.text("kind"), manifest.text("metadata", "name")
        if not (before := old.named(kind, name)):
            continue
        for conflict in immutable.changes(
            before.value, manifest.value, creates_first=not new.is_v1
        ):
            remedy = f"Undo the change, or give the {kind} a new name."
            if conflict in immutable.changes(manifest.value, manifest.value):
                remedy = "Remove the field, so that the cluster chooses its value."
            message = f"the upgrade fails, because {kind} {name} {conflict.text}"
            yield manifest.at(*conflict.path).error("immutable-field", message, remedy)
        if immutable.stays_headless(before.value, manifest.value):
            message = f"Service {name} stays headless after the upgrade, as clusterIP is immutable"
            yield manifest.at("spec").warning("immutable-field", message, "Rename the Service.")


@rule
@v0_only
def install_modes_stay(old: Subject, new: Subject) -> Findings:
    kept = installmode.supported(new.csv.value)
    if lost := [mode for mode in installmode.supported(old.csv.value) if mode not in kept]:
        yield new.csv.at("spec", "installModes").error(
            "install-mode-unsupported",
            f"the new version drops the install mode {', '.join(lost)}, whose users cannot upgrade",
            "Keep supporting the mode, or tell those users to reinstall.",
        )


@rule
@v0_only
def requirements_are_the_same(old: Subject, new: Subject) -> Findings:
    before = _requirements(old)
    if added := [need for need in _requirements(new) if need not in before]:
        message = "the new version adds requirements, and the upgrade waits until they are met"
        remedy = "Check that users' clusters and catalogs can meet them."
        yield new.csv.at("spec").warning("requirements-changed", message, remedy, added)


def _requirements(subject: Subject) -> list[str]:
    needs = [f"the API {api}" for api in apis(subject.csv.value, "required")]
    needs += [f"the API {api.text('kind')}" for api in subject.csv.each("spec", "nativeAPIs")]
    for item in (document.value for document in subject.bundle.metadata.dependencies):
        needs.append(f"{item.get('type')} {json.dumps(item.get('value'), sort_keys=True)}")
    minimum = subject.csv.text("spec", "minKubeVersion")
    return [*needs, f"Kubernetes {minimum} or newer"] if minimum else needs


@rule
def images_are_the_same(old: Subject, new: Subject) -> Findings:
    before, after = ({image.text(): image for image in side.images} for side in (old, new))
    if added := [name for name in after if name not in before]:
        lines = [f"+ {name}" for name in added]
        lines += [f"- {name}" for name in before if name not in after]
        remedy = "Mirror the new images for clusters that cannot reach their registries."
        yield after[added[0]].finding("images-changed", "info", "the images change", remedy, lines)


@rule
def permissions_do_not_grow(old: Subject, new: Subject) -> Findings:
    before, after = ([manifest.value for manifest in side.manifests] for side in (old, new))
    modes = ["AllNamespaces"] if new.is_v1 else installmode.supported(new.csv.value)
    if gains := privileges.gains(before, after, modes):
        first = next(it for it in new.manifests if it.value is gains[0].manifest)
        yield first.at(*gains[0].path).warning(
            "permissions-added",
            "the new version has more permissions",
            "Check that each is needed, and name them in the release notes.",
            [gain.text for gain in gains],
        )
