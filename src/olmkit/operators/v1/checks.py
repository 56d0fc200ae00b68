"""The preflight on OLM v1. It changes nothing on the cluster.

v1 answers every refusal with endless retries, and never rolls back an upgrade that stops midway.
So its own checks are made here first, with those for the losses that it does not check for.
"""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from olmkit import events, tasks
from olmkit.api import csv as csvs
from olmkit.api import keys, v1
from olmkit.api.crd import compatibility, upgrade_safety
from olmkit.bundle.model import Bundle
from olmkit.bundle.v1.contents import Contents
from olmkit.bundle.v1.render import render
from olmkit.findings import Finding, FindingId, abridged, has_errors, ignoring
from olmkit.findings.remedy import Comment, Step, kubectl
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, NotServedError
from olmkit.objects import (
    Kind,
    Object,
    Ref,
    annotations_of,
    is_terminating,
    labels_of,
    name_of,
    ref,
)
from olmkit.operators.locate import locate
from olmkit.operators.preflight import RefusedError, crds, downgrades, enforce
from olmkit.operators.v1.held import intended_spec
from olmkit.operators.v1.state import Operator

_CERT_MANAGER = (v1.CERTIFICATE.name, v1.ISSUER.name)
_WEBHOOKS = (kinds.MUTATING_WEBHOOKS.name, kinds.VALIDATING_WEBHOOKS.name)
_GENERATED: dict[str, FindingId] = {
    **dict.fromkeys((*_WEBHOOKS, *_CERT_MANAGER, kinds.SERVICE.name), "webhook-rejected"),
    **dict.fromkeys(("ClusterRole", "ClusterRoleBinding", "ServiceAccount"), "rbac-rejected"),
    kinds.DEPLOYMENT.name: "deployment-rejected",
}
"""The id for the API server's refusal of each kind that v1 generates from a CSV."""


@dataclass(frozen=True, slots=True)
class Checked:
    """A bundle that may be installed. Without `bundle` it could not be read."""

    warnings: Sequence[Finding]
    bundle: Bundle | None = None
    objects: Sequence[Object] = ()
    """What v1 will apply."""
    to_adopt: Sequence[Object] = ()
    """The live objects that an earlier cleanup of the package has kept."""
    overrides_crd_check: bool = False
    """Whether CRD changes that v1 refuses have been accepted, or judged by the stored resources."""
    to_keep: Sequence[Object] = ()
    """The live objects that a downgrade must leave on the cluster, since they can hold data."""


async def check(
    client: Client,
    bundle: Bundle,
    operator: Operator,
    ignore: Collection[str],
    *,
    undoes_rollback: bool = False,
) -> Checked:
    """Raise RefusedError unless v1 can install the bundle, which was read for it, with no loss."""
    with events.task(f"Check {bundle.name} against the cluster"):
        objects = await _rendered(bundle, operator)
        _refuse(bundle, await _missing_apis(client, bundle, objects))
        live = await tasks.gather(*(_read(client, obj) for obj in objects), limit=8)
        existing = [(obj, found) for obj, found in zip(objects, live, strict=True) if found]
        unmarked = [found for _, found in existing if not _has_marks(found, operator)]
        foreign = [found for found in unmarked if not _was_kept(found, operator)]
        _refuse(bundle, [_already_exists(bundle, found, operator) for found in foreign])
        pairs = [(found, obj) for obj, found in existing if kinds.CRD.matches(obj)]
        unsafe = [it for pair in pairs for it in _unsafe_changes(*pair)]
        # An earlier command may have failed while it had turned the check off.
        is_enforced = v1.checks_crds({"spec": intended_spec(operator.extension or {})})
        # v1 refuses to remove any field, used or not, so a downgrade is judged as it is under v0.
        # So is the way back, or v1 could refuse the very version that ran before.
        is_downgrade = operator.is_newer_than(bundle.version)
        is_enforced &= not (is_downgrade or undoes_rollback)
        is_checked = is_enforced and "crd-upgrade-unsafe" not in ignore
        findings = unsafe if is_enforced else []
        if pairs and not (unsafe and is_checked):
            stored, _ = await crds.check(client, bundle, lambda *_: ())
            # What passes v1's own check makes no resource invalid that was valid.
            findings = findings + [it for it in stored if unsafe or it.id != "crd-upgrade-unsafe"]
        owned = await _owned(client, operator, kinds.CRD)
        staying = set(map(ref, objects))
        lost = [it for it in owned if ref(it) not in staying and not v1.is_kept(it)]
        to_keep = await holding_data(client, operator, staying) if is_downgrade else []
        if is_downgrade:
            # A downgrade has Helm keep these, but nothing makes a ClusterObjectSet do so.
            lost = [it for it in to_keep if v1.is_in_object_set(it, operator.name)]
            kept = [name_of(it) for it in owned if ref(it) not in map(ref, lost)]
            findings += await downgrades.check(client, bundle, kept)
            findings += downgrades.undone_by_sync(operator.extension or {})
        findings += (
            _crd_deleted(bundle, it) if kinds.CRD.matches(it) else _data_deleted(bundle, it)
            for it in lost
        )
        if existing and not has_errors(ignoring(findings, ignore)):
            same = {ref(new) for old, new in pairs if compatibility.is_same_api(old, new)}
            findings += await rejections(
                client, bundle, [it for it in objects if ref(it) not in same]
            )
        warnings = enforce((place(it, bundle) for it in findings), ignore)
        overrides = bool(unsafe) and not is_checked
        return Checked(warnings, bundle, objects, unmarked, overrides, to_keep)


