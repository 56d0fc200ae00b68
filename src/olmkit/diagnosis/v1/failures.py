"""What the conditions of a ClusterExtension or a ClusterCatalog say has gone wrong.

OLM v1 reports nearly every error as `Progressing=True` with the reason `Retrying`, even one that
no retry can fix. Only the message tells them apart, and this is the one place that reads it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from olmkit.api import v1
from olmkit.diagnosis import audience, refusals, remedies
from olmkit.diagnosis.cause import quote
from olmkit.diagnosis.operators import Operator
from olmkit.findings import Finding, FindingId
from olmkit.findings.remedy import (
    Advice,
    Comment,
    PublisherFix,
    Step,
    ask_publisher,
    command,
    disabled,
    kubectl,
    patch,
)
from olmkit.kube import kinds
from olmkit.objects import Object, condition, dig, is_terminating, name_of, ref


@dataclass(frozen=True, slots=True)
class Failure:
    id: FindingId
    permanent: bool
    """Whether it lasts until someone changes something. Otherwise a retry may get past it."""
    message: str
    """OLM's own words."""
    summary: str
    """A whole sentence."""
    remedy: Sequence[Step]
    culprit: Object | None = None
    """The other object that the message blames, with only its kind, name and namespace."""

    def finding(self, obj: Object) -> Finding:
        evidence = [quote(obj, self.message)]
        operator = Operator.of_extension(obj) if v1.CLUSTER_EXTENSION.matches(obj) else None
        remedy = audience.fitted(self.remedy, obj, operator)
        return Finding(self.id, "error", self.summary, ref(obj), evidence, remedy)


_PERMANENT, _PASSING = True, False
_PULL = (
    r"source catalog content: |error (creating image source|copying image|getting manifest"
    r"|reading image|getting layer blob|parsing image reference)"
)
_NO_IMAGE = r"(manifest|name).unknown|not found|\b404\b|no such image|parsing image reference"
_BUILT_IN_REGISTRY_FAULTS = {
    "speaks plain HTTP": "plain-http",
    "is not trusted": "certificate",
    "wants credentials": "credentials",
}
_BUSY = (
    r"connection (refused|reset)|deadline exceeded|timeout|timed out|unexpected EOF|no space left"
    r"|too ?many ?requests|\b(429|50[0-4]) [A-Z]|cannot reach|no such host|unreachable"
)
_EXISTS = (
    r"(\w+) '([^']+)' already exists in namespace '([^']*)' and cannot be managed"
    r'|(\w+) "([^"]+)" in namespace "([^"]*)" exists and cannot be imported'
)
_NO_NAMESPACE = r'namespaces? "([^"]+)" not found|in namespace (\S+) because it is being terminated'
_NO_KIND = r'no matches for kind "([^"]*)" in version "([^"]*)"'
_INVALID_BUNDLE = (
    r"error parsing objects in|subdirectories are not allowed|no ClusterServiceVersion found"
    r"|(open|stat) (metadata/annotations\.yaml|manifests)|error converting YAML|unmarshal"
    r"|cluster service (version|definition) |bundle contains |package name is empty"
    r"|custom resource definition '|cannot (convert|restore)|unrecognized type|unsupported bundle"
    r"|error getting resolved bundle version|quantities must match"
)

