"""Whether the new CRDs can replace the old ones while resources exist."""

from collections.abc import Iterator

from olmkit.api import crd_schema, crd_upgrade
from olmkit.checks.apiserver import crd as server
from olmkit.checks.apiserver import resources
from olmkit.checks.node import Node, abridged
from olmkit.checks.rules.examples import api_of, examples
from olmkit.checks.subject import PairRules, Subject
from olmkit.checks.upgrade.schemas import Change, changes
from olmkit.findings import Finding, Severity
from olmkit.objects import Object, name_of

rule = PairRules()

_NEW_VERSION = "Keep the schema as permissive as it was, or put the change in a new API version."


@rule
def crds_remain(old: Subject, new: Subject) -> Iterator[Finding]:
    before, after = _by_name(old), _by_name(new)
    owned = new.csv.at("spec", "customresourcedefinitions", "owned")
    if removed := [name for name in before if name not in after]:
        message = "the new version no longer has these CRDs; they and their resources stay behind"
        yield owned.warning("crd-removed", message, "Tell users what to do with them.", removed)
    if added := [name for name in after if name not in before]:
        yield owned.finding("crd-added", "info", "the new version adds CRDs", "", added)


@rule
def scope_and_kind_stay(old: Subject, new: Subject) -> Iterator[Finding]:
    for before, after in _pairs(old, new):
        for path, default in ((("spec", "scope"), "Namespaced"), (("spec", "names", "kind"), "")):
            was, node = before.get(*path) or default, after.at(*path)
            if (node.value or default) != was:
                message = f"{node.where} changes from {was} to {node.value}, but is immutable"
                yield node.error("crd-upgrade-unsafe", message, "Use a CRD of another name.")


@rule
def versions_remain(old: Subject, new: Subject) -> Iterator[Finding]:
    for before, after in _pairs(old, new):
        node, name = after.at("spec", "versions"), name_of(after.value)
        # A file's status says nothing about any cluster.
        stored = crd_upgrade.dropped_versions(before.value | {"status": {}}, after.value)
        remedy = "Keep it, with `served: false` if need be, until its objects are migrated."
        kept = crd_upgrade.versions(after.value)
        for version, was in crd_upgrade.versions(before.value).items():
            if version in stored:
                message = f"{name} drops version {version}, in which its objects are stored"
                yield node.error("crd-upgrade-unsafe", message, remedy)
            elif version not in kept:
                message = f"{name} drops version {version}; OLM refuses where it was ever stored"
                yield node.warning("crd-upgrade-unsafe", message, remedy)
            elif was.get("served") and not kept[version].get("served"):
                message = f"{name} no longer serves version {version}"
                yield node.warning("crd-version-unserved", message, "Tell its users to move.")


@rule
def old_resources_fit_the_new_schemas(old: Subject, new: Subject) -> Iterator[Finding]:
    samples = examples(old)
    for before, after in _pairs(old, new):
        # OLM trusts a conversion webhook to mend the resources, and only warns.
        converts = after.get("spec", "conversion", "strategy") == "Webhook"
        certain: Severity = "warning" if converts else "error"
        for kind in crd_upgrade.kinds_to_check(before.value, after.value):
            group, _, version = kind.api_version.rpartition("/")
            was, schema = _schema(before, version).value or {}, _schema(after, version)
            label = f"{name_of(after.value)} {version}"
            own = [sample for sample in samples if api_of(sample) == (group, version, kind.name)]
            found = list(changes(was, schema, prunes=server.prunes(after)))
            if rejected := _rejected(own, was, schema.value or {}):
                message = f"the new schema of {label} rejects the old version's own examples"
                node = next((change.node for change in found if not change.is_removal), schema)
                yield node.finding("crd-upgrade-unsafe", certain, message, _NEW_VERSION, rejected)
            yield from _schema_findings(found, label, certain)


def _schema_findings(found: list[Change], label: str, certain: Severity) -> Iterator[Finding]:
    if stricter := sorted((c for c in found if not c.is_removal), key=lambda c: not c.is_certain):
        first = stricter[0]
        reach = "every existing resource" if first.is_certain else "resources that the old allowed"
        yield first.node.finding(
            "crd-upgrade-unsafe",
            certain if first.is_certain else "warning",
            f"the new schema of {label} rejects {reach}",
            _NEW_VERSION,
            abridged([change.text for change in stricter]),
        )
    if removed := [change for change in found if change.is_removal]:
        yield removed[0].node.warning(
            "crd-field-removed",
            f"the new schema of {label} lacks fields, whose stored values are then lost",
            "Keep the fields until no resource uses them.",
            abridged([change.text for change in removed]),
        )


def _rejected(samples: list[Object], old: Object, new: Object) -> list[str]:
    """What OLM would hold against the examples, had they been created under the old schema."""
    admitted = [resources.admit(sample, old, is_resource=True) for sample in samples]
    stored = [admission.stored for admission in admitted if not admission.faults]
    if not stored or old == new:
        return []
    check = crd_schema.checker(new)
    return [f"{name_of(resource)}: {fault}" for resource in stored for fault in check(resource)]


def _schema(crd: Node, version: str) -> Node:
    own = (item for item in crd.each("spec", "versions") if item.get("name") == version)
    holder = next((item.at("schema") for item in own if item.get("schema")), None)
    return (holder or crd.at("spec", "validation")).at("openAPIV3Schema")


def _by_name(subject: Subject) -> dict[str, Node]:
    return {name_of(crd.value): crd for crd in subject.crds}


def _pairs(old: Subject, new: Subject) -> list[tuple[Node, Node]]:
    after = _by_name(new)
    return [(crd, after[name]) for name, crd in _by_name(old).items() if name in after]