def unread(name: str, error: Exception, operator: Operator, ignore: Collection[str]) -> Checked:
    """For a bundle that olmkit cannot pull, although the cluster may. Only an upgrade can lose."""
    finding = Finding(
        "crd-not-checked",
        "error" if operator.bundle else "warning",
        f"{name} could not be read, so its CRDs were not checked against the cluster",
        evidence=[str(error)],
        fix="Give olmkit access to the registry, with a login, --ca-file or --image-mirror.",
    )
    return Checked(enforce([finding], ignore))


async def rejections(client: Client, bundle: Bundle, objects: Sequence[Object]) -> list[Finding]:
    """A finding for each of the rendered objects that the API server refuses in a dry run."""

    async def try_out(obj: Object) -> Finding | None:
        metadata = {"labels": labels_of(obj), "annotations": annotations_of(obj)}
        try:
            kind, name, namespace = await client.address_of(obj)
            # v1 keeps a Service's addresses, which a plain update would drop.
            if kind != kinds.SERVICE or not await client.get(kind, name, namespace):
                await client.put(obj | kind.new(name, namespace, metadata=metadata), dry_run=True)
        except ApiError as error:
            if error.status in (400, 413, 422):
                return place(_rejected(bundle, obj, error), bundle)
        return None

    return list(filter(None, await tasks.gather(*map(try_out, objects), limit=4)))


def place(finding: Finding, bundle: Bundle) -> Finding:
    """The finding at its manifest, or else in the CSV, from which v1 generates the rest."""
    if not bundle.csv_document.file or bundle.image:  # its files are nothing that users can edit
        return replace(finding, file=None, line=None)
    if (finding := locate(finding, [bundle])).file:
        return finding
    kind, path = finding.object.kind if finding.object else "", finding.field
    if kind in _GENERATED:
        is_webhook = _GENERATED[kind] == "webhook-rejected"
        path = ("spec", "webhookdefinitions") if is_webhook else ("spec", "install", "spec")
        names = [it.get("generateName") for it in csvs.webhooks(bundle.csv)]
        if kind in _WEBHOOKS and finding.object and finding.object.name in names:
            path += (names.index(finding.object.name),)
    return replace(finding, file=bundle.csv_document.file, line=bundle.csv_document.line_of(*path))


def _refuse(bundle: Bundle, findings: Sequence[Finding]) -> None:
    """v1 itself would refuse for these, so no `--ignore` lets the install go on."""
    if findings:
        raise RefusedError(findings[0].message, findings=(place(it, bundle) for it in findings))


async def _rendered(bundle: Bundle, operator: Operator) -> list[Object]:
    _refuse(bundle, bundle.v1_refusals or ())
    contents = Contents(bundle.path, bundle.package, bundle.manifests, bundle.metadata)
    rendering = await asyncio.to_thread(render, contents, operator.namespace)
    _refuse(bundle, [refusal.finding for refusal in rendering.refusals])
    # The built-in OLM issues the certificates itself.
    unneeded = _CERT_MANAGER if operator.api.is_builtin else ()
    return [obj for obj in rendering.distinct if obj["kind"] not in unneeded]


async def _missing_apis(client: Client, bundle: Bundle, objects: Sequence[Object]) -> list[Finding]:
    findings = []
    for obj in objects:
        try:
            await client.kind_of(obj)
        except NotServedError as error:
            id_: FindingId = "bundle-api-missing"
            fix = "Install that API first, correct the apiVersion, or remove the manifest."
            if obj["kind"] == kinds.CRD.name:
                id_, fix = "crd-rejected", f"Write the CRD in {kinds.CRD.api_version}."
            elif obj["kind"] in _CERT_MANAGER:
                fix = "Install cert-manager, from which OLM v1 gets the certificates of webhooks."
            message = f"{bundle.name} needs {obj['kind']} {name_of(obj)}, but {error}"
            findings.append(
                Finding(id_, "error", message, ref(obj), fix=fix, field=("apiVersion",))
            )
    return findings


async def _read(client: Client, obj: Object) -> Object | None:
    if not name_of(obj) or "/" in name_of(obj):
        return None
    return await client.get(*await client.address_of(obj), metadata_only=not kinds.CRD.matches(obj))


