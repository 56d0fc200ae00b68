"""The steps of a remedy. They are data until `render` makes text of them.

Words in capitals, such as IMAGE, stand for what only the user knows.
"""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from olmkit.objects import Object, group_of, name_of, namespace_of

_SHORT_NAMES = {"ClusterServiceVersion": "csv", "CustomResourceDefinition": "crd"}
# Knative and others also have a kind named Subscription.
_QUALIFIED = ("Subscription", "Operator")
_CLUSTER_COMMANDS = "approve cleanup doctor engine install list olm run upgrade".split()  # noqa: SIM905
# The change to a manifest that each verb of kubectl amounts to.
# `{}` stands for its KEY=VALUE words.
_IN_GIT = {
    "delete": "remove it",
    "edit": "correct it",
    "patch": "correct it",
    "label": "give it the label {}",
    "annotate": "give it the annotation {}",
    "scale": "raise spec.replicas",
    "rollout undo": "revert its last change",
}
_CATALOG_FLAGS = {"--default-catalog", "--no-default-catalog"}

CI_COMMAND = re.compile(r"##(?=(?:vso)?\[)")
"""What starts a command to GitHub Actions or Azure Pipelines, anywhere in a line of their logs."""


@dataclass(frozen=True, slots=True)
class Comment:
    """A sentence in a remedy that can be pasted into a shell whole."""

    text: str


@dataclass(frozen=True, slots=True)
class Advice(Comment):
    """A Comment that holds without the commands around it, so a bundle's author is shown it too."""


@dataclass(frozen=True, slots=True)
class PublisherFix(Advice):
    """What only the publisher of a bundle or a catalog can do. Others are told `instead`."""

    instead: str = ""
    steps: "tuple[Step, ...]" = ()
    """Further steps, which only the publisher is shown."""
    is_in_bundle: bool = True
    """Whether another version of the operator may be free of the fault."""


@dataclass(frozen=True, slots=True)
class Write:
    """The existing object that a command changes."""

    obj: Object
    in_git: str | None
    """The same change to its manifest, such as `remove it`.

    It is None for a change to the status, and empty for one that only makes OLM act sooner.
    """


@dataclass(frozen=True, slots=True)
class Snippet:
    """Lines of YAML for the user to copy."""

    text: str


@dataclass(frozen=True, slots=True)
class Command:
    program: str
    """Such as `kubectl` or `olmkit olm install`. The user's own flags are printed after it."""
    arguments: "tuple[str | Command, ...]" = ()
    """A nested command is printed as `$(command)`."""
    stdin: str = ""
    is_disabled: bool = False
    write: Write | None = field(default=None, compare=False, repr=False)


Step = str | Comment | Snippet | Command
"""A string is a sentence of advice."""


@dataclass(frozen=True, slots=True)
class UserFlags:
    """What the user chose on the command line. A printed command repeats it, to act on the same."""

    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    """The operator's namespace."""
    olm_namespace: str | None = None
    """OLM's own namespace, which is what `-n` means to the `olm` commands."""
    olm_release: tuple[str, ...] = ()
    """The flags with which `olm install` or `olm upgrade` chose its manifests."""

    def for_command(self, step: Command) -> Iterator[str]:
        """The flags that the command takes, and does not have already."""
        own = {word.partition("=")[0] for word in step.arguments if isinstance(word, str)}
        program, subcommand, *_ = *step.program.split(), ""
        takes_cluster = subcommand in _CLUSTER_COMMANDS and "--from" not in own
        if not (program == "kubectl" or takes_cluster) or "--kubeconfig" in own:
            return
        if self.kubeconfig:
            yield f"--kubeconfig={self.kubeconfig}"
        if self.context and "--context" not in own:
            yield f"--context={self.context}"
        # A kubectl command already names the namespace of its object, and the engine serves all.
        if program != "kubectl" and subcommand != "engine" and not own & {"-n", "-A"}:
            namespace = self.olm_namespace if subcommand == "olm" else self.namespace
            yield from ("-n", namespace) if namespace else ()
        if step.program in ("olmkit olm install", "olmkit olm upgrade"):
            overruled = _CATALOG_FLAGS if own & _CATALOG_FLAGS else set()
            yield from (word for word in self.olm_release if word not in overruled)


