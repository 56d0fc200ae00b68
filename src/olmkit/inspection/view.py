"""The view of one bundle as OLM would install it, or of what it changes for an installed one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.api import grants, installmode, kinds, privileges
from olmkit.api.csv import Api
from olmkit.api.installmode import InstallMode
from olmkit.api.v1 import Olm
from olmkit.bundle.model import Bundle
from olmkit.catalog.render.blobs import properties_of
from olmkit.findings import Finding
from olmkit.inspection import rights, webhooks
from olmkit.inspection.dangers import Danger, dangers
from olmkit.inspection.rights import Permission
from olmkit.inspection.webhooks import Webhook
from olmkit.lint.discovery import Discovery
from olmkit.lint.subject import Options, Subject
from olmkit.objects import Object, annotations_of, dig
from olmkit.resolver.v0.requirements import parse_requirement
from olmkit.results import Result, to_json

_SUGGESTED_NAMESPACE = "operatorframework.io/suggested-namespace"


@dataclass(frozen=True, slots=True)
class ProvidedApi(Result):
    kind: str
    group: str
    versions: tuple[str, ...]
    type: str
    """`CustomResourceDefinition` or `APIService`."""
    scope: str | None = None
    """`Namespaced` or `Cluster`, where a CRD's manifest tells."""


@dataclass(frozen=True, slots=True)
class HostAccess(Result):
    deployment: str
    access: str


@dataclass(frozen=True, slots=True)
class Traits(Result):
    """What an operator brings and may do."""

    JSON_KEYS = "dangers apis dependencies images rights hostAccess webhooks"

    dangers: Sequence[Danger]
    apis: Sequence[ProvidedApi]
    dependencies: Sequence[str]
    images: Sequence[str]
    rights: Sequence[Permission]
    host_access: Sequence[HostAccess]
    webhooks: Sequence[Webhook]


@dataclass(frozen=True, slots=True)
class Inspection(Result):
    JSON_KEYS = (
        "package csv version olm namespace installMode targetNamespaces supportedModes "
        "replaces removed objects findings"
    )

    package: str
    csv: str
    version: str
    olm: Olm
    namespace: str
    install_mode: str
    target_namespaces: Sequence[str]
    """Empty under AllNamespaces."""
    supported_modes: Sequence[str]
    traits: Traits
    """All of them, or with `replaces` only those that the installed version lacks."""
    replaces: str | None
    removed: Traits | None
    """With `replaces`, those that only the installed version has."""
    objects: Sequence[str]
    """The kind and name of each manifest but the CSV and the CRDs, and never its content."""
    findings: Sequence[Finding]
    """Why OLM would not install the bundle in this way."""

    def json_extras(self) -> Object:
        return {"passed": True, **to_json(self.traits)}


def default_namespace(bundle: Bundle) -> str:
    """The namespace to assume where the user has named none."""
    return annotations_of(bundle.csv).get(_SUGGESTED_NAMESPACE) or bundle.package or "default"


def inspect(
    bundle: Bundle,
    namespace: str,
    targets: Sequence[str] | None = None,
    *,
    olm: Olm = "v0",
    installed: Bundle | None = None,
    via: Sequence[Bundle] = (),
) -> Inspection:
    """The bundle in `namespace`, or its difference from the `installed` one.

    `targets` are those of the OperatorGroup, as `api.installmode` gives them. They default to
    those that `olmkit install` would set. OLM v1 always watches all namespaces. `via` are the
    versions that OLM installs in between.
    """
    new = Subject(bundle, Options(olm=olm))
    supported = installmode.supported(new.csv.value)
    if olm == "v1" or not targets:
        mode = "AllNamespaces" if olm == "v1" else installmode.default(installmode.TYPES, supported)
        targets = InstallMode(mode).targets(namespace)
    before = _Facts(Subject(installed, Options(olm=olm)), namespace, targets) if installed else None
    steps: list[_Facts] = []
    for subject in (*(Subject(it, Options(olm=olm)) for it in via), new):
        steps.append(_Facts(subject, namespace, targets, steps[-1] if steps else before))
    after = steps.pop()
    traits = after.beyond(before)
    passing = [
        replace(danger, message=f"{danger.message} (only while {it.name} runs, on the way)")
        for it, step in zip(via, steps, strict=True)
        for lost in [{danger.kind for danger in step.beyond(after).dangers}]
        for danger in step.beyond(before).dangers
        if danger.kind in lost and danger not in traits.dangers
    ]
    return Inspection(
        package=bundle.package,
        csv=bundle.name,
        version=str(bundle.version),
        olm=olm,
        namespace=namespace,
        install_mode=installmode.needed(namespace, targets)[0],
        target_namespaces=list(filter(None, targets)),
        supported_modes=supported,
        traits=replace(traits, dangers=[*traits.dangers, *passing]),
        replaces=installed.name if installed else None,
        removed=replace(before.beyond(after), dangers=()) if before else None,
        objects=sorted(grants.title(node.value) for node in new.extras),
        findings=list(_obstacles(new, namespace, targets)),
    )


