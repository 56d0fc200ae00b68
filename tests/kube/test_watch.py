import asyncio
from dataclasses import replace
from math import inf

import pytest

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ForbiddenError, UnreachableError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import name_of

MAPS = kinds.CONFIG_MAP


@pytest.fixture
def marked(namespace):
    return Selection(MAPS, namespace, labels={"in": "y"})


@pytest.fixture
def put(client, namespace):
    def put(name, label="y", **data):
        return client.put(MAPS.new(name, namespace, metadata={"labels": {"in": label}}, data=data))

    return put


def names(view):
    return sorted(map(name_of, view.all()))


def lists(proxy):
    return sum("limit" in request.query for request in proxy.requests)


def is_watch(request):
    return request.is_watch


async def test_a_view_follows_objects_into_and_out_of_its_selection(client, marked, put):
    await put("a")
    seen = []

    def note(before, after):
        seen.append((before and name_of(before), after and name_of(after)))

    async with watching(client, marked, on_change=note) as view:
        assert names(view) == ["a"]
        await put("b")
        await put("b", key="changed")
        await put("a", label="n")
        await view.until(lambda: names(view) == ["b"])
    assert seen == [(None, "a"), (None, "b"), ("b", "b"), ("a", None)]


async def test_an_event_may_be_as_large_as_an_object(client, marked, put, namespace):
    text = "é\n" * 330_000
    async with watching(client, marked) as view:
        await put("large", text=text)
        await view.until(view.all)
        assert view.get(MAPS, "large", namespace)["data"]["text"] == text


async def test_a_broken_watch_resumes_without_a_list(proxy, proxied, marked, put):
    async with watching(proxied, marked) as view:
        await put("a")
        await view.until(view.all)
        for fault in ("reset", "429", "500"):
            proxy.inject(fault, when=is_watch)
        proxy.break_watches()
        await put("b")
        await view.until(lambda: names(view) == ["a", "b"])
    assert (lists(proxy), proxy.injected.total()) == (1, 3)


@pytest.mark.parametrize("fault", ["410", "expired"])
async def test_after_410_a_new_list_finds_what_was_missed(
    proxy, proxied, client, marked, put, fault
):
    await put("gone")
    await put("same")
    proxy.inject(fault, times=inf, when=is_watch)
    seen = []
    async with watching(
        proxied.using(retry_timeout=inf), marked, on_change=lambda *pair: seen.append(pair)
    ) as view:
        await put("new")
        await client.delete(MAPS, "gone", marked.namespace)
        await view.until(lambda: names(view) == ["new", "same"])
    assert lists(proxy) > 1
    assert len(seen) == 4


async def test_a_kind_may_come_and_go(client, namespace, widgets):
    kind, crd = widgets
    async with watching(client, Selection(kind, namespace)) as view:
        for name in ("first", "second"):
            await client.apply(crd)
            await client.once_served(lambda name=name: client.apply(kind.new(name, namespace)))
            await view.until(lambda name=name: names(view) == [name])
            async with watching(client, Selection.named(kinds.CRD, kind.resource)) as crds:
                await client.delete(kinds.CRD, kind.resource)
                await crds.until(lambda: not crds.all())
            await view.until(lambda: not view.all())


@pytest.mark.parametrize(("fault", "error"), [("reset", UnreachableError), ("503", ApiError)])
async def test_a_wait_ends_when_the_cluster_is_lost(proxy, proxied, marked, put, fault, error):
    async with watching(proxied.using(retry_timeout=0.3), marked) as view:
        await put("a")
        await view.until(view.all)
        proxy.inject(fault, times=inf)
        proxy.break_watches()
        with pytest.raises(error):
            await view.until(lambda: False)


async def test_a_forbidden_kind_fails(bare_cluster, marked):
    config = bare_cluster.config
    async with Client(replace(config, user=config.user | {"as": "nobody"})) as client:
        with pytest.raises(ForbiddenError):
            async with watching(client, marked):
                pass


async def test_leaving_ends_every_watch(client, marked):
    before = asyncio.all_tasks()
    async with watching(client, marked, Selection(kinds.NAMESPACE)):
        assert asyncio.all_tasks() > before
    assert asyncio.all_tasks() == before
