"""What a refusal by the API server, OLM or a registry means, from its text."""

import re

from olmkit.findings import FindingId
from olmkit.findings.remedy import (
    Advice,
    Comment,
    PublisherFix,
    Step,
    ask_publisher,
    command,
    patch_status,
)
from olmkit.kube import kinds
from olmkit.objects import Object

# The first match wins. Each pattern is a phrase that its author has kept across releases.
_REFUSALS: tuple[tuple[FindingId, str], ...] = (
    ("dead-conversion-webhook", r"conversion webhook for .{1,300}? failed"),
    ("crd-upgrade-unsafe", r"risk of data loss|validating existing CRs|status\.storedVersions\["),
    ("pod-security-rejected", r"violates PodSecurity|against any (pod )?security (context|policy)"),
    ("immutable-selector", r"spec\.selector: Invalid value.{0,2000}?field is immutable"),
    (
        "bundle-too-large",
        r"exceeded \d+ bytes limit|request (entity )?(is )?too large|larger than max"
        r"|ConfigMap .{1,100}? is invalid: .{0,20}?Too long",
    ),
    (
        "crd-rejected",
        r"(Kind=|kind \"|installing |serve )CustomResourceDefinition\b|error updating CRD"
        r"|CustomResourceDefinition(\.apiextensions\.k8s\.io)? (\S+ is invalid|in version)"
        r"|unmarshal\w* .{0,200}?(CustomResourceDefinition|JSONSchemaProps|into CRD)",
    ),
    (
        "bundle-api-missing",
        r"not found on the cluster|no matches for kind|could not find the requested resource"
        r"|does not serve",
    ),
    (
        "bundle-invalid",
        r" is invalid: |error parsing step manifest|error decoding|cannot be handled as"
        r"|InstallPlan contains invalid data|unsupported (resource|kind)"
        r"|resourceVersion should not be set|error generating ownerrefs|UID in precondition",
    ),
)

_REGISTRY = (
    ("plain-http", r"server gave HTTP response to HTTPS client|does not look like a TLS handshake"),
    ("certificate", r"x509: |failed to verify certificate|certificate verify failed"),
    (
        "credentials",
        r"\bunauthorized\b|authentication required|authorization failed|access denied"
        r"|no basic auth credentials|403 Forbidden|\bdenied: |failed to authorize",
    ),
)
CORRECT_BUNDLE = ask_publisher("Correct the bundle, and publish it again.", "a corrected bundle")
_STORED_VERSION = re.compile(r"removes version (\S+) that is listed as a stored version")


def classify(message: str) -> FindingId | None:
    """The id of the cause that a refusal to create or update something names."""
    return next((id_ for id_, pattern in _REFUSALS if re.search(pattern, message, re.I)), None)


def registry_fault(message: str) -> str | None:
    """Why a registry was not usable: `plain-http`, `certificate` or `credentials`."""
    return next((name for name, pattern in _REGISTRY if re.search(pattern, message, re.I)), None)


def classify_step(text: str, step: Object) -> FindingId:
    """The id of the cause for which a plan stopped at the resource of a step."""
    id_ = classify(text)
    is_transient = re.search(r"forbidden|has been modified|timeout|refused|attenuated", text, re.I)
    if step.get("kind") == kinds.CRD.name and id_ in (None, "bundle-invalid") and not is_transient:
        is_about_crd = id_ is None or step.get("name", "") in text
        return "crd-rejected" if is_about_crd else "bundle-invalid"
    if id_ == "bundle-api-missing" and step.get("kind") == kinds.CRD.name and "Kind=" not in text:
        return "crd-rejected"
    return id_ or "install-plan-failed"


def publish(wanted: str) -> PublisherFix:
    return ask_publisher(f"Publish {wanted}.", wanted)


def explain_step(id_: FindingId, text: str, step: Object) -> tuple[str, list[Step]]:
    name = step.get("name", "")
    what = f"{step['kind']} {name}" if "kind" in step else "one of the bundle's objects"
    if id_ == "crd-rejected" and "apiextensions.k8s.io/v1beta1" in text:
        message = (
            f"{what} is written in apiextensions.k8s.io/v1beta1, which is no longer served from "
            "Kubernetes 1.22 on."
        )
        return message, [publish("the bundle with its CRDs in apiextensions.k8s.io/v1")]
    if id_ == "crd-upgrade-unsafe" and (dropped := _STORED_VERSION.search(text)):
        crd = kinds.CRD.new(name or "CRD")
        return f"The new {what} drops version {dropped[1]}, in which resources may be stored.", [
            publish(f"a bundle that keeps {dropped[1]}"),
            Comment("Or store another VERSION, rewrite every resource, and record that:"),
            patch_status(crd, storedVersions=["VERSION"]),
        ]
    if id_ == "crd-upgrade-unsafe":
        return f"Existing resources do not fit the new {what}.", [
            publish("a bundle whose schema accepts the existing resources"),
            Comment("Or correct the resources, which this command lists:"),
            command("kubectl", "get", name or "CRD", "--all-namespaces"),
        ]
    if id_ == "bundle-api-missing":
        api = f"{step.get('group', '')}/{step.get('version', '')}".strip("/") or "its API"
        advice = PublisherFix(
            f"Install what provides {api}, or publish the bundle without that manifest.",
            f"Install what provides {api}, or ask the publisher for a bundle without it.",
        )
        message = f"The bundle holds {what}, and the cluster does not serve that kind in {api}."
        return message, [advice]
    if id_ != "install-plan-failed":
        return f"The cluster refuses {what}.", [CORRECT_BUNDLE]
    if "is forbidden" in text:
        grant = Advice("Grant what the evidence names to the OperatorGroup's service account.")
        return f"OLM is not allowed to create {what}.", [grant]
    return f"The plan stopped at {what}.", [Advice("Fix the error in the evidence.")]
