"""Credential plugins: the programs that a kubeconfig names under `exec`.

The Python client libraries capture a plugin's stderr, which hides its login prompt, and do not
tell it about the cluster. This follows kubectl instead.
"""

import asyncio
import os
import sys
from datetime import datetime

import msgspec

from olmkit.kube.errors import ClusterError
from olmkit.objects import Object

_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


class Issued(msgspec.Struct, rename="camel"):
    """An ExecCredential's status."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_plugin(plugin: Object, cluster: Object) -> Issued:
    try:
        answer = msgspec.json.decode(await _output(plugin, cluster), type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise _failure(plugin, f"did not print an ExecCredential: {error}") from None
    if answer.api_version != plugin["apiVersion"]:
        raise _failure(plugin, f"speaks {answer.api_version}, not {plugin['apiVersion']}")
    if not answer.status.token and not answer.status.client_certificate_data:
        raise _failure(plugin, "gave neither a token nor a certificate")
    return answer.status


async def _output(plugin: Object, cluster: Object) -> bytes:
    mode = plugin.get("interactiveMode")
    interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if mode == "Always" and not interactive:
        raise _failure(plugin, "needs a terminal")
    environment = os.environ | {
        item["name"]: item.get("value", "") for item in plugin.get("env") or () if item.get("name")
    }
    environment["KUBERNETES_EXEC_INFO"] = _exec_info(plugin, cluster, interactive=interactive)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *plugin.get("args") or (),
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise _failure(plugin, f"cannot be run: {error.strerror}\n{hint}".strip()) from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise _failure(plugin, f"failed with exit status {process.returncode}")
    return output


def _exec_info(plugin: Object, cluster: Object, *, interactive: bool) -> str:
    spec: Object = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: cluster[key] for key in _CLUSTER_FIELDS if cluster.get(key)}
        for extension in cluster.get("extensions") or ():
            if extension.get("name") == _CONFIG_EXTENSION:
                spec["cluster"]["config"] = extension.get("extension")
    info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(info).decode()


def _failure(plugin: Object, what: str) -> ClusterError:
    return ClusterError(f"the credential plugin {plugin['command']} {what}")
