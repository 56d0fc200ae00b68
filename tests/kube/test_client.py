import asyncio
from math import inf

import pytest

from olmkit import tasks
from olmkit.errors import InputError
from olmkit.kube import client as client_module
from olmkit.kube import kinds
from olmkit.kube.errors import (
    ApiError,
    ConflictError,
    NotFoundError,
    NotServedError,
    UnreachableError,
)
from olmkit.objects import labels_of, name_of


def config_map(name, namespace, labels=None, **data):
    return kinds.CONFIG_MAP.new(name, namespace, metadata={"labels": labels or {}}, data=data)


async def test_apply_takes_contested_fields_and_drops_its_own_old_ones(client, namespace):
    await client.using(manager="other").apply(config_map("a", namespace, theirs="1", both="1"))
    await client.apply(config_map("a", namespace, both="2", old="2"))
    applied = await client.apply(config_map("a", namespace, both="3"))
    assert applied["data"] == {"theirs": "1", "both": "3"}


async def test_apply_carries_any_text(client, namespace):
    text = "".join(map(chr, [*range(0x100), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF, 0x1F600]))
    assert (await client.apply(config_map("a", namespace, text=text)))["data"] == {"text": text}


async def test_without_server_side_apply_it_creates_and_updates(proxy, proxied, namespace):
    proxy.inject("415", times=inf, when=lambda request: request.method == "PATCH")
    await proxied.apply(config_map("a", namespace, {"theirs": "1"}, old="1"))
    applied = await proxied.apply(config_map("a", namespace, {"ours": "2"}, new="2"))
    assert (applied["data"], labels_of(applied)) == ({"new": "2"}, {"theirs": "1", "ours": "2"})


async def test_a_lenient_apply_drops_unknown_fields(client, namespace):
    applied = await client.apply(config_map("a", namespace) | {"novel": 1}, strict=False)
    assert (name_of(applied), "novel" in applied) == ("a", False)


async def test_a_dry_run_stores_nothing(client, namespace):
    for write in (client.create, client.apply, client.put):
        assert await write(config_map("a", namespace), dry_run=True)
    assert await client.get(kinds.CONFIG_MAP, "a", namespace) is None


async def test_a_missing_object_is_told_from_a_missing_kind(client, namespace, widgets):
    kind, _ = widgets
    assert await client.list(kind) == []
    with pytest.raises(NotServedError):
        await client.patch(kind, "a", namespace, patch={})
    with pytest.raises(NotFoundError) as raised:
        await client.patch(kinds.CONFIG_MAP, "a", namespace, patch={})
    assert not isinstance(raised.value, NotServedError)


async def test_delete_spares_a_namesake(client, namespace):
    first = await client.create(config_map("a", namespace))
    assert await client.delete(kinds.CONFIG_MAP, "a", namespace)
    assert not await client.delete(kinds.CONFIG_MAP, "a", namespace)
    await client.create(config_map("a", namespace))
    assert not await client.delete(kinds.CONFIG_MAP, "a", namespace, uid=first["metadata"]["uid"])
    assert await client.get(kinds.CONFIG_MAP, "a", namespace)


async def test_names_and_labels_cannot_address_something_else(client, namespace):
    for name in ("", "..", "a/status"):
        with pytest.raises(ApiError, match="not a valid name"):
            await client.delete(kinds.CONFIG_MAP, name, namespace)
    with pytest.raises(InputError):
        await client.list(kinds.CONFIG_MAP, labels={"a": "b,c!=d"})
    await client.create(config_map("a", namespace))
    assert await client.get(kinds.CONFIG_MAP, "a?b", namespace) is None


@pytest.mark.parametrize("pages_expire", [False, True])
async def test_a_list_has_every_page_once(proxy, proxied, namespace, monkeypatch, pages_expire):
    monkeypatch.setattr(client_module, "_PAGE", 3)
    names = [f"n{index}" for index in range(8)]
    await tasks.gather(*(proxied.create(config_map(n, namespace, {"in": "y"})) for n in names))
    proxy.inject("410", times=pages_expire, when=lambda request: "continue" in request.query)
    listed = await proxied.list(kinds.CONFIG_MAP, namespace, labels={"in": "y"}, metadata_only=True)
    assert [name_of(item) for item in listed] == names
    assert all(kinds.CONFIG_MAP.matches(item) for item in listed)
    assert any("continue" in request.query for request in proxy.requests)


@pytest.mark.parametrize("fault", ["429", "500", "503", "reset", "lost-answer"])
async def test_passing_faults_are_retried(proxy, proxied, namespace, fault):
    proxy.inject(fault, times=3)
    assert name_of(await proxied.apply(config_map("a", namespace))) == "a"
    assert proxy.injected[fault] == 3


async def test_retries_end_with_the_last_error(proxy, proxied):
    proxy.inject("503", times=inf)
    with pytest.raises(ApiError, match="injected") as raised:
        await proxied.using(retry_timeout=0.3).version()
    assert raised.value.status == 503
    assert len(proxy.requests) < 10


async def test_retry_after_is_obeyed(proxy, proxied):
    proxy.retry_after = 3600
    proxy.inject("429")
    with pytest.raises(ApiError):
        await proxied.version()  # the pause would outlast its retry_timeout
    assert len(proxy.requests) == 1


async def test_lasting_faults_are_not_retried(proxy, proxied, namespace):
    with pytest.raises(ApiError, match="field not declared in schema"):
        await proxied.apply(config_map("a", namespace) | {"misspelt": 1})
    with pytest.raises(ApiError, match="Invalid value"):
        await proxied.apply(config_map("NOT VALID", namespace))
    assert len(proxy.requests) == 2


async def test_a_lost_answer_never_makes_two_objects(proxy, proxied, namespace):
    generated = config_map("", namespace, {"in": "y"})
    generated["metadata"]["generateName"] = "a-"
    proxy.inject("lost-answer")
    with pytest.raises(UnreachableError):
        await proxied.create(generated)
    proxy.inject("lost-answer")
    with pytest.raises(ConflictError):
        await proxied.create(config_map("named", namespace, {"in": "y"}))
    assert len(await proxied.list(kinds.CONFIG_MAP, namespace, labels={"in": "y"})) == 2


async def test_a_new_kind_is_used_once_it_is_served(proxy, proxied, client, namespace, widgets):
    kind, crd = widgets
    proxy.inject("stale-discovery", times=3)
    applying = proxied.once_served(lambda: proxied.apply(kind.new("a", namespace)))
    applied, _ = await asyncio.gather(applying, client.apply(crd))
    assert kind.matches(applied)
    assert proxy.injected["stale-discovery"] == 3
