"""Which of OLM v0's operators could move to OLM v1, and what stands in the way of the others."""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, v1
from olmkit.api import kinds as olm
from olmkit.bundle.v1.contents import Contents
from olmkit.bundle.v1.render import examine
from olmkit.diagnosis.cause import listing
from olmkit.diagnosis.cluster import Cluster, indexed
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.model import EVERYWHERE, Snapshot
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId, by_severity, has_errors
from olmkit.kube import kinds
from olmkit.objects import Object, dig, name_of, namespace_of, ref
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Candidate(Result):
    """An installed operator, judged by the version that runs now."""

    JSON_KEYS = "namespace package csv version verdict findings"

    namespace: str
    package: str
    csv: str
    version: str | None
    findings: Sequence[Finding]
    """An error blocks the move. A warning is something that the move needs, or would change."""

    @property
    def verdict(self) -> Literal["ready", "review", "blocked", "unknown"]:
        if has_errors(self.findings):
            return "blocked"
        if any(finding.id == "snapshot-incomplete" for finding in self.findings):
            return "unknown"
        return "review" if self.findings else "ready"


def assess(snapshot: Snapshot, namespace: str | None) -> list[Candidate]:
    """The operators of one namespace or, with None, of all."""
    cluster = Cluster(snapshot, Scope(namespace))
    installed = [it for it in cluster.csvs if csvs.phase(it) not in ("Replacing", "Deleting")]
    chosen = [csv for csv in installed if namespace in (None, namespace_of(csv))]
    _require_csvs(cluster, chosen)
    requiring = indexed(installed, _needs)
    candidates = []
    for csv in chosen:
        package, install = cluster.scope_of(csv).package or "", cluster.install_of(csv)
        found = [
            *_refusals(cluster, csv, package),
            *_catalog(csv, install),
            *_changes(cluster, csv, install),
            *_neighbours(cluster, csv, package, requiring),
            *_unseen(cluster, csv, install),
        ]
        version = dig(csv, "spec", "version")
        findings = by_severity(replace(it, object=it.object or ref(csv)) for it in found)
        candidates.append(Candidate(namespace_of(csv), package, name_of(csv), version, findings))
    return sorted(candidates, key=lambda it: (it.namespace, it.package))


def _require_csvs(cluster: Cluster, found: list[Object]) -> None:
    """A list that could not be read must not pass for a complete one."""
    snapshot, where = cluster.snapshot, cluster.scope.namespace or EVERYWHERE
    if snapshot.covers(olm.CSV, where) or (snapshot.is_inferred and found):
        return
    why = next(
        (gap.why for gap in snapshot.gaps if gap.what == olm.CSV.resource), "not in the dump"
    )
    place = f"namespace {where}" if where else "all namespaces"
    raise OlmkitError(f"cannot see the ClusterServiceVersions of {place}: {why}")


def _refusals(cluster: Cluster, csv: Object, package: str) -> Iterator[Finding]:
    """Put the bundle together again from the CSV and its plan, and ask v1's renderer."""
    manifest = copy.deepcopy({key: csv.get(key, {}) for key in ("apiVersion", "kind", "spec")})
    # OLM records the dependencies of the catalog entry on the CSV, among them the CSV's own.
    in_spec = {api.kind for api in csvs.apis(csv, "required")}
    needs = [
        item
        for item in csvs.properties(csv)
        if item.get("type") in v1.DEPENDENCY_PROPERTIES
        and dig(item, "value", "kind") not in in_spec
    ]
    annotations = {keys.DECLARED_PROPERTIES: json.dumps(needs)}
    manifest["metadata"] = {"name": name_of(csv), "annotations": annotations}
    steps = installplan.steps(cluster.plan_for(name_of(csv), namespace_of(csv)))
    bundled = [it.get("resource", {}) for it in steps if it.get("resolving") == name_of(csv)]
    # Without a plan, a CSV that OLM installed is taken to have brought the CRDs that it owns.
    described = (
        [it for it in bundled if it.get("kind") == kinds.CRD.name]
        if bundled
        else csvs.crds(csv, "owned")
    )
    crds = map(kinds.CRD.new, dict.fromkeys(it.get("name", "") for it in described))
    for refusal in examine(Contents.of([manifest, *crds], package))[1]:
        cause = refusal.finding.message
        message = f"{cause[:1].upper()}{cause[1:]}."
        yield replace(refusal.finding, message=message, file=None, line=None)


def _catalog(csv: Object, install: Install | None) -> Iterator[Finding]:
    """It is only a warning, since the same bundle can be published in another catalog."""
    if install and install.catalog and not dig(install.catalog, "spec", "image"):
        yield Finding(
            "catalog-not-image",
            "warning",
            f"Catalog {install.source[1]} is not an image, and OLM v1 reads no other catalog.",
            ref(install.catalog),
            fix=f"Publish {name_of(csv)} in a catalog image, with `olmkit catalog push`.",
        )


