"""The rights that a version of an operator gains over another: by RBAC, or in its pods."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, TypeVar

from olmkit.api import grants, kinds, pods, rbac
from olmkit.api.grants import Grant, Scope
from olmkit.api.pods import FieldPath, items
from olmkit.objects import Object, annotations_of, dig

T = TypeVar("T")
PodRisk = Literal["privileged", "host-access", "other-account"]

_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
# What the baseline Pod Security Standard allows.
_USUAL_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_USUAL_SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t")


@dataclass(frozen=True, slots=True)
class Gain:
    text: str
    manifest: Object
    """The one of the new version's objects that grants it, at `path`."""
    path: FieldPath


class PodPrivilege(NamedTuple):
    text: str
    """What the pod does, such as `uses hostNetwork`."""
    risk: PodRisk | None
    """Set if it weakens the wall between the pod and its node, or borrows rights."""
    deployment: str
    csv: Object
    path: FieldPath


def gains(old: Sequence[Object], new: Sequence[Object], modes: Collection[str]) -> list[Gain]:
    """Compare the objects of two bundles. `old` is empty for a first install.

    `modes` are the install modes in question. They decide how far a CSV's `permissions` reach.
    """
    in_pods = (Gain(f"a pod now {it.text}", it.csv, it.path) for it in pod_gains(old, new))
    first: dict[str, Gain] = {}
    for gain in (*_rbac_gains(old, new, modes), *in_pods):
        first.setdefault(gain.text, gain)
    return list(first.values())


def _rbac_gains(
    old: Sequence[Object], new: Sequence[Object], modes: Collection[str]
) -> Iterator[Gain]:
    # A role that is new and unbound gives nobody anything. An older one may have been bound since.
    unbound = grants.roles(old).keys() - set(map(grants.role_of, grants.bindings(new)))
    before = list(_by_holder(old, modes, unbound))
    for holder, grant in _by_holder(new, modes, unbound):
        held = [it for whose, it in before if whose == holder and it.scope >= grant.scope]
        for text in _added_rights(grant, held, _describe_scope(grant.scope, modes)):
            yield Gain(f"{holder} {text}", grant.manifest, grant.path)


def _by_holder(
    objects: Sequence[Object], modes: Collection[str], unbound: Collection[str]
) -> Iterator[tuple[str, Grant]]:
    """All the operator's accounts count as one, so that renaming an account is no new right."""
    accounts = grants.own_accounts(objects)
    for grant in grants.declared(objects, modes, unbound):
        is_own = grant.subject.kind == "ServiceAccount" and grant.subject.name in accounts
        yield "the operator" if is_own else str(grant.subject), grant


def _added_rights(grant: Grant, held: Sequence[Grant], where: str) -> Iterator[str]:
    """What the grant adds to those held, as sentences without their subject."""
    rules = [it.rule for it in held if it.rule]
    rules += (rule for it in held for rule in grants.DEFAULT_ROLES.get(it.role, ()))
    if grant.rule is None:
        if all(it.role != grant.role for it in held) and not rbac.covers(rules, grants.EVERYTHING):
            yield f"is now bound to {grant.role} {where}"
        return
    verbs: dict[str, list[str]] = {}
    for right in rbac.uncovered(rules, grant.rule):
        verbs.setdefault(grants.describe_target(right), []).append(right.verb)
    is_in_csv = grant.manifest["kind"] == kinds.CSV.name
    source = "" if is_in_csv else f", by {grants.title(grant.manifest)}"
    for target, some in verbs.items():
        action = "do anything to" if "*" in some else ", ".join(sorted(set(some)))
        yield f"may now {action} {target} {where}{source}"


def _describe_scope(scope: Scope, modes: Collection[str]) -> str:
    if scope == Scope.TARGET_NAMESPACES:
        widest = " (cluster-wide under AllNamespaces)" if "AllNamespaces" in modes else ""
        return f"in its namespaces{widest}"
    return "cluster-wide" if scope == Scope.CLUSTER else "in its namespace"


def renamed(old: Sequence[T], new: Sequence[T], distance: Callable[[T, T], float]) -> dict[T, T]:
    """The old name for each name that only `new` has. Each is used once, the nearest first."""
    gone, come = [it for it in old if it not in new], [it for it in new if it not in old]
    found: dict[T, T] = {}
    for before, after in sorted(product(gone, come), key=lambda pair: distance(*pair)):
        if after not in found and before not in found.values():
            found[after] = before
    return found


