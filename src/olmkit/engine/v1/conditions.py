"""The conditions of ClusterCatalogs and ClusterExtensions, in upstream's words."""

from collections.abc import Collection, Iterable

from olmkit.api import v1
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogPackage
from olmkit.engine.v1.releases import Bundle
from olmkit.errors import OlmkitError
from olmkit.objects import Object, condition, dig, timestamp

_LONGEST_MESSAGE = 32768
_CUT = "\n\n... [message truncated]"
_UNKNOWN = (
    "Unknown",
    v1.DEPRECATION_STATUS_UNKNOWN,
    "deprecation status unknown: catalog data unavailable",
)


class BlockedError(OlmkitError):
    """A failure that upstream does not retry until something changes."""

    reason = v1.BLOCKED


class InvalidConfigError(BlockedError):
    reason = v1.INVALID_CONFIGURATION


def new(type_: str, status: bool | str, reason: str, message: str) -> Object:
    if len(data := message.encode(errors="replace")) > _LONGEST_MESSAGE:
        message = data[: _LONGEST_MESSAGE - len(_CUT)].decode(errors="ignore") + _CUT
    return {"type": type_, "status": str(status), "reason": reason, "message": message}


def updated(obj: Object, conditions: Iterable[Object]) -> list[Object]:
    """The object's conditions, with these in place of those of the same types."""
    result = {it["type"]: it for it in dig(obj, "status", "conditions", default=())}
    for item in conditions:
        old = condition(obj, item["type"])
        since = old["lastTransitionTime"] if old.get("status") == item["status"] else timestamp()
        observed = {"observedGeneration": obj["metadata"]["generation"]}
        result[item["type"]] = item | observed | {"lastTransitionTime": since}
    return list(result.values())


def progressing(error: Exception | None, success: str) -> Object:
    if error is None:
        return new(v1.PROGRESSING, True, v1.SUCCEEDED, success)
    if isinstance(error, BlockedError):
        return new(v1.PROGRESSING, False, error.reason, str(error))
    return new(v1.PROGRESSING, True, v1.RETRYING, str(error))


def installed(bundle: Bundle | None) -> Object:
    if bundle is None:
        return new(v1.INSTALLED, False, v1.FAILED, "No bundle installed")
    message = f"Installed bundle {bundle.image or bundle.name} successfully"
    return new(v1.INSTALLED, True, v1.SUCCEEDED, message)


def deprecations(
    package: CatalogPackage | None, channels: Collection[str], bundle: Bundle | None
) -> list[Object]:
    """`package` is the one that resolution chose. With no channels, every channel counts."""

    def messages(schema: str, names: Collection[str] | None = None) -> list[str]:
        entries = package.deprecations.items() if package else ()
        chosen = (
            text for (of, name), text in entries if of == schema and name in (names or [name])
        )
        return list(filter(None, chosen))

    def verdict(type_: str, subject: str, found: list[str]) -> Object:
        if type_ == v1.BUNDLE_DEPRECATED and bundle is None:
            return new(type_, "Unknown", v1.ABSENT, "no bundle installed yet")
        if package is None:
            return new(type_, *_UNKNOWN)
        if found:
            return new(type_, True, v1.DEPRECATED, "\n".join(found))
        return new(type_, False, v1.NOT_DEPRECATED, f"{subject}not deprecated")

    of_package, of_channels = messages(schemas.PACKAGE), messages(schemas.CHANNEL, channels)
    of_bundle = messages(schemas.BUNDLE, [bundle.name]) if bundle else []
    return [
        verdict(v1.DEPRECATED, "", of_package + of_channels + of_bundle),
        verdict(v1.PACKAGE_DEPRECATED, "package ", of_package),
        verdict(v1.CHANNEL_DEPRECATED, "channel ", of_channels),
        verdict(v1.BUNDLE_DEPRECATED, "bundle ", of_bundle),
    ]
