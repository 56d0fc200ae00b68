"""Checking a whole catalog: all that opm refuses, at once, each with its file and line."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from olmkit.api import graph
from olmkit.api.csv import Api
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, suggest
from olmkit.catalog.properties import property_faults
from olmkit.catalog.validate import mistakes
from olmkit.catalog.validate.rules import (
    Violation,
    bounded,
    bundle_violations,
    channel_violations,
    deprecation_violations,
    header_violations,
    package_violations,
)
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors, ignoring, location
from olmkit.objects import Object, dig
from olmkit.results import Result
from olmkit.semver import Range
from olmkit.yamlio import Document

# Upstream OLM copies the manifests of a bundle that has no image into the InstallPlan, and etcd
# stores no object over 1.5 MiB. The built-in OLM has no such limit.
PLAN_LIMIT = 1300 << 10
"""The most bytes of manifests that an InstallPlan holds, since escaping makes them longer."""
PLAN_BUDGET = 900 << 10
"""The most bytes that leave room for other operators in the same InstallPlan."""


@dataclass(frozen=True, slots=True)
class Report(Result):
    JSON_KEYS = "passed packages bundles findings"

    findings: list[Finding]
    packages: int
    bundles: int

    @property
    def passed(self) -> bool:
        return not has_errors(self.findings)


def report_on(
    catalog: Catalog, found: Iterable[Finding] = (), *, ignore: Collection[str] = ()
) -> Report:
    """Errors for what opm refuses or OLM cannot install, and warnings for what may fail.

    `found` is what the caller knows already, such as the files that could not be read.
    """
    findings = [*found, *validate_catalog(catalog), *bounded(upstream_findings(catalog))]
    findings += (*bounded(mistakes_in(catalog)), *bounded(unmet_requirements(catalog)))
    if not catalog.packages and not findings:
        findings.append(Finding("catalog-invalid", "warning", "the catalog holds no package"))
    bundles = sum(len(package.bundles) for package in catalog.packages.values())
    return Report(by_severity(ignoring(findings, ignore)), len(catalog.packages), bundles)


def require_valid(catalog: Catalog) -> Catalog:
    """Refuse what opm refuses. A bundle that OLM cannot install spoils no other package."""
    findings = (item for item in validate_catalog(catalog) if item.id != "property-invalid")
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        raise OlmkitError("the catalog is invalid, so OLM could not use it", findings=errors)
    return catalog


def validate_catalog(catalog: Catalog) -> list[Finding]:
    return bounded(_findings(catalog))


def _findings(catalog: Catalog) -> Iterator[Finding]:
    yield from _repeats(catalog)
    orphans: dict[str, list[Document]] = {}
    for package in catalog.packages.values():
        if package.document:
            yield from _package_findings(package, package.document)
    for document in catalog.documents:
        if document.value["schema"] not in schemas.KNOWN:
            continue
        package = catalog.packages[schemas.package_of(document.value)]
        if package.document is None:
            orphans.setdefault(package.name, []).append(document)
        elif document.value["schema"] == schemas.DEPRECATIONS:
            yield from _located(document, deprecation_violations(package, document))
    declared = catalog.packages.keys() - orphans.keys()
    for documents in orphans.values():
        yield from _located(documents[0], [_orphans(documents, declared)])


def upstream_findings(catalog: Catalog) -> Iterator[Finding]:
    """What opm or upstream OLM cannot use, although olmkit serves and installs it."""
    for document in catalog.documents:
        yield from _located(document, header_violations(document.value))
        if finding := size_finding(document.value, document.file, document.line):
            yield finding


def size_finding(blob: Object, file: str, line: int = 0) -> Finding | None:
    """An error for a bundle that no InstallPlan can hold, and a warning for one that is close."""
    if blob["schema"] != schemas.BUNDLE or blob.get("image"):
        return None
    objects = (item for item in blob.get("properties", ()) if item.get("type") == schemas.OBJECT)
    size = sum(len(str(dig(item, "value", "data"))) for item in objects) * 3 // 4  # from base64
    if size <= PLAN_BUDGET:
        return None
    fits = size <= PLAN_LIMIT
    effect = "may fail to install it beside another operator" if fits else "cannot install it"
    return Finding(
        "bundle-too-large",
        "warning" if fits else "error",
        f"{blob.get('name')} has {size >> 10} KiB of inline manifests and an InstallPlan holds "
        f"about {PLAN_LIMIT >> 10} KiB, so upstream OLM {effect}",
        fix="Push the bundle as an image, and name that with --image-template. If the catalog "
        "is only for the built-in OLM, pass --ignore bundle-too-large.",
        file=file or None,
        line=line or None,
    )


def _package_findings(package: CatalogPackage, document: Document) -> Iterator[Finding]:
    yield from _located(document, package_violations(package, document))
    for channel in package.channels.values():
        yield from _located(channel.document, channel_violations(package, channel))
    listed = package.listed
    versions: dict[str, str] = {}
    for bundle in package.bundles.values():
        violations = bounded(bundle_violations(bundle))
        if bundle.name not in listed:
            remedy = "List it in a channel's entries, or remove it."
            violations.append(Violation(f"{bundle.name} is in no channel", ("name",), remedy))
        if bundle.version:
            release = dig(bundle.values("olm.package")[0], "release")
            version = f"{bundle.version}-{release}" if release else str(bundle.version)
            if (first := versions.setdefault(version, bundle.name)) != bundle.name:
                message = f"{bundle.name} and {first} have the same version, {version}"
                violations.append(Violation(message, ("name",)))
        yield from _located(bundle.document, violations)


def mistakes_in(catalog: Catalog) -> Iterator[Finding]:
    """What opm accepts, and its author cannot have meant."""
    for document in catalog.documents:
        yield from _located(document, mistakes.spelling_mistakes(document))
    for package in catalog.packages.values():
        images = {name: bundle.image for name, bundle in package.bundles.items()}
        for name, violation in mistakes.shared_images(images):
            yield from _located(package.bundles[name].document, [violation])
        versions = graph.VersionIndex(package.versions)
        for channel in package.channels.values():
            violations = mistakes.downgrades(channel.name, channel.entries, versions)
            yield from _located(channel.document, violations)
    for bundle, violation in mistakes.costly_rules(catalog):
        yield from _located(bundle.document, [violation])


def unmet_requirements(catalog: Catalog) -> Iterator[Finding]:
    """Warnings about channel heads that need another catalog to install. opm has no such rule."""
    bundles = [item for package in catalog.packages.values() for item in package.bundles.values()]
    provided = {Api.from_json(value) for bundle in bundles for value in bundle.values("olm.gvk")}
    remedy = "Add a provider, unless the clusters get one from another catalog."
    warning = partial(Violation, remedy=remedy, id="dependency-unsatisfiable", severity="warning")
    for package in catalog.packages.values():
        heads = (head for item in package.channels.values() for head in graph.heads(item.entries))
        reported = set()
        for bundle in filter(None, (package.bundles.get(head.name) for head in heads)):
            for index, item in enumerate(bundle.properties):
                need = _unmet(item.get("type", ""), item.get("value"), provided, catalog)
                is_new = need and need not in reported
                if is_new and not property_faults(bundle.document.child("properties", index)):
                    reported.add(need)
                    message = f"{bundle.name} requires {need}, which this catalog does not provide"
                    yield from _located(bundle.document, [warning(message, ("properties", index))])


def _unmet(type_: str, value: object, provided: set[Api], catalog: Catalog) -> str | None:
    if type_ == "olm.gvk.required" and (api := Api.from_json(value)) not in provided:
        return f"the API {api.kind} ({api.group}/{api.version})"
    if type_ != "olm.package.required":
        return None
    name = str(dig(value, "packageName"))
    try:
        wanted = Range.parse(str(dig(value, "versionRange")))
    except ValueError:
        return None
    offered = catalog.packages[name].versions.values() if name in catalog.packages else ()
    return None if any(it in wanted for it in offered) else f"the package {name} {wanted}"


def _repeats(catalog: Catalog) -> Iterator[Finding]:
    seen: dict[tuple[str, str, str], Document] = {}
    for document in catalog.documents:
        schema, package = document.value["schema"], schemas.package_of(document.value)
        name = "" if schema == schemas.DEPRECATIONS else document.value.get("name", "")
        first = seen.setdefault((schema, package, name), document)
        if first is not document and schema in schemas.KNOWN:
            message = f"a second {schema} {name or f'for {package}'}"
            if place := location(first.file, first.line):
                message += f"; the first is at {place}"
            yield from _located(document, [Violation(message, (), "Remove one of them.")])


def _orphans(documents: list[Document], declared: set[str]) -> Violation:
    blob = documents[0].value
    what = f"{blob['schema']} {blob.get('name', '')}".strip()
    what += f", like {len(documents) - 1} more," if documents[1:] else ""
    if not (package := blob.get("package")):
        return Violation(f"{what} names no package")
    message = f"{what} is of the package {package}, which has no olm.package"
    return Violation(message + suggest(package, declared), ("package",))


def _located(document: Document, violations: Iterable[Violation]) -> Iterator[Finding]:
    return (item.at(document.file, document.line_of(*item.path)) for item in violations)
