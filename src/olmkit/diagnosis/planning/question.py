"""The change that the user is planning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from olmkit.api import openshift
from olmkit.api.openshift import Release
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions


@dataclass(frozen=True, slots=True)
class Target:
    """What the cluster is to run."""

    minor: int
    """That of Kubernetes 1.x."""
    openshift: Release | None = None

    @classmethod
    def parse(cls, k8s_version: str | None, release: str | None) -> Self | None:
        try:
            version, parsed = openshift.target(k8s_version, release)
        except ValueError as error:
            raise InputError(str(error)) from None
        if version and version.major != 1:
            raise InputError(f"{k8s_version!r} is not a Kubernetes version such as 1.34")
        return cls(version.minor, parsed) if version else None

    def __str__(self) -> str:
        return f"OpenShift {self.openshift}" if self.openshift else f"Kubernetes 1.{self.minor}"


@dataclass(frozen=True, slots=True)
class Question:
    target: Target | None = None
    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    """New content for the catalogs of each name. A name may be `NAMESPACE/NAME`."""

    @classmethod
    def of(
        cls,
        k8s_version: str | None,
        release: str | None,
        references: Mapping[str, str],
        registry: RegistryOptions | None,
    ) -> Self:
        """From the user's options. It blocks while it opens the catalogs."""
        from olmkit.catalog.load.sources import open_catalog

        target = Target.parse(k8s_version, release)
        return cls(target, {name: open_catalog(it, registry) for name, it in references.items()})


NO_QUESTION = Question()
