"""Install modes: which namespaces an operator can watch, and which its OperatorGroup targets."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from olmkit.errors import InputError
from olmkit.objects import Object, dig

TYPES = ("AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace")
ALL_NAMESPACES = ("",)
"""The targets of a global OperatorGroup, as its status lists them."""

_DEFAULT_SUFFIXES = {"SingleNamespace": "a", "MultiNamespace": "ab"}


@dataclass(frozen=True, slots=True)
class InstallMode:
    """A value of `--install-mode`."""

    type: str
    namespaces: tuple[str, ...] = ()
    """The target namespaces that the user named, if any."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """`AllNamespaces`, `OwnNamespace`, `SingleNamespace[=a]` or `MultiNamespace[=a,b]`."""
        type_, sign, listed = text.partition("=")
        namespaces = tuple(sorted({name.strip() for name in listed.split(",")} - {""}))
        fits = {"SingleNamespace": len(namespaces) == 1, "MultiNamespace": bool(namespaces)}
        if type_ not in TYPES or (sign and not fits.get(type_, not namespaces)):
            raise InputError(
                f"{text!r} is not AllNamespaces, OwnNamespace, SingleNamespace[=a] "
                "or MultiNamespace[=a,b]"
            )
        return cls(type_, namespaces)

    def targets(self, namespace: str) -> tuple[str, ...]:
        """The OperatorGroup's targets, for an operator that runs in `namespace`."""
        fixed = {"AllNamespaces": ALL_NAMESPACES, "OwnNamespace": (namespace,)}
        return fixed.get(self.type) or self.namespaces or self.default_targets(namespace)

    def default_targets(self, namespace: str) -> tuple[str, ...]:
        """The namespaces that olmkit creates for a bare `SingleNamespace` or `MultiNamespace`."""
        suffixes = "" if self.namespaces else _DEFAULT_SUFFIXES.get(self.type, "")
        # A name has at most 63 characters, and a shortened one must not equal `namespace`.
        prefix = namespace if len(namespace) <= 61 else namespace[:59]
        return tuple(f"{prefix}-{suffix}" for suffix in suffixes)


def supported(csv: Object) -> list[str]:
    """The modes that the CSV marks as supported."""
    modes = dig(csv, "spec", "installModes", default=())
    return [mode.get("type", "") for mode in modes if mode.get("supported")]


def needed(namespace: str, targets: Sequence[str]) -> list[str]:
    """The modes that a CSV in `namespace` must support for its OperatorGroup's targets."""
    if tuple(targets) == ALL_NAMESPACES:
        return ["AllNamespaces"]
    if len(targets) == 1:
        return ["OwnNamespace" if targets[0] == namespace else "SingleNamespace"]
    return ["MultiNamespace", "OwnNamespace"] if namespace in targets else ["MultiNamespace"]


def missing(namespace: str, targets: Sequence[str], modes: Collection[str]) -> list[str]:
    """The `needed` modes that are not among a CSV's supported `modes`."""
    return [mode for mode in needed(namespace, targets) if mode not in modes]


def default(preference: Sequence[str], modes: Collection[str], *others: Collection[str]) -> str:
    """The mode to use when the user names none.

    It is one of an operator's supported `modes` if possible, then one that most of the `others`
    (its dependencies and other versions) support, and then the earliest in `preference`.
    """
    return max(preference, key=lambda mode: (mode in modes, sum(mode in it for it in others)))


def group_targets(group: Object) -> tuple[str, ...]:
    """An OperatorGroup's targets, sorted. Empty while its selector has matched no namespace."""
    if named := dig(group, "spec", "targetNamespaces"):
        return tuple(sorted(set(named)))
    if any(dig(group, "spec", "selector", default={}).values()):
        return tuple(sorted(dig(group, "status", "namespaces", default=())))
    return ALL_NAMESPACES


def group_spec(targets: Sequence[str]) -> Object:
    """The spec of an OperatorGroup with these targets."""
    return {} if tuple(targets) == ALL_NAMESPACES else {"targetNamespaces": list(targets)}
