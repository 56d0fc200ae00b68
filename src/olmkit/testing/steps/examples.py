"""`examples`: whether the API server accepts each item of `alm-examples`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api.crd import served_kinds
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.errors import ApiError, ConflictError, NotServedError
from olmkit.kube.kinds import MUTATING_WEBHOOKS
from olmkit.objects import Kind, Object, dig, group_of, name_of
from olmkit.testing.context import Placement, StepContext, StepOutput
from olmkit.testing.inputs.examples import examples_annotation, examples_of
from olmkit.testing.targets.namespace import LABEL, slug
from olmkit.testing.targets.target import Connection

# Discovery may lag a moment behind a CSV's success.
_DISCOVERY_SECONDS = 3


async def examples(context: StepContext) -> StepOutput:
    options, bundle = context.options, context.subject.bundle
    if not (total := len(list(examples_of(bundle)))):
        return StepOutput("the CSV has none", skipped=True)
    create = options.creates_examples and not options.run  # `run` creates them for its command
    submission = Examples(context, context.artifact(Placement), bundle)
    created, refusals = await submission.submit(create=create)
    tried = total - created - len(refusals)
    if not create:
        return StepOutput(f"{tried} of {total} accepted in a dry run", refusals)
    summary = f"{created} of {total} created"
    return StepOutput(summary + (f", {tried} accepted in a dry run" if tried else ""), refusals)


@dataclass(frozen=True, slots=True)
class Examples:
    """The examples of a bundle that is installed."""

    context: StepContext
    placement: Placement
    bundle: Bundle
    running: str | None = None
    """The Deployment whose own code answers its webhooks, although the pods are simulated."""
    suffix: str = ""
    """For the names, so that the examples of an earlier version stay as they are."""

    async def submit(self, *, create: bool) -> tuple[int, list[Finding]]:
        """Return the number of examples created, and a finding for each that is refused.

        The dry runs come first, so that each example is judged as a new object.
        """
        items = list(examples_of(self.bundle))
        wanted = self._to_create(items) if create else set()
        outcomes: dict[int, bool | Finding] = {}

        async def send(index: int) -> None:
            outcomes[index] = await self._send(items[index], index in wanted)

        for batch in (set(range(len(items))) - wanted, wanted):
            await tasks.gather(*map(send, batch))
        if True in outcomes.values() and not self._is_simulated:
            # A webhook may admit one example only once another exists.
            for index in sorted(key for key, it in outcomes.items() if isinstance(it, Finding)):
                await send(index)
        results = [outcomes[index] for index in sorted(outcomes)]
        return results.count(True), [it for it in results if isinstance(it, Finding)]

    @property
    def _is_simulated(self) -> bool:
        return self.context.artifact(Connection).simulated

    def _to_create(self, items: list[Object]) -> set[int]:
        """The indexes of one example for each name, of the kinds of the bundle's CRDs.

        A simulated conversion webhook only changes the apiVersion, so converting with it would
        store an object that no user has.
        """
        not_converted = {
            name
            for hook in csvs.webhooks(self.bundle.csv)
            if self._is_simulated and hook.get("deploymentName") != self.running
            for name in hook.get("conversionCRDs") or ()
        }
        chosen: dict[tuple[str, str], int] = {}
        for crd in self.bundle.crds:
            name, kinds = name_of(crd.value), served_kinds(crd.value)
            for kind in kinds[:1] if name in not_converted else kinds:
                for index, item in enumerate(items):
                    if _is_of(item, kind):
                        chosen.setdefault((name, str(name_of(item))), index)
        return set(chosen.values())

    async def _send(self, example: Object, create: bool) -> bool | Finding:
        """Whether the example was created, or else the finding for its refusal."""
        client, bundle = self.context.client, self.bundle
        served = (kind for crd in bundle.crds for kind in served_kinds(crd.value))
        lag = _DISCOVERY_SECONDS if any(_is_of(example, kind) for kind in served) else 0
        try:
            kind = await client.using(retry_timeout=lag).once_served(
                lambda: client.kind_of(example)
            )
        except NotServedError as error:
            doubt = "" if _is_own(bundle, example) else "this cluster does not have its API"
            return _refused(bundle, example, error, doubt)
        metadata = dict(example["metadata"])
        if self.suffix:
            metadata["name"] = f"{metadata['name']}{self.suffix}"
        if kind.namespaced:
            metadata["namespace"] = self.placement.examples_namespace
        # By this label the teardown tells the test's resources from other people's.
        if isinstance(labels := dig(metadata, "labels", default={}), dict):
            metadata["labels"] = labels | {LABEL: slug(self.context.subject.package.name)}
        placed = example | {"metadata": metadata}
        try:
            try:
                # Unlike POST, this does not sleep while the CRD is new.
                await client.once_served(lambda: client.apply(placed, dry_run=not create))
            except ApiError:
                # Users send a POST, which is more lenient, as with nulls. Its answer counts.
                await client.create(placed, dry_run=not create, strict=True)
        except ConflictError:
            return False  # it passed validation, and only its name is taken
        except ApiError as error:
            return _refused(bundle, example, error, await self._doubt(kind, example, error))
        return create

    async def _doubt(self, kind: Kind, example: Object, error: ApiError) -> str:
        """Why users might not meet this refusal: some code that has not run could prevent it."""
        if not self._is_simulated:
            return ""
        for api in csvs.api_services(self.bundle.csv, "owned"):
            if f"{api.get('group')}/{api.get('version')}" == kind.api_version:
                return "the code of its APIService did not run"
        if error.status != 422 or not _could_be_defaulted(example, error.causes):
            return ""
        hooks = csvs.webhooks(self.bundle.csv)
        live = {it.get("generateName") for it in hooks if it.get("deploymentName") == self.running}
        for configuration in await self.context.client.list(MUTATING_WEBHOOKS):
            for hook in configuration.get("webhooks") or ():
                if (name := hook["name"]) not in live and _is_mutated_by(hook, kind):
                    return f"the mutating webhook {name} did not run, and might have mended it"
        return ""


def _is_mutated_by(webhook: Object, kind: Kind) -> bool:
    """Whether the webhook's rules match the creation of an object of this kind."""
    versions = {"*", kind.version}
    return any(
        {"*", "CREATE"} & set(rule.get("operations") or ())
        and {"*", kind.group} & set(rule.get("apiGroups") or ())
        and {"*", "*/*", kind.plural} & set(rule.get("resources") or ())
        and (webhook.get("matchPolicy") != "Exact" or versions & set(rule["apiVersions"]))
        for rule in webhook.get("rules") or ()
    )


