"""A whole sandbox, for the length of a block.

The order of the steps decides how fast `olmkit test` starts. The API server takes a second to boot
and another to report that it is ready, so as much as possible is done during that time.
"""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

from olmkit import events
from olmkit.api.v1 import Olm
from olmkit.errors import InputError
from olmkit.kube.config import Config
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox import state
from olmkit.sandbox.background import alongside
from olmkit.sandbox.binaries.lookup import find
from olmkit.sandbox.binaries.releases import dotted
from olmkit.sandbox.controlplane import flags
from olmkit.sandbox.controlplane.servers import ControlPlane, PortTakenError, listen_at
from olmkit.sandbox.images import stand_ins
from olmkit.sandbox.node.support import require_kubernetes, require_real_pods
from olmkit.sandbox.processes import process_group

if TYPE_CHECKING:
    from olmkit.olm.install import converge

_PORT_TRIES = 5


@asynccontextmanager
async def start(
    k8s_version: str | None = None,
    *,
    bare: bool = False,
    engines: Sequence[Olm] = ("v0",),
    binaries: str | os.PathLike[str] | None = None,
    audit: bool = False,
    eager: bool = False,
    aggregate_roles: bool = True,
    name: str | None = None,
    pods: state.Pods = "simulated",
    images: Mapping[str, str] | None = None,
    registry: RegistryOptions | None = None,
    egress: bool = False,
    olm: "converge.Options | None" = None,
) -> AsyncIterator[state.Sandbox]:
    """A sandbox that ends with the block. Unless `bare`, the built-in OLM runs on it.

    `engines` says whose API the built-in OLM serves: that of OLM v0, of v1, or of both.

    The node and OLM share the caller's event loop. If a server dies, the block is cancelled and an
    OlmkitError says why.

    With `eager`, the block begins as soon as requests are served; the default roles and
    Kubernetes' controllers follow within seconds. Without `aggregate_roles`, roles such as `view`
    and `edit` stay empty, which spares rewriting them for every CRD that OLM installs.

    With `pods="real"` the kubelet runs the pods. `images` then maps the names of images to local
    builds that stand in for them, `egress` lets pods reach the outside network, and `olm` installs
    upstream's OLM in place of the built-in one. `registry` says how the node and the built-in OLM
    pull images.
    """
    check_pods(pods, k8s_version, images=images, egress=egress, olm=olm)
    real_pods, bare = pods == "real", bare or olm is not None
    engines = check_engines(engines, bare=bare)
    images = stand_ins.check(images or {})
    found = await find(k8s_version, binaries, real_pods=real_pods, egress=egress)
    if real_pods:
        require_kubernetes(found.version)
    name = name or f"temp-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(state.claim(name))
        box = state.Sandbox(
            name, dotted(found.version), bare, os.getpid(), folder, pods, egress, engines=engines
        )
        group = await stack.enter_async_context(process_group())
        proxy = stack.enter_context(
            listen_at(folder / flags.PROXY_SOCKET)
            if real_pods
            else socket.create_server(("127.0.0.1", 0))
        )
        plane = ControlPlane(found, folder, group, proxy, audit, aggregate_roles, real_pods)
        with events.task(f"Starting Kubernetes {box.kubernetes}"):
            await plane.start_etcd()
            config = await plane.start_apiserver()
            if real_pods:
                from olmkit.sandbox.node.real import RealNode

                booting = RealNode.booting(
                    plane,
                    stand_ins=images,
                    registry=registry or RegistryOptions(),
                    egress=egress,
                )
                box = replace(box, node=await stack.enter_async_context(booting))
            config = await _until_serving(plane, config, engines)
        await stack.enter_async_context(alongside(plane.watch()))

        from olmkit.sandbox.addons import install_upstream_olm, run_addons

        await stack.enter_async_context(run_addons(box, config, plane, registry, eager=eager))
        if olm:
            box = replace(box, upstream_olm=await install_upstream_olm(config, olm))
        yield box


def check_engines(engines: Sequence[Olm], *, bare: bool) -> tuple[Olm, ...]:
    """The built-in OLMs that a sandbox runs, in order."""
    if not engines or not set(engines) <= set(get_args(Olm)):
        raise InputError(f"the built-in OLMs are a list of `v0`, `v1` or both, not {engines!r}")
    return () if bare else tuple(sorted(set(engines)))


def check_pods(
    pods: str, k8s_version: str | None, *, images: object, egress: bool, olm: object
) -> None:
    """Refuse real pods where they cannot run, and their options where pods are simulated."""
    if pods not in get_args(state.Pods):
        raise InputError(f"pods are `simulated` or `real`, not {pods!r}")
    if pods == "real":
        require_real_pods(k8s_version, egress=egress)
        return
    for flag, given in ("--image", images), ("--egress", egress), ("--install-olm", olm):
        if given:
            raise InputError(f"in a sandbox, {flag} needs --pods real")


async def _until_serving(plane: ControlPlane, config: Config, engines: Sequence[Olm]) -> Config:
    """Wait until requests are served. If the API server's port was taken, it moves to another."""
    # These load while the servers boot.
    from olmkit.engine.run import load
    from olmkit.sandbox import addons  # noqa: F401
    from olmkit.sandbox.controlplane import health

    for olm in engines:
        load(olm)
    tries = 0
    while True:
        tries += 1
        try:
            async with alongside(plane.watch()):
                await health.until_ready(config, early=True)
            return config
        except PortTakenError:
            if tries == _PORT_TRIES:
                raise
        config = await plane.start_apiserver()
