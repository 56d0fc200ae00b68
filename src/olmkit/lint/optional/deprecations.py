"""Upstream's stricter view of removed APIs, on Kubernetes and on OpenShift."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from olmkit import yamlio
from olmkit.api import keys
from olmkit.findings import Finding
from olmkit.lint.rules import kubernetes
from olmkit.lint.subject import Rules, Subject
from olmkit.objects import dig
from olmkit.semver import Version

removed, openshift = Rules(), Rules()

_MAXIMUM = "olm.maxOpenShiftVersion"
_VERSIONS = "com.redhat.openshift.versions"
_FIRST_WITHOUT_BETAS = Version(4, 9, 0)  # the OpenShift of Kubernetes 1.22


@removed
def roles_use_the_current_api(subject: Subject) -> Iterator[Finding]:
    """OLM installs these anyway, so the default rules only warn."""
    for removal in kubernetes.removals(subject):
        if removal.is_reached and removal.is_rewritten:
            for node in removal.nodes:
                yield node.error("bundle-api-missing", removal.message, kubernetes.MIGRATE)


@removed
def pod_security_policies_are_not_used(subject: Subject) -> Iterator[Finding]:
    for item in subject.policy_rules:
        if "podsecuritypolicies" in (item.get("resources") or ()):
            message = "a rule names PodSecurityPolicies, which Kubernetes 1.25 removed"
            yield item.warning("api-removed", message, "Use Pod Security admission instead.")


@openshift
def old_apis_hold_back_cluster_upgrades(subject: Subject) -> Iterator[Finding]:
    if _uses_old_apis(subject) and not _is_old(_maximum(subject)):
        yield subject.annotations.at(keys.DECLARED_PROPERTIES).error(
            "openshift-versions-invalid",
            f"the bundle uses APIs that OpenShift 4.9 removed, but has no {_MAXIMUM} below 4.9",
            f'Move to the v1 APIs, or add the property {{"type": "{_MAXIMUM}", "value": "4.8"}}.',
        )


@openshift
def old_apis_stay_out_of_new_catalogs(subject: Subject) -> Iterator[Finding]:
    if not _uses_old_apis(subject):
        return
    remedy = f'Move to the v1 APIs, or set {_VERSIONS}="v4.6-v4.8".'
    if not (dockerfile := subject.values.get("index-path")):
        message = f"{_VERSIONS} was not checked: name the Dockerfile with index-path=FILE"
        yield subject.csv.warning("openshift-versions-invalid", message, remedy)
        return
    text = yamlio.read_text(Path(dockerfile))
    # Only `=v4.8` and `v4.6-v4.8` have an upper end.
    end = re.search(rf"""{re.escape(_VERSIONS)}=["']?(?:=|[v\d.]+-)([v\d.]+)""", text)
    if not (end and _is_old(end[1])):
        message = f"the bundle uses APIs that OpenShift 4.9 removed, but {_VERSIONS} allows 4.9"
        yield Finding("openshift-versions-invalid", "error", message, fix=remedy, file=dockerfile)


def _uses_old_apis(subject: Subject) -> bool:
    return any(removal.minor <= 22 for removal in kubernetes.removals(subject))


def _maximum(subject: Subject) -> object:
    properties = [document.value for document in subject.bundle.metadata.properties]
    with suppress(ValueError, TypeError, RecursionError):  # the default rules report it
        properties += json.loads(subject.annotations.text(keys.DECLARED_PROPERTIES))
    return next((dig(item, "value") for item in properties if dig(item, "type") == _MAXIMUM), None)


def _is_old(text: object) -> bool:
    version = Version.try_parse(text)
    return version is not None and version < _FIRST_WITHOUT_BETAS