def _changes(cluster: Cluster, csv: Object, install: Install | None) -> Iterator[Finding]:
    """What the operator has under v0, and would not have under v1."""
    snapshot, namespace = cluster.snapshot, namespace_of(csv)
    for group in snapshot.all(olm.OPERATOR_GROUP, namespace):
        targets = dig(group, "spec", "targetNamespaces") or dig(group, "status", "namespaces")
        if any(targets or ()):
            yield _warning(
                "watch-scope-widens",
                f"It watches {listing(targets)}. Under OLM v1 it would watch every namespace, "
                "with its rights in all of them.",
                "Check that it may manage its resources in every namespace.",
            )
        if account := dig(group, "spec", "serviceAccountName"):
            yield _lost(
                f"Its OperatorGroup limits installs to the rights of the account {account}. OLM v1 "
                "installs as an administrator from v1.11.0 on.",
                "Check the bundle's RBAC yourself, with `olmkit bundle render`.",
            )
    own = snapshot.get(olm.OPERATOR_CONDITION, name_of(csv), namespace)
    if dig(own, "spec", "conditions") or dig(own, "status", "conditions"):
        yield _lost(
            "It uses its OperatorCondition. OLM v1 creates none, and holds back no upgrade.",
            f"Check that it starts without {keys.CONDITION_VARIABLE}.",
        )
    grants = csvs.permissions(csv, "permissions") + csvs.permissions(csv, "clusterPermissions")
    rules = (rule for grant in grants for rule in grant.get("rules", ()))
    of_v0 = (rule for rule in rules if olm.GROUP in rule.get("apiGroups", ()))
    if resources := listing(name for rule in of_v0 for name in rule.get("resources", ())):
        yield _lost(
            f"It has rights on OLM v0's API ({resources}), in which OLM v1 keeps no objects.",
            "Check that it works without them.",
        )
    config = dig(install.subscription if install else None, "spec", "config", default={})
    if settings := listing(key for key, value in config.items() if value):
        yield _lost(
            f"Its Subscription sets {settings}, which only OLM v1's experimental release can.",
            "Check that it works without these settings.",
        )
    if csvs.phase(csv) != "Succeeded":
        message = f"It is not running: its phase is {csvs.phase(csv) or 'not set'}."
        yield _warning("install-in-progress", message, "Run `olmkit doctor` before you move it.")


def _neighbours(
    cluster: Cluster, csv: Object, package: str, requiring: dict[str, list[Object]]
) -> Iterator[Finding]:
    owned = [item.get("name", "") for item in csvs.crds(csv, "owned")]
    # A few of each are enough to name, and keep the work linear when hundreds share a CRD.
    owners = (it for name in owned for it in cluster.crd_owners(name)[:10])
    lineage = set(map(ref, cluster.lineage(csv)))
    if sharing := [ref(it) for it in owners if ref(it) not in lineage]:
        yield _warning(
            "crd-shared",
            f"Its CRDs also belong to {listing(sharing, 3)}. Under OLM v1 a CRD has one owner.",
            "Replace all of these installs with one ClusterExtension.",
        )
    dependents = (it for name in (package, *owned) for it in requiring.get(name, ())[:10])
    if names := [ref(it) for it in dependents if it is not csv]:
        yield _lost(
            f"{listing(names, 3)} depends on it. OLM v0 does not see what OLM v1 installs, and "
            "would install it again.",
            "Leave it on OLM v0 for as long as its dependents are.",
        )


def _needs(csv: Object) -> Iterator[str]:
    """The names of the CRDs and packages that a CSV requires."""
    yield from (item.get("name", "") for item in csvs.crds(csv, "required"))
    for item in csvs.properties(csv):
        if item.get("type") == "olm.package.required":
            yield str(dig(item, "value", "packageName"))


def _unseen(cluster: Cluster, csv: Object, install: Install | None) -> Iterator[Finding]:
    snapshot, namespace = cluster.snapshot, namespace_of(csv)
    unseen = [] if snapshot.revision > 1 else ["its webhooks and rights, which this dump lacks"]
    if not snapshot.all(olm.OPERATOR_GROUP, namespace) and not snapshot.covers(
        olm.OPERATOR_GROUP, namespace
    ):
        unseen.append("its OperatorGroup")
    if not install and snapshot.covers(olm.SUBSCRIPTION, namespace):
        message = "It has no Subscription, so its catalog and its dependencies are not known."
        yield _warning("csv-unsubscribed", message, "Find a catalog image that has this version.")
    elif not install:
        unseen.append("its Subscription")
    elif not install.catalog:
        unseen.append(f"its catalog, {install.source[1]}")
    if unseen:
        fix = "Run this on the cluster with permission to read these, or on a new dump."
        yield _warning("snapshot-incomplete", f"Not seen: {'; '.join(unseen)}.", fix)


def _warning(id_: FindingId, message: str, fix: str) -> Finding:
    return Finding(id_, "warning", message, fix=fix)


def _lost(message: str, fix: str) -> Finding:
    return _warning("v0-feature-missing", message, fix)