def _has_marks(live: Object, operator: Operator) -> bool:
    if v1.is_in_object_set(live, operator.name):
        return True
    labels, annotations = v1.helm_marks(operator.name, operator.namespace)
    is_labelled = labels.items() <= labels_of(live).items()
    return is_labelled and annotations.items() <= annotations_of(live).items()


def _was_kept(live: Object, operator: Operator) -> bool:
    """Whether a cleanup of the package, under either OLM, left it, and nobody has it now."""
    prefix = keys.left_by_label(operator.package, "")
    is_left = any(prefix in (key, key.rpartition(".")[0]) for key in keys.left_by(live))
    is_taken = v1.owner(live) or keys.components_of(live) or is_terminating(live)
    return is_left and not is_taken and (kinds.CRD.matches(live) or v1.is_kept(live))


def _already_exists(bundle: Bundle, live: Object, operator: Operator) -> Finding:
    whose = "is not the operator's"
    fix: list[Step] = ["Give the operator's object another name, or remove the other operator."]
    if v1.owner(live):
        whose = f"belongs to ClusterExtension {v1.owner(live)}"
    elif keys.components_of(live) or keys.OWNER in labels_of(live):
        whose = "belongs to an operator of OLM v0"
    else:
        labels, annotations = v1.helm_marks(operator.name, operator.namespace)
        fix = [
            Comment("Give the operator's object another name, or delete this one."),
            Comment("Or hand it to the operator, which will overwrite it and may delete it:"),
            kubectl("label --overwrite", live, *map("=".join, labels.items())),
            kubectl("annotate --overwrite", live, *map("=".join, annotations.items())),
        ]
    message = f"{bundle.name} holds {live['kind']} {name_of(live)}, which exists and {whose}"
    return Finding("object-already-exists", "error", message, ref(live), fix=fix)


def _unsafe_changes(live: Object, new: Object) -> Iterator[Finding]:
    if problems := upgrade_safety.problems(live, new):
        yield Finding(
            "crd-upgrade-unsafe",
            "error",
            f"OLM v1 refuses the changes to {name_of(new)}",
            object=ref(new),
            evidence=abridged(list(map(str, problems)), crds.SHOWN),
            fix="Undo them, or make them in a new version of the API that a webhook converts.",
            field=problems[0].place,
        )


async def holding_data(
    client: Client, operator: Operator, staying: Collection[Ref] = ()
) -> list[Object]:
    """The CRDs, ConfigMaps and Secrets that v1 would delete for a bundle with only `staying`."""
    holders = kinds.CRD, kinds.CONFIG_MAP, kinds.SECRET
    lists = await tasks.gather(*(_owned(client, operator, kind) for kind in holders))
    applied = (obj for some in lists for obj in some if _has_marks(obj, operator))
    return [obj for obj in applied if ref(obj) not in staying and not v1.is_kept(obj)]


async def _owned(client: Client, operator: Operator, kind: Kind) -> list[Object]:
    if not operator.extension:
        return []
    labels = v1.owned_by(operator.name)
    return await client.list(kind, operator.namespace, labels=labels, metadata_only=True)


def _crd_deleted(bundle: Bundle, crd: Object) -> Finding:
    fix: list[Step] = [
        Comment("Keep the CRD in the bundle, or have OLM v1 leave it on the cluster:"),
        kubectl("annotate --overwrite", crd, f"{v1.RESOURCE_POLICY}=keep"),
    ]
    if v1.is_in_object_set(crd, v1.owner(crd)):
        fix = ["Keep the CRD in the bundle, or save its resources and delete it first."]
    return Finding(
        "crd-removed",
        "error",
        f"OLM v1 would delete the CRD {name_of(crd)} and all its resources, "
        f"as {bundle.name} lacks it",
        object=ref(crd),
        fix=fix,
    )


def _data_deleted(bundle: Bundle, obj: Object) -> Finding:
    fix: list[Step] = [
        Comment("Save it, and then pass --ignore object-removed:"),
        kubectl("get -o yaml", obj),
    ]
    message = f"OLM v1 would delete {ref(obj)} with its data, as {bundle.name} lacks it"
    return Finding("object-removed", "error", message, ref(obj), fix=fix)


def _rejected(bundle: Bundle, obj: Object, error: ApiError) -> Finding:
    kind, name = obj["kind"], name_of(obj)
    id_: FindingId = "crd-rejected" if kind == kinds.CRD.name else "manifest-invalid"
    fix = "Correct the manifest. An immutable field changes only under a new name."
    if not bundle.find(kind, name) and kind in _GENERATED:
        id_, fix = _GENERATED[kind], "Correct the part of the CSV from which OLM v1 generates it."
    causes = ((it.get("field"), it.get("message", "")) for it in error.causes)
    if any(field == "spec.selector" and "immutable" in text for field, text in causes):
        id_, fix = "immutable-selector", "Keep the old selector, or give the object a new name."
    message = f"the API server refuses {kind} {name}"
    return Finding(id_, "error", message, ref(obj), [str(error)], fix)
