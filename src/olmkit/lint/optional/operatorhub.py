"""What OperatorHub.io and OpenShift's community catalog need in order to list an operator."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from olmkit import yamlio
from olmkit.api import keys
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.lint.rules import kubernetes
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.objects import dig
from olmkit.semver import Version

listing, capabilities, categories = Rules(), Rules(), Rules()
removed, openshift = Rules(), Rules()
"""Upstream's stricter view of removed APIs, on Kubernetes and on OpenShift."""

_ICON_TYPES = ("image/gif", "image/jpeg", "image/png", "image/svg+xml")
_LEVELS = ("Basic Install", "Seamless Upgrades", "Full Lifecycle", "Deep Insights", "Auto Pilot")
_CATEGORIES = (
    *("AI/Machine Learning", "Application Runtime", "Big Data", "Cloud Provider", "Database"),
    *("Developer Tools", "Integration & Delivery", "Logging & Tracing"),
    *("Modernization & Migration", "Monitoring", "Networking", "Observability"),
    *("OpenShift Optional", "Security", "Storage", "Streaming & Messaging"),
)
_ADDRESS = r'[^\s<>()@,;:"]+@[^\s<>()@,;:"]+'
_EMAIL = rf"\s*(?:{_ADDRESS}(?:\s+\([^()]*\))?|[^<>]*<{_ADDRESS}>)\s*"
_URL = r"(?:[A-Za-z][-+.\w]*:(?!//)|[A-Za-z][-+.\w]*://[^\s/]*+(?:/|$)|/)[^\x00-\x1f]*"
_MAXIMUM = "olm.maxOpenShiftVersion"
_VERSIONS = "com.redhat.openshift.versions"
_FIRST_WITHOUT_BETAS = Version(4, 9, 0)  # the OpenShift of Kubernetes 1.22


@listing
def provider_and_version_are_set(subject: Subject) -> Findings:
    provider = subject.csv.at("spec", "provider", "name")
    if not provider.text().strip():
        yield provider.error(
            "listing-invalid", "the provider has no name", f"Set {provider.where}."
        )
    if subject.bundle.version == Version(0, 0, 0):
        version = subject.csv.at("spec", "version")
        yield version.error("listing-invalid", "the version is 0.0.0", "Set spec.version.")


@listing
def maintainers_and_links_are_complete(subject: Subject) -> Findings:
    for field, key, pattern in (("maintainers", "email", _EMAIL), ("links", "url", _URL)):
        for item in subject.csv.each("spec", field):
            if not (item.get("name") and re.fullmatch(pattern, item.text(key))):
                message = f"{item.where} needs a name and a valid {key}"
                yield item.error("listing-invalid", message, "Correct it, or remove it.")


@listing
def there_is_one_icon(subject: Subject) -> Findings:
    icons = subject.csv.at("spec", "icon")
    remedy = f"Give one icon, with base64data and a mediatype of {', '.join(_ICON_TYPES)}."
    if not icons.value:
        yield icons.warning("listing-invalid", "there is no icon", remedy)
    elif len(icons.value) > 1:
        yield icons.error("listing-invalid", f"there are {len(icons.value)} icons", remedy)
    elif not icons.get(0, "base64data") or icons.get(0, "mediatype") not in _ICON_TYPES:
        yield icons.error("listing-invalid", "the icon's data or type is invalid", remedy)


@capabilities
def capability_level_is_standard(subject: Subject) -> Findings:
    level = subject.annotations.at("capabilities")
    if level.value not in (None, *_LEVELS):
        message = f"{level.value!r} is not a capability level"
        yield level.error("capability-unknown", message, f"Use one of {', '.join(_LEVELS)}.")


@categories
def categories_are_standard(subject: Subject) -> Findings:
    listed = subject.annotations.at("categories")
    if listed.value is None:
        return
    known = _known_categories()
    for name in map(str.strip, listed.value.split(",")):
        if name not in known:
            remedy = f"Choose from {', '.join(known)}."
            yield listed.error("category-unknown", f"{name!r} is not a category", remedy)


def _known_categories() -> tuple[str, ...]:
    if not (file := os.environ.get("OPERATOR_BUNDLE_CATEGORIES")):
        return _CATEGORIES
    names = next((dig(d.value, "categories") for d in yamlio.load(Path(file))), None)
    if not isinstance(names, list):
        raise InputError('expected {"categories": [...]}', file=file)
    return tuple(map(str, names))


@removed
def roles_use_the_current_api(subject: Subject) -> Findings:
    """OLM installs these anyway, so the default rules only warn."""
    for removal in kubernetes.removals(subject):
        if removal.is_reached and removal.is_rewritten:
            for node in removal.nodes:
                yield node.error("bundle-api-missing", removal.message, kubernetes.MIGRATE)


@removed
def pod_security_policies_are_not_used(subject: Subject) -> Findings:
    for item in subject.policy_rules:
        if "podsecuritypolicies" in (item.get("resources") or ()):
            message = "a rule names PodSecurityPolicies, which Kubernetes 1.25 removed"
            yield item.warning("api-removed", message, "Use Pod Security admission instead.")


@openshift
def old_apis_stay_off_new_clusters_and_catalogs(subject: Subject) -> Findings:
    if all(removal.minor > 22 for removal in kubernetes.removals(subject)):
        return
    if not _is_old(_maximum(subject)):
        yield subject.annotations.at(keys.DECLARED_PROPERTIES).error(
            "openshift-versions-invalid",
            f"the bundle uses APIs that OpenShift 4.9 removed, but has no {_MAXIMUM} below 4.9",
            f'Move to the v1 APIs, or add the property {{"type": "{_MAXIMUM}", "value": "4.8"}}.',
        )
    remedy = f'Move to the v1 APIs, or set {_VERSIONS}="v4.6-v4.8".'
    if not (dockerfile := subject.options.values.get("index-path")):
        message = f"{_VERSIONS} was not checked: name the Dockerfile with index-path=FILE"
        yield subject.csv.warning("openshift-versions-invalid", message, remedy)
        return
    text = yamlio.read_text(Path(dockerfile))
    # Only `=v4.8` and `v4.6-v4.8` have an upper end.
    end = re.search(rf"""{re.escape(_VERSIONS)}=["']?(?:=|[v\d.]+-)([v\d.]+)""", text)
    if not (end and _is_old(end[1])):
        message = f"the bundle uses APIs that OpenShift 4.9 removed, but {_VERSIONS} allows 4.9"
        yield Finding("openshift-versions-invalid", "error", message, fix=remedy, file=dockerfile)


def _maximum(subject: Subject) -> object:
    properties = [document.value for document in subject.bundle.metadata.properties]
    with suppress(ValueError, TypeError, RecursionError):  # the default rules report it
        properties += json.loads(subject.annotations.text(keys.DECLARED_PROPERTIES))
    return next((dig(item, "value") for item in properties if dig(item, "type") == _MAXIMUM), None)


def _is_old(text: object) -> bool:
    version = Version.try_parse(text)
    return version is not None and version < _FIRST_WITHOUT_BETAS
