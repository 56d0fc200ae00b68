"""What a diagnosis is about."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Scope:
    """One operator, one namespace or, by default, the whole cluster.

    A cause elsewhere, such as a dead global catalog, is in scope if it holds up something here.
    """

    namespace: str | None = None
    package: str | None = None
    olm: bool = False
    """Only OLM's own installation, which is in `namespace` if that is given."""
