"""Running the rules on the folder that holds some bundles."""

from pathlib import Path
from typing import NamedTuple

from olmkit.bundle import layout
from olmkit.bundle.package import update_graph
from olmkit.bundle.problems import Problems
from olmkit.findings import Finding
from olmkit.lint.package import graph, names, openshift, settings
from olmkit.lint.package.folder import PackageFolder
from olmkit.lint.subject import Options

_TOPICS = (settings, names, graph, openshift)


class Checked(NamedTuple):
    findings: list[Finding]
    older: frozenset[Path] = frozenset()
    """The folders of all but the newest version."""


def check_package(options: Options, path: Path) -> Checked:
    """A folder that merely holds bundles, such as a project's, need not be named as a package."""
    problems = Problems()
    with problems.collecting():
        update_graph(path)
    if not layout.is_laid_out_as_package(path):
        return Checked(problems.findings)
    package = PackageFolder(path, options.openshift)
    findings = [finding for topic in _TOPICS for finding in topic.rule.check(package)]
    older = frozenset(release.path for release in package.releases[:-1])
    return Checked(problems.findings + findings, older)
