"""Upstream's controllers as local processes, so that both OLMs can be seen on a sandbox."""

import os
import shutil
from contextlib import asynccontextmanager

from olmkit import sandbox, yamlio
from olmkit.api import kinds as olm
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.sandbox.processes import process_group
from tests.support import SHARED

CRDS = SHARED / "olm-releases" / "v0.46.0" / "crds.yaml"
NEEDS = "needs ../shared, and upstream's `olm` and `catalog` programs on PATH"
AVAILABLE = CRDS.exists() and all(map(shutil.which, ("olm", "catalog")))


@asynccontextmanager
async def upstream_sandbox():
    async with sandbox.start(bare=True) as box, Client(box.config) as client:
        for document in yamlio.load_objects(yamlio.load(CRDS)):
            await client.create(document.value)
        await client.create(kinds.NAMESPACE.new("olm"))
        async with watching(client, Selection(kinds.CRD)) as view:
            await view.until(lambda: not any(map(readiness.pending, view.all())))
        await client.once_served(lambda: client.apply(olm.OLM_CONFIG.new("cluster")))
        env = os.environ | {"KUBECONFIG": str(box.kubeconfig)}
        async with process_group() as group:
            for program in (["olm"], ["catalog", "--kubeconfig", box.kubeconfig]):
                command = [*program, "--namespace=olm", "--writeStatusName="]
                await group.spawn(command, log=box.folder / f"{program[0]}.log", env=env, cwd=None)
            yield box
