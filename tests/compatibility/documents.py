"""One use of each command that prints JSON, and the keys in what it prints."""

import json
import os
import subprocess

from olmkit import yamlio
from tests.builders import csv, write_bundle, write_package
from tests.olm import releases

# The keys under these are users' own names.
_MAPS = ("packages[].channels",)


class Cli:
    """Some release's command line, with a folder of its own for sandboxes."""

    def __init__(self, program, folder):
        self.program, self.folder = program, folder
        self.environment = os.environ | {"OLMKIT_STATE_DIR": str(folder / "state")}

    def __call__(self, line, *more):
        command = [*self.program, *line.split(), *map(str, more), "-o", "json"]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.stdout, f"{line}: {done.stderr}"
        return json.loads(done.stdout)


def keys(value, path=""):
    """Each path in a document, with the JSON type there unless that is null."""
    yield path
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict) and path not in _MAPS:
        for key, item in value.items():
            yield from keys(item, f"{path}.{key}".lstrip("."))


def offline(cli):
    write_package(cli.folder / "widget", "1.0.0", "1.1.0")
    write_bundle(cli.folder / "faulty", csv(version="2.0.0", modes=[]))
    write_bundle(cli.folder / "next", csv(version="1.2.0", replaces="1.1.0"))
    for line in (
        "bundle validate faulty",
        "bundle diff widget/1.0.0 faulty",
        "catalog build widget --output-dir catalog",
        "catalog add catalog next",
        "catalog validate catalog",
        "catalog graph catalog",
        "resolve --catalog local=catalog widget",
        "init gadget",
        "explain crd-rejected",
    ):
        yield line, cli(line)


def on_a_sandbox(cli):
    write_package(cli.folder / "widget", "1.0.0", "1.1.0")
    write_package(cli.folder / "gadget", "1.0.0", "1.1.0", "1.2.0")
    yield "test", cli("test widget")
    yield "sandbox up", (box := cli("sandbox up"))
    try:
        yield "sandbox list", cli("sandbox list")
        where = "--kubeconfig", box["kubeconfig"]
        for line in ("run bundle widget/1.0.0", "run bundle-upgrade widget/1.1.0"):
            yield line, cli(line, "-n", "shop", *where)
        add_catalog(cli, "gadget", box["kubeconfig"])
        for line in ("install gadget --version 1.0.0", "list", "list --available"):
            yield line, cli(line, "-n", "shop", *where)
        # Without its pin, the waiting plan is a cause, and so doctor prints every key.
        unpin = {"metadata": {"annotations": None}}
        patch = "patch", "subscription", "gadget", "--type=merge", "-p", json.dumps(unpin)
        subprocess.run(["kubectl", *where, "-n", "shop", *patch], check=True)
        for line in (
            "doctor",
            "approve gadget --yes",
            "upgrade gadget",
            "cleanup widget",
            "upgrade widget",
        ):
            yield line, cli(line, "-n", "shop", *where)
        yield "olm status", cli("olm status", *where)
    finally:
        stopped = cli("sandbox down")
    yield "sandbox down", stopped


def without_olm(cli):
    where = "--kubeconfig", cli("sandbox up --bare")["kubeconfig"]
    try:
        for verb, version in (("install", releases.OLD), ("upgrade", releases.NEW)):
            manifests = releases.write(cli.folder / version, version)
            yield f"olm {verb}", cli(f"olm {verb} --no-wait --manifests", manifests, *where)
        yield "olm uninstall", cli("olm uninstall --dry-run", *where)
    finally:
        cli("sandbox down")


def add_catalog(cli, package, kubeconfig):
    """Offer a package's folder through a CatalogSource of type `configmap`."""
    folders = sorted((cli.folder / package).iterdir())
    objects = [
        it.value for at in folders for file in at.glob("manifests/*") for it in yamlio.load(file)
    ]
    csvs = [obj for obj in objects if obj["kind"] == "ClusterServiceVersion"]
    channels = [{"name": "stable", "currentCSV": csvs[-1]["metadata"]["name"]}]
    data = {
        "clusterServiceVersions": csvs,
        "customResourceDefinitions": [next(obj for obj in objects if obj not in csvs)],
        "packages": [{"packageName": package, "channels": channels}],
    }
    named = {"metadata": {"name": "local", "namespace": "shop"}}
    stored = {"apiVersion": "v1", "kind": "ConfigMap"} | named
    source = {"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource"} | named
    stored["data"] = {key: json.dumps(value) for key, value in data.items()}
    source["spec"] = {"sourceType": "configmap", "configMap": "local"}
    command = ["kubectl", "--kubeconfig", kubeconfig, "create", "-f", "-"]
    subprocess.run(command, input=yamlio.dump_all([stored, source]), text=True, check=True)


SCENARIOS = (offline, on_a_sandbox, without_olm)


def keys_of(cli, scenario):
    return {name: sorted(set(keys(document))) for name, document in scenario(cli)}
