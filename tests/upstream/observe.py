"""Putting a case to either side. The same code asks upstream and olmkit."""

import asyncio
import json
import subprocess
from pathlib import Path

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.objects import condition_holds, dig, name_of
from tests.builders import write_bundle
from tests.upstream.cases import fingerprint

ANSWERS = Path(__file__).with_name("answers.json")


def render(program, case, folder):
    """The `olm.bundle`, with a digest in place of each inline manifest."""
    manifests, metadata = case
    write_bundle(folder, *manifests, **metadata)
    done = subprocess.run([*program, "render", folder], capture_output=True, text=True, check=True)
    blob = json.loads(done.stdout)
    for item in blob["properties"]:
        if item["type"] == "olm.bundle.object":
            item["value"] = fingerprint(item["value"])
    return blob


def write_catalog(blobs, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "catalog.yaml").write_text(yamlio.dump_all(blobs))
    return folder


async def subscribe(world, case):
    await world.group()
    await world.publish(*case.bundles)
    await world.subscribe(case.bundles[0][0]["package"], **case.subscription)


async def state(world):
    """What a user would see: each plan in order, each CSV, and each Subscription."""
    plans, csvs, subscriptions = await asyncio.gather(
        *(
            world.client.list(kind, world.namespace)
            for kind in (olm.INSTALL_PLAN, olm.CSV, olm.SUBSCRIPTION)
        )
    )
    plans.sort(key=lambda plan: plan["spec"].get("generation", 0))
    return {
        "plans": [
            [*sorted(plan["spec"]["clusterServiceVersionNames"]), dig(plan, "status", "phase")]
            for plan in plans
        ],
        "csvs": {
            name_of(csv): [dig(csv, "status", key) for key in ("phase", "reason")] for csv in csvs
        },
        "subscriptions": {
            it["spec"]["name"]: {
                "currentCSV": dig(it, "status", "currentCSV"),
                "resolves": not condition_holds(it, "ResolutionFailed"),
            }
            for it in subscriptions
        },
    }
