"""What OperatorHub.io needs in order to list an operator."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.lint.subject import Rules, Subject
from olmkit.objects import dig
from olmkit.semver import Version

listing, capabilities, categories = Rules(), Rules(), Rules()

_ICON_TYPES = ("image/gif", "image/jpeg", "image/png", "image/svg+xml")
_CAPABILITIES = (
    *("Basic Install", "Seamless Upgrades", "Full Lifecycle", "Deep Insights", "Auto Pilot"),
)
_CATEGORIES = (
    *("AI/Machine Learning", "Application Runtime", "Big Data", "Cloud Provider", "Database"),
    *("Developer Tools", "Integration & Delivery", "Logging & Tracing"),
    *("Modernization & Migration", "Monitoring", "Networking", "Observability"),
    *("OpenShift Optional", "Security", "Storage", "Streaming & Messaging"),
)
_ADDRESS = r'[^\s<>()@,;:"]+@[^\s<>()@,;:"]+'
_EMAIL = rf"\s*(?:{_ADDRESS}(?:\s+\([^()]*\))?|[^<>]*<{_ADDRESS}>)\s*"
_URL = r"(?:[A-Za-z][-+.\w]*:(?!//)|[A-Za-z][-+.\w]*://[^\s/]*+(?:/|$)|/)[^\x00-\x1f]*"


@listing
def provider_and_version_are_set(subject: Subject) -> Iterator[Finding]:
    provider = subject.csv.at("spec", "provider", "name")
    if not provider.text().strip():
        yield provider.error(
            "listing-invalid", "the provider has no name", f"Set {provider.where}."
        )
    if subject.bundle.version == Version(0, 0, 0):
        version = subject.csv.at("spec", "version")
        yield version.error("listing-invalid", "the version is 0.0.0", "Set spec.version.")


@listing
def maintainers_and_links_are_complete(subject: Subject) -> Iterator[Finding]:
    for field, key, pattern in (("maintainers", "email", _EMAIL), ("links", "url", _URL)):
        for item in subject.csv.each("spec", field):
            if not (item.get("name") and re.fullmatch(pattern, item.text(key))):
                message = f"{item.where} needs a name and a valid {key}"
                yield item.error("listing-invalid", message, "Correct it, or remove it.")


@listing
def there_is_one_icon(subject: Subject) -> Iterator[Finding]:
    icons = subject.csv.at("spec", "icon")
    remedy = f"Give one icon, with base64data and a mediatype of {', '.join(_ICON_TYPES)}."
    if not icons.value:
        yield icons.warning("listing-invalid", "there is no icon", remedy)
    elif len(icons.value) > 1:
        yield icons.error("listing-invalid", f"there are {len(icons.value)} icons", remedy)
    elif not icons.get(0, "base64data") or icons.get(0, "mediatype") not in _ICON_TYPES:
        yield icons.error("listing-invalid", "the icon's data or type is invalid", remedy)


@capabilities
def capability_level_is_standard(subject: Subject) -> Iterator[Finding]:
    level = subject.annotations.at("capabilities")
    if level.value not in (None, *_CAPABILITIES):
        message = f"{level.value!r} is not a capability level"
        yield level.error("capability-unknown", message, f"Use one of {', '.join(_CAPABILITIES)}.")


@categories
def categories_are_standard(subject: Subject) -> Iterator[Finding]:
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
