"""What the tests of `install`'s settings and of the printed YAML share, on both OLMs."""

import subprocess

from olmkit import yamlio
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from olmkit.catalog.image import push_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import channel_blob, package_blob, render_bundle
from olmkit.kube import kinds
from olmkit.oci.options import RegistryOptions

SECRET = "http://user:hunter22@proxy:3128/?a=b,c"
TOLERATION = {"key": "dedicated", "operator": "Exists"}


async def push_store(images, *paths):
    """Push the bundles, and a catalog that has each in its channel `stable`. Return its image."""
    bundles, options = list(map(load_bundle, paths)), RegistryOptions(use_http=bool(images.flags))
    repository, blobs = f"{images.registry.host}/{bundles[0].package}", []
    for package in {bundle.package for bundle in bundles}:
        entries = [it.entry for it in bundles if it.package == package]
        blobs += [package_blob(package, "stable"), channel_blob(package, "stable", entries)]
    for bundle in bundles:
        image = await push_bundle(bundle, f"{repository}:{bundle.name}", options)
        blobs.append(render_bundle(bundle, image=str(image)))
    store = f"{repository}-store:1"
    await push_catalog(
        Catalog.of(blobs), options, store, base=images.opm, labels={}, overwrite=True
    )
    return store


def config_file(folder, **config):
    path = folder / "config.yaml"
    path.write_text(yamlio.dump(config))
    return path


def objects_in(text):
    return [document.value for document in yamlio.parse(text, file="stdout")]


def kubectl_apply(kubeconfig, text, *flags, check=True):
    command = ["kubectl", "--kubeconfig", kubeconfig, "apply", *flags, "-f", "-"]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0 or not check, done.stderr


def variables(pod_spec):
    found = {it["name"]: it.get("value") for it in pod_spec["containers"][0].get("env", ())}
    return {name: value for name, value in found.items() if name != "OPERATOR_CONDITION_NAME"}


async def revisions(client, namespace, package):
    """The pod's spec in each ReplicaSet that the operator has had, oldest first."""
    found = await client.list(kinds.REPLICA_SET, namespace, labels={"app": f"{package}-operator"})
    found.sort(
        key=lambda it: int(it["metadata"]["annotations"]["deployment.kubernetes.io/revision"])
    )
    return [it["spec"]["template"]["spec"] for it in found]


async def running_pod(client, namespace, package):
    pods = await client.list(kinds.POD, namespace, labels={"app": f"{package}-operator"})
    (pod,) = (it for it in pods if "deletionTimestamp" not in it["metadata"])
    return pod["spec"]
