"""What a release of OLM v1 needs from a cluster. It is checked before anything is written."""

from collections.abc import Iterator, Sequence

from olmkit import tasks
from olmkit.api import csv, v1
from olmkit.findings import Finding, abridged
from olmkit.findings.remedy import Comment, Step, command, disabled, kubectl
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    ref,
)
from olmkit.olm.install.plan import Change

_CERT_MANAGER_MANIFEST = (
    "https://github.com/cert-manager/cert-manager/releases/download/v1.18.2/cert-manager.yaml"
)
_NAME = "app.kubernetes.io/name"
# The value of that label on each of cert-manager's Deployments, and the Deployment's usual name.
_PARTS = {
    "cert-manager": "cert-manager",
    "cainjector": "cert-manager-cainjector",
    "webhook": "cert-manager-webhook",
}
_RESOURCE_NAMESPACE = "--cluster-resource-namespace="
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


async def find_cert_manager(client: Client) -> dict[str, Object]:
    """Its CRD for Certificates and its Deployments, by their usual names, in any namespace."""
    crd = await client.get(kinds.CRD, v1.CERTIFICATE.resource)
    labelled, named = await tasks.gather(
        client.list(kinds.DEPLOYMENT, labels=f"{_NAME} in ({','.join(_PARTS)})"),
        client.list(kinds.DEPLOYMENT, v1.CERT_MANAGER),
    )
    # Many programs have a Deployment that is labelled `webhook`.
    homes = {namespace_of(it) for it in labelled if labels_of(it)[_NAME] != "webhook"}
    found = {_PARTS[labels_of(it)[_NAME]]: it for it in labelled if namespace_of(it) in homes}
    found |= {name_of(it): it for it in named if name_of(it) in _PARTS.values()}
    found |= {v1.CERTIFICATE.resource: crd} if crd else {}
    return {name: obj for name, obj in found.items() if not is_terminating(obj)}


def missing_cert_manager(found: dict[str, Object]) -> Iterator[Finding]:
    """Its CRDs alone are not enough, since an uninstall of cert-manager often leaves them."""
    needed = {v1.CERTIFICATE.resource: "CRD"} | dict.fromkeys(_PARTS.values(), "Deployment")
    if missing := [
        f"{kind} {name} is missing" for name, kind in needed.items() if name not in found
    ]:
        state = "only part of it" if found else "none"
        yield Finding(
            "cert-manager-unavailable",
            "error",
            f"OLM v1 gets its certificates from cert-manager, and this cluster has {state}",
            evidence=missing,
            fix=[
                Comment("Install cert-manager, then run this command again:"),
                command("kubectl", "apply", "-f", _CERT_MANAGER_MANIFEST),
            ],
        )


async def check(
    client: Client, changes: Sequence[Change], cert_manager: dict[str, Object]
) -> list[Finding]:
    nodes = await client.list(kinds.NODE, metadata_only=True)
    return [
        *_unreadable_authority(changes, cert_manager.get(_PARTS["cert-manager"])),
        *_without_node(changes, nodes),
        *_lost_features(changes),
    ]


def _unreadable_authority(
    changes: Sequence[Change], controller: Object | None
) -> Iterator[Finding]:
    """A ClusterIssuer reads its key from one namespace, which is usually cert-manager's own."""
    if controller is None:
        return
    words = (word for it in csv.containers(controller) for word in it.get("args") or ())
    given = [it.partition("=")[2] for it in words if it.startswith(_RESOURCE_NAMESPACE)]
    home = given[-1] if given and not given[-1].startswith("$(") else namespace_of(controller)
    for change in changes:
        if dig(change.wanted, "spec", "isCA") and change.item.namespace != home:
            yield Finding(
                "cert-manager-unavailable",
                "error",
                f"the release keeps its certificate authority in namespace "
                f"{change.item.namespace}, but cert-manager reads authorities from {home}",
                ref(controller),
                fix=f"In a copy of the release, replace the namespace {change.item.namespace} "
                f"with {home}, also in the webhook's annotation. Pass that copy with --manifests.",
            )


def _without_node(changes: Sequence[Change], nodes: Sequence[Object]) -> Iterator[Finding]:
    """Managed clusters hide their control plane, and k3s gives the label the value `true`."""
    selectors = {
        change.item.ref: selector
        for change in changes
        if (selector := dig(change.wanted, "spec", "template", "spec", "nodeSelector"))
        if _CONTROL_PLANE in selector
        if all(labels_of(node).get(_CONTROL_PLANE) != selector[_CONTROL_PLANE] for node in nodes)
    }
    if not selectors:
        return
    label = f"{_CONTROL_PLANE}={next(iter(selectors.values()))[_CONTROL_PLANE]}"
    values = ((node, labels_of(node).get(_CONTROL_PLANE)) for node in nodes)
    fix: list[Step] = [
        Comment(f"Remove {_CONTROL_PLANE} from nodeSelector in a copy of the release."),
        Comment("Pass that copy with --manifests. Or label a node, if nothing else reads that:"),
        disabled(kubectl("label", kinds.NODE.new("NODE"), label, "--overwrite")),
    ]
    yield Finding(
        "olm-no-control-plane-node",
        "error",
        f"OLM v1's pods run only on nodes labelled {label}"
        f"{'' if label[-1] != '=' else ' (an empty value)'}, and this cluster has none",
        next(iter(selectors)),
        abridged(
            (
                f"{ref(node)} " + ("lacks the label" if value is None else f"has it as {value!r}")
                for node, value in values
            ),
            5,
        ),
        fix,
    )


def _lost_features(changes: Sequence[Change]) -> Iterator[Finding]:
    for change in changes:
        if change.item.name == v1.CLUSTER_EXTENSION.resource and change.live and change.wanted:
            before, after = (
                annotations_of(crd).get(f"{v1.GROUP}/generator")
                for crd in (change.live, change.wanted)
            )
            if before == "experimental" and after != before:
                yield Finding(
                    "olm-setting-dropped",
                    "error",
                    "the cluster has the experimental feature set, and the release does not, "
                    "so ClusterExtensions would lose fields such as spec.config",
                    change.item.ref,
                    fix="Save the release's operator-controller-experimental.yaml in a folder as "
                    "operator-controller.yaml, and pass that folder with --manifests.",
                )
