"""The rights that a version of an operator gains over another: by RBAC, or in its pods."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from olmkit.api import csv as csvs
from olmkit.api import kinds, pods, rbac
from olmkit.api.pods import FieldPath, items
from olmkit.objects import Object, dig, labels_of, name_of, selects

_OPERATOR = "the operator"
_STRATEGY = ("spec", "install", "spec")
_ALL_RESOURCES = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
_CLUSTER_ADMIN = [_ALL_RESOURCES, {"nonResourceURLs": ["*"], "verbs": ["*"]}]
_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")


@dataclass(frozen=True, slots=True)
class Gain:
    text: str
    manifest: Object
    """The one of the new version's objects that grants it, at `path`."""
    path: FieldPath


class _Scope(IntEnum):
    """Each includes those before it."""

    OWN_NAMESPACE = 0
    TARGET_NAMESPACES = 1
    CLUSTER = 2


@dataclass(frozen=True, slots=True)
class _Grant:
    """A rule, or a role whose rules the bundle does not show."""

    holder: str
    scope: _Scope
    manifest: Object
    path: FieldPath
    rule: Object | None = None
    role: str = ""


def gains(old: Sequence[Object], new: Sequence[Object], modes: Collection[str]) -> list[Gain]:
    """Compare the objects of two bundles. `old` is empty for a first install.

    `modes` are the install modes in question. They decide how far a CSV's `permissions` reach.
    """
    return [*_rbac_gains(old, new, modes), *_pod_gains(old, new)]


def _rbac_gains(
    old: Sequence[Object], new: Sequence[Object], modes: Collection[str]
) -> Iterator[Gain]:
    known = {_title(role) for role in _of_kind(old, "Role", "ClusterRole")}
    # A role that is new and unbound gives nobody anything. An older one may have been bound since.
    unbound = known - {_title_of_ref(binding) for binding in _bindings(new)}
    before = list(_grants(old, modes, unbound))
    reported: set[str] = set()
    for grant in _grants(new, modes, unbound):
        held = [it for it in before if it.holder == grant.holder and it.scope >= grant.scope]
        for text in _added_rights(grant, held, _describe_scope(grant.scope, modes)):
            if text not in reported:
                reported.add(text)
                yield Gain(text, grant.manifest, grant.path)


def _added_rights(grant: _Grant, held: Sequence[_Grant], where: str) -> Iterator[str]:
    """Sentences for what the grant adds to those held."""
    rules = [it.rule for it in held if it.rule]
    if any(it.role == "ClusterRole cluster-admin" for it in held):
        rules += _CLUSTER_ADMIN
    if grant.rule is None:
        if all(it.role != grant.role for it in held) and not rbac.covers(rules, _ALL_RESOURCES):
            yield f"{grant.holder} is now bound to {grant.role} {where}"
        return
    verbs: dict[str, list[str]] = {}
    for right in rbac.uncovered(rules, grant.rule):
        verbs.setdefault(_describe_target(right), []).append(right.verb)
    source = "" if kinds.CSV.name == grant.manifest["kind"] else f", by {_title(grant.manifest)}"
    for target, some in verbs.items():
        action = "do anything to" if "*" in some else ", ".join(sorted(set(some)))
        yield f"{grant.holder} may now {action} {target} {where}{source}"