NO_FLAGS = UserFlags()


def command(program: str, *arguments: str | Command) -> Command:
    return Command(program, arguments)


def disabled(step: Command) -> Command:
    """A command that could harm something else. It is shown as a comment, so that it never runs."""
    return replace(step, is_disabled=True)


def changing(obj: Object, in_git: str | None, step: Command) -> Command:
    """The command, marked as one that changes the object. `Write` describes `in_git`."""
    return replace(step, write=Write(obj, in_git))


def ask_publisher(fix: str, wanted: str, *steps: Step, is_in_bundle: bool = True) -> PublisherFix:
    """A publisher's `fix`, for which an administrator can only ask."""
    request = f"Report this to the publisher, and ask for {wanted}."
    return PublisherFix(fix, request, steps, is_in_bundle)


def kubectl(verb: str, obj: Object, *arguments: str) -> Command:
    kind = obj["kind"]
    resource = _SHORT_NAMES.get(kind, kind.lower())
    if kind in _QUALIFIED:
        resource += f".{group_of(obj['apiVersion'])}"
    where = ("-n", namespace_of(obj)) if namespace_of(obj) else ()
    step = command("kubectl", *where, *verb.split(), f"{resource}/{name_of(obj)}", *arguments)
    if verb not in _IN_GIT:
        return step
    pairs = ", ".join(word for word in arguments if not word.startswith("-"))
    return changing(obj, _IN_GIT[verb].format(pairs), step)


def patch(obj: Object, **fields: Any) -> Command:
    step = kubectl("patch", obj, "--type=merge", "-p", _compact(fields))
    return changing(obj, ", and ".join(_edits(fields)), step)


def _edits(merge_patch: Object, prefix: str = "") -> Iterator[str]:
    for key, value in merge_patch.items():
        if isinstance(value, dict) and value:
            yield from _edits(value, f"{prefix}{key}.")
        else:
            path = prefix + key
            yield f"leave out {path}" if value is None else f"set {path} to {_compact(value)}"


def patch_status(obj: Object, **fields: Any) -> Command:
    body = _compact({"status": fields})
    step = kubectl("patch", obj, "--subresource=status", "--type=merge", "-p", body)
    return changing(obj, None, step)


def json_patch(obj: Object, path: str, value: Any) -> Command:
    operations = [{"op": "add", "path": path, "value": value}]
    step = kubectl("patch", obj, "--type=json", "-p", _compact(operations))
    return changing(obj, f"set {path} to {_compact(value)}", step)


def create(obj: Object) -> Command:
    return Command("kubectl", ("create", "-f", "-"), stdin=_compact(obj))


def render(steps: Sequence[Step], flags: UserFlags = NO_FLAGS) -> str:
    """A line for each step. No name in a sentence or a command can start a line of its own."""
    return "\n".join(_render(step, flags) for step in steps)


def _render(step: Step, flags: UserFlags) -> str:
    match step:
        case str():
            return " ".join(step.split())
        case Comment(text):
            return "# " + " ".join(text.split())
        case Snippet(text):
            return text.rstrip("\n")
    words = (
        _quote(word) if isinstance(word, str) else f"$({_render(word, flags)})"
        for word in (*flags.for_command(step), *step.arguments)
    )
    line = " ".join([step.program, *words, *(["<<<", _quote(step.stdin)] if step.stdin else [])])
    return f"# {line}" if step.is_disabled else line


def _quote(word: str) -> str:
    if word.isprintable() and not CI_COMMAND.search(word):
        return shlex.quote(word)
    data = word.encode(errors="replace")
    escaped = (chr(it) if 32 <= it < 127 and it not in b"'\\#" else f"\\x{it:02x}" for it in data)
    return f"$'{''.join(escaped)}'"


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
