"""The install mode in which a package is tested."""

from collections.abc import Sequence

from olmkit.operators.v0.groups import InstallMode

_PREFERRED = ("OwnNamespace", "AllNamespaces", "SingleNamespace", "MultiNamespace")
_UNNAMED_TARGETS = {"SingleNamespace": "a", "MultiNamespace": "ab"}


def best_mode(supported: Sequence[Sequence[str]]) -> str:
    """One that the first CSV supports, and as many as possible of the others."""
    return max(
        _PREFERRED, key=lambda mode: (mode in supported[0], sum(mode in it for it in supported))
    )


def parse_mode(text: str, namespace: str = "") -> InstallMode:
    """Target namespaces that are not named are made up from the operator's."""
    if suffixes := _UNNAMED_TARGETS.get(text):
        return InstallMode(text, tuple(f"{namespace[:61]}-{suffix}" for suffix in suffixes))
    return InstallMode.parse(text)
