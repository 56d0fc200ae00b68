"""Every way in, tried on a real API server."""

import asyncio
import base64
import json
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from yarl import URL

from olmkit.engine.pki import KeyPair
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ClusterError, ForbiddenError, UnreachableError
from olmkit.kube.watch import Selection, watching

API_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = """
import json, os, pathlib, sys
folder = pathlib.Path(os.environ["FOLDER"])
(folder / "asked").write_text(os.environ["KUBERNETES_EXEC_INFO"])
status, *rest = json.loads((folder / "answers").read_text())
(folder / "answers").write_text(json.dumps(rest))
print("open your browser", file=sys.stderr)
print(json.dumps({"apiVersion": sys.argv[1], "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture
def token(bare_cluster):
    return bare_cluster.config.user["token"]


@pytest.fixture
def connect(bare_cluster):
    def connect(user=None, **cluster):
        config = bare_cluster.config
        fields = {key.replace("_", "-"): value for key, value in cluster.items()}
        return Client(replace(config, user=user or config.user, cluster=config.cluster | fields))

    return connect


def plugin(folder, *answers, **fields):
    (folder / "answers").write_text(json.dumps(answers))
    settings = {
        "apiVersion": API_VERSION,
        "command": sys.executable,
        "args": ["-c", PLUGIN, API_VERSION],
        "env": [{"name": "FOLDER", "value": str(folder)}],
    }
    return {"exec": settings | fields}


async def enters(client):
    async with client:
        return await client.get(kinds.NAMESPACE, "kube-system") is not None


def encoded(pem):
    return base64.b64encode(pem).decode()


async def test_a_client_certificate_names_the_user(connect, bare_cluster, tmp_path):
    # The API server's own pair is the one that the sandbox's authority has signed.
    pair = (bare_cluster.folder / "apiserver.pem").read_bytes()
    (tmp_path / "pair").write_bytes(pair)
    from_files = dict.fromkeys(("client-certificate", "client-key"), str(tmp_path / "pair"))
    inline = dict.fromkeys(("client-certificate-data", "client-key-data"), encoded(pair))
    issued = dict.fromkeys(("clientCertificateData", "clientKeyData"), pair.decode())
    for user in (from_files, inline, plugin(tmp_path, issued)):
        with pytest.raises(ForbiddenError, match='User "kube-apiserver"'):
            await enters(connect(user))


async def test_a_refused_token_says_to_log_in_and_is_not_shown(connect):
    with pytest.raises(ApiError, match="log in again") as raised:
        await enters(connect({"token": "expired-s3cret"}))
    assert "s3cret" not in str(raised.value)


async def test_a_token_file_is_read_again_when_refused(connect, token, tmp_path):
    (tmp_path / "token").write_text("stale")
    async with connect({"tokenFile": str(tmp_path / "token")}) as client:
        with pytest.raises(ApiError):
            await client.list(kinds.NAMESPACE)
        (tmp_path / "token").write_text(f"{token}\r\n")
        assert await client.list(kinds.NAMESPACE)


async def test_a_plugin_runs_once_shows_its_prompt_and_learns_the_cluster(
    connect, token, tmp_path, capfd
):
    async with connect(plugin(tmp_path, {"token": token}, provideClusterInfo=True)) as client:
        assert all(await asyncio.gather(*(client.version() for _ in range(5))))
    assert capfd.readouterr().err.count("open your browser") == 1
    told = json.loads((tmp_path / "asked").read_text())["spec"]["cluster"]
    assert told == client.config.cluster


async def test_a_plugin_runs_again_for_a_token_that_is_refused_or_expired(connect, token, tmp_path):
    expired = {"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"}
    async with (
        connect(plugin(tmp_path, {"token": "revoked"}, expired, {"token": token})) as client,
        watching(client, Selection(kinds.NAMESPACE)) as view,
    ):
        assert view.get(kinds.NAMESPACE, "kube-system")
        await client.version()
    assert json.loads((tmp_path / "answers").read_text()) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "no-such-plugin", "installHint": "brew it"}, "cannot be run.*\nbrew it"),
        ({"args": ["-c", "exit(3)"]}, "exit status 3"),
        ({"args": ["-c", "print('s3cret')"]}, "did not print an ExecCredential"),
        ({"args": ["-c", PLUGIN, "other/v9"]}, "speaks other/v9"),
        ({"interactiveMode": "Always"}, "needs a terminal"),
        ({}, "neither a token nor a certificate"),
    ],
)
async def test_a_failing_plugin_is_explained(connect, tmp_path, fields, message):
    with pytest.raises(ClusterError, match=message) as raised:
        await enters(connect(plugin(tmp_path, {}, **fields)))
    assert "s3cret" not in str(raised.value)


async def test_a_plugin_may_print_null_and_is_found_in_the_callers_path(
    connect, token, tmp_path, monkeypatch
):
    python = Path(sys.executable)
    monkeypatch.setenv("PATH", str(python.parent))
    answer = {"token": token, "clientCertificateData": None, "clientKeyData": None}
    user = plugin(tmp_path, answer, command=python.name)
    user["exec"]["env"].append({"name": "PATH", "value": str(tmp_path)})
    assert await enters(connect(user))


async def test_an_auth_providers_stored_token_is_used(connect, token):
    assert await enters(connect({"auth-provider": {"name": "oidc", "config": {"id-token": token}}}))


async def test_impersonation(connect, token):
    assert await enters(connect({"token": token, "as": "ann", "as-groups": ["system:masters"]}))
    with pytest.raises(ForbiddenError, match='User "ann"'):
        await enters(connect({"token": token, "as": "ann"}))


async def test_the_servers_certificate_is_checked(connect):
    stranger = encoded(KeyPair.authority("stranger").certificate_pem)
    for cluster in ({"certificate_authority_data": stranger}, {"tls_server_name": "other.test"}):
        with pytest.raises(UnreachableError, match="certificate is not trusted"):
            await enters(connect(**cluster))
        assert await enters(connect(**cluster, insecure_skip_tls_verify=True))
    assert await enters(connect(tls_server_name="localhost"))


@pytest.mark.parametrize(
    "user",
    [{"token": "a\nb"}, {"client-certificate-data": "ü"}, {"client-certificate-data": "YQ=="}],
)
async def test_damaged_credentials_are_bad_input(connect, user):
    with pytest.raises(InputError):
        await enters(connect(user))


async def test_an_unreachable_cluster_fails_without_using_up_its_patience(connect):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        with pytest.raises(UnreachableError, match=f"at https://{address}: connection refused"):
            await enters(connect(server=f"https://me:s3cret@{address}").using(retry_timeout=3600))


async def test_a_proxy_url_is_tunnelled_through(connect, bare_cluster):
    server, asked = URL(bare_cluster.config.server), []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection(server.host, server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        assert await enters(connect(proxy_url=f"http://me:pw@127.0.0.1:{port}"))
    assert asked[0].startswith(f"CONNECT {server.host}:{server.port} ")
    assert encoded(b"me:pw") in asked[0]
    assert "Bearer" not in asked[0]
