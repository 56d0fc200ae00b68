"""The `registry-access` finding, and what it says for each way in which a request fails."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import dig
from olmkit.oci.reference import Reference

_NOT_TLS = re.compile("WRONG_VERSION|RECORD_LAYER|PACKET_LENGTH")
_CERTIFICATE_ALERT = re.compile("ALERT_(CERTIFICATE_|BAD_CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)")


class RegistryError(OlmkitError):
    """An image cannot be pulled or pushed."""


class NotFoundError(RegistryError):
    """The registry says that it has no such image or blob."""


class PartsUnknownError(RegistryError):
    """The registry refuses a manifest, since it does not see all that the manifest names."""


class UnreachableError(RegistryError):
    """The registry, or a server that it relies on, gave no answer."""


class PlainHttpError(UnreachableError):
    """The registry speaks plain HTTP, and was asked over TLS."""


def access_error(
    reference: Reference,
    problem: str,
    remedy: str,
    *evidence: str,
    kind: type[RegistryError] = RegistryError,
) -> RegistryError:
    quoted = [text for text in evidence if text]
    message = f"{reference}: {problem}"
    return kind.of(Finding("registry-access", "error", message, None, quoted, remedy))


def is_transient(error: BaseException) -> bool:
    """Whether a connection broke. One that could never be made is not worth another try."""
    never_made = isinstance(error, aiohttp.ClientConnectorError | TimeoutError)
    is_refusal = _CERTIFICATE_ALERT.search(str(error))
    return isinstance(error, http.DROPPED) and not never_made and not is_refusal


def connection_error(reference: Reference, error: BaseException, server: str) -> RegistryError:
    """`server` is "the registry", or names another host that the registry relies on."""
    detail, unreachable = http.describe(error), partial(access_error, kind=UnreachableError)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        problem = f"the TLS certificate of {server} is not trusted"
        remedy = "Name its authority's certificate with --ca-file, or pass --skip-tls-verify."
        return unreachable(reference, problem, remedy, detail)
    if _CERTIFICATE_ALERT.search(detail):
        problem = f"{server} ended the TLS handshake, and may want a client certificate"
        remedy = f"Put client.cert and client.key in ~/.config/containers/certs.d/{reference.host}."
        return unreachable(reference, problem, remedy, detail)
    if isinstance(error, aiohttp.ClientSSLError) and _NOT_TLS.search(detail):
        problem, remedy = f"{server} speaks plain HTTP, not TLS", "Pass --use-http."
        return access_error(reference, problem, remedy, detail, kind=PlainHttpError)
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        remedy = "Check HTTPS_PROXY and HTTP_PROXY, or list the host in NO_PROXY."
        return unreachable(reference, f"cannot reach {server} through the proxy: {detail}", remedy)
    remedy = "Check the host name, the network and HTTPS_PROXY, or use --image-mirror."
    return unreachable(reference, f"cannot reach {server}: {detail}", remedy)


def refusal_error(
    reference: Reference, reply: aiohttp.ClientResponse, answer: str, *, pushing: bool
) -> RegistryError:
    """The error for a status that is not about credentials. `answer` is from `describe_answer`."""
    problem, remedy = (
        "the registry refused the request",
        "Correct what the registry's answer names.",
    )
    if reply.status == 404 and pushing and "UPLOAD_" not in answer:
        problem = "the registry has no such repository, and a push does not create it"
        remedy = f"Create the repository {reference.repository} in the registry, and push again."
    elif reply.status == 404 and not pushing:
        problem = "the registry has no such image"
        remedy = "Check the name and the tag, and that the image was pushed."
        return access_error(reference, problem, remedy, answer, kind=NotFoundError)
    elif pushing and "BLOB_UNKNOWN" in answer:
        return access_error(reference, problem, remedy, answer, kind=PartsUnknownError)
    elif reply.status in http.RETRIED_STATUSES:
        wait = http.seconds_until(reply.headers.get("Retry-After"))
        remedy = f"Try again in {wait:.0f} seconds." if wait else "Try again later."
        if reply.status == 429:
            problem = "the registry limits the rate of requests"
    return access_error(reference, problem, remedy, answer)


def other_server(url: URL) -> str:
    """A name for messages. The rest of the URL is left out, since it may be signed."""
    return f"{url.host_port_subcomponent}, to which the registry sent the request"


async def describe_answer(reply: aiohttp.ClientResponse, secrets: Iterable[str]) -> str:
    """The status and the server's reason, without any of the `secrets` that it may repeat."""
    body = b""
    with suppress(OlmkitError, *http.DROPPED):
        body = await http.read_body(reply, limit=1 << 20, what="an error")
    text = _reason(body)
    if not text and reply.content_type == "text/plain":
        text = body.decode(errors="replace")
    for secret in filter(None, secrets):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return f"HTTP {reply.status} {' '.join(text.split())[:600] or reply.reason}"


def _reason(body: bytes) -> str:
    """The errors of the distribution API, or the one that a token service gives."""
    try:
        answer = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return ""
    errors = dig(answer, "errors")
    fields = ("code", "error", "message", "error_description", "detail", "details")
    return "; ".join(
        ": ".join(
            part if isinstance(part, str) else msgspec.json.encode(part).decode()
            for field in fields
            if (part := dig(error, field))
        )
        for error in (errors if isinstance(errors, list) else [answer])
    )
