"""Whether a new catalog still has what OLM v0 needs to install its heads and upgrade to them."""

from collections.abc import Iterator
from functools import cache, partial

from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.findings import Finding, Severity
from olmkit.lint.catalogs.upgrades import Upgrades
from olmkit.resolver.v0.requirements import Requirement, requirements_of
from olmkit.resolver.v0.sources import ResolutionError, Source


class Dependencies:
    """What OLD provided and NEW does not is an error. Anything else may be in another catalog."""

    def __init__(self, old: Catalog, new: Catalog) -> None:
        self._old, self._new = old, new
        before, after = Source.of(old, "old", ""), Source.of(new, "new", "")
        self._was_offered = cache(partial(_is_offered, before))
        self._is_offered = cache(partial(_is_offered, after))
        self._entries = {(it.package, it.name): it for it in (*before.entries, *after.entries)}

    def findings(self, package: str, upgrades: Upgrades) -> Iterator[Finding]:
        reported: set[Requirement] = set()
        for start, name in (*(("", head) for head in upgrades.heads), *upgrades.steps()):
            # What the installed version requires too is on the cluster already.
            installed = self._requirements(package, start)
            for requirement in self._requirements(package, name):
                if requirement in (*installed, *reported) or self._is_offered(requirement):
                    continue
                bundle = self._new.packages[package].bundles[name]
                if self._was_offered(requirement):
                    reported.add(requirement)
                    yield _unmet(bundle, requirement, "error", start)
                elif not start and not self._is_published(bundle):
                    reported.add(requirement)
                    yield _unmet(bundle, requirement, "warning", start)

    def _is_published(self, bundle: CatalogBundle) -> bool:
        package = self._old.packages.get(bundle.package)
        return bool(package and bundle.name in package.bundles)

    def _requirements(self, package: str, name: str) -> list[Requirement]:
        entry = self._entries.get((package, name))
        try:
            return requirements_of(entry) if entry else []
        except ResolutionError:
            return []  # validation reports the property


def _is_offered(source: Source, requirement: Requirement) -> bool:
    """OLM does not install a skipped version as a dependency."""
    try:
        return bool(source.ranked(filter(requirement.matches, requirement.shortlist(source))))
    except (ResolutionError, ValueError):
        return True  # validation reports the provider's graph, or the rule


def _unmet(
    bundle: CatalogBundle, requirement: Requirement, severity: Severity, start: str
) -> Finding:
    message = f"{bundle.name} requires {requirement.plainly()}, which this catalog does not provide"
    return Finding(
        "dependency-unsatisfiable",
        severity,
        f"{message} any more" if severity == "error" else message,
        evidence=[f"OLM upgrades {start} by way of {bundle.name}"] if start else [],
        fix="Offer a provider that is not skipped, unless another catalog has one.",
        file=bundle.document.file or None,
        line=bundle.document.line or None,
    )