def _grants(
    objects: Sequence[Object], modes: Collection[str], unbound: Collection[str]
) -> Iterator[_Grant]:
    """All the operator's accounts count as one, so that renaming an account is no new right."""
    scope_of_mode = {"AllNamespaces": _Scope.CLUSTER, "OwnNamespace": _Scope.OWN_NAMESPACE}
    scopes = {scope_of_mode.get(mode, _Scope.TARGET_NAMESPACES) for mode in modes}
    watched = scopes.pop() if len(scopes) == 1 else _Scope.TARGET_NAMESPACES
    for csv in _of_kind(objects, kinds.CSV.name):
        for field, scope in (("permissions", watched), ("clusterPermissions", _Scope.CLUSTER)):
            for path, item in items(csv, *_STRATEGY, field):
                for at, rule in items(item, "rules", at=path):
                    yield _Grant(_OPERATOR, scope, csv, at, rule)
    roles = {_title(role): role for role in _of_kind(objects, "Role", "ClusterRole")}
    accounts = _accounts(objects) | {pods.account(pod) for *_, pod in _pods(objects)}
    for binding in _bindings(objects):
        title = _title_of_ref(binding)
        for holder in dict.fromkeys(_holder(it, accounts) for _, it in items(binding, "subjects")):
            if title in roles:
                yield from _role_grants(holder, _scope_of(binding), roles[title], objects)
            else:
                yield _Grant(holder, _scope_of(binding), binding, ("roleRef",), role=title)
    for title, role in roles.items():
        holders = [f"whoever is bound to {title}"] if title in unbound else []
        for key, value in labels_of(role).items() if role["kind"] == "ClusterRole" else ():
            if (parent := key.partition("aggregate-to-")[2]) and str(value).lower() == "true":
                holders.append(f"whoever is bound to the aggregated ClusterRole {parent}")
        for holder in holders:
            yield from _role_grants(holder, _scope_of(role), role, objects)


def _role_grants(
    holder: str, scope: _Scope, role: Object, objects: Sequence[Object]
) -> Iterator[_Grant]:
    """Kubernetes replaces the rules of an aggregated role with those of the roles it selects."""
    selectors = list(items(role, "aggregationRule", "clusterRoleSelectors"))
    for path, selector in selectors:
        terms = [f"{k}={v}" for k, v in sorted((selector.get("matchLabels") or {}).items())]
        for _, term in items(selector, "matchExpressions"):
            terms.append(f"{term.get('key')} {term.get('operator')} {term.get('values') or ''}")
        selected = f" that matches {', '.join(terms).strip()}" if terms else ""
        yield _Grant(holder, scope, role, path, role=f"every ClusterRole{selected}")
    parts = [
        other
        for other in _of_kind(objects, "ClusterRole")
        if other is not role and any(selects(it, labels_of(other)) for _, it in selectors)
    ]
    for part in parts if selectors else [role]:
        yield from (_Grant(holder, scope, part, *found) for found in items(part, "rules"))


def _holder(subject: Object, accounts: Collection[str]) -> str:
    kind, name = subject.get("kind"), subject.get("name")
    if kind != "ServiceAccount":
        return f"{kind} {name}"
    if name in accounts:
        return _OPERATOR
    return f"{kind} {'/'.join(filter(None, (subject.get('namespace'), name)))}"


def _accounts(objects: Sequence[Object]) -> set[str]:
    """The ServiceAccounts that OLM creates for the bundle."""
    named = (name for csv in _of_kind(objects, kinds.CSV.name) for name in csvs.accounts(csv))
    return {*map(name_of, _of_kind(objects, "ServiceAccount")), *named}


def _describe_scope(scope: _Scope, modes: Collection[str]) -> str:
    if scope == _Scope.TARGET_NAMESPACES:
        widest = " (cluster-wide under AllNamespaces)" if "AllNamespaces" in modes else ""
        return f"in its namespaces{widest}"
    return "cluster-wide" if scope == _Scope.CLUSTER else "in its namespace"


def _describe_target(right: rbac.Right) -> str:
    if right.url is not None:
        return f"the URL {right.url}"
    resource, slash, subresource = right.resource.partition("/")
    if right.resource == "*":
        group = {"*": "", "": " of the core group"}.get(right.group, f" of {right.group}")
        text = f"every resource{group}"
    else:
        text = ".".join(filter(None, (resource, right.group))) + slash + subresource
    return text if right.name is None else f"{text} named {right.name}"


def _pod_gains(old: Sequence[Object], new: Sequence[Object]) -> Iterator[Gain]:
    """All pods count as one, so that renaming a Deployment or a container is no new right."""
    held = {text for text, *_ in _pod_privileges(old, with_defaults=True)}
    held |= {text.replace(" to write", " to read") for text in held}
    # Kubernetes' defaults are a gain only where the old version had turned them off.
    for text, csv, path in _pod_privileges(new, with_defaults=any(_pods(old))):
        if text not in held:
            held.add(text)
            yield Gain(f"a pod now {text}", csv, path)


