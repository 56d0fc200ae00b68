"""`examples`: whether the API server accepts each item of `alm-examples`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from olmkit import tasks
from olmkit.api.crd.upgrade import served_kinds
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.errors import ApiError, ConflictError, NotServedError
from olmkit.kube.kinds import MUTATING_WEBHOOKS
from olmkit.objects import Kind, Object, annotations_of, dig, group_of, name_of
from olmkit.testing.admission import could_be_defaulted, is_mutated_by
from olmkit.testing.context import Skip, Trial
from olmkit.testing.targets.namespace import LABEL, slug

_ANNOTATIONS = ("alm-examples", "olm.examples")
# Pasted from a live object, these would hold up its deletion or have it collected at once.
_SET_BY_THE_CLUSTER = (
    "namespace",
    "resourceVersion",
    "uid",
    "managedFields",
    "creationTimestamp",
    "finalizers",
    "ownerReferences",
)
# Discovery may lag a moment behind a CSV's success.
_DISCOVERY_SECONDS = 3


@dataclass(frozen=True, slots=True)
class _Attempt:
    created: bool = False
    refusal: Finding | None = None


async def examples(trial: Trial) -> str:
    options = trial.options
    create = options.creates_examples and not options.run  # `run` creates them for its command
    if not (attempts := await _attempts(trial, trial.subject.bundle, create, None)):
        raise Skip("the CSV has none")
    refusals = [attempt.refusal for attempt in attempts if attempt.refusal]
    trial.findings += refusals
    total, created = len(attempts), sum(attempt.created for attempt in attempts)
    tried = total - created - len(refusals)
    if not create:
        return f"{tried} of {total} accepted in a dry run"
    return f"{created} of {total} created" + (f", {tried} accepted in a dry run" if tried else "")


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
                key: value for key, value in written.items() if key not in _SET_BY_THE_CLUSTER
            }
            name = metadata.get("name") or f"{metadata.get('generateName') or ''}example"
            yield item | {"metadata": metadata | {"name": name}}


async def submit(
    trial: Trial, bundle: Bundle, *, create: bool, running: str | None = None
) -> list[Finding]:
    """A finding for each example that is refused.

    `running` names the Deployment whose own code answers its webhooks on a sandbox.
    """
    attempts = await _attempts(trial, bundle, create, running)
    return [attempt.refusal for attempt in attempts if attempt.refusal]


async def _attempts(
    trial: Trial, bundle: Bundle, create: bool, running: str | None
) -> list[_Attempt]:
    """The dry runs come first, so that each example is judged as a new object."""
    items = list(examples_of(bundle))
    wanted = _to_create(trial, bundle, items, running) if create else set()
    attempts: list[_Attempt] = []
    for creating in (False, True):
        batch = [item for index, item in enumerate(items) if (index in wanted) == creating]
        attempts += await tasks.gather(
            *(_attempt(trial, bundle, item, creating, running) for item in batch)
        )
    return attempts


def _to_create(trial: Trial, bundle: Bundle, items: list[Object], running: str | None) -> set[int]:
    """The indexes of one example for each name, of the kinds that go with the bundle's CRDs.

    A stand-in converts by relabelling, which would store an object that no user has.
    """
    relabelled = {
        name
        for hook in _stand_ins(trial, bundle, running)
        for name in hook.get("conversionCRDs") or ()
    }
    chosen: dict[tuple[str, str], int] = {}
    for crd in bundle.crds:
        name, kinds = name_of(crd.value), served_kinds(crd.value)
        for kind in kinds[:1] if name in relabelled else kinds:
            for index, item in enumerate(items):
                if (item.get("apiVersion"), item.get("kind")) == (kind.api_version, kind.name):
                    chosen.setdefault((name, str(name_of(item))), index)
    return set(chosen.values())


def _stand_ins(trial: Trial, bundle: Bundle, running: str | None) -> list[Object]:
    """The CSV's webhooks whose code does not run."""
    hooks = dig(bundle.csv, "spec", "webhookdefinitions", default=())
    is_simulated = trial.cluster.pods == "simulated"
    return [hook for hook in hooks if is_simulated and hook.get("deploymentName") != running]