# The first match wins. A CRD check quotes schemas, which can hold any words, so it comes first.
_PATTERNS: tuple[tuple[FindingId, bool, str], ...] = (
    ("crd-upgrade-unsafe", _PERMANENT, r"validating upgrade for CRD|unhandled changes found"),
    ("catalog-not-serving", _PASSING, r'from catalog "|cache for catalog "|is not being served'),
    ("catalog-priority-tie", _PERMANENT, r"in multiple catalogs with the same priority"),
    ("no-upgrade-edge", _PERMANENT, r'error upgrading from .{1,400}?" matching version'),
    ("no-matching-bundle", _PERMANENT, r"no bundles found for package"),
    ("dependency-unsupported", _PERMANENT, r"has a dependency declared via property"),
    ("api-service-unsupported", _PERMANENT, r"apiServiceDefini?tions are not supported"),
    ("webhooks-unsupported", _PERMANENT, r"webhookDefinitions are not supported"),
    (
        "install-mode-unsupported",
        _PERMANENT,
        r"does not support AllNamespaces|must support at least one of|do not support target",
    ),
    ("kind-unsupported", _PERMANENT, r"unsupported resource"),
    (
        "extension-invalid",
        _PERMANENT,
        r"catalog selector is invalid|invalid catalog selector|desired version range"
        r"|invalid release name|invalid (ClusterExtension configuration|deploymentConfig)",
    ),
    ("catalog-not-file-based", _PERMANENT, r"catalog image is missing the required label"),
    ("catalog-invalid", _PERMANENT, r"error storing fbc: (?!.{0,300}?no space left)"),
    ("image-pull-failed", _PASSING, _PULL),
    ("bundle-invalid", _PERMANENT, r"^error updating status: "),
    ("release-interrupted", _PERMANENT, r"another operation \(install/upgrade/rollback\) is in"),
    ("object-already-exists", _PERMANENT, _EXISTS),
    ("extension-namespace-missing", _PERMANENT, _NO_NAMESPACE),
    ("cert-manager-unavailable", _PERMANENT, r'no matches for kind "\w+" in version "cert-manager'),
    ("cert-manager-unavailable", _PASSING, r'failed calling webhook "webhook\.cert-manager\.io"'),
    ("crd-rejected", _PERMANENT, r'no matches for kind "CustomResourceDefinition"'),
    ("bundle-api-missing", _PERMANENT, r"resource mapping not found|no matches for kind"),
    (
        "installer-forbidden",
        _PERMANENT,
        r'is forbidden: (user "|cannot set blockOwner)|pre-authorization failed'
        r'|service ?account "[^"]+" not found',
    ),
    ("extension-failed", _PASSING, r"failed calling webhook|has been modified|is being deleted"),
    ("immutable-selector", _PERMANENT, r"spec\.selector: Invalid value.{0,2000}?is immutable"),
    ("crd-upgrade-unsafe", _PERMANENT, r"status\.storedVersions\["),
    ("crd-rejected", _PERMANENT, r"CustomResourceDefinition\S* \S+ is invalid"),
    (
        "extension-object-refused",
        _PERMANENT,
        r" is invalid: |is forbidden: |denied (the )?request|cannot be handled as"
        r"|error validating data|request entity too large|resourceVersion should not be set",
    ),
    ("webhook-rejected", _PERMANENT, r"""webhooks? (of type '|["'\[])"""),
    ("bundle-invalid", _PERMANENT, _INVALID_BUNDLE),
)

# For the causes that lie in a bundle: what is wrong with it, and what its author can do.
_BUNDLE_FAULTS: dict[FindingId, tuple[str, str]] = {
    "dependency-unsupported": ("declares a dependency", "declares none"),
    "api-service-unsupported": ("owns an APIService", "owns none"),
    "install-mode-unsupported": ("lacks the install mode AllNamespaces", "supports it"),
    "kind-unsupported": ("holds a kind that OLM does not install", "lacks that manifest"),
    "webhook-rejected": ("has a webhook that OLM v1 does not allow", "corrects the webhook"),
    "crd-rejected": ("has a CRD that the API server does not accept", "corrects the CRD"),
    "immutable-selector": ("changes a Deployment's selector", "keeps the selector"),
    "bundle-invalid": ("is malformed", "corrects what the evidence names"),
}


def failure_of(obj: Object, olm_namespace: str = v1.NAMESPACE) -> Failure | None:
    """Why OLM's last attempt failed. It is None if it did not, or if the spec has changed since."""
    progress = condition(obj, v1.PROGRESSING)
    reason, message = progress.get("reason"), str(progress.get("message") or "")
    is_final = progress.get("status") == "False" and reason != v1.SUCCEEDED
    if not (reason == v1.RETRYING or is_final) or not is_observed(obj) or is_terminating(obj):
        return None
    if (installed := condition(obj, v1.INSTALLED)).get("status") == "Unknown":
        cause = str(installed.get("message") or "")
        message = message if cause in message else f"{message}: {cause}"
    id_, permanent = _classify(obj, message)
    summary, remedy, culprit = _explain(id_, obj, message, permanent=permanent)
    if id_ == "release-interrupted":
        remedy = _forget_attempt(obj, olm_namespace)
    return Failure(id_, permanent or is_final, message, summary, remedy, culprit)