def _pod_privileges(
    objects: Sequence[Object], *, with_defaults: bool
) -> Iterator[tuple[str, Object, FieldPath]]:
    """What the Pod Security Standards restrict, and the use of somebody else's account."""
    accounts = _accounts(objects)
    for csv, path, pod in _pods(objects):
        found = list(_of_pod(pod))
        if (account := pods.account(pod)) not in (*accounts, "default"):
            text = f"runs as ServiceAccount {account}, which the bundle does not create"
            found.append((text, ("serviceAccountName",)))
        for at, container in pods.containers(pod):
            context = (pod.get("securityContext") or {}) | (container.get("securityContext") or {})
            texts = [*_of_context(context), *(_by_default(context) if with_defaults else ())]
            found += ((text, (*at, "securityContext")) for text in texts)
        yield from ((text, csv, (*path, *at)) for text, at in found)


def _of_pod(pod: Object) -> Iterator[tuple[str, FieldPath]]:
    yield from ((f"uses {field}", (field,)) for field in _HOST_NAMESPACES if pod.get(field))
    containers = list(pods.containers(pod))
    mounts = [mount for _, it in containers for _, mount in items(it, "volumeMounts")]
    writable = {mount.get("name") for mount in mounts if not mount.get("readOnly")}
    for path, volume in items(pod, "volumes"):
        if host := dig(volume, "hostPath", "path"):
            access = "write" if volume.get("name") in writable else "read"
            yield f"has the hostPath {host} to {access}", path
    for path, sysctl in items(pod, "securityContext", "sysctls"):
        yield f"sets the sysctl {sysctl.get('name')}", path
    for at, container in containers:
        for path, port in items(container, "ports"):
            if port.get("hostPort"):
                yield f"listens on the hostPort {port['hostPort']}", (*at, *path)


def _of_context(context: Object) -> Iterator[str]:
    """`context` is a container's security context, over its pod's."""
    if context.get("privileged"):
        yield "runs a privileged container"
    for capability in dig(context, "capabilities", "add", default=()):
        yield f"adds the capability {str(capability).upper().removeprefix('CAP_')}"
    if context.get("runAsUser") == 0:
        yield "runs as root"
    if context.get("procMount") == "Unmasked":
        yield "has an unmasked /proc"
    for field in ("seccompProfile", "appArmorProfile"):
        if dig(context, field, "type") == "Unconfined":
            yield f"has an Unconfined {field}"
    for field in ("type", "user", "role"):
        if value := dig(context, "seLinuxOptions", field):
            yield f"has the SELinux {field} {value}"
    if dig(context, "windowsOptions", "hostProcess"):
        yield "runs a hostProcess container"


def _by_default(context: Object) -> Iterator[str]:
    """What a container may do unless its security context says otherwise."""
    if context.get("allowPrivilegeEscalation") is not False:
        yield "allows privilege escalation"
    if not (context.get("runAsNonRoot") or context.get("runAsUser")):
        yield "may run as root"
    if "ALL" not in (str(it).upper() for it in dig(context, "capabilities", "drop", default=())):
        yield "keeps the default capabilities"


def _pods(objects: Sequence[Object]) -> Iterator[tuple[Object, FieldPath, Object]]:
    for csv in _of_kind(objects, kinds.CSV.name):
        for path, item in items(csv, *_STRATEGY, "deployments"):
            within = "spec", "template", "spec"
            yield csv, (*path, *within), dig(item, *within, default={})


def _bindings(objects: Sequence[Object]) -> list[Object]:
    return _of_kind(objects, "RoleBinding", "ClusterRoleBinding")


def _scope_of(obj: Object) -> _Scope:
    return _Scope.CLUSTER if obj["kind"].startswith("Cluster") else _Scope.OWN_NAMESPACE


def _title(obj: Object) -> str:
    return f"{obj['kind']} {name_of(obj)}"


def _title_of_ref(binding: Object) -> str:
    return f"{dig(binding, 'roleRef', 'kind')} {dig(binding, 'roleRef', 'name')}"


def _of_kind(objects: Sequence[Object], *names: str) -> list[Object]:
    """OLM goes by the kind alone, whatever group a manifest names."""
    return [obj for obj in objects if obj.get("kind") in names]
