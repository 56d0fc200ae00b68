"""The fields that choose a pod's node: tolerations, affinities and topology spread."""

from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node, items_of

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def validate(pod: Node) -> FieldErrors:
    yield from names.labels(pod.at("nodeSelector"))
    for toleration in pod.each("tolerations"):
        yield from _toleration(toleration)
    for affinity in pod.each("affinity"):
        for preference in affinity.each(_PREFERRED):
            yield from names.between(preference.at("weight"), 1, 100, optional=False)
        yield from (_of_nodes if affinity.key == "nodeAffinity" else _of_pods)(affinity)
    yield from _spread(pod.each("topologySpreadConstraints"))


def _toleration(item: Node) -> FieldErrors:
    operator, effect = item.at("operator"), item.at("effect")
    yield from names.KEY.check(item.at("key"), optional=True)
    yield from names.one_of(operator, ("Equal", "Exists", "Lt", "Gt"))
    yield from names.one_of(effect, ("NoSchedule", "PreferNoSchedule", "NoExecute"))
    yield from names.LABEL_VALUE.check(item.at("value"), optional=True)
    if operator.value != "Exists" and not item.get("key"):
        yield operator, "must be Exists when there is no key"
    if operator.value == "Exists" and item.get("value"):
        yield item.at("value"), "must be empty when the operator is Exists"
    if item.get("tolerationSeconds") is not None and effect.value != "NoExecute":
        yield effect, "must be NoExecute when tolerationSeconds is given"


def _of_nodes(affinity: Node) -> FieldErrors:
    required = affinity.at(_REQUIRED, "nodeSelectorTerms")
    if affinity.get(_REQUIRED) is not None:
        yield from names.required(required)
    terms = required.each() + [item.at("preference") for item in affinity.each(_PREFERRED)]
    for item in items_of(terms, "matchExpressions"):
        if item.get("operator") not in ("Gt", "Lt"):
            yield from names.requirement(item)
        elif len(item.each("values")) != 1:
            yield item.at("values"), "must have one item with Gt and Lt"
    for value in items_of(items_of(required.each(), "matchExpressions"), "values"):
        yield from names.LABEL_VALUE.check(value, optional=True)
    for item in items_of(terms, "matchFields"):
        yield from names.one_of(item.at("key"), ("metadata.name",), optional=False)
        yield from names.one_of(item.at("operator"), ("In", "NotIn"), optional=False)
        if len(item.each("values")) != 1:
            yield item.at("values"), "must have one item"


def _of_pods(affinity: Node) -> FieldErrors:
    preferred = [item.at("podAffinityTerm") for item in affinity.each(_PREFERRED)]
    for term in affinity.each(_REQUIRED) + preferred:
        yield from names.KEY.check(term.at("topologyKey"))
        yield from names.selector(term.at("labelSelector"))
        yield from names.selector(term.at("namespaceSelector"))
        for namespace in term.each("namespaces"):
            yield from names.LABEL.check(namespace)


def _spread(constraints: list[Node]) -> FieldErrors:
    seen = set()
    for item in constraints:
        action = item.at("whenUnsatisfiable")
        yield from names.between(item.at("maxSkew"), 1, optional=False)
        yield from names.required(item.at("topologyKey"))
        yield from names.one_of(action, ("DoNotSchedule", "ScheduleAnyway"), optional=False)
        yield from names.selector(item.at("labelSelector"))
        yield from names.between(item.at("minDomains"), 1)
        if item.get("minDomains") and action.value != "DoNotSchedule":
            yield item.at("minDomains"), "needs whenUnsatisfiable: DoNotSchedule"
        for key in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            yield from names.one_of(item.at(key), ("Honor", "Ignore"))
        if (pair := (item.text("topologyKey"), action.text())) in seen:
            yield item, "repeats the topologyKey and whenUnsatisfiable of another constraint"
        seen.add(pair)