async def _attempt(
    trial: Trial, bundle: Bundle, example: Object, create: bool, running: str | None
) -> _Attempt:
    client = trial.client
    lagging = client.using(retry_timeout=_DISCOVERY_SECONDS if _is_served(bundle, example) else 0)
    try:
        kind = await lagging.once_served(lambda: client.kind_of(example))
    except NotServedError as error:
        doubt = "" if _is_own(bundle, example) else "this cluster does not have its API"
        return _Attempt(refusal=_refused(bundle, example, error, doubt))
    scope = {"namespace": _home(trial)} if kind.namespaced else {}
    placed = example | {"metadata": example["metadata"] | scope | _marked(trial, example)}
    try:
        try:
            # Unlike POST, this does not sleep while the CRD is new.
            await client.once_served(lambda: client.apply(placed, dry_run=not create))
        except ApiError:
            # Users send a POST, which is more lenient, as with nulls. Its answer counts.
            await client.create(placed, dry_run=not create, strict=True)
    except ConflictError:
        return _Attempt()  # it passed validation, and only its name is taken
    except ApiError as error:
        doubt = await _doubt(trial, bundle, kind, example, error, running)
        return _Attempt(refusal=_refused(bundle, example, error, doubt))
    return _Attempt(created=create)


async def _doubt(
    trial: Trial, bundle: Bundle, kind: Kind, example: Object, error: ApiError, running: str | None
) -> str:
    """Why users might not meet this refusal, if there is a reason."""
    if trial.cluster.pods == "real":
        return ""
    for api in dig(bundle.csv, "spec", "apiservicedefinitions", "owned", default=()):
        if f"{api.get('group')}/{api.get('version')}" == kind.api_version:
            return "the code of its APIService did not run"
    if error.status != 422 or not could_be_defaulted(example, error.causes):
        return ""
    hooks = dig(bundle.csv, "spec", "webhookdefinitions", default=())
    live = {hook.get("generateName") for hook in hooks if hook.get("deploymentName") == running}
    for configuration in await trial.client.list(MUTATING_WEBHOOKS):
        for hook in configuration.get("webhooks") or ():
            if hook["name"] not in live and is_mutated_by(hook, kind):
                return f"the mutating webhook {hook['name']} did not run, and might have mended it"
    return ""


def _marked(trial: Trial, example: Object) -> Object:
    """The label by which teardown tells the test's resources from other people's."""
    labels = dig(example, "metadata", "labels", default={})
    mark = {LABEL: slug(trial.subject.package.name)}
    return {"labels": labels | mark} if isinstance(labels, dict) else {}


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


def _is_own(bundle: Bundle, example: Object) -> bool:
    """Whether the example is meant for one of the bundle's CRDs, though it may misspell it."""
    group, kind = group_of(str(example.get("apiVersion"))), example.get("kind")
    return any(
        dig(crd.value, "spec", "group") == group or dig(crd.value, "spec", "names", "kind") == kind
        for crd in bundle.crds
    )


def _annotation(bundle: Bundle) -> str:
    return next((key for key in _ANNOTATIONS if key in annotations_of(bundle.csv)), _ANNOTATIONS[0])


def _refused(bundle: Bundle, example: Object, error: ApiError, doubt: str) -> Finding:
    faults = (cause for cause in error.causes if cause.get("field", "<nil>") != "<nil>")
    causes = [f"{cause['field']}: {cause['message']}" for cause in faults]
    message = f"the API server refuses the example {example.get('kind')} {name_of(example)}"
    return Finding(
        "example-rejected",
        "warning" if doubt else "error",
        f"{message}, but {doubt}" if doubt else message,
        evidence=causes or [str(error)],
        fix="Correct the example: consoles offer it to users as their starting point.",
        file=bundle.csv_document.file,
        line=bundle.csv_document.line_of("metadata", "annotations", _annotation(bundle)),
    )
