"""What `olmkit install` and `olmkit upgrade` are asked for, under either OLM."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from olmkit.api.installmode import InstallMode
from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.operators.catalog_image import image_in
from olmkit.operators.settings import NO_SETTINGS, Settings


@dataclass(frozen=True, slots=True, kw_only=True)
class InstallRequest:
    """All but `version` holds for each of the packages."""

    packages: Sequence[str]
    catalog: str | None = None
    """`name`, `namespace/name`, or an image."""
    channel: str | None = None
    version: str | None = None
    mode: InstallMode | None = None
    settings: Settings = NO_SETTINGS
    account: str | None = None
    """The user's own installer account, for a release of OLM v1 that needs one."""
    registry: RegistryOptions = field(default_factory=RegistryOptions)
    ignore: Collection[str] = ()

    def __post_init__(self) -> None:
        if any("=" in it for it in self.packages):  # a later message would quote its value
            raise InputError("a package's name has no =; give each variable an --env of its own")
        if self.version and self.packages[1:]:
            raise InputError("--version fits only one package; install each with its own command")
        image_in(self.catalog)

    @property
    def image(self) -> Reference | None:
        return image_in(self.catalog)

    def unpinning(self) -> "UpgradeRequest":
        """The upgrade with which an installed operator comes to follow its channel."""
        return UpgradeRequest(
            unpin=True, automatic=True, registry=self.registry, ignore=self.ignore
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class UpgradeRequest:
    to: str | None = None
    """A version, or a bundle's name."""
    channel: str | None = None
    allow_downgrade: bool = False
    unpin: bool = False
    automatic: bool = False
    """With `unpin`, a Subscription that its user made Manual becomes Automatic too."""
    registry: RegistryOptions = field(default_factory=RegistryOptions)
    ignore: Collection[str] = ()


def pin_is_not_automatic() -> InputError:
    return InputError("--version keeps the operator at one version, so not --approval automatic")
