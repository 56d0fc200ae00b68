"""The rows of `olmkit list`, whichever OLM they come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from olmkit.api.v1 import Olm
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Installed(Result):
    namespace: str
    package: str
    csv: str | None
    """Under OLM v1, which creates no CSV, the name of the bundle."""
    version: str | None
    phase: str | None
    healthy: bool
    problem: str | None
    upgrade: str | None
    """The CSV that waits for approval, or the bundle that a pin holds back."""
    catalog: str | None
    channel: str | None
    approval: str | None
    pinned: bool
    deprecations: Sequence[str] = ()
    """The catalog's notices about its package, its channel and its version."""
    olm: Olm = "v0"


@dataclass(frozen=True, slots=True)
class Available(Result):
    JSON_KEYS = "package catalog version deprecations defaultChannel channels olm"

    package: str
    catalog: str
    version: str
    """That of the default channel's head."""
    channels: Mapping[str, Sequence[str]]
    """The versions of each, newest first. The default channel comes first."""
    deprecations: Sequence[str]
    """The catalog's notices about the package, its channels and their heads."""
    olm: Olm = "v0"

    @property
    def default_channel(self) -> str | None:
        return next(iter(self.channels), None)
