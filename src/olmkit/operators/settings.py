"""The settings that an administrator gives an operator: its pods' config, and its approval.

Values of variables may be credentials, so no message here quotes one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from olmkit import events, yamlio
from olmkit.api import pod_config
from olmkit.bundle.fields import SUBSCRIPTION_CONFIG
from olmkit.catalog.model import suggest
from olmkit.errors import InputError
from olmkit.lint.apiserver import container, names, placement, volumes
from olmkit.lint.node import FieldErrors, Node
from olmkit.objects import Object
from olmkit.yamlio import Document, shapes

Approval = Literal["Automatic", "Manual"]
APPROVALS: dict[str | None, Approval] = {"automatic": "Automatic", "manual": "Manual"}


@dataclass(frozen=True, slots=True)
class Settings:
    """Whatever is not given here stays as the installed operator has it."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    config: Object = field(default_factory=dict, repr=False)
    """Each key replaces that of the operator's config, and one whose value is None removes it."""
    approval: Approval | None = None

    def __post_init__(self) -> None:
        for name, value in self.env.items():
            if value != value.encode(errors="replace").decode():
                raise InputError("a value of --env is not UTF-8")
            if not (name.isascii() and name.isprintable()) or " " in name:
                raise InputError("--env takes NAME=VALUE, where NAME is ASCII with no spaces")

    def applied_to(self, current: Object) -> Object:
        """The config of an operator that has `current` now."""
        config = {key: it for key, it in (current | self.config).items() if it not in (None, [])}
        pod_config.merge(config, "env", [{"name": k, "value": v} for k, v in self.env.items()])
        return config

    def note_changes(self, current: Object) -> None:
        """Say what a file does to the operator's config that its author may not expect."""
        if kept := [key for key in current if self.config and key not in self.config]:
            events.note(f"Keeping the config's {', '.join(kept)}, which the file does not mention")
        if lost := [
            it for it in variables(current) if it not in variables(self.applied_to(current))
        ]:
            events.note(f"The file's env replaces the config's, and lacks {', '.join(lost)}")


NO_SETTINGS = Settings()


def variables(config: Object) -> list[str]:
    return [it["name"] for it in config.get("env", ())]


def read_config(path: Path) -> Object:
    """A file that holds a Subscription's `config`: by itself, under that key, or in a Subscription.

    It refuses unknown fields, which the API server would drop without a word, and values with
    which OLM could not write the operator's Deployment.
    """
    documents = yamlio.load_argument(path)
    # What `-o yaml` prints has other objects beside the Subscription.
    documents = [it for it in documents if _is_subscription(it)] or documents
    if len(documents) != 1:
        line = documents[1].line if documents else None
        cause = f"it must hold one Subscription's config, and has {len(documents)} documents"
        raise InputError(cause, file=path, line=line)
    document = _unwrapped(documents[0])
    if not isinstance(document.value, dict):
        raise document.error("a config is a mapping, with keys such as env and tolerations")
    for repeat in document.repeated_keys():
        cause = f"{shapes.dotted(repeat.path)} is on line {repeat.earlier_line} too"
        raise InputError(cause, file=document.file, line=repeat.line)
    removed = {key: None for key in SUBSCRIPTION_CONFIG if document.value.get(key, "") is None}
    for flaw in shapes.decode(document.value, SUBSCRIPTION_CONFIG):
        raise document.error(_complaint(document, flaw), *flaw.path)
    for node, reason in _invalid_values(Node.of(document)):
        raise document.error(f"{node.where} {reason}", *node.path)
    for node in _amounts(Node.of(document)):
        # The Subscription's schema takes a whole number or a string.
        if isinstance(node.value, float):
            document.child(*node.path[:-1]).value[node.key] = str(node.value)
    config: Object = document.value
    return config | removed


def _is_subscription(document: Document) -> bool:
    return bool(Node.of(document).get("kind") == "Subscription")


def _unwrapped(document: Document) -> Document:
    root = Node.of(document)
    for path in (("spec", "config"), ("config",)):
        if (_is_subscription(document) or len(root.each()) == 1) and root.get(*path) is not None:
            return document.child(*path)
    if _is_subscription(document):
        raise document.error("this Subscription has no spec.config")
    return document


def _complaint(document: Document, flaw: shapes.Flaw) -> str:
    where = shapes.dotted(flaw.path)
    if flaw.kind == "case":
        return f"{where} must be spelt {flaw.expected}"
    if flaw.kind == "unknown":
        hint = suggest(str(flaw.path[-1]), flaw.expected)
        return f"{where} is not a field{hint or '; the fields are ' + ', '.join(flaw.expected)}"
    if flaw.path[0] == "env" and flaw.expected is str:
        return f"{where} must be a string; write it in quotes"
    return shapes.complaint(document, flaw)


def _invalid_values(config: Node) -> FieldErrors:
    """A config has the fields of a container and of its pod, under the same names."""
    for name in (it.at("name") for it in config.each("env") if "=" in it.text("name")):
        yield name, "has an =; write the part after it as the value"
    # The CSV supplies the image, and may have the volume that a mount names.
    yield from (it for it in container.validate(config) if it[0].path != ("image",))
    mounted = {mount.text("name") for mount in config.each("volumeMounts")}
    for node, reason in volumes.mounts(config, mounted):
        if node.value != "Bidirectional":  # the CSV may make the container privileged
            yield node, reason
    yield from placement.validate(config)
    yield from names.metadata(config)
    for items in (config.each("env"), config.each("volumes")):
        yield from names.distinct(item.at("name") for item in items)
    for item in config.each("volumes") + config.each("volumeMounts"):
        yield from names.LABEL.check(item.at("name"))
    for volume in config.each("volumes"):
        yield from volumes.validate(volume)


def _amounts(config: Node) -> Iterator[Node]:
    for part in ("limits", "requests"):
        yield from config.each("resources", part)
