"""The `registry-access` finding."""

from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.oci.reference import Reference


class RegistryError(OlmkitError):
    """An image cannot be pulled or pushed."""


class PlainHttpError(RegistryError):
    """The registry speaks plain HTTP, and was asked over TLS."""


def access_error(reference: Reference, problem: str, remedy: str, *evidence: str) -> RegistryError:
    quoted = [text for text in evidence if text]
    message = f"{reference}: {problem}"
    return RegistryError.of(Finding("registry-access", "error", message, None, quoted, remedy))
