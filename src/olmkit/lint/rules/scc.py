"""Whether a security context constraint of OpenShift admits the operator's pods."""

from collections.abc import Iterator, Mapping

from olmkit.api import pods, rbac
from olmkit.api.openshift import Release
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding, abridged
from olmkit.lint.apiserver import scc
from olmkit.lint.apiserver.deployment import pod_of
from olmkit.lint.node import Node, items_of
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.objects import Object

rule = Rules()

_GROUP, _RESOURCE = "security.openshift.io", "securitycontextconstraints"
_REQUIRED = "openshift.io/required-scc"
_HONOURS_REQUIRED = Release(4, 14)
_ROLE_PREFIX = "system:openshift:scc:"


@rule
def a_constraint_admits_each_pod(subject: Subject) -> Findings:
    if release := subject.options.openshift:
        for deployment in subject.deployments:
            yield from _admission(subject, deployment, release)


def with_assigned_user(bundle: Bundle, release: Release) -> set[str]:
    """The Deployments whose pods get an arbitrary user, whichever constraint admits them."""
    subject, known, names = Subject(bundle), scc.built_in(release), set()
    for deployment in subject.deployments:
        account = pods.account(pod_of(deployment).value or {})
        usable = (known.get(name) for name in _usable(subject, account, known, release))
        if all(it and it.get("runAsUser", "type") == "MustRunAsRange" for it in usable):
            names.add(deployment.text("name"))
    return names


def _admission(subject: Subject, deployment: Node, release: Release) -> Findings:
    """OpenShift tries each constraint that the pod's account may use, until one admits the pod."""
    pod, title = pod_of(deployment), f"the pods of Deployment {deployment.text('name')}"
    account = pods.account(pod.value or {})
    shipped = subject.of_kind("SecurityContextConstraints")
    known = scc.built_in(release) | {it.text("metadata", "name"): it for it in shipped}
    # OLM copies the CSV's annotations to the pods, and the pods' own come first.
    required = deployment.at("spec", "template", "metadata", "annotations", _REQUIRED)
    required = required if required.value else subject.annotations.at(_REQUIRED)
    usable = _usable(subject, account, {**known, required.text(): None}, release)
    if (name := required.text()) and release >= _HONOURS_REQUIRED:
        if name not in usable:
            message = f"{title} require the constraint {name}, which {account} may not use"
            yield required.error("scc-rejected", message, f"To allow it, {_grant(account, name)}")
            return
        usable = [name]
    tried = {name: known[name] for name in usable if name in known}
    if any(_admits(pod, constraint) for constraint in tried.values()):
        return
    # A constraint that this release lacks, such as restricted-v2 on 4.10, will not be created.
    if custom := [name for name in usable if name not in {*known, *scc.BUILT_IN_NAMES}]:
        yield pod.warning(
            "scc-missing",
            f"{title} need the constraint {' or '.join(custom)}, which is neither in OpenShift "
            f"{release} nor in the bundle",
            "Tell users to create it before they install, or use one of OpenShift's own.",
        )
    elif not tried:
        message = f"{title} require the constraint {usable[0]}, which OpenShift {release} lacks"
        yield required.error("scc-rejected", message, f"Change {_REQUIRED}, or remove it.")
    else:
        yield _refusal(pod, title, tried, release)


def _admits(pod: Node, constraint: Node) -> bool:
    """In every namespace, whatever ids it owns."""
    return not any(scc.validate(pod, constraint, namespace_ids=range(0)))


def _refusal(pod: Node, title: str, tried: dict[str, Node], release: Release) -> Finding:
    refused = {name: list(scc.validate(pod, constraint)) for name, constraint in tried.items()}
    closest = min(refused, key=lambda name: len(refused[name]))
    fitting = next(name for name, it in scc.built_in(release).items() if _admits(pod, it))
    remedy = "Remove what is refused, since OpenShift chooses the user and group itself. "
    remedy += f"If the pods need it, {_grant(pods.account(pod.value), fitting)}"
    if not refused[closest]:
        node, what = next(scc.validate(pod, tried[closest], namespace_ids=range(0)))
        message = f"{closest} allows {what} only in a namespace that happens to own that id"
        return node.warning("scc-rejected", f"{title} may be refused: {message}", remedy)
    reasons = {name: ", ".join(dict.fromkeys(it for _, it in refused[name])) for name in refused}
    others = [name for name in refused if name not in (closest, "restricted-v3")]
    return refused[closest][0][0].error(
        "scc-rejected",
        f"OpenShift {release} refuses {title}: {closest} does not allow {reasons[closest]}",
        remedy,
        abridged(f"{name} does not allow {reasons[name]}" for name in others),
    )


def _grant(account: str, name: str) -> str:
    return (
        f"give ServiceAccount {account} the verb `use` on {_RESOURCE} of {_GROUP}, with "
        f"`resourceNames: [{name}]`, in the CSV's permissions."
    )


def _usable(
    subject: Subject, account: str, constraints: Mapping[str, Node | None], release: Release
) -> list[str]:
    """Which of the constraints the account may use, and any others that its rules name."""
    rules = list(_rules_of(subject, account))
    named = (name for item in rules for name in item.get("resourceNames") or ())
    usable = scc.open_to_all(release)
    for name in dict.fromkeys((*constraints, *named)):
        constraint = constraints.get(name)
        listed = constraint.texts("users") + constraint.texts("groups") if constraint else []
        if any(_includes(it, account) for it in listed) or rbac.covers(rules, _use(name)):
            usable.append(name)
    return [name for name in dict.fromkeys(usable) if name not in ("", "*")]


def _use(*names: str) -> Object:
    rule = {"apiGroups": [_GROUP], "resources": [_RESOURCE], "verbs": ["use"]}
    return rule | {"resourceNames": list(names)}


def _rules_of(subject: Subject, account: str) -> Iterator[Object]:
    """The rules on constraints, from the CSV and the bindings. A namespaced one is enough."""
    holders = [
        it for it in subject.permissions if (it.get("serviceAccountName") or "default") == account
    ]
    for binding in subject.bindings:
        if any(_is_subject(it, account) for it in binding.each("subjects")):
            kind, name = binding.text("roleRef", "kind"), binding.text("roleRef", "name")
            if role := subject.named(kind, name):
                holders.append(role)
            elif name == "cluster-admin":
                yield _use()
            elif name.startswith(_ROLE_PREFIX):
                yield _use(name.removeprefix(_ROLE_PREFIX))
    for item in items_of(holders, "rules"):
        if rbac.covers([item.value | {"resourceNames": []}], _use()):
            yield item.value


def _is_subject(item: Node, account: str) -> bool:
    name = item.text("name")
    return name == account if item.get("kind") == "ServiceAccount" else _includes(name, account)


def _includes(user_or_group: str, account: str) -> bool:
    """In some namespace, since the bundle does not decide where it is installed."""
    if user_or_group.startswith("system:serviceaccount:"):
        return user_or_group.endswith(f":{account}")
    return user_or_group.startswith(("system:serviceaccounts", "system:authenticated"))
