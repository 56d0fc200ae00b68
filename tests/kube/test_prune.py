"""The teardown steps and the waits for objects, against a real API server."""

import pytest

from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.kube import kinds, prune
from olmkit.kube.wait import Deadline, StalledError
from olmkit.objects import uid_of


@pytest.fixture
def create(client, namespace):
    def create(name, *finalizers):
        metadata = {"finalizers": list(finalizers)}
        return client.create(kinds.CONFIG_MAP.new(name, namespace, metadata=metadata))

    return create


async def test_a_new_object_with_the_same_name_is_spared(client, namespace, create):
    old = await create("settings")
    await prune.delete(client, [old])
    new = await create("settings")
    await prune.delete_and_wait(stalls.waiter(client, Scope(namespace), Deadline(60)), [old])
    assert list(map(uid_of, await prune.survivors(client, [old, new], 0))) == [uid_of(new)]


async def test_only_the_named_finalizers_are_removed(client, namespace, create):
    objects = [await create("held", "a.test/x", "b.test/y"), await create("free")]
    with pytest.raises(StalledError, match=r"/held is held by a\.test/x, b\.test/y$"):
        await prune.delete_and_wait(stalls.waiter(client, Scope(namespace), Deadline(0)), objects)

    await prune.remove_finalizers(client, objects, "a.test/")  # their versions are stale by now
    [held] = await prune.survivors(client, objects, 0)
    assert held["metadata"]["finalizers"] == ["b.test/y"]

    await prune.remove_finalizers(client, objects)
    assert await prune.survivors(client, objects, 60) == []


async def test_an_object_whose_kind_has_gone_is_skipped(client, namespace):
    metadata = {"name": "a", "namespace": namespace, "uid": "1"}
    gone = {"apiVersion": "gone.test/v1", "kind": "Widget", "metadata": metadata}
    await prune.patch_metadata(client, [(gone, {"labels": None})])
    await prune.delete(client, [gone])
    assert await prune.survivors(client, [gone], 60) == []


async def test_a_missing_object_is_not_ready(client, namespace, create):
    objects = [await create("here"), kinds.CONFIG_MAP.new("absent", namespace)]
    with pytest.raises(StalledError, match="ConfigMap absent is missing"):
        await stalls.waiter(client, Scope(namespace), Deadline(0)).until_ready(objects)