class _Facts:
    """One bundle's traits, in the form in which two can be compared."""

    def __init__(
        self,
        subject: Subject,
        namespace: str,
        targets: Sequence[str],
        previous: "_Facts | None" = None,
    ) -> None:
        csv, definitions = subject.csv.value, [crd.value for crd in subject.crds]
        discovery, olm = Discovery(subject.crds), subject.options.olm
        self.discovery = discovery
        self.objects: list[Object] = [node.value for node in subject.manifests]
        if previous and olm == "v0":
            # It leaves in place the roles and bindings that only an earlier bundle ships.
            shipped = set(map(grants.title, self.objects))
            earlier = grants.of_kind(previous.objects, *grants.KINDS)
            self.objects += [obj for obj in earlier if grants.title(obj) not in shipped]
        self.accounts = rights.own_accounts(self.objects, namespace)
        self.rights = rights.held_after_install(self.objects, discovery, namespace, targets, olm)
        self.webhooks = list(webhooks.webhooks_of(csv, definitions, discovery, targets))
        self.apis = _apis(csv, definitions)
        self.dependencies = list(dict.fromkeys(_dependencies(subject)))
        self.images = list(filter(None, dict.fromkeys(_images(subject))))

    def beyond(self, other: "_Facts | None") -> Traits:
        """Those that the other lacks, which are all of them if there is no other."""
        theirs = rights.Holdings([])
        if other:
            theirs = rights.of_other_version(
                self.rights, self.accounts, other.rights, other.accounts
            )
        held = rights.beyond(self.rights, theirs) if other else self.rights
        hooks = webhooks.beyond(self.webhooks, other.webhooks) if other else self.webhooks
        in_pods = privileges.pod_gains(other.objects if other else [], self.objects)
        apis = [api for api in self.apis if not other or api not in other.apis]
        wider = webhooks.wider(hooks, other.webhooks if other else [])
        return Traits(
            dangers(held, theirs, in_pods, wider, {api.group for api in self.apis}, self.discovery),
            [
                replace(self.apis[some[0]], versions=tuple(api.version for api in some))
                for some in rights.grouped(apis, lambda it: (it.group, it.kind)).values()
            ],
            [need for need in self.dependencies if not other or need not in other.dependencies],
            [image for image in self.images if not other or image not in other.images],
            rights.as_permissions(held),
            list(dict.fromkeys(HostAccess(it.deployment, it.text) for it in in_pods)),
            hooks,
        )


def _apis(csv: Object, definitions: Sequence[Object]) -> dict[Api, ProvidedApi]:
    """OLM installs a CRD that the CSV does not mention, too."""
    found: dict[Api, ProvidedApi] = {}
    for kind in (kind for crd in definitions for kind in crds.served_kinds(crd)):
        scope = "Namespaced" if kind.namespaced else "Cluster"
        provided = ProvidedApi(kind.name, kind.group, (), "CustomResourceDefinition", scope)
        found[Api(kind.group, kind.version, kind.name)] = provided
    defined = {(dig(it, "spec", "group"), dig(it, "spec", "names", "kind")) for it in definitions}
    for position, api in enumerate(csvs.apis(csv, "owned")):
        is_crd = position < len(csvs.crds(csv, "owned"))
        if (api.group, api.kind) not in defined:
            type_ = "CustomResourceDefinition" if is_crd else "APIService"
            found[api] = ProvidedApi(api.kind, api.group, (), type_)
    return {
        api: found[api] for api in sorted(found, key=lambda it: (it.group, it.kind, it.version))
    }


def _dependencies(subject: Subject) -> Iterator[str]:
    native = (api.value for api in subject.csv.each("spec", "nativeAPIs"))
    required = [{"type": "olm.gvk.required", "value": value} for value in native]
    for item in (*properties_of(subject.bundle), *required):
        try:
            if requirement := parse_requirement(item.get("type"), item.get("value")):
                yield requirement.plainly()
        except ValueError as error:
            yield f"a requirement that OLM cannot read ({error})"
    if minimum := subject.csv.text("spec", "minKubeVersion"):
        yield f"Kubernetes {minimum} or newer"


def _images(subject: Subject) -> Iterator[str]:
    yield from (image.text() for image in subject.images)
    for variable in (it for container in subject.containers for it in container.each("env")):
        if variable.text("name").startswith("RELATED_IMAGE_"):
            yield variable.text("value")


def _obstacles(subject: Subject, namespace: str, targets: Sequence[str]) -> Iterator[Finding]:
    supported = installmode.supported(subject.csv.value)
    if subject.is_v1:
        yield from (replace(it, severity="warning") for it in subject.bundle.v1_refusals or ())
        return
    if refused := [it.value for it in subject.extras if it.get("kind") not in kinds.SUPPORTED]:
        yield Finding(
            "kind-unsupported",
            "warning",
            f"OLM would not install {subject.bundle.name}, as it has manifests of kinds that a "
            "bundle may not hold. What they would do is not shown",
            evidence=list(map(grants.title, refused)),
            fix="Ask its publisher for a bundle without them.",
        )
    if lacking := " and ".join(installmode.missing(namespace, targets, supported)):
        yield Finding(
            "install-mode-unsupported",
            "warning",
            f"{subject.bundle.name} does not support {lacking}, so OLM would not run it this way",
            evidence=[f"supported modes: {', '.join(supported) or 'none'}"],
            fix="Name a supported mode with --install-mode.",
        )
