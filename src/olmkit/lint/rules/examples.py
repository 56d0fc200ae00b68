"""The sample resources in the CSV's `alm-examples` annotation."""

import json
from collections.abc import Iterator

from olmkit.api import crd as crds
from olmkit.api import keys
from olmkit.api.csv import Api, apis
from olmkit.findings import Finding, abridged
from olmkit.lint.apiserver import crd as server
from olmkit.lint.apiserver.schema import admit
from olmkit.lint.node import Node
from olmkit.lint.rules.crds import defined_apis
from olmkit.lint.subject import Rules, Subject
from olmkit.objects import Object, dig, name_of
from olmkit.yamlio import limits

rule = Rules()


def annotation(subject: Subject) -> Node:
    current, old = map(subject.annotations.at, (keys.EXAMPLES, keys.LEGACY_EXAMPLES))
    return old if current.value is None and old.value is not None else current


def examples(subject: Subject) -> list[Object]:
    """The sample resources, or an empty list if the annotation is malformed."""
    try:
        return _parse(annotation(subject).text())
    except ValueError:
        return []


def _parse(text: str) -> list[Object]:
    try:
        items = json.loads(text or "[]")
    except RecursionError:
        raise ValueError(limits.TOO_DEEP) from None
    if limits.too_deep(items):
        raise ValueError(limits.TOO_DEEP)
    if not isinstance(items, list | None):
        raise ValueError("it must be in square brackets")
    for number, item in enumerate(items or (), 1):
        if not isinstance(dig(item, "kind"), str) or not item["kind"]:
            raise ValueError(f"item {number} has no kind")
    return items or []


@rule
def examples_match_the_owned_apis(subject: Subject) -> Iterator[Finding]:
    node, owned = annotation(subject), apis(subject.csv.value, "owned")
    try:
        shown = dict.fromkeys(map(Api.of, _parse(node.text())))
    except ValueError as error:
        message = f"{node.key} is not a JSON list of resources: {error}"
        yield node.error("examples-invalid", message, "Correct the JSON.")
        return
    for api in shown:
        if api not in owned:
            message = f"{node.key} has an example of {api}, which the CSV does not own"
            remedy = "Correct the example's apiVersion and kind, or remove it."
            yield node.error("example-not-owned", message, remedy)
    # One example of a kind is enough, in whichever version.
    kinds = {(api.group, api.kind) for api in shown}
    if lacking := dict.fromkeys(api.kind for api in owned if (api.group, api.kind) not in kinds):
        message = f"{node.key} has no example of {', '.join(lacking)}"
        remedy = "Add an example of each kind. Consoles offer it to users as a template."
        yield node.warning("example-missing", message, remedy)


@rule
def one_annotation_holds_the_examples(subject: Subject) -> Iterator[Finding]:
    old = subject.annotations.at(keys.LEGACY_EXAMPLES)
    if old.value is not None and annotation(subject).key != old.key:
        message = "olm.examples is ignored, because alm-examples is present"
        yield old.warning("examples-invalid", message, "Remove olm.examples.")


@rule
def examples_fit_their_schemas(subject: Subject) -> Iterator[Finding]:
    by_api = {api: crd for crd in subject.crds for api in defined_apis(crd)}
    for example in examples(subject):
        api = Api.of(example)
        if not (crd := by_api.get(api)):
            continue
        schema = crds.schema_of(crd.value, api.version)
        # The API server ignores the status of a new resource, and most CRDs ask it to.
        created = {key: value for key, value in example.items() if key != "status"}
        _, faults, pruned = admit(created, schema, is_resource=True)
        faults += [f"{field}: not in the schema" for field in pruned if server.prunes(crd)]
        if faults and schema:
            yield annotation(subject).warning(
                "example-mismatch",
                f"the example {api.kind} {name_of(example)!r} does not fit its CRD's schema",
                "Correct the example or the schema.",
                abridged(faults),
            )
