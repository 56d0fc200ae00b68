"""`upgrade --allow-downgrade`, `--unpin` and `--dry-run` under OLM v1."""

import itertools

import pytest

from olmkit.api import v1
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, annotations_of, uid_of
from tests.faultproxy import FaultProxy
from tests.operators.lab import ids
from tests.operators.test_convergence import cut  # noqa: F401
from tests.operators.test_rollback import refusal
from tests.operators.v1.lab import schema

QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
RANGE = ">=1.2.0 <2.0.0"


async def installed(lab, **oldest):
    """An operator at 1.2.0. It has a field, a CRD and a Secret that 1.0.0 lacks.

    It has also dropped a field, so v1's own check refuses the changes in both directions.
    """
    newer = [lab.crd(schema=schema(size="integer", name="string")), lab.crd("Gadget")]
    older = [lab.crd(schema=schema(size="integer", color="string"))]
    await lab.publish(
        lab.bundle("1.0.0", crds=older, **oldest),
        lab.bundle("1.1.0", crds=newer, replaces="1.0.0"),
        lab.bundle("1.2.0", kinds.SECRET.new(f"{lab.package}-key"), crds=newer, replaces="1.1.0"),
        lab.bundle("2.0.0", crds=newer, replaces="1.2.0"),
    )
    await lab.install(version=RANGE)
    return await lab.extension()


def roll_back(lab, client=None, **options):
    return lab.follow(client, to="1.0.0", allow_downgrade=True, **options)


async def assert_at(lab, version, asked, before):
    after = await lab.extension()
    source = before["spec"]["source"]["catalog"] | {"version": asked}
    assert await lab.state() == (version, asked, False)
    assert after["spec"]["source"]["catalog"] == source
    assert v1.checks_crds(after)
    assert asked != RANGE or annotations_of(after) == annotations_of(before)


async def test_a_rollback_keeps_every_resource_and_unpinning_restores_the_range(lab, target):
    before = await installed(lab)
    gadget = await lab.operand(kind="Gadget")
    key = kinds.SECRET, f"{lab.package}-key", lab.namespace
    filled = await lab.client.patch(*key, patch={"stringData": {"key": "made by the operator"}})
    await lab.operand(spec={"size": 1, "name": "a"})
    with FaultProxy(target.config) as proxy:
        async with Client(proxy.config) as client:
            error = await refusal(lab.follow(client, to="1.0.0"))
            assert "--allow-downgrade" in error.findings[0].remedy
            assert ids(await refusal(roll_back(lab, client)))[0] == "crd-field-pruned"
            await lab.operand(spec={"size": 1})
            shown = await lab.preview(client=client, to="1.0.0", allow_downgrade=True)
        assert proxy.writes == []
    assert (shown.passed, shown.route, ids(shown)) == (True, [lab.name("1.0.0")], ["crd-removed"])
    assert [api.kind for api in shown.inspection.removed.apis] == ["Gadget"]

    assert ids(await roll_back(lab)) == ["crd-removed"]
    await assert_at(lab, "1.0.0", "1.0.0", before)
    forward = await lab.preview(unpin=True)
    assert (forward.route, forward.pinned) == ([lab.name("1.1.0"), lab.name("1.2.0")], False)
    await lab.follow(unpin=True)
    await assert_at(lab, "1.2.0", RANGE, before)
    assert uid_of(await lab.client.get(*await lab.client.address_of(gadget))) == uid_of(gadget)
    assert (await lab.client.get(*key)).get("data") == filled["data"]
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []


async def test_a_rollback_is_refused_where_an_object_set_would_delete_data(lab):
    await installed(lab)
    revision = {"metadata": {"annotations": {v1.REVISION: "1"}}}
    await lab.client.patch(kinds.SECRET, f"{lab.package}-key", lab.namespace, patch=revision)
    await lab.client.patch(kinds.CRD, f"gadgets.{lab.package}.test", patch=revision)
    errors = [it for it in (await refusal(roll_back(lab))).findings if it.severity == "error"]
    assert {it.id: it.object.kind for it in errors} == {
        "crd-removed": "CustomResourceDefinition",
        "object-removed": "Secret",
    }
    assert await lab.state() == ("1.2.0", RANGE, False)


@pytest.mark.slow
async def test_an_older_version_that_does_not_run_is_left_by_the_named_command(lab):
    before = await installed(lab, image="quay.io/test/sleep:2")
    await lab.client.apply(QUOTA.new("no-pods", lab.namespace, spec={"hard": {"pods": "0"}}))
    error = await refusal(roll_back(lab, seconds=15))
    (way,) = (it for it in error.findings if it.id == "rollback-unfinished")
    assert f"--to {lab.name('1.2.0')}" in way.remedy
    await assert_at(lab, "1.0.0", "1.0.0", before)
    await lab.client.delete(QUOTA, "no-pods", lab.namespace)
    await lab.follow(to=lab.name("1.2.0"))
    await assert_at(lab, "1.2.0", "1.2.0", before)


@pytest.mark.slow
async def test_a_rollback_and_an_unpinning_that_are_killed_at_any_write(lab, cut):  # noqa: F811
    before = await installed(lab)
    gadget = await lab.operand(kind="Gadget")
    steps = [
        (lambda client: roll_back(lab, client), "1.0.0", "1.0.0"),
        (lambda client: lab.follow(client, unpin=True), "1.2.0", RANGE),
    ]
    for writes in itertools.count(1):
        were_cut = []
        for operation, version, asked in steps:
            were_cut.append(await cut(operation, writes))
            await operation(lab.client)
            await assert_at(lab, version, asked, before)
        assert uid_of(await lab.client.get(*await lab.client.address_of(gadget))) == uid_of(gadget)
        if not any(were_cut):
            break
    assert writes > 2


@pytest.mark.slow
@pytest.mark.parametrize("then", ["unpin", "cleanup"])
async def test_a_rollback_that_is_killed_at_any_write_is_left(lab, cut, then):  # noqa: F811
    before = await installed(lab)
    for writes in itertools.count(1):
        was_cut = await cut(lambda client: roll_back(lab, client), writes)
        if then == "cleanup":
            await lab.cleanup(delete_crds=True)
            assert await lab.traces() == []
            await lab.install(version=RANGE)
        else:
            await lab.follow(unpin=True)
            await assert_at(lab, "1.2.0", RANGE, before)
        if not was_cut:
            break
    assert writes > 2
