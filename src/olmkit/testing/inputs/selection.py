"""Which packages a command names, and which of those one CI job should test."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

from olmkit.api.v1 import Olm
from olmkit.errors import InputError

if TYPE_CHECKING:
    from olmkit.testing.inputs.listings import Listing

T = TypeVar("T")

Source: TypeAlias = "Path | str | Listing"
"""A folder, a bundle image, or a package in a catalog."""


@dataclass(frozen=True, slots=True)
class Job:
    """One test, which gets one result. None stands for the default."""

    source: Source
    k8s_version: str | None
    install_mode: str | None
    from_version: str | None
    olm: Olm = "v0"


@dataclass(frozen=True, slots=True)
class Shard:
    """Part `index` of `count`, counted from 1."""

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise InputError(f"there is no shard {self.index}/{self.count}: shards count from 1")

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
            raise InputError(f"{text!r} is not a shard; write it as in 2/4")
        return cls(int(match[1]), int(match[2]))

    def of(self, items: Sequence[T]) -> Sequence[T]:
        """Items are assigned round-robin, so a family of similar packages spreads evenly."""
        return items[self.index - 1 :: self.count]
