"""Objects that Argo CD or Flux manage. The next sync undoes a change that is not in Git."""

from collections.abc import Callable, Sequence

from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.findings.remedy import Command, Comment, Step, disabled
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    group_of,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
)

TRACKING_ID = "argocd.argoproj.io/tracking-id"
_INSTANCE = "app.kubernetes.io/instance"
_ARGO_MANAGERS = ("argocd-controller", "argocd-application-controller")
# The prefix of each controller's labels, its field manager, and the kind that it reconciles.
_FLUX = (
    ("kustomize.toolkit.fluxcd.io", "kustomize-controller", "Kustomization"),
    ("helm.toolkit.fluxcd.io", "helm-controller", "HelmRelease"),
)
_DECLARED = (olm.SUBSCRIPTION, olm.OPERATOR_GROUP, olm.CATALOG_SOURCE, *v1.KINDS)


def manager_of(obj: Object) -> str:
    """What syncs the object from Git, such as `Argo CD application shop`, or an empty string."""
    labels = labels_of(obj)
    managers = {it.get("manager") for it in dig(obj, "metadata", "managedFields", default=())}
    # Controllers copy labels and annotations from an object to what they make for it.
    is_generated = bool(owners_of(obj) or v1.owner(obj) or keys.OWNER in labels)
    application, _, tracked = annotations_of(obj).get(TRACKING_ID, "").partition(":")
    if application and _is_tracked(obj, tracked):
        return f"Argo CD application {application}"
    for prefix, manager, kind in _FLUX:
        if (name := labels.get(f"{prefix}/name")) and (manager in managers or not is_generated):
            home = labels.get(f"{prefix}/namespace")
            return f"Flux {kind} {home}/{name}" if home else f"Flux {kind} {name}"
        if manager in managers:
            return f"a Flux {kind}"
    application = labels.get("argocd.argoproj.io/instance", "")
    if not managers.isdisjoint(_ARGO_MANAGERS):
        application = application or labels.get(_INSTANCE, "")
        return f"Argo CD application {application}" if application else "an Argo CD application"
    # Before 3.0, Argo CD's only mark is this label. Helm and most operators' manifests set it too,
    # but they also say what manages the object.
    if (
        any(kind.matches(obj) for kind in _DECLARED)
        and "app.kubernetes.io/managed-by" not in labels
    ):
        application = application or labels.get(_INSTANCE, "")
    return f"Argo CD application {application}" if application and not is_generated else ""


def through_git(
    steps: Sequence[Step], find: Callable[[Object], Object] = lambda obj: obj
) -> list[Step]:
    """The steps, with each change to a managed object replaced by what to change in Git.

    `find` gives the cluster's object for one that has only its name. The remedy's other writes
    depend on such a change, so they become comments.
    """
    result: list[Step] = []
    must_wait = False
    for step in steps:
        write = step.write if isinstance(step, Command) else None
        manager = manager_of(find(write.obj)) if write else ""
        if not isinstance(step, Command) or not write or not manager:
            result.append(step)
            continue
        name = "/".join(filter(None, (namespace_of(write.obj), name_of(write.obj))))
        fact = f"{write.obj['kind']} {name} is managed by {manager}"
        if write.in_git is None:
            result += [Comment(f"{fact}. This resets only its status, which is not in Git:"), step]
        elif write.in_git:
            result.append(Comment(f"{fact}, so make the change in Git: {write.in_git}."))
            must_wait |= not step.is_disabled
        else:
            result.append(Comment(f"{fact}, so leave it. OLM looks at it again by itself."))
    if must_wait and any(map(_writes, result)):
        result = [disabled(it) if isinstance(it, Command) and _writes(it) else it for it in result]
        result.append(Comment("Run the commented commands only after that change has synced."))
    return result


def _writes(step: Step) -> bool:
    return isinstance(step, Command) and step.write is not None and not step.is_disabled


def _is_tracked(obj: Object, tracked: str) -> bool:
    """Argo CD names the object in its annotation, so that a copy of the annotation is no claim."""
    kind, _, place = tracked.partition(":")
    namespace, _, name = place.partition("/")
    own = f"{group_of(obj.get('apiVersion', ''))}/{obj['kind']}", name_of(obj)
    return not place or ((kind, name) == own and namespace_of(obj) in ("", namespace))
