"""A real registry (Debian's docker-registry) on a loopback port."""

import base64
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import needs_program

needs_registry = needs_program("docker-registry")

USER, PASSWORD = "tester", "correct horse"
# The registry takes bcrypt alone. This is PASSWORD's hash at the lowest cost.
_HTPASSWD = f"{USER}:$2b$04$z8vGHMjxiwDpcLjfbmayU.kXZWWd9mjK32ZVRcR.zkZLu3jHAyNvq\n"


@dataclass
class Registry:
    host: str
    storage: Path
    ca_file: Path | None = None
    auth_file: Path | None = None


def write_auth_file(path, scope, user=USER, password=PASSWORD):
    auth = base64.b64encode(f"{user}:{password}".encode()).decode()
    path.write_text(json.dumps({"auths": {scope: {"auth": auth}}}))
    return path


@contextmanager
def running_registry(folder, *, secure=False):
    """Plain HTTP and open, or with `secure` behind TLS and a password."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    registry = Registry(f"127.0.0.1:{port}", folder / "storage")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(registry.storage)}},
        "http": {"addr": registry.host},
    }
    if secure:
        registry.ca_file, key = folder / "ca.crt", folder / "key.pem"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ["-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1"]
        outputs = ["-keyout", key, "-out", registry.ca_file]
        subprocess.run([*request.split(), *names, *outputs], check=True, capture_output=True)
        (folder / "htpasswd").write_text(_HTPASSWD)
        config["http"]["tls"] = {"certificate": str(registry.ca_file), "key": str(key)}
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        registry.auth_file = write_auth_file(folder / "auth.json", registry.host)
    (folder / "registry.yaml").write_text(json.dumps(config))
    with (
        (folder / "registry.log").open("w") as log,
        subprocess.Popen(
            ["docker-registry", "serve", folder / "registry.yaml"],
            stdout=log,
            stderr=log,
            env={"PATH": os.environ["PATH"]},  # it would take REGISTRY_AUTH_FILE as a setting
        ) as server,
    ):
        try:
            while not _listens(port):
                assert server.poll() is None, (folder / "registry.log").read_text()
                time.sleep(0.02)
            yield registry
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