def is_observed(obj: Object) -> bool:
    """Whether the conditions are about the object's present spec."""
    progress, generation = condition(obj, v1.PROGRESSING), dig(obj, "metadata", "generation")
    return bool(progress) and progress.get("observedGeneration", generation) == generation


def _classify(obj: Object, message: str) -> tuple[FindingId, bool]:
    for id_, permanent, pattern in _PATTERNS:
        if not re.search(pattern, message, re.IGNORECASE):
            continue
        if id_ != "image-pull-failed":
            return id_, permanent
        if re.search(_BUSY, message, re.IGNORECASE):
            return id_, _PASSING
        if _registry_fault(message):
            return "registry-access", _PERMANENT
        return id_, bool(re.search(_NO_IMAGE, message, re.IGNORECASE))
    is_catalog = v1.CLUSTER_CATALOG.matches(obj)
    return "catalog-not-serving" if is_catalog else "extension-failed", _PASSING


def _explain(
    id_: FindingId, obj: Object, message: str, *, permanent: bool
) -> tuple[str, list[Step], Object | None]:
    """The summary, the remedy and the culprit.

    No remedy deletes the extension, since that deletes its CRDs and all their resources.
    """
    package = v1.package(obj)
    found = _groups(r'(?:resolved|validating) bundle "([^"]+)"', message)
    bundle = f"Bundle {found[0]}" if found else f"The bundle of {package}"
    if id_ in _BUNDLE_FAULTS:
        fault, fix = _BUNDLE_FAULTS[id_]
        wanted = f"a bundle that {fix}"
        steps = [ask_publisher(f"Publish or choose {wanted}.", wanted), *_pin(obj)]
        return f"{bundle} {fault}, so OLM v1 cannot apply it.", steps, None
    if id_ in ("image-pull-failed", "registry-access", "catalog-not-file-based", "catalog-invalid"):
        return *_explain_image(id_, obj, message, bundle, permanent=permanent), None
    if id_ in ("no-upgrade-edge", "no-matching-bundle", "catalog-priority-tie"):
        return *_explain_resolution(id_, obj, message), None
    if id_ == "object-already-exists":
        return _explain_existing(obj, *_groups(_EXISTS, message))
    return _explain_other(id_, obj, message, bundle, permanent=permanent)


