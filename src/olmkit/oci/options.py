"""How to reach registries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.objects import Object
from olmkit.oci.reference import Reference


@dataclass(frozen=True, slots=True, kw_only=True)
class RegistryOptions:
    use_http: bool = False
    skip_tls_verify: bool = False
    ca_file: Path | None = None
    """Certificates to trust besides the system's."""
    mirrors: Mapping[str, str] = field(default_factory=dict)
    """Prefixes of image names, and where to pull such images from instead."""
    platform: str = "linux/amd64"
    """The image to take from a multi-platform index."""
    pull_secrets: Sequence[Object] = field(default=(), repr=False)
    """Docker config documents, which come before the user's auth files."""
    own_logins: bool = True
    """Whether the user's auth files and credential helpers are used, besides `pull_secrets`."""

    def mirrored(self, reference: Reference) -> Reference:
        prefix = max(filter(reference.is_under, self.mirrors), key=len, default=None)
        if prefix is None:
            return reference
        rest = str(reference).removeprefix(prefix.rstrip("/"))
        return Reference.parse(self.mirrors[prefix].rstrip("/") + rest)
