"""Whether the new CRDs can replace the old ones while resources exist."""

from collections.abc import Iterator

from olmkit.api import crd as crds
from olmkit.api.crd import compatibility, validation
from olmkit.api.csv import Api
from olmkit.findings import Finding, abridged
from olmkit.lint.apiserver.schema import admit
from olmkit.lint.node import Node
from olmkit.lint.rules.examples import examples
from olmkit.lint.subject import PairRules, Subject
from olmkit.objects import Object, name_of

rule = PairRules()


@rule
def crds_remain(old: Subject, new: Subject) -> Iterator[Finding]:
    before, after = _by_name(old), _by_name(new)
    owned = new.csv.at("spec", "customresourcedefinitions", "owned")
    if removed := [name for name in before if name not in after]:
        message = "the new version drops these CRDs; OLM leaves them and their resources in place"
        yield owned.warning("crd-removed", message, "Tell users what to do with them.", removed)
    if added := [name for name in after if name not in before]:
        yield owned.finding("crd-added", "info", "the new version adds CRDs", "", added)


@rule
def scope_and_kind_stay(old: Subject, new: Subject) -> Iterator[Finding]:
    for before, after in _pairs(old, new):
        for change in compatibility.immutable_changes(before.value, after.value):
            remedy = "Undo the change, or define a new CRD with another name."
            yield after.at(*change.path).error("crd-upgrade-unsafe", change.text, remedy)


@rule
def versions_remain(old: Subject, new: Subject) -> Iterator[Finding]:
    for before, after in _pairs(old, new):
        node, name = after.at("spec", "versions"), name_of(after.value)
        # A file's status says nothing about any cluster.
        stored = compatibility.dropped_versions(before.value | {"status": {}}, after.value)
        remedy = (
            "Keep the version, with `served: false` if need be, until its objects are migrated."
        )
        kept = crds.versions(after.value)
        for version, was in crds.versions(before.value).items():
            if version in stored:
                message = f"{name} drops version {version}, in which its objects are stored"
                yield node.error("crd-upgrade-unsafe", message, remedy)
            elif version not in kept:
                message = f"{name} drops version {version}, which OLM rejects if it was ever stored"
                yield node.warning("crd-upgrade-unsafe", message, remedy)
            elif was.get("served") and not kept[version].get("served"):
                message = f"{name} no longer serves version {version}"
                advice = "Tell users to move their manifests and clients to a served version."
                yield node.warning("crd-version-unserved", message, advice)


@rule
def old_resources_fit_the_new_schemas(old: Subject, new: Subject) -> Iterator[Finding]:
    """An error needs proof that real resources break. Any other tightening is a warning."""
    samples = examples(old)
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
def fields_remain(old: Subject, new: Subject) -> Iterator[Finding]:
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


def _by_name(subject: Subject) -> dict[str, Node]:
    return {name_of(crd.value): crd for crd in subject.crds}


def _pairs(old: Subject, new: Subject) -> list[tuple[Node, Node]]:
    after = _by_name(new)
    return [(crd, after[name]) for name, crd in _by_name(old).items() if name in after]