def _explain_other(
    id_: FindingId, obj: Object, message: str, bundle: str, *, permanent: bool
) -> tuple[str, list[Step], Object | None]:
    name = name_of(obj)
    steps: list[Step]
    match id_:
        case "crd-upgrade-unsafe":
            steps = [
                refusals.publish("a bundle whose CRDs accept all that the installed ones do"),
                Comment("This command lists each change that OLM v1 refuses:"),
                command("olmkit bundle diff", "--olm", "v1", "OLD", "NEW"),
                *_pin(obj),
            ]
            return f"{bundle} changes a CRD in a way that OLM v1 refuses.", steps, None
        case "catalog-not-serving" if found := _groups(r'catalog "([^"]+)"', message):
            catalog = v1.CLUSTER_CATALOG.new(found[0])
            steps = [
                Comment("If this lasts, the catalog's conditions or catalogd's log say why:"),
                kubectl("describe", catalog),
            ]
            return f"{name} cannot be resolved until catalog {found[0]} is served.", steps, catalog
        case "webhooks-unsupported":
            advice = Advice("Upgrade OLM v1 to v1.6.0 or later, with a provider of certificates.")
            return f"{bundle} has webhooks, which this OLM v1 does not install.", [advice], None
        case "extension-invalid":
            steps = [Advice("Correct what the evidence names."), kubectl("edit", obj)]
            return f"OLM v1 cannot use the name or the spec of {name}.", steps, None
        case "release-interrupted":
            return f"operator-controller was stopped while it applied {name}.", [], None
        case "extension-namespace-missing":
            namespace = kinds.NAMESPACE.new(_groups(_NO_NAMESPACE, message)[0])
            state = "is being deleted" if "being terminated" in message else "does not exist"
            steps = [command("kubectl", "create", "namespace", name_of(namespace))]
            return f"Namespace {name_of(namespace)} of {name} {state}.", steps, namespace
        case "cert-manager-unavailable":
            state = "is not installed" if permanent else "does not answer"
            steps = [
                Advice("Install or repair cert-manager, which issues the webhooks' certificates."),
                command("kubectl", "-n", "cert-manager", "get", "pods"),
            ]
            return f"{bundle} needs cert-manager, which {state}.", steps, None
        case "bundle-api-missing":
            what = " of ".join(_groups(_NO_KIND, message)) or "a kind"
            advice = PublisherFix(
                "Install what provides that API, or publish the bundle without it.",
                "Install what provides that API, or ask the publisher for a bundle without it.",
            )
            return f"{bundle} holds {what}, which the cluster does not serve.", [advice], None
        case "installer-forbidden":
            where = ("-n", v1.install_namespace(obj))
            steps = [
                Advice("Grant the account what the evidence names."),
                Comment("Before OLM v1.11.0, this command prints the account that a bundle needs:"),
                command("olmkit bundle render", "BUNDLE", *where, "--installer-rbac"),
            ]
            return f"The account that installs {name} is missing, or lacks a right.", steps, None
        case "extension-object-refused":
            advice = PublisherFix(
                "Correct the bundle, or the quota or policy that the evidence names.",
                "If the evidence names a quota or a policy, change that. Otherwise report this to "
                "the publisher.",
            )
            return f"{bundle} has an object that the cluster refuses.", [advice, *_pin(obj)], None
    steps = [Advice("If this lasts, fix the error in the evidence."), kubectl("describe", obj)]
    return f"OLM v1's last attempt at {name} failed.", steps, None


def _explain_image(
    id_: FindingId, obj: Object, message: str, bundle: str, *, permanent: bool
) -> tuple[str, list[Step]]:
    image = dig(obj, "spec", "source", "image", "ref")
    puller = "catalogd" if image else "operator-controller"
    what = f"the catalog image {image}" if image else f"the image of {_uncapitalized(bundle)}"
    other = patch(obj, spec={"source": {"image": {"ref": "IMAGE"}}})
    repoint: list[Step] = [Comment("To use another image:"), other] if image else _pin(obj)
    if id_ == "catalog-not-file-based":
        fix = refusals.publish("a file-based catalog, with the label that the evidence names")
        return f"{image} is not the image of a file-based catalog.", [fix, *repoint]
    if id_ == "catalog-invalid":
        validate = command("olmkit catalog validate", image or "REF")
        fix = ask_publisher("Correct the catalog.", "a corrected catalog")
        return f"catalogd cannot parse {what}.", [fix, validate]
    if id_ == "image-pull-failed" and permanent:
        return f"{puller} does not find {what}.", [remedies.missing_image("the image"), *repoint]
    advice = {
        "plain-http": "Serve the registry over TLS, or set `insecure = true` for it in a "
        f"/etc/containers/registries.conf that is mounted into the pod of {puller}.",
        "certificate": "Renew the registry's certificate, or add its authority to the folder that "
        f"the flag --pull-cas-dir of {puller} names.",
        "credentials": "If the image exists, add a pull secret to the imagePullSecrets of the "
        f"ServiceAccount {puller}-controller-manager, in OLM v1's namespace.",
    }.get(_registry_fault(message) or "", f"Let the pod of {puller} reach the registry.")
    note = Comment(f"{puller} pulls for itself, so the nodes' mirrors and logins do not count.")
    return f"{puller} cannot pull {what}.", [Advice(advice), note]


