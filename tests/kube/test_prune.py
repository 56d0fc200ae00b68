"""The teardown steps and the waits for objects, against a real API server."""

import pytest

from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.kube import kinds, prune
from olmkit.kube.wait import Deadline, StalledError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig, uid_of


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


async def test_an_aggregated_role_does_not_come_back(client, namespace):
    mark, roles = {"part-of": namespace}, []
    for name in (f"{namespace}-{number}" for number in range(40)):
        rule = {"apiGroups": [name], "resources": ["*"], "verbs": ["get"]}
        roles.append(kinds.CLUSTER_ROLE.new(name, metadata={"labels": mark}, rules=[rule]))
    selecting = {"clusterRoleSelectors": [{"matchLabels": mark}]}
    roles.insert(20, kinds.CLUSTER_ROLE.new(namespace, aggregationRule=selecting))
    async with watching(client, Selection(kinds.CLUSTER_ROLE)) as view:
        created = [await client.create(role) for role in roles]
        await view.until(
            lambda: len(dig(view.get(kinds.CLUSTER_ROLE, namespace), "rules") or ()) == 40
        )
    await prune.delete(client, created)
    assert not await client.get(kinds.CLUSTER_ROLE, namespace)
