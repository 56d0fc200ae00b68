"""TLS, proxies, redirects, throttling and broken downloads."""

import asyncio
import io
import shutil
import socket
import ssl
import subprocess
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from olmkit import events, http
from olmkit.errors import InputError
from olmkit.oci import connection
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Descriptor, Registries, digest_of
from tests.oci.server import finding_of, inspect, push, serving
from tests.registry import write_auth_file


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A certificate and its key, which serve as authority, server and client."""
    folder = tmp_path_factory.mktemp("tls")
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=r "
        "-addext subjectAltName=IP:127.0.0.1,DNS:registry.test -keyout key -out certificate"
    )
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate", folder / "key"


@pytest.fixture
def tls(pair):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pair[0])
    context.load_cert_chain(*pair)
    return context


@pytest.fixture
def route(monkeypatch):
    """Maps a host and port to a local server. No other name resolves."""
    routes = {}

    def resolve(host, port, *_, **__):
        if (host, port) not in routes:
            raise socket.gaierror(socket.EAI_NONAME, "unknown host")
        address = "127.0.0.1", int(routes[host, port].host.partition(":")[2])
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address)]

    return lambda more: (routes.update(more), monkeypatch.setattr(socket, "getaddrinfo", resolve))


@pytest.fixture
def waits(monkeypatch):
    """The pauses that throttling causes, which then take no time."""
    seen = []

    async def sleep(seconds):
        seen.append(seconds)

    monkeypatch.setattr(connection, "asyncio", SimpleNamespace(sleep=sleep, Lock=asyncio.Lock))
    return seen


async def want_password(request):
    if "Authorization" not in request.headers:
        return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="r"'})
    return None


def certs_d(tmp_path, host):
    folder = tmp_path / "config/containers/certs.d" / host
    folder.mkdir(parents=True)
    return folder


async def test_certs_d_gives_authorities_and_a_client_certificate(tls, pair, tmp_path):
    tls.verify_mode = ssl.CERT_REQUIRED
    async with serving(tls) as server:
        server.add_image()
        folder = certs_d(tmp_path, server.host)
        shutil.copy(pair[0], folder / "ca.crt")
        (folder / "broken.crt").symlink_to("absent")
        shutil.copy(pair[0], folder / "client.cert")
        with pytest.raises(InputError, match=r"client\.cert: .* with client\.key"):
            await inspect(server.image, use_http=False)
        shutil.copy(pair[1], folder / "client.key")
        for is_insecure in (False, True):
            assert await inspect(server.image, skip_tls_verify=is_insecure)


async def test_a_certs_d_that_cannot_be_read_is_passed_over(server, monkeypatch):
    def iterdir(folder):  # root could read a folder of any mode
        raise PermissionError(13, "Permission denied", str(folder))

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert await inspect(server.image)


async def test_a_redirect_to_https_is_followed_and_no_login_goes_in_clear(server, tls, tmp_path):
    write_auth_file(tmp_path / "auth.json", server.host)
    async with serving(tls) as secure:

        async def upgrade(request):
            return web.Response(
                status=301, headers={"Location": f"https://{secure.host}{request.path}"}
            )

        server.first, secure.first = upgrade, want_password
        await push(server.image)
    assert "latest" in secure.store
    assert not any("Authorization" in request.headers for request in server.seen)


@pytest.mark.parametrize("host", ["registry.test", "registry.test:443"])
@pytest.mark.parametrize("upload", ["", "https://registry.test", "https://registry.test:443"])
async def test_the_default_port_may_be_written_or_not(tls, pair, route, tmp_path, host, upload):
    async def first(request):
        if (refusal := await want_password(request)) is not None or request.method != "POST":
            return refusal
        return web.Response(status=202, headers={"Location": f"{upload}/upload"})

    write_auth_file(tmp_path / "auth.json", host)
    async with serving(tls) as server:
        server.first = first
        route({("registry.test", 443): server})
        await push(f"{host}/app", ca_file=pair[0])
    assert "latest" in server.store


async def test_each_hop_gets_its_own_proxy(server, route, monkeypatch):
    async def redirect(request):
        if "/blobs/" in request.path:
            return web.Response(status=307, headers={"Location": f"http://cdn.test{request.path}"})
        return None

    async def forbid(request):
        return web.Response(status=403)

    server.first = redirect
    route({("registry.test", 80): server})
    async with serving() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.host)  # with no scheme
        monkeypatch.setenv("NO_PROXY", "registry.test")
        proxy.first = forbid
        finding = await finding_of(inspect("registry.test/app"))
        assert "refused by cdn.test" in finding.message
        proxy.first, proxy.store = None, server.store
        assert await inspect("registry.test/app")
    assert {request.host for request in proxy.seen} == {"cdn.test"}


async def test_downloads_take_a_proxy_with_no_scheme(server, route, monkeypatch):
    route({})
    monkeypatch.setenv("HTTP_PROXY", server.host)
    async with http.session() as session, session.get("http://files.test/latest") as reply:
        assert await reply.read() == server.store["latest"]


@pytest.mark.parametrize(
    ("status", "header", "times", "expected"),
    [
        (429, "6", 1, [6]),
        (503, "90", 2, [90, 90]),
        (429, "soon", 3, [0.25, 0.5, 1]),
        (429, timedelta(seconds=200), 1, [pytest.approx(200, abs=60)]),
    ],
)
@pytest.mark.parametrize("operation", [inspect, push])
async def test_throttling_is_waited_out(server, waits, status, header, times, expected, operation):
    if isinstance(header, timedelta):
        header = format_datetime(datetime.now(UTC) + header, usegmt=True)

    async def throttle(request):
        if "manifests" in request.path and len(server.requests("manifests")) <= times:
            return web.Response(status=status, headers={"Retry-After": header})
        return None

    server.first = throttle
    await operation(server.image)
    assert waits == expected


async def test_a_wait_of_hours_is_reported_at_once(server, waits):
    async def throttle(request):
        return web.Response(status=429, headers={"Retry-After": "21600"})

    server.first = throttle
    assert (await finding_of(inspect(server.image))).remedy == "Try again in 21600 seconds."
    assert waits == []


async def test_a_registrys_warning_is_shown_once(server):
    async def warn(request):
        name = request.path.rpartition("/")[2]
        return web.Response(body=server.store.get(name), headers={"Warning": '299 - "moving"'})

    server.first, seen = warn, []
    with events.listen(seen.append):
        await inspect(server.image)
    assert seen == [events.Noted(f"{server.host} warns: moving")]


async def cut_off(request, content, sent, **options):
    reply = web.StreamResponse(**options)
    reply.content_length = len(content)
    await reply.prepare(request)
    await reply.write(content[:sent])
    if sent < len(content):
        request.transport.close()
    return reply


@pytest.mark.parametrize("takes_ranges", [True, False])
async def test_a_blob_that_is_cut_off_is_resumed(server, takes_ranges):
    content, stream, progress = bytes(range(250)) * 4, io.BytesIO(), []

    async def first(request):
        if "blobs" not in request.path:
            return None
        if not takes_ranges:
            return await cut_off(request, content, 400 * len(server.requests("blobs")))
        start = request.http_range.start or 0
        headers = {"Content-Range": f"bytes {start}-999/1000"}
        return await cut_off(request, content[start:], 400, status=206, headers=headers)

    server.first = first
    blob = Descriptor("", digest_of(content), len(content))
    async with Registries(RegistryOptions(use_http=True)) as client:
        reference = Reference.parse(server.image)
        await client.get_blob(reference, blob, lambda: nullcontext(stream), progress.append)
    assert (stream.getvalue(), sum(progress)) == (content, 1000)
    assert "Range" in server.seen[-1].headers


async def test_a_manifest_that_is_cut_off_is_fetched_again(server):
    async def first(request):
        if "manifests" in request.path and len(server.requests("manifests")) == 1:
            return await cut_off(request, server.store["latest"], 10)
        return None

    server.first = first
    assert (await inspect(server.image)).platforms == ["linux/amd64"]
