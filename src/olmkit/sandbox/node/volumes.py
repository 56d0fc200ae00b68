"""The default StorageClass. Each claim gets a folder of the node, which goes with the claim."""

import asyncio
from contextlib import suppress
from pathlib import Path

from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, annotations_of, dig, name_of, namespace_of, uid_of
from olmkit.sandbox.folders import remove_tree

CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
_FOLDER = "/var/lib/volumes"
_PROVISIONER = "olmkit/folder"
_WANTED_FROM = "volume.kubernetes.io/storage-provisioner"
_MADE_BY = "pv.kubernetes.io/provisioned-by"
_RETRY_SECONDS = 5

STORAGE_CLASS = _CLASS.new(
    "standard",
    metadata={"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    provisioner=_PROVISIONER,
)


async def provision(client: Client, host: Path) -> None:
    """Make and delete volumes until cancelled. Kubernetes' own controller binds them.

    `host` is the folder that pods see through hostPath volumes.
    """
    async with watching(client, Selection(CLAIM), Selection(VOLUME)) as view:
        async for _ in view.changes(at_least_every=_RETRY_SECONDS):
            for claim in filter(_awaits_volume, view.all(CLAIM)):
                if not view.get(VOLUME, _volume_name(claim)):
                    with suppress(ApiError):
                        await client.create(_volume(claim))
            for volume in filter(_is_released, view.all(VOLUME)):
                with suppress(ApiError, OSError):
                    await asyncio.to_thread(remove_tree, host, f"{_FOLDER}/{name_of(volume)}")
                    await client.delete(VOLUME, name_of(volume), uid=uid_of(volume))


def _awaits_volume(claim: Object) -> bool:
    spec = claim["spec"]
    is_ours = annotations_of(claim).get(_WANTED_FROM) == _PROVISIONER
    return is_ours and not spec.get("volumeName") and spec.get("volumeMode") != "Block"


def _is_released(volume: Object) -> bool:
    return (
        annotations_of(volume).get(_MADE_BY) == _PROVISIONER
        and dig(volume, "status", "phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    )


def _volume_name(claim: Object) -> str:
    return f"pvc-{uid_of(claim)}"


def _volume(claim: Object) -> Object:
    name, wanted = _volume_name(claim), claim["spec"]
    spec = {
        "claimRef": {
            "namespace": namespace_of(claim),
            "name": name_of(claim),
            "uid": uid_of(claim),
        },
        "storageClassName": wanted.get("storageClassName"),
        "accessModes": wanted["accessModes"],
        "capacity": {"storage": wanted["resources"]["requests"]["storage"]},
        "persistentVolumeReclaimPolicy": "Delete",
        "hostPath": {"path": f"{_FOLDER}/{name}", "type": "DirectoryOrCreate"},
    }
    return VOLUME.new(name, metadata={"annotations": {_MADE_BY: _PROVISIONER}}, spec=spec)
