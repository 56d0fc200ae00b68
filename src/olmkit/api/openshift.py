"""OpenShift's releases, the APIs that it adds, and how a bundle says which releases it is for.

Parsing raises ValueError.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from olmkit.objects import dig
from olmkit.semver import Version

VERSIONS = "com.redhat.openshift.versions"
"""A bundle's annotation and label. Red Hat's pipelines put it in the catalogs of those releases."""
MAXIMUM = "olm.maxOpenShiftVersion"
"""A bundle's property. OLM installs the bundle anywhere, but keeps the cluster from passing it."""

_OWN_GROUPS = (
    "apiserver apps authorization autoscaling build cloudcredential config console helm image "
    "imageregistry.operator ingress.operator machine machineconfiguration monitoring network "
    "network.operator oauth operator performance project quota route samples.operator security "
    "security.internal template tuned user"
)
API_GROUPS = frozenset(
    {
        *(f"{name}.openshift.io" for name in _OWN_GROUPS.split()),
        *("monitoring.coreos.com", "metrics.k8s.io", "snapshot.storage.k8s.io", "k8s.cni.cncf.io"),
    }
)
"""The groups that a default installation of OpenShift serves, and plain Kubernetes does not."""


@dataclass(frozen=True, slots=True, order=True)
class Release:
    """A minor release of OpenShift. As in OLM, 4.23 and 5.0 are the same one."""

    major: int = field(compare=False)
    minor: int = field(compare=False)
    _rank: tuple[int, int] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        numbers = (self.major, self.minor)
        object.__setattr__(self, "_rank", (5, 0) if numbers == (4, 23) else numbers)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """A release as users and clusters write it: `4.19`, `v4.19` or `4.19.3`."""
        match = re.fullmatch(r"v?([45])\.([0-9]{1,2})(\.[0-9]+([-+].+)?)?", text.strip())
        if not match:
            raise ValueError(f"{text!r} is not an OpenShift version such as 4.19")
        return cls(int(match[1]), int(match[2]))

    @property
    def kubernetes(self) -> Version:
        """Each release has the next Kubernetes, except that 4.3 passed over 1.15."""
        count = self.minor + 23 * (self.major - 4)
        return Version(1, count + (13 if count >= 3 else 12), 0)


@dataclass(frozen=True, slots=True)
class Releases:
    """A value of `com.redhat.openshift.versions`. Test a release with `in`."""

    first: Release
    last: Release | None = None

    def __contains__(self, release: Release) -> bool:
        return self.first <= release and (self.last is None or release <= self.last)

    def __str__(self) -> str:
        if self.last is None:
            return f"{self.first} and later"
        return f"{self.first} only" if self.first == self.last else f"{self.first} to {self.last}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """`v4.6` is open-ended, `=v4.6` is one release, and `v4.5-v4.7` includes both ends.

        The old form `v4.5,v4.6` is open-ended too, from its lowest release.
        """
        value = text.strip()
        try:
            if value.startswith("="):
                return cls(only := Release.parse(value[1:]), only)
            if "-" not in value:
                return cls(min(map(Release.parse, value.split(","))))
            first, last = map(Release.parse, value.split("-"))
        except ValueError:
            forms = "v4.14 (and later), =v4.14 (only) or v4.14-v4.16"
            raise ValueError(f"{text!r} is not of the form {forms}") from None
        if first > last:
            raise ValueError(f"{text!r} ends before it starts, so it holds no release")
        return cls(first, last)


def parse_maximum(value: object) -> Release:
    """The value of one `olm.maxOpenShiftVersion`, a string or a number, as OLM reads it."""
    version = Version.try_parse(value)
    if version is None:
        raise ValueError(f"{value!r} is not a version such as '4.16'")
    release = Release(version.major, version.minor)
    if version.patch or version.prerelease:
        raise ValueError(f"{value!r} has more than a major and a minor number; write '{release}'")
    return release


def maximum_of(properties: Iterable[object]) -> Release | None:
    """The last release to which a bundle with these properties lets its cluster upgrade.

    Each property is a mapping of `type` and `value`. Where this raises, OLM blocks every minor
    upgrade of the cluster.
    """
    values = [dig(item, "value") for item in properties if dig(item, "type") == MAXIMUM]
    if len(values) > 1:
        raise ValueError(f"it is given {len(values)} times, and OLM allows it once")
    return parse_maximum(values[0]) if values else None


def target(k8s_version: str | None, openshift: str | None) -> tuple[Version | None, Release | None]:
    """The cluster that `--k8s-version` and `--openshift` name, where either may be absent."""
    version = Version.try_parse(k8s_version)
    if k8s_version and not version:
        raise ValueError(f"{k8s_version!r} is not a Kubernetes version such as 1.34")
    if not openshift:
        return version, None
    release = Release.parse(openshift)
    own = release.kubernetes
    if version and (version.major, version.minor) != (own.major, own.minor):
        raise ValueError(
            f"OpenShift {release} has Kubernetes {own.major}.{own.minor}, not {k8s_version}; "
            "name only one of the two"
        )
    return own, release
