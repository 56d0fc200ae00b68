"""The operators of a cluster, in the terms that both OLMs share."""

from dataclasses import dataclass, field
from typing import Self

from olmkit.api import csv as csvs
from olmkit.api import pins, v1
from olmkit.api import subscription as subscriptions
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.scope import Scope
from olmkit.findings.remedy import Command, changing, command
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Operator:
    olm: v1.Olm
    namespace: str
    package: str
    top: Object = field(repr=False, hash=False)
    """Its Subscription or ClusterExtension, or its CSV if it has neither."""
    bundle: str = ""
    """The name of the installed bundle, if there is one."""
    version: Version | None = None
    channels: tuple[str, ...] = ()
    catalog: str = ""
    """The name of its catalog. An extension has one only if it selects it by name."""
    csv: Object | None = field(default=None, repr=False, hash=False)

    @classmethod
    def of_install(cls, install: Install) -> Self:
        return cls(
            "v0",
            install.namespace,
            install.package,
            install.subscription,
            name_of(install.csv) if install.csv else "",
            csvs.version(install.csv),
            tuple(filter(None, [subscriptions.channel(install.subscription)])),
            install.source[1],
            install.csv,
        )

    @classmethod
    def of_csv(cls, csv: Object, package: str) -> Self:
        return cls("v0", namespace_of(csv), package, csv, name_of(csv), csvs.version(csv), csv=csv)

    @classmethod
    def of_extension(cls, extension: Object) -> Self:
        asked = dig(extension, "spec", "source", "catalog", default={})
        return cls(
            "v1",
            v1.install_namespace(extension),
            v1.package(extension),
            extension,
            v1.installed_bundle(extension),
            Version.try_parse(v1.installed_version(extension)),
            tuple(asked.get("channels") or ()),
            dig(asked, "selector", "matchLabels", v1.METADATA_NAME, default=""),
        )

    @property
    def scope(self) -> Scope:
        return Scope(self.namespace, self.package)

    @property
    def is_pinned(self) -> bool:
        return pins.is_pinned(self.top)

    def upgrade(self, *flags: str, in_git: str) -> Command:
        """`olmkit upgrade` for this operator. `in_git` is the same change to its manifest."""
        olm = ("--olm", "v1") if self.olm == "v1" else ()
        step = command("olmkit upgrade", self.package, "-n", self.namespace, *olm, *flags)
        return changing(self.top, in_git, step)

    def summary(self) -> Object:
        """The keys that name it in JSON."""
        names = {"olm": self.olm, "namespace": self.namespace, "package": self.package}
        return names | {"installed": self.bundle or None, "version": self.version}


def of_v0(cluster: Cluster) -> list[Operator]:
    """Those in scope. A snapshot holds no copied CSV, so each counts once."""
    alone = ((it, cluster.scope_of(it)) for it in cluster.csvs if not cluster.install_of(it))
    return [
        *map(Operator.of_install, cluster.installs_in_scope),
        *(Operator.of_csv(it, at.package or "") for it, at in alone if at.overlaps(cluster.scope)),
    ]
