"""Checks that run before anything is written, so that no command stops halfway."""

from collections.abc import Iterable, Iterator, Sequence

from olmkit import tasks
from olmkit.api.crd.compatibility import dropped_versions
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, FindingId
from olmkit.findings.remedy import Step
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, Ref, dig
from olmkit.olm.install.plan import Change
from olmkit.olm.installation import Installation
from olmkit.olm.release import Release
from olmkit.semver import Version

Permission = tuple[str, Kind, str]
"""A verb, a kind and a namespace."""

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_EVERYTHING: Permission = ("*", Kind("*/*", "*", "*"), "")
_AUTHENTICATION_READER = "extension-apiserver-authentication-reader"


def refuse_platform(installation: Installation) -> None:
    if installation.provider == "platform":
        raise _refusal(
            "olm-platform-owned",
            "this cluster's OLM is part of OpenShift, which installs and upgrades it",
            ["Use it as it is. To see its health:", installation.generation.command("olm status")],
            about=Ref.to("Namespace", installation.namespace),
        )


def built_in(installation: Installation, what: str) -> OlmkitError:
    generation = installation.generation
    mark = Ref.to("Namespace", installation.namespace)
    return _refusal(
        "olm-built-in",
        f"this cluster has olmkit's built-in OLM, which {what}",
        [
            "For upstream OLM, start a sandbox with --bare. Or stop the engine, and remove it:",
            generation.command("olm uninstall"),
        ],
        about=Ref.to("OLMConfig", "cluster") if generation.name == "v0" else mark,
    )


def refuse_other_namespace(installation: Installation, release: Release, asked: str | None) -> None:
    if asked and asked != release.namespace:
        raise InputError(f"the manifests put OLM in namespace {release.namespace}, not in {asked}")
    if installation.owned and installation.namespace != release.namespace:
        raise OlmkitError(
            f"OLM is in namespace {installation.namespace}, "
            f"but the manifests would put another in {release.namespace}"
        )


def version_mismatch(installation: Installation, expected: Version | None) -> Finding | None:
    others = [version for version in installation.versions if version != expected]
    if not expected or not others:
        return None
    flags = ["--allow-downgrade"] if others[-1] > expected else []
    return Finding(
        "olm-version-mismatch",
        "error",
        f"the cluster has OLM v{others[-1]}, not v{expected}",
        fix=[
            "To replace it:",
            installation.generation.command("olm upgrade", "--version", f"v{expected}", *flags),
            f"To go on with it, name that release in place of v{expected}: --version v{others[-1]}",
        ],
    )


def refuse_downgrade(installation: Installation, release: Release) -> None:
    if installation.versions and (newest := installation.versions[-1]) > release.version:
        raise _refusal(
            "olm-downgrade",
            f"v{release.version} is older than the cluster's OLM, v{newest}",
            "Pass --allow-downgrade. Fields that the older CRDs lack will be lost.",
        )


async def check_changes(
    client: Client, installation: Installation, changes: Sequence[Change]
) -> None:
    needs = _needs([Change("create", installation.generation.record), *changes])
    await require_permissions(client, needs, to="install OLM")
    if unsafe := list(_unsafe_crds(changes)):
        raise OlmkitError("the release would make stored objects unreadable", findings=unsafe)
    has_packageserver = installation.generation.name == "v0"
    if has_packageserver and not await client.get(
        kinds.ROLE, _AUTHENTICATION_READER, "kube-system"
    ):
        raise _refusal(
            "rbac-disabled",
            "RBAC seems to be off, and packageserver cannot start without this Role",
            "Turn RBAC on: `microk8s enable rbac`, or add it to the API server's "
            "--authorization-mode.",
            about=Ref.to("Role", _AUTHENTICATION_READER, "kube-system"),
        )


def dropped_settings(changes: Sequence[Change]) -> Iterator[Finding]:
    """A repair goes on with a warning, since the setting may be why the workload does not run."""
    for change in changes:
        if change.dropped:
            yield Finding(
                "olm-setting-dropped",
                "warning" if change.is_repair else "error",
                "it has settings that differ from the release's, and that olmkit cannot keep",
                change.item.ref,
                evidence=change.dropped,
                fix="Put them in a copy of the release, and pass that with --manifests. "
                "Or do without them: --ignore olm-setting-dropped",
            )


async def require_permissions(client: Client, needs: Iterable[Permission], *, to: str) -> None:
    if await _allowed(client, _EVERYTHING):
        return
    needs = list(dict.fromkeys(needs))
    answers = await tasks.gather(*(_allowed(client, need) for need in needs))
    lacking = [
        f"may not {verb} {kind.resource}" + (f" in {namespace}" if namespace else "")
        for (verb, kind, namespace), allowed in zip(needs, answers, strict=True)
        if not allowed
    ]
    if lacking:
        raise OlmkitError.of(permission_denied(to, lacking))


def permission_denied(to: str, evidence: Sequence[str]) -> Finding:
    return Finding(
        "olm-permission-denied",
        "error",
        f"this user lacks the permissions to {to}",
        evidence=evidence,
        fix="Use a context whose user is a cluster-admin.",
    )


async def _allowed(client: Client, need: Permission) -> bool:
    verb, kind, namespace = need
    asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace}
    review = await client.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": asked}})
    return bool(dig(review, "status", "allowed"))


def _needs(changes: Sequence[Change]) -> Iterator[Permission]:
    verbs = {"create": ("create", "patch"), "update": ("patch",), "delete": ("delete",)}
    for change in changes:
        kind, namespace = change.item.kind, change.item.namespace
        yield from ((verb, kind, namespace) for verb in verbs[change.action])
        # OLM's role allows everything, and granting more than one has takes a right of its own.
        if kind == kinds.CLUSTER_ROLE:
            yield "escalate", kind, ""
        elif kind == kinds.CLUSTER_ROLE_BINDING:
            yield "bind", kinds.CLUSTER_ROLE, ""


def _unsafe_crds(changes: Sequence[Change]) -> Iterator[Finding]:
    for change in changes:
        if change.item.kind == kinds.CRD and change.live and change.wanted:
            for version in dropped_versions(change.live, change.wanted):
                yield Finding(
                    "crd-upgrade-unsafe",
                    "error",
                    f"the release drops version {version}, in which objects may still be stored",
                    change.item.ref,
                    fix="Rewrite those objects in a version that the release has, "
                    f"then remove {version} from the CRD's status.storedVersions.",
                )


def _refusal(
    id_: FindingId, message: str, remedy: Sequence[Step], *, about: Ref | None = None
) -> OlmkitError:
    return OlmkitError.of(Finding(id_, "error", message, about, fix=remedy))
