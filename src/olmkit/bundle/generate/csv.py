"""Filling in a base CSV from the manifests, and pinning its images. Other fields are kept."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from olmkit.api import crd as crds
from olmkit.api import csv as csvs
from olmkit.api import installmode, keys, pods
from olmkit.api.csv import Api
from olmkit.api.kinds import CSV
from olmkit.bundle.generate import namespaces, rbac, webhooks
from olmkit.bundle.generate.inputs import Inputs, require_distinct
from olmkit.bundle.model import CRD_KIND
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of
from olmkit.yamlio import Document

_TARGET_NAMESPACES = {"fieldRef": {"fieldPath": "metadata.annotations['olm.targetNamespaces']"}}
_PREFIX = "RELATED_IMAGE_"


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
    csv, home = base.value, namespaces.home_of(inputs)
    namespaces.report_moves(inputs, home)
    namespaces.report_fixed_names(inputs, home)
    install = csv["spec"].setdefault("install", {})
    install["strategy"] = install.get("strategy") or "deployment"
    strategy = install.setdefault("spec", {})
    strategy["deployments"] = _deployments(base, inputs, home)
    specs = (dig(item, "spec", "template", "spec") for item in strategy["deployments"])
    accounts = {*extra_accounts, *map(pods.account, specs)}
    for scope, granted in rbac.take_permissions(inputs, accounts, home).items():
        made = [{"serviceAccountName": name, "rules": granted[name]} for name in sorted(granted)]
        _merge(strategy, scope, made, "serviceAccountName")
    namespaces.follow_accounts(inputs)
    hook_services = webhooks.services(inputs)
    definitions = list(webhooks.take_admission(inputs, strategy["deployments"]))
    definitions += webhooks.conversions(inputs, strategy["deployments"])
    definitions.sort(key=lambda definition: definition["generateName"])
    # A CRD has one conversion webhook, whatever name the base gave it.
    converted = {name for item in definitions for name in item.get("conversionCRDs", ())}
    kept = [w for w in csvs.webhooks(csv) if converted.isdisjoint(w.get("conversionCRDs", ()))]
    if len(kept) < len(csvs.webhooks(csv)):
        csv["spec"]["webhookdefinitions"] = kept
    _merge(csv["spec"], "webhookdefinitions", definitions, "generateName")
    webhooks.take_certificates(inputs, csv, hook_services)
    _own_crds(base, inputs)
    _add_examples(base, inputs)
    operands = ((it["name"].removeprefix(_PREFIX), it["value"]) for it in _variables(csv))
    _relate(csv, ((name.lower().replace("_", "-"), it) for name, it in operands), supersede=True)


def _merge(parent: Object, field: str, made: list[Object], key: str) -> None:
    """A generated item replaces the base's item with the same `key`. Other items are kept."""
    names = {item[key] for item in made}
    if merged := [item for item in parent.get(field, ()) if item.get(key) not in names] + made:
        parent[field] = merged


def _deployments(base: Document, inputs: Inputs, home: str) -> list[Object]:
    documents = inputs.take(inputs.of_kind("Deployment"))
    if not documents:
        return csvs.deployments(base.value)
    require_distinct(documents)
    items = []
    for document in documents:
        labels = labels_of(document.value)
        item = {"name": name_of(document.value), "spec": document.value.get("spec", {})}
        items.append(item | ({"label": labels} if labels else {}))
        for watched in sorted(_watched(item) - {"", home}):
            message = f"WATCH_NAMESPACE was {watched}, and now names OLM's target namespaces"
            remedy = "Let users choose those in their OperatorGroup, or rename the variable."
            inputs.report("namespace-changed", document, message, remedy)
        _adapt_pod(item)
        if annotations := dig(document.value, "metadata", "annotations"):
            message = f"a CSV has no place for a Deployment's annotations: {', '.join(annotations)}"
            inputs.leave_out(document, message, "Put them on its pod template, if they matter.")
    for old in csvs.deployments(base.value):
        if all(old.get("name") != item["name"] for item in items):
            inputs.leave_out(base, f"the base's Deployment {old.get('name')} is not in the input")
    return items


def _watched(deployment: Object) -> set[str]:
    variables = (it for container in csvs.containers(deployment) for it in container.get("env", ()))
    return {it.get("value", "") for it in variables if it.get("name") == "WATCH_NAMESPACE"}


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


def update_container_image(csv: Object, *, is_new_release: bool) -> None:
    """Make the `containerImage` annotation, which consoles show, name an image that is run."""
    annotations = annotations_of(csv)
    shown = annotations.get("containerImage")
    run = list(dict.fromkeys(filter(None, (item.get("image") for item in _containers(csv)))))
    if not shown or not run or shown in run:
        return
    related = [image for image in run if _repository(image) == _repository(shown)]
    if related or (is_new_release and len(run) == 1):
        annotations["containerImage"] = (related or run)[0]
    elif is_new_release:
        del annotations["containerImage"]


def _repository(image: str) -> str:
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", image, count=1)


def images_by_tag(csv: Object) -> list[str]:
    """The images that `pin_images` needs the digests of."""
    return sorted({holder[key] for holder, key in _tagged(csv)})


def pin_images(csv: Object, digests: Mapping[str, str]) -> None:
    """Replace the tags by their digests, and list the containers' images too, for mirroring."""
    _relate(csv, ((c.get("name", ""), c["image"]) for c in _containers(csv) if c.get("image")))
    for holder, key in _tagged(csv):
        holder[key] = digests.get(holder[key], holder[key])


def _tagged(csv: Object) -> list[tuple[Object, str]]:
    places = [(item, "image") for item in _containers(csv) + csv["spec"].get("relatedImages", [])]
    places += [(variable, "value") for variable in _variables(csv)]
    places.append((annotations_of(csv), "containerImage"))
    return [(holder, key) for holder, key in places if "@" not in (holder.get(key) or "@")]


def _relate(csv: Object, images: Iterable[tuple[str, str]], *, supersede: bool = False) -> None:
    """Add the images that are not listed. With `supersede`, they update entries of their name."""
    related = csv["spec"].get("relatedImages", [])
    wanted = list(images)
    if supersede:
        names, current = {name for name, _ in wanted}, {image for _, image in wanted}
        related = [i for i in related if i.get("name") not in names or i.get("image") in current]
    for name, image in wanted:
        if all(item.get("image") != image for item in related):
            taken = {item.get("name") for item in related}
            choices = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 3)))
            related.append({"name": next(c for c in choices if c not in taken), "image": image})
    if related:
        csv["spec"]["relatedImages"] = related


def _containers(csv: Object) -> list[Object]:
    return [container for item in csvs.deployments(csv) for container in csvs.containers(item)]


def _variables(csv: Object) -> Iterator[Object]:
    for container in _containers(csv):
        for variable in container.get("env", ()):
            if variable.get("name", "").startswith(_PREFIX) and variable.get("value"):
                yield variable
