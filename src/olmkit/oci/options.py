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
    """As in opm, either of these two accepts any certificate, and plain HTTP after HTTPS."""
    ca_file: Path | None = None
    """Certificates to trust besides the system's."""
    mirrors: Mapping[str, str] = field(default_factory=dict)
    """Prefixes of image names, and where to pull such images from instead."""
    platform: str = "linux/amd64"
    """The image to take from a multi-platform index."""
    pull_secrets: Sequence[Object] = field(default=(), repr=False)
    """Docker config documents, which come before the user's auth files."""
    own_logins: bool = True
    """Whether the user's auth files, credential helpers and client certificates are used."""

    @property
    def is_insecure(self) -> bool:
        return self.use_http or self.skip_tls_verify

    def mirrored(self, reference: Reference) -> Reference:
        covering = (it for it in self.mirrors if reference.is_under(it) or it == str(reference))
        prefix = max(covering, key=len, default=None)
        if prefix is None:
            return reference
        rest = str(reference).removeprefix(prefix.rstrip("/"))
        return Reference.parse(self.mirrors[prefix].rstrip("/") + rest)