def _could_be_defaulted(obj: Object, causes: Sequence[Object]) -> bool:
    """Whether the causes of an Invalid status blame only what the object leaves out or empty.

    A rule about a whole object counts, since a default for one of its fields may satisfy it.
    """
    return all(
        cause.get("reason") != "FieldValueTypeInvalid" and _is_unset(_value(obj, cause))
        for cause in causes
    )


def _value(obj: Object, cause: Object) -> Any:
    value: Any = obj
    for index, key in re.findall(r"\[([0-9]+)\]|([^.\[\]]+)", cause.get("field", "")):
        is_item = index and isinstance(value, list) and int(index) < len(value)
        value = value[int(index)] if is_item else dig(value, key or index)
    return value


def _is_unset(value: Any) -> bool:
    """Go's defaulters cannot tell a zero value from an absent one."""
    return not value or isinstance(value, dict)


def _is_of(example: Object, kind: Kind) -> bool:
    return (example.get("apiVersion"), example.get("kind")) == (kind.api_version, kind.name)


def _is_own(bundle: Bundle, example: Object) -> bool:
    """Whether the example is meant for one of the bundle's CRDs, though it may misspell it."""
    group, kind = group_of(str(example.get("apiVersion"))), example.get("kind")
    return any(
        dig(crd.value, "spec", "group") == group or dig(crd.value, "spec", "names", "kind") == kind
        for crd in bundle.crds
    )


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
        line=bundle.csv_document.line_of("metadata", "annotations", examples_annotation(bundle)),
    )
