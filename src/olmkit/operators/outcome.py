"""The result of installing or upgrading an operator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object, dig, name_of
from olmkit.operators.v0.state import Operator, catalog_of, newest, uid_of
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Outcome(Result):
    JSON_KEYS = "package namespace csv version previous changed subscription catalog findings"

    package: str
    namespace: str
    csv: str
    version: str
    previous: str | None
    """The CSV that was there before, if it was another."""
    changed: bool
    subscription: str
    catalog: str
    findings: Sequence[Finding]

    @classmethod
    def between(cls, before: Operator, after: Operator, findings: Sequence[Finding]) -> Self:
        csv, subscription = newest(after.csvs) or {}, after.subscription or {}
        return cls(
            after.package,
            after.namespace,
            name_of(csv),
            version=dig(csv, "spec", "version", default=""),
            previous=next(
                (name_of(old) for old in before.csvs if name_of(old) != name_of(csv)), None
            ),
            changed=[uid_of(old) for old in before.csvs] != [uid_of(csv)],
            subscription=name_of(subscription),
            catalog="/".join(catalog_of(subscription)),
            findings=tuple(findings),
        )

    def json_extras(self) -> Object:
        return {"passed": True}


@contextmanager
def collecting(*first: Finding) -> Iterator[list[Finding]]:
    """A list for an operation's warnings, which a failure carries too: they still hold."""
    warnings = list(first)
    try:
        yield warnings
    except OlmkitError as error:
        error.findings += tuple(warnings)
        raise
