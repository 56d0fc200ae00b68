"""Starting an operator's command with what its pod would have had, and limiting its startup."""

import asyncio
import base64
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import get_args

from olmkit import files, tasks, yamlio
from olmkit.api import csv as csvs
from olmkit.api import keys, v1
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.wait import Deadline
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
)
from olmkit.sandbox.processes import Child, process_group
from olmkit.testing.local import environment
from olmkit.testing.local.probes import Probe, Purpose, port_number
from olmkit.testing.pods.processes import cpu_ticks
from olmkit.testing.running import output

_CERTIFICATES = Path("k8s-webhook-server", "serving-certs")
_TOKEN_SECONDS = 24 * 3600
_DEFAULTS = {
    # Python holds back its output when that is a file, and a killed process never writes it.
    "PYTHONUNBUFFERED": "1",
    # With no keys, AWS's libraries would fall back on the role of the machine that runs the test.
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass(frozen=True, slots=True)
class TargetContainer:
    """The container that the local process replaces, in the pod of one Deployment."""

    deployment: str
    pod: Object
    spec: Object
    service: Object | None
    """The Service through which the API server calls its webhooks."""
    secret: str = ""
    """The name of the Secret with that Service's certificate."""

    @property
    def account(self) -> str:
        return str(self.pod["spec"]["serviceAccountName"])

    @property
    def webhook_ports(self) -> list[int]:
        targets = [port["targetPort"] for port in dig(self.service, "spec", "ports", default=())]
        return list(filter(None, (port_number(target, self.spec) for target in targets)))

    @property
    def needed_ports(self) -> list[int]:
        """Those on which the process is expected to answer."""
        probes = (Probe.of(self.spec, purpose) for purpose in get_args(Purpose))
        return [*self.webhook_ports, *(probe.port for probe in probes if probe)]

    @property
    def declared_ports(self) -> list[int]:
        return [port["containerPort"] for port in self.spec.get("ports") or ()]


async def select_container(
    client: Client, csv: Object, namespace: str, wanted: str | None
) -> TargetContainer:
    """The main container of the named Deployment, or else of the CSV's first."""
    declared = {item["name"]: item for item in csvs.deployments(csv)}
    name = wanted or next(iter(declared), "")
    if name not in declared:
        raise InputError(
            f"the CSV has no Deployment {name!r}; it has {', '.join(declared) or 'none'}"
        )
    labels = dig(declared[name], "spec", "template", "metadata", "labels")
    pods = await client.list(kinds.POD, namespace, labels=labels)
    pod = next((pod for pod in pods if not is_terminating(pod) and is_pod_of(pod, name)), None)
    if pod is None:
        raise InputError(f"Deployment {name} has no pod whose place the command could take")
    live = await client.get(kinds.DEPLOYMENT, name, namespace, metadata_only=True)
    names = v1 if v1.owner(live or {}) else csvs  # OLM v1 shortens long ones
    service = await client.get(kinds.SERVICE, names.service_name(name), namespace)
    has_hooks = any(hook.get("deploymentName") == name for hook in csvs.webhooks(csv))
    return TargetContainer(
        name, pod, main_container(pod), service if has_hooks else None, names.secret_name(name)
    )


def main_container(pod: Object) -> Object:
    """The one that kubectl would pick, else kubebuilder's `manager`, else the first but a proxy."""
    preferred = annotations_of(pod).get("kubectl.kubernetes.io/default-container", "manager")
    containers: list[Object] = pod["spec"]["containers"]
    return min(containers, key=lambda item: (item["name"] != preferred, "proxy" in item["name"]))


@asynccontextmanager
async def running(
    client: Client,
    container: TargetContainer,
    command: str,
    passed: Mapping[str, str],
    scratch: Path,
    cwd: Path | None,
) -> AsyncIterator[tuple[Child, set[str]]]:
    """The command, and the secrets that it was given. It dies with the block.

    `passed` are the variables of `--env`. The API server's webhook calls are routed to it.
    """
    # A toolchain may leave a daemon that still writes to HOME; the sandbox's end removes the rest.
    with tempfile.TemporaryDirectory(
        prefix="run-", dir=scratch, ignore_cleanup_errors=True
    ) as name:
        folder = Path(name)
        variables, secrets = await _set_up(client, container, folder, passed)
        stored = await output.stored_secrets(client, [namespace_of(container.pod)])
        await _route(client, container, "targetPort")
        try:
            async with process_group() as group:
                shell = ["/bin/sh", "-c", command]
                child = await group.spawn(shell, log=folder / "log", env=variables, cwd=cwd)
                yield child, output.spellings(secrets) | stored
        finally:
            with suppress(ClusterError):  # the sandbox's simulated webhook server answers again
                await _route(client.using(retry_timeout=0), container, None)


async def _route(client: Client, container: TargetContainer, port: str | None) -> None:
    if service := container.service:
        patch = {"metadata": {"annotations": {keys.LOCAL_PORT: port}}}
        await client.patch(kinds.SERVICE, name_of(service), namespace_of(service), patch=patch)


async def _set_up(
    client: Client, container: TargetContainer, folder: Path, passed: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Write the process's files, and return its environment and its secrets."""
    namespace, temporary = namespace_of(container.pod), folder / "tmp"
    temporary.mkdir()
    lists = await tasks.gather(
        *(client.list(kind, namespace) for kind in (kinds.CONFIG_MAP, kinds.SECRET))
    )
    sources = {(obj["kind"], name_of(obj)): obj for some in lists for obj in some}
    if container.service:
        secret = sources["Secret", container.secret]
        for key in ("tls.crt", "tls.key"):
            files.write(
                temporary / _CERTIFICATES / key, base64.b64decode(secret["data"][key]), private=True
            )
    token = await _token(client, container)
    config = replace(client.config, user={"token": token}, namespace=namespace)
    files.write(folder / "kubeconfig", yamlio.dump(config.to_kubeconfig()), private=True)
    declared = environment.declared(container.pod, container.spec, sources)
    own = {"KUBECONFIG": str(folder / "kubeconfig"), "TMPDIR": str(temporary)}
    others = {name: value for name, value in os.environ.items() if name not in passed}
    local = environment.move_home(environment.allowed(others), folder / "home")
    variables = {**_DEFAULTS, **environment.merge(local, declared), **passed, **own}
    return variables, [token, *passed.values()]


async def _token(client: Client, container: TargetContainer) -> str:
    path = client.path(
        kinds.SERVICE_ACCOUNT, container.account, namespace_of(container.pod), "token"
    )
    request = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": _TOKEN_SECONDS},
    }
    return str((await client.request("POST", path, body=request))["status"]["token"])


def is_pod_of(pod: Object, deployment: str) -> bool:
    return any(owner["name"].rpartition("-")[0] == deployment for owner in owners_of(pod))


_SAMPLE_SECONDS = 1
_BUSY = 0.05
"""The share of one core above which the command counts as computing."""
_SECONDS_AFTER_COMPILING = 15
_MOST_TIMEOUTS = 5


class StartupLimit:
    """The step's timeout, stretched while the command's processes keep computing."""

    def __init__(self, pid: int, deadline: Deadline) -> None:
        self._pid = pid
        self._end = deadline.began + deadline.seconds
        self._latest = deadline.began + deadline.seconds * _MOST_TIMEOUTS
        self._sampled_at, self._cpu = monotonic(), 0.0

    async def pause(self, seconds: float) -> bool:
        """Wait before the next look. False, at once, if the command's time is up."""
        if (now := monotonic()) - self._sampled_at >= _SAMPLE_SECONDS:
            cpu = cpu_seconds(self._pid)
            if cpu - self._cpu > _BUSY * (now - self._sampled_at):
                self._end = max(self._end, min(now + _SECONDS_AFTER_COMPILING, self._latest))
            self._sampled_at, self._cpu = now, cpu
        if now > self._end:
            return False
        await asyncio.sleep(seconds)
        return True


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process's whole group, ended children included. It is 0 without /proc."""
    ticks = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # the process has just ended
            if os.getpgid(int(folder.name)) == os.getpgid(pid):
                ticks += cpu_ticks((folder / "stat").read_bytes())
    return ticks / os.sysconf("SC_CLK_TCK")