def _explain_resolution(id_: FindingId, obj: Object, message: str) -> tuple[str, list[Step]]:
    package, installed = v1.package(obj), v1.installed_version(obj)
    wanted = dig(obj, "spec", "source", "catalog", default={})
    if id_ == "catalog-priority-tie":
        names = "".join(_groups(r"same priority \[([^\]]*)\]", message)).split()
        choice = {"selector": {"matchLabels": {v1.METADATA_NAME: "CATALOG"}}}
        return f"Several catalogs of one priority offer {package}: {', '.join(names)}.", [
            Comment("Choose one for this extension:"),
            patch(obj, spec={"source": {"catalog": choice}}),
        ]
    version, channels = wanted.get("version", ""), wanted.get("channels", ())
    limits = f" at version {version}" if version else ""
    limits += f" in channel {' or '.join(channels)}" if channels else ""
    flags = [word for channel in channels for word in ("--channel", channel)]
    flags += ["--version", version] if version else []
    flags += ["--installed", v1.installed_bundle(obj)] if installed else []
    steps: list[Step] = [
        Comment("This command says what a catalog has instead:"),
        command("olmkit resolve", "--olm", "v1", package, "--catalog", "IMAGE", *flags),
    ]
    if id_ == "no-upgrade-edge":
        fix = PublisherFix(
            "Ask for a version that is one upgrade edge away, or publish the edge.",
            "Name a version that is one upgrade edge away, or ask the publisher for the edge.",
        )
        summary = f"No catalog has an upgrade of {package} from {installed} to a bundle{limits}."
        return summary, [fix, *steps, *_pin(obj)]
    advice = "Correct the extension's package, version, channels or selector, or add the catalog."
    start = f" that follows {installed}" if installed else ""
    return f"No selected catalog has a bundle of {package}{limits}{start}.", [
        Advice(advice),
        *steps,
    ]


def _explain_existing(
    extension: Object, kind: str, name: str, namespace: str = ""
) -> tuple[str, list[Step], Object]:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    api_version = next((it.api_version for it in kinds.BUILT_IN if it.name == kind), "")
    found: Object = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    marks = v1.helm_marks(name_of(extension), v1.install_namespace(extension))
    labels, annotations = ([f"{key}={value}" for key, value in it.items()] for it in marks)
    loss = "it with all its resources" if kind == kinds.CRD.name else "it"
    steps: list[Step] = [
        Advice(f"Find out whose {kind} {name} is. Only one extension can own it."),
        kubectl("get", found, "--show-labels"),
        Comment(f"If nobody else manages it, hand it over. Deleting the extension deletes {loss}:"),
        disabled(kubectl("label", found, "--overwrite", *labels)),
        disabled(kubectl("annotate", found, "--overwrite", *annotations)),
    ]
    return f"{kind} {name} exists already, and OLM v1 takes over no object.", steps, found


def _forget_attempt(extension: Object, olm_namespace: str) -> list[Step]:
    pending = "status in (pending-install,pending-upgrade,pending-rollback)"
    selector = f"owner=operator-controller,name={name_of(extension)},{pending}"
    return [
        Comment("Delete Helm's record of the unfinished attempt. The operator stays:"),
        command("kubectl", "-n", olm_namespace, "delete", "secret", "-l", selector),
    ]


def _registry_fault(message: str) -> str | None:
    own = (fault for words, fault in _BUILT_IN_REGISTRY_FAULTS.items() if words in message)
    return refusals.registry_fault(message) or next(own, None)


def _pin(extension: Object) -> list[Step]:
    if not (version := v1.installed_version(extension)):
        return []
    stay = patch(extension, spec={"source": {"catalog": {"version": version}}})
    return [Comment(f"To stay at {version} until then:"), stay]


def _uncapitalized(text: str) -> str:
    return text[:1].lower() + text[1:]


def _groups(pattern: str, message: str) -> list[str]:
    """The groups that took part in the first match."""
    match = re.search(pattern, message, re.IGNORECASE)
    return [group for group in match.groups() if group is not None] if match else []
