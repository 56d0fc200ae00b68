"""A proxy in front of a real API server that records requests and makes some of them fail.

    with FaultProxy(cluster.config) as proxy:
        proxy.inject("429", times=2)                # the next two requests
        proxy.scatter(rate=0.2)                     # any fault, at seeded random
        async with Client(proxy.config) as client:
            was_cut = await proxy.interrupt(install(client), after_writes=3)
        olmkit("olm", "status", "--kubeconfig", proxy.write_kubeconfig(tmp_path))

It serves from a thread of its own, so blocking tests and subprocesses can use it too.
"""

import asyncio
import json
import random
import re
import secrets
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import aiohttp
from aiohttp import web
from yarl import URL

from olmkit import http, yamlio
from olmkit.kube.config import Config
from olmkit.kube.credentials import Credentials

FAULTS = ("429", "500", "reset", "lost-answer", "stale-discovery")
"""`reset` drops a request unsent, and `lost-answer` after the server has acted on it.
`stale-discovery` says that a custom group is not served. Any other HTTP status works too, and
`expired` is the 410 that arrives inside a watch."""

_CUSTOM_DISCOVERY = re.compile(r"/apis/[^/]+\.[^/]+(?<!\.k8s\.io)/[^/]+")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict

    @property
    def is_watch(self):
        return "watch" in self.query

    @property
    def is_write(self):
        """Whether it changes what the cluster stores."""
        harmless = "dryRun" in self.query or self.path.endswith("reviews")
        return self.method != "GET" and not harmless

    def suits(self, fault):
        return fault != "stale-discovery" or bool(_CUSTOM_DISCOVERY.fullmatch(self.path))


class FaultProxy:
    def __init__(self, upstream):
        self.requests = []
        self.injected = Counter()
        self.retry_after = 0
        self._upstream = upstream
        self._prefix = f"/{secrets.token_hex(8)}"  # it adds credentials, so its address is secret
        self._rules = []
        self._writes_left = inf
        self._on_cut = None
        self._writing = set()
        self._watches = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        port = self._call(self._start())
        server = f"http://127.0.0.1:{port}{self._prefix}"
        self.config = Config({"server": server}, {}, self._upstream.namespace, "faultproxy")
        return self

    def __exit__(self, *exception):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def writes(self):
        return [request for request in self.requests if request.is_write]

    def write_kubeconfig(self, folder):
        path = folder / "faultproxy.kubeconfig"
        path.write_text(yamlio.dump(self.config.to_kubeconfig()))
        return path

    def inject(self, fault, *, times=1, when=lambda request: True):
        """Fail the next requests that match; `times` may be `math.inf`."""

        def rule(request):
            nonlocal times
            if times > 0 and request.suits(fault) and when(request):
                times -= 1
                return fault
            return None

        self._rules.append(rule)

    def scatter(self, *, rate, seed=0, faults=FAULTS):
        """Fail that share of all requests, in any of these ways."""
        dice = random.Random(seed)

        def rule(request):
            suited = [fault for fault in faults if request.suits(fault)]
            return dice.choice(suited) if suited and dice.random() < rate else None

        self._rules.append(rule)

    def break_watches(self):
        """Drop the connections of the watches that are open now."""
        self._call(self._break_watches())

    def rewrite(self, body):
        """What is sent on in place of a request's body; for subclasses."""
        return body

    def heal(self):
        self._rules = []
        self._writes_left = inf

    async def interrupt(self, operation, *, after_writes):
        """Run `operation` as if it were killed after that many writes. False if it ended first.

        Nothing that it does while being cancelled reaches the cluster.
        """
        task = asyncio.ensure_future(operation)
        loop = asyncio.get_running_loop()
        self._on_cut = lambda: loop.call_soon_threadsafe(task.cancel)
        self._writes_left = after_writes
        try:
            while not task.done():
                await asyncio.wait([task], timeout=0.2)
                if self._writes_left <= 0:
                    task.cancel()
            was_cut = self._writes_left <= 0
            if not task.cancelled() and not (task.exception() and was_cut):
                task.result()
            return was_cut
        finally:
            task.cancel()
            await asyncio.to_thread(self._call, self._settle())
            self._writes_left = inf

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        self._credentials = Credentials(self._upstream)
        self._session = http.session(trust_env=False)
        application = web.Application(client_max_size=64 << 20)
        application.router.add_route("*", self._prefix + "/{path:.*}", self._handle)
        self._runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._settle()
        await self._runner.cleanup()
        await self._session.close()

    async def _settle(self):
        await asyncio.gather(*self._writing, return_exceptions=True)

    async def _break_watches(self):
        for connection in list(self._watches):
            connection.abort()

    async def _handle(self, incoming):
        body = self.rewrite(await incoming.read())
        if self._writes_left <= 0:
            return _drop(incoming)
        path = incoming.path.removeprefix(self._prefix)
        request = Request(incoming.method, path, dict(incoming.query))
        self.requests.append(request)
        fault = next(filter(None, (rule(request) for rule in self._rules)), None)
        if fault:
            self.injected[fault] += 1
        if fault == "reset":
            return _drop(incoming)
        if fault == "expired":
            event = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
            return web.Response(text=json.dumps(event) + "\n")
        if fault and fault != "lost-answer":
            return _refusal(404 if fault == "stale-discovery" else int(fault), self.retry_after)
        if request.is_watch:
            return _drop(incoming) if fault else await self._stream(incoming)
        # A write that was let through completes, even if its sender has gone.
        forwarding = asyncio.ensure_future(self._forward(incoming, body))
        self._writing.add(forwarding)
        forwarding.add_done_callback(self._writing.discard)
        if request.is_write:
            self._writes_left -= 1
            if self._writes_left <= 0:
                self._on_cut()
                return _drop(incoming)
        answer = await asyncio.shield(forwarding)
        return _drop(incoming) if fault else answer

    async def _open(self, incoming, body=None):
        identity = await self._credentials.current()
        passed = [(k, v) for k, v in incoming.headers.items() if k in ("Accept", "Content-Type")]
        url = self._upstream.server + incoming.raw_path.removeprefix(self._prefix)
        return await self._session.request(
            incoming.method,
            URL(url, encoded=True),
            data=body or None,
            headers=passed + identity.headers,
            ssl=identity.tls,
        )

    async def _forward(self, incoming, body):
        async with await self._open(incoming, body) as reply:
            kept = {k: v for k, v in reply.headers.items() if k in ("Content-Type", "Retry-After")}
            return web.Response(status=reply.status, headers=kept, body=await reply.read())

    async def _stream(self, incoming):
        connection = incoming.transport
        self._watches.add(connection)
        try:
            async with await self._open(incoming) as reply:
                answer = web.StreamResponse(status=reply.status)
                answer.content_type = reply.content_type
                with suppress(aiohttp.ClientError, ConnectionError):
                    await answer.prepare(incoming)
                    async for chunk in reply.content.iter_any():
                        await answer.write(chunk)
                return answer
        finally:
            self._watches.discard(connection)


def _drop(incoming):
    if incoming.transport:
        incoming.transport.abort()
    return web.Response()


def _refusal(status, retry_after):
    message = "the server could not find the requested resource" if status == 404 else "injected"
    body = {"kind": "Status", "status": "Failure", "code": status, "message": message}
    headers = {"Retry-After": str(retry_after)} if status == 429 else {}
    return web.json_response(body, status=status, headers=headers)
