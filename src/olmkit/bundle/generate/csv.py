"""Filling in a base CSV from the manifests. Fields that they do not affect are kept."""

import json
from collections.abc import Collection, Sequence

from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.api import installmode, keys, pods
from olmkit.api.csv import Api
from olmkit.api.kinds import CSV
from olmkit.bundle.generate import images, rbac, webhooks
from olmkit.bundle.generate.inputs import Inputs, require_distinct
from olmkit.bundle.model import CRD_KIND
from olmkit.objects import Object, dig, labels_of, name_of
from olmkit.yamlio import Document

_TARGET_NAMESPACES = {"fieldRef": {"fieldPath": "metadata.annotations['olm.targetNamespaces']"}}


def new_base(package: str, modes: Collection[str] = ("AllNamespaces",)) -> Object:
    title = " ".join(word.capitalize() for word in package.replace(".", "-").split("-"))
    return CSV.new(
        f"{package}.v0.0.0",
        metadata={"annotations": {"capabilities": "Basic Install"}},
        spec={
            "displayName": title,
            "description": f"{title}, packaged for OLM.",
            "version": "0.0.0",
            "maturity": "alpha",
            "provider": {"name": title},
            "keywords": [package],
            "installModes": [{"type": m, "supported": m in modes} for m in installmode.TYPES],
        },
    )


def fill(base: Document, inputs: Inputs, extra_accounts: Collection[str]) -> None:
    """Change the base in place, and take from `inputs` the objects that became part of it."""
    csv = base.value
    install = csv["spec"].setdefault("install", {})
    install["strategy"] = install.get("strategy") or "deployment"
    strategy = install.setdefault("spec", {})
    strategy["deployments"] = _deployments(base, inputs)
    specs = (dig(item, "spec", "template", "spec") for item in strategy["deployments"])
    accounts = {*extra_accounts, *map(pods.account, specs)}
    for scope, granted in rbac.take_permissions(inputs, accounts).items():
        made = [{"serviceAccountName": name, "rules": granted[name]} for name in sorted(granted)]
        _merge(strategy, scope, made, "serviceAccountName")
    definitions = webhooks.take_webhooks(inputs, strategy["deployments"])
    definitions.sort(key=lambda definition: definition["generateName"])
    _drop_superseded_conversions(csv, definitions)
    _merge(csv["spec"], "webhookdefinitions", definitions, "generateName")
    _own_crds(base, inputs)
    _add_examples(base, inputs)
    images.add_related_images(csv)


def _merge(parent: Object, field: str, made: list[Object], key: str) -> None:
    """A generated item replaces the base's item with the same `key`. Other items are kept."""
    names = {item[key] for item in made}
    if merged := [item for item in parent.get(field, ()) if item.get(key) not in names] + made:
        parent[field] = merged


def _deployments(base: Document, inputs: Inputs) -> list[Object]:
    documents = inputs.take(inputs.of_kind("Deployment"))
    if not documents:
        return csvs.deployments(base.value)
    require_distinct(documents)
    items = []
    for document in documents:
        labels = labels_of(document.value)
        item = {"name": name_of(document.value), "spec": document.value.get("spec", {})}
        items.append(item | ({"label": labels} if labels else {}))
        _adapt_pod(item)
        if annotations := dig(document.value, "metadata", "annotations"):
            message = f"a CSV has no place for a Deployment's annotations: {', '.join(annotations)}"
            inputs.leave_out(document, message, "Put them on its pod template, if they matter.")
    for old in csvs.deployments(base.value):
        if all(old.get("name") != item["name"] for item in items):
            inputs.leave_out(base, f"the base's Deployment {old.get('name')} is not in the input")
    return items


def _adapt_pod(deployment: Object) -> None:
    containers = list(csvs.containers(deployment))
    for variable in (v for container in containers for v in container.get("env", ())):
        if variable.get("name") == "WATCH_NAMESPACE":
            variable.pop("value", None)
            variable["valueFrom"] = _TARGET_NAMESPACES
    # Kustomize leaves empty lists where a patch removed cert-manager's volume.
    for holder in (dig(deployment, "spec", "template", "spec", default={}), *containers):
        for key in ("volumes", "volumeMounts"):
            if holder.get(key) == []:
                del holder[key]


def _drop_superseded_conversions(csv: Object, made: Sequence[Object]) -> None:
    """A CRD has one conversion webhook, whatever name the base gave it."""
    converted = {name for item in made for name in item.get("conversionCRDs", ())}
    kept = [w for w in csvs.webhooks(csv) if converted.isdisjoint(w.get("conversionCRDs", ()))]
    if len(kept) < len(csvs.webhooks(csv)):
        csv["spec"]["webhookdefinitions"] = kept


def _own_crds(base: Document, inputs: Inputs) -> None:
    """Own each served version. The base's entries keep their descriptions and their order."""
    served = {
        (name_of(crd.value), kind.version): kind.name
        for crd in inputs.of_kind(CRD_KIND)
        for kind in crds.served_kinds(crd.value)
    }
    owned = {}
    for item in csvs.crds(base.value, "owned"):
        key = item.get("name", ""), item.get("version", "")
        if key in served:
            owned[key] = item | {"kind": served[key]}
        else:
            message = f"the base owns {key[0]} {key[1]}, which no CRD in the input serves"
            inputs.leave_out(base, message, "Add the CRD, or correct the base.")
    for (name, version), kind in sorted(served.items()):
        owned.setdefault((name, version), {"name": name, "version": version, "kind": kind})
    if owned or csvs.crds(base.value, "owned"):
        base.value["spec"].setdefault("customresourcedefinitions", {})["owned"] = [*owned.values()]


def _add_examples(base: Document, inputs: Inputs) -> None:
    """The input's resources of owned kinds replace the base's examples of those kinds."""
    owned = csvs.apis(base.value, "owned")
    taken = inputs.take(d for d in inputs.documents if Api.of(d.value) in owned)
    samples = [document.value for document in taken]
    if not samples:
        return
    annotations = base.value["metadata"].setdefault("annotations", {})
    try:
        written = list(json.loads(annotations.get(keys.EXAMPLES) or "[]"))
    except (ValueError, TypeError, RecursionError):
        path = ("metadata", "annotations", keys.EXAMPLES)
        raise base.error("alm-examples is not a JSON list", *path) from None
    shown = set(map(Api.of, samples))
    examples = samples + [example for example in written if Api.of(example) not in shown]
    annotations[keys.EXAMPLES] = json.dumps(examples, indent=2, sort_keys=True, ensure_ascii=False)
