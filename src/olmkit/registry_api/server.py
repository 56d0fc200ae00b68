"""Serving a catalog over the registry API, with health and reflection."""

import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from grpclib import GRPCError, Status
from grpclib.const import Handler
from grpclib.health.service import Health
from grpclib.reflection.service import ServerReflection
from grpclib.server import Server, Stream

from olmkit.catalog.model import Catalog
from olmkit.errors import OlmkitError
from olmkit.registry_api.queries import Queries
from olmkit.registry_api.schema import METHODS, Method


@asynccontextmanager
async def serving(
    catalog: Catalog, *, host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[int]:
    """Serve a valid catalog in plain text until exit. Yields the port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise OlmkitError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Accepted sockets inherit this. Without it each small reply waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = Server(ServerReflection.extend([_Registry(catalog), Health()]))
    await server.start(sock=listener)
    try:
        yield listener.getsockname()[1]
    finally:
        server.close()  # not awaited: that would wait for OLM to hang up


class _Registry:
    def __init__(self, catalog: Catalog) -> None:
        self._queries = Queries(catalog)

    def __mapping__(self) -> dict[str, Handler]:
        handlers = {}
        for name, method in METHODS.items():
            query = getattr(self._queries, re.sub("(?<=.)(?=[A-Z])", "_", name).lower())
            answer = partial(_answer, method, query)
            handlers[method.path] = Handler(
                answer, method.cardinality, method.request, method.reply
            )
        return handlers


async def _answer(method: Method, query: Callable[[Any], Any], stream: Stream[Any, Any]) -> None:
    request = await stream.recv_message()
    try:
        answer = query(request)
        for fields in answer if method.cardinality.server_streaming else [answer]:
            await stream.send_message(method.reply(**fields))
    except LookupError as error:
        raise GRPCError(Status.NOT_FOUND, str(error)) from None
    except OlmkitError as error:
        raise GRPCError(Status.INTERNAL, str(error)) from None
