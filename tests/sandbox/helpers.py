"""Objects to run in a sandbox, and ways to see what is left of one."""

import asyncio
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pytest

from olmkit import sandbox
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.watch import Selection, watching
from olmkit.objects import name_of, namespace_of
from olmkit.oci.options import RegistryOptions
from tests import images


def real_pods(folder):
    """The arguments of `sandbox.start` for real pods. It skips the test where they cannot run."""
    if not shutil.which("busybox"):
        pytest.skip("needs busybox on PATH")
    try:
        sandbox.require_real_pods()
    except OlmkitError as error:
        pytest.skip(str(error))
    stand_ins = {"busybox": images.layout(folder / "busybox")}
    return {"pods": "real", "images": stand_ins, "registry": RegistryOptions(use_http=True)}


def pod_spec(**container):
    return {"containers": [{"name": "main", "image": "example.com/main:1", **container}]}


def workload(kind, name, namespace, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec()}
    spec = {"selector": {"matchLabels": labels}, "template": template, **spec}
    return kind.new(name, namespace, spec=spec)


async def until(client, obj, holds):
    """Wait until the object, or None in its absence, passes `holds`; and return it."""
    kind, name, namespace = await client.kind_of(obj), name_of(obj), namespace_of(obj)
    selection = Selection.named(kind, name, namespace or None)
    async with asyncio.timeout(120), watching(client, selection) as view:
        await view.until(lambda: holds(view.get(kind, name, namespace)))
        return view.get(kind, name, namespace)


async def ready(client, obj):
    await client.put(obj)
    return await until(client, obj, lambda live: live and not readiness.pending(live))


async def gone(client, obj):
    await until(client, obj, lambda live: live is None)


def pod(name, namespace, script, *, labels=None, container=None, **spec):
    main = {"name": "main", "image": "busybox", "command": ["sh", "-ec", script]}
    spec = {"containers": [main | (container or {})], "terminationGracePeriodSeconds": 0, **spec}
    return kinds.POD.new(name, namespace, metadata={"labels": labels or {}}, spec=spec)


async def log_of(client, pod):
    return await client.text(client.path(kinds.POD, name_of(pod), namespace_of(pod), "log"))


async def output_of(client, pod):
    """Run a pod to its end, which must be good."""
    pod["spec"]["restartPolicy"] = "Never"
    await client.create(pod)
    ended = await until(client, pod, lambda it: it["status"]["phase"] in ("Succeeded", "Failed"))
    output = await log_of(client, pod)
    assert ended["status"]["phase"] == "Succeeded", output
    return output


async def add_service(client, name, namespace, *, annotations=None, target=8443):
    spec = {"selector": {"app": name}, "ports": [{"port": 443, "targetPort": target}]}
    metadata = {"annotations": annotations or {}}
    await client.create(kinds.SERVICE.new(name, namespace, metadata=metadata, spec=spec))


def servers_under(state):
    """By name, the ids of the processes that work in a folder under `state`."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(state):
                # The first download for real pods replaces the files of servers that are running.
                name = (process / "exe").readlink().name.removesuffix(" (deleted)")
                found[name] = int(process.name)
    return found


def eventually(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
