"""`examples`: whether the API server accepts each item of `alm-examples`."""

import json
import re
from collections.abc import Iterator

from olmkit import tasks
from olmkit.api.crd_upgrade import served_kinds
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.errors import ApiError
from olmkit.objects import Object, annotations_of, dig, group_of, name_of
from olmkit.pipeline.trial import Skip, Trial

_ANNOTATIONS = ("alm-examples", "olm.examples")
_SET_BY_THE_SERVER = ("namespace", "resourceVersion", "uid", "managedFields", "creationTimestamp")
_APPLY_PREAMBLE = re.compile(r"^failed to create typed patch object.*?: (errors:\s+)?")
# Discovery, and a webhook's Service, may lag a moment behind a CSV's success.
_PATIENCE = 3


async def examples(trial: Trial) -> str:
    bundle, create = trial.subject.bundle, trial.options.create_examples
    if not (total := len(list(examples_of(bundle)))):
        raise Skip("the CSV has none")
    refusals = await submit(trial, bundle, create=create and not trial.options.run)
    trial.findings += refusals
    outcome = "created" if create and not trial.options.run else "accepted in a dry run"
    return f"{total - len(refusals)} of {total} {outcome}"


def examples_of(bundle: Bundle) -> Iterator[Object]:
    """Each with a name and no namespace. What is not a list of objects is lint's to report."""
    try:
        items = json.loads(annotations_of(bundle.csv).get(_annotation(bundle), "[]"))
    except (ValueError, RecursionError):
        return
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and item:
            written = item["metadata"] if isinstance(item.get("metadata"), dict) else {}
            metadata = {
                key: value for key, value in written.items() if key not in _SET_BY_THE_SERVER
            }
            name = metadata.get("name") or f"{metadata.get('generateName') or ''}example"
            yield item | {"metadata": metadata | {"name": name}}


async def submit(trial: Trial, bundle: Bundle, *, create: bool) -> list[Finding]:
    """A warning for each example that is refused.

    Only kinds that the bundle defines are ever created: those go with its CRDs.
    """
    client = trial.client.using(patience=_PATIENCE)
    own = {
        (dig(it.value, "spec", "group"), dig(it.value, "spec", "names", "kind"))
        for it in bundle.crds
    }

    async def attempt(example: Object) -> Finding | None:
        is_own = (group_of(str(example.get("apiVersion"))), str(example.get("kind"))) in own

        async def apply() -> None:
            kind = await client.kind_of(example)
            scope = {"namespace": _home(trial)} if kind.namespaced else {}
            placed = example | {"metadata": example["metadata"] | scope}
            # Unlike POST, this does not sleep while the CRD is new, and it refuses unknown fields.
            await client.apply(placed, dry_run=not (create and is_own))

        try:
            await (client.once_served(apply) if _is_served(bundle, example) else apply())
        except ApiError as error:
            return _refused(bundle, example, error)
        return None

    return list(filter(None, await tasks.gather(*map(attempt, examples_of(bundle)))))


def _home(trial: Trial) -> str:
    """A namespace that the operator watches and the trial owns, if there is one."""
    assert trial.workspace
    made = {name_of(obj) for obj in trial.workspace.made if obj["kind"] == "Namespace"}
    return next((name for name in trial.targets if name in made), trial.namespace)


def _is_served(bundle: Bundle, example: Object) -> bool:
    kinds = (kind for crd in bundle.crds for kind in served_kinds(crd.value))
    return (example.get("apiVersion"), example.get("kind")) in [
        (k.api_version, k.name) for k in kinds
    ]


def _annotation(bundle: Bundle) -> str:
    return next((key for key in _ANNOTATIONS if key in annotations_of(bundle.csv)), _ANNOTATIONS[0])


def _refused(bundle: Bundle, example: Object, error: ApiError) -> Finding:
    faults = (cause for cause in error.causes if cause.get("field", "<nil>") != "<nil>")
    causes = [f"{cause['field']}: {cause['message']}" for cause in faults]
    return Finding(
        "example-rejected",
        "warning",
        f"the API server refuses the example {example.get('kind')} {name_of(example)}",
        evidence=causes or [_APPLY_PREAMBLE.sub("", str(error))],
        remedy="Correct the example: consoles offer it to users as their starting point.",
        file=bundle.csv_document.file,
        line=bundle.csv_document.line_of("metadata", "annotations", _annotation(bundle)),
    )
