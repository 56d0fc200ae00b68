"""What a diagnosis is about."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Scope:
    """One operator, one namespace or, by default, the whole cluster.

    A cause elsewhere, such as a dead global catalog, is in scope if it blocks something here.
    """

    namespace: str | None = None
    package: str | None = None
    olm: bool = False
    """Only OLM's own installation, which is in `namespace` if that is given."""

    def overlaps(self, other: "Scope") -> bool:
        if self.olm or other.olm:
            return self.olm == other.olm or Scope() in (self, other)
        pairs = ((self.namespace, other.namespace), (self.package, other.package))
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


CLUSTER = Scope()
OLM_ITSELF = Scope(olm=True)
