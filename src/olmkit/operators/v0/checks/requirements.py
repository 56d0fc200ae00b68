"""The requirements of a new version, without which an upgrade would stop halfway.

OLM replaces the CRDs before it looks at the new CSV's requirements. An upgrade that stops then
leaves the old operator with the new CRDs.
"""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installmode, keys
from olmkit.api import kinds as olm
from olmkit.api.crd import served_kinds, versions
from olmkit.api.csv import Api
from olmkit.api.kinds import PACKAGE_MANIFEST
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ForbiddenError, NotServedError
from olmkit.lint.validate import validate_bundle
from olmkit.objects import (
    Object,
    Ref,
    annotations_of,
    dig,
    labels_of,
    name_of,
    ref,
)
from olmkit.operators.installer import InstallSpec
from olmkit.operators.publish import oversized_crds
from olmkit.operators.v0.checks.owners import Owners
from olmkit.operators.v0.plans import kind_of
from olmkit.operators.v0.state import Operator
from olmkit.semver import Version

_STOP_OLM = ("deployment-rejected", "kind-unsupported", "rbac-rejected", "webhook-rejected")
"""The lint errors for which OLM or the API server would reject the bundle too."""
_UNMET: FindingId = "csv-requirements-not-met"


async def check(
    client: Client, bundle: Bundle, owners: Owners, deleted: Collection[str], *, is_resolved: bool
) -> list[Finding]:
    """Check one of the bundles. Unless they are all that OLM resolved, more APIs may come."""
    incoming = {name_of(crd.value): crd.value for it in owners.bundles for crd in it.crds}
    linted = await asyncio.to_thread(validate_bundle, bundle)
    findings = [it for it in linted if it.severity == "error" and it.id in _STOP_OLM]
    findings += _kubernetes_version(bundle, await client.version())
    findings += _install_mode(bundle, owners)
    findings += _selectors(bundle, owners, deleted)
    findings += _api_owners(bundle, owners)
    findings += await _owned_crds(client, bundle, incoming)
    named = {finding.object for finding in findings}
    unnamed = [obj for obj in bundle.objects if ref(obj) not in named]
    tries = (_dry_run(client, obj, owners.namespace) for obj in unnamed)
    findings += filter(None, await tasks.gather(*tries, limit=4))
    if is_resolved or not bundle.has_dependencies:
        findings += await _served_apis(client, bundle, list(incoming.values()))
    return findings


def _about(
    bundle: Bundle, id_: FindingId, message: str, remedy: str, evidence: Sequence[str] = ()
) -> Finding:
    csv = ref(olm.CSV.new(bundle.name))
    return Finding(id_, "error", f"{bundle.name} {message}", csv, evidence, remedy)


def _kubernetes_version(bundle: Bundle, server: str) -> Iterator[Finding]:
    if not (least := dig(bundle.csv, "spec", "minKubeVersion")):
        return
    try:
        needed = Version.parse(str(least).removeprefix("v"))
    except ValueError:
        fault, remedy = "which OLM cannot read", "Write a full version, such as 1.30.0."
    else:
        if Version.parse_tolerant(server.partition("-")[0]) >= needed:
            return
        fault, remedy = f"and the cluster runs {server}", "Upgrade the cluster first."
    finding = _about(bundle, _UNMET, f"has the minKubeVersion {least}, {fault}", remedy)
    yield replace(finding, field=("spec", "minKubeVersion"))


def _targets(csv: Object) -> list[str] | None:
    """The namespaces that a CSV's OperatorGroup targets; all of them read as one empty name."""
    targets = annotations_of(csv).get(keys.TARGET_NAMESPACES)
    return None if targets is None else targets.split(",")


def _install_mode(bundle: Bundle, owners: Owners) -> Iterator[Finding]:
    if targets := next(filter(None, (_targets(it.csv) for it in owners.replaced)), None):
        supported = installmode.supported(bundle.csv)
        if lacking := " and ".join(installmode.missing(owners.namespace, targets, supported)):
            yield _about(
                bundle,
                "install-mode-unsupported",
                f"does not support {lacking}, which the namespace's OperatorGroup needs",
                "Change the OperatorGroup's targets first, or stay on the installed version.",
                [f"supported modes: {', '.join(supported) or 'none'}"],
            )


def _selectors(bundle: Bundle, owners: Owners, deleted: Collection[str]) -> Iterator[Finding]:
    for old in (it.csv for it in owners.replaced if name_of(it.csv) not in deleted):
        for name, was, now in csvs.changed_selectors(old, bundle.csv):
            finding = _about(
                bundle,
                "immutable-selector",
                f"changes the selector of Deployment {name}, which is immutable",
                "Keep the old selector, or give the Deployment a new name.",
                [f"old: {was}", f"new: {now}"],
            )
            yield replace(finding, related=[Ref.to(kinds.DEPLOYMENT.name, name)])


def _api_owners(bundle: Bundle, owners: Owners) -> Iterator[Finding]:
    """Two operators may own an API only if no namespace is watched by both."""
    before = [it.csv for it in owners.replaced if it.package == bundle.package]
    added = set(csvs.apis(bundle.csv, "owned")).difference(
        *(csvs.apis(it, "owned") for it in before)
    )
    ours = {name for csv in before for name in _targets(csv) or ()}
    for other in owners.others if ours else ():
        theirs = set(_targets(other.csv) or ())
        overlap = theirs and ("" in ours | theirs or ours & theirs)
        shared = added.intersection(csvs.apis(other.csv, "owned"))
        if overlap and shared and csvs.phase(other.csv) == "Succeeded":
            message = f"owns {', '.join(sorted(map(str, shared)))}, as {other} does"
            remedy = "Remove one of them, or let them watch different namespaces."
            yield _about(bundle, "api-owner-conflict", message, remedy)


