"""The server that answers for every Service with no container behind it.

It allows each admission request, converts by relabelling, and lists an aggregated API's kinds.
"""

import asyncio
import base64
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import msgspec
from aiohttp import web
from cryptography import x509

from olmkit import files
from olmkit.api import keys
from olmkit.api.csv import api_services
from olmkit.api.kinds import CSV
from olmkit.engine.pki import KeyPair, dns_names
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.objects import Object, labels_of, name_of, namespace_of


class StubServer:
    def __init__(self, client: Client, authority: KeyPair, folder: Path) -> None:
        self._client = client
        self._authority = authority
        self._pair_file = folder / "stand-in.pem"
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._server = web.Server(self._answer, access_log=None)
        tls = self._context(authority.issue("stand-in").pem)
        tls.sni_callback = self._select_certificate
        self._listening = asyncio.ensure_future(
            asyncio.get_running_loop().create_server(self._server, sock=self._listener, ssl=tls)
        )

    async def port_for(self, service: Object) -> int:
        """Get ready to answer as this Service, with a certificate that its callers trust."""
        host = f"{name_of(service)}.{namespace_of(service)}.svc"
        secrets = await self._client.list(kinds.SECRET, namespace_of(service))
        for secret in sorted(secrets, key=lambda secret: secret["metadata"]["creationTimestamp"]):
            if pair := pair_for(host, secret):
                with suppress(ssl.SSLError):
                    self._contexts[host] = self._context(pair)
        if host not in self._contexts:
            # The API server trusts our authority wherever no caBundle has been injected.
            issued = self._authority.issue("stand-in", hosts=(host,))
            self._contexts[host] = self._context(issued.pem)
        return int(self._listener.getsockname()[1])

    async def close(self) -> None:
        (await self._listening).close()
        await self._server.shutdown(timeout=0.1)

    def _context(self, pair: bytes) -> ssl.SSLContext:
        files.write(self._pair_file, pair, private=True)  # ssl takes a key only from a file
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._pair_file, password="")
        return context

    def _select_certificate(
        self, connection: ssl.SSLObject, host: str | None, _: ssl.SSLContext
    ) -> None:
        if host in self._contexts:
            connection.context = self._contexts[host]

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        document = None
        with suppress(ClusterError, msgspec.DecodeError, ConnectionError):
            match request.method, request.path.strip("/").split("/"):
                case "GET", ["apis", group, version]:
                    document = await self._discovery(group, version)
                case "POST", _:
                    body = await request.content.read()
                    document = reply_to(msgspec.json.decode(body, type=Object))
        status = 200 if document else 404
        response = web.json_response(document or _UNIMPLEMENTED, status=status)
        response.force_close()  # so that each call follows the Service's route of the moment
        return response

    async def _discovery(self, group: str, version: str) -> Object:
        """The kinds that the owning CSV declares. With no verbs, controllers pass them over."""
        owner = labels_of(await self._client.get(kinds.API_SERVICE, f"{version}.{group}") or {})
        csv = None
        if keys.OWNER in owner:
            csv = await self._client.get(CSV, owner[keys.OWNER], owner.get(keys.OWNER_NAMESPACE))
        resources = [
            {"name": api["name"], "kind": api["kind"], "namespaced": True, "verbs": []}
            for api in api_services(csv or {}, "owned")
            if (api["group"], api["version"]) == (group, version)
        ]
        listing = {"groupVersion": f"{group}/{version}", "resources": resources}
        return {"apiVersion": "v1", "kind": "APIResourceList", **listing}


_UNIMPLEMENTED = {
    "apiVersion": "v1",
    "kind": "Status",
    "status": "Failure",
    "code": 404,
    "reason": "NotFound",
    "message": "the sandbox runs no containers, so nothing implements this API",
}


def reply_to(review: Object) -> Object | None:
    """The answer to an AdmissionReview or a ConversionReview."""
    request = review.get("request") or {}
    match review.get("kind"):
        case "AdmissionReview":
            response: Object = {"allowed": True}
        case "ConversionReview":
            wanted = {"apiVersion": request["desiredAPIVersion"]}
            converted = [obj | wanted for obj in request["objects"]]
            response = {"result": {"status": "Success"}, "convertedObjects": converted}
        case _:
            return None
    response["uid"] = request["uid"]
    return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}


def pair_for(host: str, secret: Object) -> bytes | None:
    """The Secret's certificate and key, if they are for this host."""
    try:
        certificate, key = (base64.b64decode(secret["data"][f"tls.{x}"]) for x in ("crt", "key"))
        names = dns_names(x509.load_pem_x509_certificate(certificate))
    except (KeyError, ValueError):
        return None
    return certificate + b"\n" + key if host in names else None