def pod_gains(old: Sequence[Object], new: Sequence[Object]) -> list[PodPrivilege]:
    """A Deployment that takes the place of one with another name has what that one had."""
    before, after = ([name for _, name, *_ in grants.pod_specs(side)] for side in (old, new))
    had = list(_pod_privileges(old, with_defaults=True))
    had += [it._replace(text=it.text.replace(" to write", " to read")) for it in had]
    # Kubernetes' defaults are a gain only where the old version had turned them off.
    has = list(_pod_privileges(new, with_defaults=bool(before)))

    def risks(privileges: Sequence[PodPrivilege], deployment: str) -> set[str]:
        return {it.text for it in privileges if it.risk and it.deployment == deployment}

    was = renamed(before, after, lambda one, other: len(risks(had, one) ^ risks(has, other)))
    held = {name: risks(had, was.get(name, name)) for name in after}
    usual = {it.text for it in had}  # one without a risk is no gain if any old pod had it
    return [it for it in has if it.text not in (held[it.deployment] if it.risk else usual)]


def _pod_privileges(objects: Sequence[Object], *, with_defaults: bool) -> Iterator[PodPrivilege]:
    """What the Pod Security Standards restrict, and the use of somebody else's account."""
    accounts = grants.created_accounts(objects)
    for csv, deployment, path, pod in grants.pod_specs(objects):
        found: list[tuple[str, PodRisk | None, FieldPath]] = []
        found += ((text, "host-access", at) for text, at in _of_host(pod))
        for at, sysctl in items(pod, "securityContext", "sysctls"):
            is_safe = re.fullmatch(pods.SAFE_SYSCTLS, name := str(sysctl.get("name")))
            found.append((f"sets the sysctl {name}", None if is_safe else "privileged", at))
        # OLM copies the CSV's annotations to its pods.
        for key, value in (annotations_of(csv) | annotations_of(_template(csv, path))).items():
            if str(key).startswith(_APPARMOR) and value == "unconfined":
                found.append(("has an Unconfined appArmorProfile", "privileged", ()))
        if (account := pods.account(pod)) not in (*accounts, "default"):
            text = f"runs as ServiceAccount {account}, which the bundle does not create"
            found.append((text, "other-account", ("serviceAccountName",)))
        for at, container in pods.containers(pod):
            context = (pod.get("securityContext") or {}) | (container.get("securityContext") or {})
            where = (*at, "securityContext")
            for text, is_risky in _of_context(context):
                found.append((text, "privileged" if is_risky else None, where))
            found += ((text, None, where) for text in _by_default(context) if with_defaults)
        for text, risk, at in found:
            yield PodPrivilege(text, risk, deployment, csv, (*path, *at))


def _template(csv: Object, pod: FieldPath) -> Object:
    """The pod template around the spec at this path."""
    deployments = items(csv, "spec", "install", "spec", "deployments")
    deployment = next(item for path, item in deployments if path == pod[: len(path)])
    template: Object = dig(deployment, "spec", "template", default={})
    return template


def _of_host(pod: Object) -> Iterator[tuple[str, FieldPath]]:
    yield from ((f"uses {field}", (field,)) for field in _HOST_NAMESPACES if pod.get(field))
    containers = list(pods.containers(pod))
    mounts = [mount for _, it in containers for _, mount in items(it, "volumeMounts")]
    writable = {mount.get("name") for mount in mounts if not mount.get("readOnly")}
    for path, volume in items(pod, "volumes"):
        if host := dig(volume, "hostPath", "path"):
            access = "write" if volume.get("name") in writable else "read"
            yield f"has the hostPath {host} to {access}", path
    for at, container in containers:
        for path, port in items(container, "ports"):
            if port.get("hostPort"):
                yield f"listens on the hostPort {port['hostPort']}", (*at, *path)


def _of_context(context: Object) -> Iterator[tuple[str, bool]]:
    """Each privilege, and whether the baseline Pod Security Standard forbids it.

    `context` is a container's security context, over its pod's.
    """
    if context.get("privileged"):
        yield "runs a privileged container", True
    for capability in dig(context, "capabilities", "add", default=()):
        name = str(capability).upper().removeprefix("CAP_")
        yield f"adds the capability {name}", name not in _USUAL_CAPABILITIES
    if context.get("runAsUser") == 0:
        yield "runs as root", False
    if context.get("procMount") == "Unmasked":
        yield "has an unmasked /proc", True
    for field in ("seccompProfile", "appArmorProfile"):
        if dig(context, field, "type") == "Unconfined":
            yield f"has an Unconfined {field}", True
    for field in ("type", "user", "role"):
        if value := dig(context, "seLinuxOptions", field):
            yield f"has the SELinux {field} {value}", value not in _USUAL_SELINUX_TYPES
    if dig(context, "windowsOptions", "hostProcess"):
        yield "runs a hostProcess container", True


def _by_default(context: Object) -> Iterator[str]:
    """What a container may do unless its security context says otherwise."""
    if context.get("allowPrivilegeEscalation") is not False:
        yield "allows privilege escalation"
    if not (context.get("runAsNonRoot") or context.get("runAsUser")):
        yield "may run as root"
    if "ALL" not in (str(it).upper() for it in dig(context, "capabilities", "drop", default=())):
        yield "keeps the default capabilities"