async def _owned_crds(client: Client, bundle: Bundle, incoming: dict[str, Object]) -> list[Finding]:
    findings = []
    for owned in csvs.crds(bundle.csv, "owned"):
        name, version = owned.get("name", ""), owned.get("version", "")
        with suppress(ForbiddenError):
            crd = incoming.get(name) or (await client.get(kinds.CRD, name) if name else None)
            if not dig(versions(crd or {}), version, "served"):
                message = f"owns version {version} of {name}, which would not be served"
                remedy = "Serve that version in the bundle's CRD, or correct the CSV."
                findings.append(_about(bundle, _UNMET, message, remedy))
    return findings


async def _served_apis(client: Client, bundle: Bundle, incoming: Sequence[Object]) -> list[Finding]:
    coming = {(it.api_version, it.name) for crd in incoming for it in served_kinds(crd)}

    async def is_missing(api_version: str, kind: str) -> bool:
        served = await client.discover(api_version) if api_version else []
        return (api_version, kind) not in coming and kind not in (it.name for it in served)

    findings = []
    for api in dig(bundle.csv, "spec", "nativeAPIs", default=()):
        api_version = f"{api.get('group', '')}/{api.get('version', '')}".strip("/")
        if await is_missing(api_version, kind := api.get("kind", "")):
            message = f"needs {kind} in {api_version}, which the cluster does not serve"
            findings.append(_about(bundle, _UNMET, message, "Install that API first."))
    for obj in bundle.objects:
        if obj["kind"] in olm.SUPPORTED - {olm.CSV.name, kinds.CRD.name}:
            try:
                await kind_of(client, obj)
            except NotServedError as error:
                if await is_missing(obj.get("apiVersion", ""), obj["kind"]):
                    message = f"{bundle.name} holds {obj['kind']} {name_of(obj)}, but {error}"
                    remedy = "Install that API first, or take the object out of the bundle."
                    id_: FindingId = "bundle-api-missing"
                    findings.append(Finding(id_, "error", message, ref(obj), fix=remedy))
    return findings


async def _dry_run(client: Client, obj: Object, namespace: str) -> Finding | None:
    """Ask the API server. If the user may not write the object, OLM still may."""
    # OLM never updates a CSV, and keeps a Service's addresses, which a plain update would drop.
    if obj["kind"] not in olm.SUPPORTED - {olm.CSV.name, kinds.SERVICE.name}:
        return None
    try:
        if obj["kind"] == kinds.CRD.name:
            await oversized_crds.put(client, obj, dry_run=True)
        else:
            metadata = {"labels": labels_of(obj), "annotations": annotations_of(obj)}
            placed = (await kind_of(client, obj)).new(name_of(obj), namespace, metadata=metadata)
            await client.put(obj | placed, dry_run=True)
    except ApiError as error:
        if error.status == 422:
            message = f"the API server refuses {obj['kind']} {name_of(obj)}"
            remedy = "Correct the manifest. An immutable field changes only under a new name."
            return Finding("manifest-invalid", "error", message, ref(obj), [str(error)], remedy)
    except OlmkitError as error:
        if not error.findings:
            raise
        return error.findings[0]
    return None


async def missing_dependencies(
    client: Client, spec: InstallSpec, operator: Operator
) -> list[Finding]:
    """An error for each package or API that neither a neighbour nor any catalog has.

    The package server describes only the head of each channel, so versions are left to OLM.
    """
    bundle, catalog, where = spec.bundle, spec.catalog, operator.namespace
    provided = {f"package {name}" for name in catalog.packages}
    for package in catalog.packages.values():
        for other in package.bundles.values():
            provided.update(_api(Api.from_json(it)) for it in other.values("olm.gvk"))
    for csv in operator.other_csvs:
        provided.update(_apis(csv, "owned"), [f"package {csvs.package(csv, operator.neighbours)}"])
    if needed := [need for need in _needs(bundle) if need not in provided]:
        try:
            manifests, _ = await client.list_at(PACKAGE_MANIFEST, where, {}, metadata_only=False)
        except ApiError:
            return []  # OLM will not begin what it cannot resolve
        for manifest in manifests:
            provided.add(f"package {name_of(manifest)}")
            for channel in dig(manifest, "status", "channels", default=()):
                provided.update(_apis({"spec": channel.get("currentCSVDesc")}, "owned"))
    nobody = f"no operator in namespace {where} and no catalog"
    remedy = "Add a catalog that has it."
    unmet = (f"requires {it}, which {nobody} provides" for it in needed if it not in provided)
    return [_about(bundle, "dependency-unsatisfiable", it, remedy) for it in dict.fromkeys(unmet)]


def _needs(bundle: Bundle) -> Iterator[str]:
    yield from _apis(bundle.csv, "required")
    for dependency in (document.value for document in bundle.metadata.dependencies):
        if dependency.get("type") == "olm.package":
            yield f"package {dig(dependency, 'value', 'packageName')}"
        elif dependency.get("type") == "olm.gvk":
            yield _api(Api.from_json(dependency.get("value")))


def _apis(csv: Object, relation: csvs.Relation) -> Iterator[str]:
    return map(_api, csvs.apis(csv, relation))


def _api(api: Api) -> str:
    return f"the API {api.kind}.{api.group}"
