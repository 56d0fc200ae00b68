"""The guarantees that controllers rely on."""

import asyncio

from olmkit import events
from olmkit.engine.runtime.cache import Cache
from olmkit.engine.runtime.queue import Queue
from olmkit.errors import OlmkitError
from olmkit.kube import kinds

KEY = ("shop", "a")


def role(version, **labels):
    metadata = {"uid": "1", "resourceVersion": str(version), "labels": labels}
    return kinds.ROLE.new("a", "shop", metadata=metadata)


async def test_a_late_event_does_not_undo_a_write_or_announce_it_twice():
    changes = []
    cache = Cache(lambda before, after: changes.append(after))
    cache.assume(role(2, team="blue"))

    cache.observe(None, role(1, team="red"))
    cache.observe(role(1, team="red"), role(2, team="blue"))

    assert changes == cache.labelled(kinds.ROLE, {"team": "blue"}) == [role(2, team="blue")]
    assert cache.labelled(kinds.ROLE, {"team": "red"}) == []


async def test_a_late_answer_does_not_bring_back_a_deleted_object():
    cache = Cache(lambda before, after: None)
    cache.observe(None, role(1))
    cache.observe(role(1), None)

    cache.assume(role(2))

    assert cache.all(kinds.ROLE, "shop") == []


async def run_until(queue, finished):
    workers = [asyncio.create_task(queue.work()) for _ in range(3)]
    await finished.wait()
    for worker in workers:
        worker.cancel()


async def test_a_key_added_while_it_runs_runs_once_more_and_never_twice_at_once():
    log, finished = [], asyncio.Event()

    async def reconcile(key):
        log.append("start")
        if len(log) == 1:
            queue.add(key)
            queue.add(key)
        await asyncio.sleep(0.01)
        log.append("end")
        if len(log) > 2:
            finished.set()

    queue = Queue("test", reconcile)
    queue.add(KEY)
    await run_until(queue, finished)

    assert log == ["start", "end", "start", "end"]


async def test_a_failure_is_retried_and_reported_once():
    tries, notes, finished = [], [], asyncio.Event()

    async def reconcile(key):
        tries.append(key)
        if len(tries) < 4:
            raise OlmkitError("not yet")
        finished.set()

    queue = Queue("Role", reconcile)
    queue.add(KEY)
    with events.listen(notes.append):
        await run_until(queue, finished)

    assert notes == [events.Noted("retrying Role shop/a: not yet")]
