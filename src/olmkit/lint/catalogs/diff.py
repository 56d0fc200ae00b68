"""Comparing two releases of a catalog: what would harm its users, and what is new."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage
from olmkit.catalog.validate.report import validate_catalog
from olmkit.findings import Finding, FindingId, by_severity, fails, ignoring
from olmkit.lint.catalogs.content import changed_bundles, named_by_same_tag
from olmkit.lint.catalogs.dependencies import Dependencies
from olmkit.lint.catalogs.upgrades import Stranded, Upgrades, in_order, listing
from olmkit.oci.options import RegistryOptions
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Diff(Result):
    JSON_KEYS = "passed findings olm stranded unpinned"

    findings: list[Finding]
    olm: str
    stranded: list[Stranded]
    """Each version that OLD offered, once for each channel in which it misses the head of NEW."""
    unpinned: list[str]
    """The bundles whose image both catalogs name by one tag, so that no digest is compared."""
    strict: bool = False

    @property
    def passed(self) -> bool:
        return not fails(self.findings, strict=self.strict)


def diff_catalogs(
    old: Catalog,
    new: Catalog,
    *,
    olm: str = "v0",
    registry: RegistryOptions | None = None,
    ignore: Collection[str] = (),
    strict: bool = False,
) -> Diff:
    """A registry is asked only if a published bundle's image has changed from or to a tag."""
    findings = [*_invalid(old, new, olm), *changed_bundles(old, new, registry)]
    dependencies = Dependencies(old, new) if olm == "v0" else None
    if not old.packages:
        message = "the old catalog holds no package, so there is nothing to compare with"
        findings.append(Finding("catalog-invalid", "warning", message))
    stranded: list[Stranded] = []
    for name in sorted({*old.packages, *new.packages}):
        before = old.packages.get(name) or CatalogPackage(name)
        after = new.packages.get(name) or CatalogPackage(name)
        upgrades = Upgrades(before, after, olm)
        findings += (*upgrades.findings(), *_news(before, after))
        findings += dependencies.findings(name, upgrades) if dependencies else ()
        stranded += upgrades.stranded
    unpinned = named_by_same_tag(old, new)
    return Diff(by_severity(ignoring(findings, ignore)), olm, stranded, unpinned, strict)


def _invalid(old: Catalog, new: Catalog, olm: str) -> Iterator[Finding]:
    """What opm refuses, since nobody upgrades from a catalog that is not served."""
    errors = [finding for finding in validate_catalog(new) if finding.severity == "error"]
    known = {finding.message for finding in validate_catalog(old)} if errors else set()
    for finding in errors:
        # v1 asks for no single head, and a bundle that is published cannot be corrected.
        is_harmless = olm == "v1" and finding.id == "catalog-graph-invalid"
        is_final = finding.id == "property-invalid" and finding.message in known
        yield replace(finding, severity="warning") if is_harmless or is_final else finding


def _news(old: CatalogPackage, new: CatalogPackage) -> Iterator[Finding]:
    if not new.channels:
        return
    if not old.channels:
        names = listing(in_order(new.bundles, new.versions))
        message = (
            f"the package {new.name} is new, with {names} in {', '.join(sorted(new.channels))}"
        )
        yield _info("package-added", message)
        return
    versions = old.versions | new.versions
    for name, channel in sorted(new.channels.items()):
        label, now = f"channel {name} of {new.name}", {entry.name for entry in channel.entries}
        if name not in old.channels:
            yield _info("channel-added", f"{label} is new, with {listing(in_order(now, versions))}")
            continue
        before = {entry.name for entry in old.channels[name].entries}
        order = in_order(before | now, versions)
        if added := in_order(now - before, versions):
            yield _info("bundle-added", f"{label} gains {listing(added, order)}")
        if removed := in_order(before - now, versions):
            yield _info("bundle-removed", f"{label} no longer offers {listing(removed, order)}")
    if old.default_channel != new.default_channel:
        change = f"from {old.default_channel} to {new.default_channel}"
        yield _info("default-channel-changed", f"the default channel of {new.name} goes {change}")
    yield from _deprecations(old, new)


def _deprecations(old: CatalogPackage, new: CatalogPackage) -> Iterator[Finding]:
    for key in sorted(old.deprecations.keys() ^ new.deprecations.keys()):
        schema, name = key
        what = f"channel {name} of {new.name}" if schema == schemas.CHANNEL else name or new.name
        if key in new.deprecations:
            message = " ".join(new.deprecations[key].split())
            yield _info("deprecation-changed", f"{what} is now deprecated: {message}")
        elif not name or name in new.names(schema):
            yield _info("deprecation-changed", f"{what} is no longer deprecated")


def _info(id_: FindingId, message: str) -> Finding:
    return Finding(id_, "info", message)
