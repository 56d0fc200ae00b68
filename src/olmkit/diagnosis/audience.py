"""Fitting a remedy to its reader, who is the bundle's author or the cluster's administrator.

Rules write one remedy, and mark what only a publisher can do. Every remedy passes through `fitted`.
"""

from collections.abc import Callable, Iterator, Sequence

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.api import v1
from olmkit.catalog import configmaps
from olmkit.diagnosis import gitops
from olmkit.diagnosis.operators import Operator
from olmkit.findings.remedy import Advice, Comment, PublisherFix, Step, disabled
from olmkit.kube import kinds
from olmkit.objects import Object, labels_of

# `olmkit test` and `olmkit run bundle` make such catalogs, from a bundle that the user names.
_AUTHORS_CATALOG = "olmkit-"


def fitted(
    steps: Sequence[Step],
    subject: Object,
    operator: Operator | None,
    find: Callable[[Object], Object] = lambda obj: obj,
) -> list[Step]:
    """The remedy for a fault in `subject`, which blocks `operator`.

    `find` gives the cluster's object for one that has only its name.
    """
    is_author = configmaps.SOURCE in labels_of(subject)
    is_author |= bool(operator and operator.catalog.startswith(_AUTHORS_CATALOG))
    result: list[Step] = []
    for step in steps:
        if not isinstance(step, PublisherFix):
            result.append(step)
        elif is_author:
            result += filter(None, [step.text and Advice(step.text), *step.steps])
        elif step.instead:
            result.append(Advice(step.instead))
    is_catalog = olm.CATALOG_SOURCE.matches(subject) or v1.CLUSTER_CATALOG.matches(subject)
    is_bundles = any(isinstance(it, PublisherFix) and it.is_in_bundle for it in steps)
    if operator and is_bundles and not is_author and not is_catalog:
        result += _another_version(operator, subject)
    return gitops.through_git(result, find)


def _another_version(operator: Operator, subject: Object) -> Iterator[Step]:
    """If the fault is in an upgrade that has not been installed, the old version runs on."""
    has_run = operator.olm == "v1" or csvs.phase(operator.csv or {}) == "Succeeded"
    if not operator.bundle or not (has_run or csvs.replaces(operator.csv)):
        yield Comment("Until then, install another version, if the catalog has one.")
        return
    if operator.olm == "v1" and kinds.DEPLOYMENT.matches(subject):
        earlier = "VERSION"
        in_git = (
            f"in spec.source.catalog, set version to {earlier} and upgradeConstraintPolicy to "
            "SelfCertified"
        )
    elif operator.bundle == subscriptions.current_csv(operator.top) and subject is not operator.top:
        earlier = csvs.replaces(operator.csv) or "VERSION"
        in_git = (
            f"remove it and, once you have deleted the CSV {operator.bundle}, add it again with "
            f"installPlanApproval Manual and startingCSV {earlier}"
        )
    else:
        return
    yield Comment("Until then, you can roll back to an earlier version in the catalog:")
    yield disabled(operator.upgrade("--to", earlier, "--allow-downgrade", in_git=in_git))
