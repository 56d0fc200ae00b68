"""The requests that an operator's webhooks intercept, and what happens when it is down."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.api import grants, installmode
from olmkit.api.rbac import Right
from olmkit.inspection.rights import (
    KUBERNETES,
    OPENSHIFT_GROUPS,
    Place,
    grouped,
    require_few_combinations,
)
from olmkit.lint.discovery import Discovery, Resource
from olmkit.objects import Object, name_of
from olmkit.results import Result

_TYPES = {"ValidatingAdmissionWebhook": "validating", "MutatingAdmissionWebhook": "mutating"}


@dataclass(frozen=True, slots=True)
class Interception(Result):
    JSON_KEYS = "operations apiGroup resource builtIn"

    operations: tuple[str, ...]
    """Empty for a conversion."""
    api_group: str
    resource: str
    built_in: bool
    """Whether it includes one of Kubernetes' or OpenShift's own resources."""
    place: Place

    @property
    def target(self) -> str:
        resource = "*" if self.resource == "*/*" else self.resource
        return grants.describe_target(Right("", self.api_group, resource))

    def includes(self, group: str, resource: str) -> bool:
        """Whether it applies to this entry of another rule. `*` stands for no subresource."""
        parent, slash, subresource = resource.partition("/")
        wider = (f"{parent}/*", f"*/{subresource}") if slash else ("*", f"{parent}/*")
        return self.api_group in (group, "*") and self.resource in (resource, "*/*", *wider)

    def json_extras(self) -> Object:
        return self.place._asdict()


@dataclass(frozen=True, slots=True)
class Webhook(Result):
    JSON_KEYS = "name type failurePolicy objectSelector intercepts"

    name: str
    type: str
    """`validating`, `mutating` or `conversion`."""
    failure_policy: str
    object_selector: str
    intercepts: tuple[Interception, ...]

    @property
    def fails_closed(self) -> bool:
        return self.failure_policy != "Ignore"

    def describe(self, intercepts: Sequence[Interception]) -> str:
        """Such as `CREATE, UPDATE on pods cluster-wide`."""
        phrases = []
        alike = grouped(intercepts, lambda it: (it.operations, it.place))
        for (operations, place), some in alike.items():
            what = "every operation" if "*" in operations else ", ".join(operations)
            targets = ", ".join(dict.fromkeys(it.target for it in some))
            phrases.append(f"{what} on {targets} {place}" if what else targets)
        labels = f", for objects that match {self.object_selector}" if self.object_selector else ""
        return "; ".join(phrases) + labels


def webhooks_of(
    csv: Object, definitions: Sequence[Object], discovery: Discovery, targets: Sequence[str]
) -> Iterator[Webhook]:
    """`definitions` are the bundle's CRDs. OLM limits a webhook to the operator's `targets`."""
    is_global = tuple(targets) == installmode.ALL_NAMESPACES
    watched = Place("cluster") if is_global else Place("namespace", tuple(targets))
    require_few_combinations(rule for it in csvs.webhooks(csv) for rule in it.get("rules", ()))
    for item in csvs.webhooks(csv):
        name = item.get("generateName", "")
        if item.get("type") not in _TYPES:
            yield _conversion(name, item.get("conversionCRDs", ()))
            continue
        found = (it for rule in item.get("rules", ()) for it in _of_rule(rule, discovery, watched))
        selector = grants.describe_selector(item.get("objectSelector", {}))
        policy = item.get("failurePolicy") or "Fail"  # the API server's default
        yield Webhook(name, _TYPES[item["type"]], policy, selector, tuple(dict.fromkeys(found)))
    for crd in definitions:
        if crds.converts(crd) and name_of(crd) not in csvs.converted_crds(csv):
            yield _conversion(name_of(crd), [name_of(crd)])


def _conversion(name: str, converted: Sequence[str]) -> Webhook:
    parts = (crd.partition(".") for crd in converted)
    found = (Interception((), group, it, False, Place("cluster")) for it, _, group in parts)
    return Webhook(name, "conversion", "Fail", "", tuple(found))


def _of_rule(rule: Object, discovery: Discovery, watched: Place) -> Iterator[Interception]:
    """A namespaceSelector never spares a cluster-scoped object, except another Namespace."""
    operations, scope = tuple(rule.get("operations", ())), rule.get("scope") or "*"
    for group, resource in product(rule.get("apiGroups", ()), rule.get("resources", ())):
        known = _matching(discovery, group, resource)
        scopes = {"Namespaced" if it.is_namespaced else "Cluster" for it in known}
        if known and scope not in ("*", *scopes):
            continue
        unselected = any(not it.is_namespaced and it.plural != "namespaces" for it in known)
        is_wide = (scope != "Namespaced" and unselected) if known else scope == "Cluster"
        place = Place("cluster") if is_wide else watched
        is_own = bool(known) and not resource.startswith("*")
        of_openshift = group in OPENSHIFT_GROUPS and not is_own
        built_in = of_openshift or bool(_matching(KUBERNETES, group, resource))
        yield Interception(operations, group, resource, built_in, place)


def _matching(discovery: Discovery, group: str, resource: str) -> list[Resource]:
    plural = resource.partition("/")[0]
    known = discovery.resources
    return [it for it in known if group in ("*", it.group) and plural in ("*", it.plural)]


def beyond(webhooks: Sequence[Webhook], others: Sequence[Webhook]) -> list[Webhook]:
    """What they intercept and no like webhook of another version does, whatever its name."""

    def manner(webhook: Webhook) -> tuple[str, ...]:
        return webhook.type, webhook.failure_policy, webhook.object_selector

    def facts(webhook: Webhook, item: Interception) -> set[object]:
        rest = manner(webhook), replace(item, operations=())
        return {(operation, rest) for operation in item.operations or ("",)}

    known = {fact for other in others for it in other.intercepts for fact in facts(other, it)}
    return _only(webhooks, lambda webhook, item: not facts(webhook, item) <= known)


def wider(webhooks: Sequence[Webhook], others: Sequence[Webhook]) -> list[Webhook]:
    """As `beyond`, but also without what another version intercepts by a broader rule."""

    def is_new(webhook: Webhook, item: Interception) -> bool:
        known = {
            operation
            for other in others
            if other.type == webhook.type and other.fails_closed >= webhook.fails_closed
            if other.object_selector in ("", webhook.object_selector)
            for it in other.intercepts
            if it.includes(item.api_group, item.resource) and it.place.includes(item.place)
            for operation in it.operations
        }
        return "*" not in known and not known.issuperset(item.operations)

    return _only(webhooks, is_new)


def _only(
    webhooks: Sequence[Webhook], keep: Callable[[Webhook, Interception], bool]
) -> list[Webhook]:
    narrowed = (
        replace(one, intercepts=tuple(it for it in one.intercepts if keep(one, it)))
        for one in webhooks
    )
    return [webhook for webhook in narrowed if webhook.intercepts]
