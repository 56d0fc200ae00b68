"""The wait that every command uses, on both OLMs."""

import asyncio

import pytest

from olmkit import events
from olmkit.api import kinds as olm
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline, StalledError
from olmkit.kube.watch import Selection, watching
from tests import builders
from tests.faultproxy import FaultProxy

V1 = "widget.v1.0.0"


@pytest.fixture(params=["cluster", pytest.param("real_cluster", marks=pytest.mark.real_cluster)])
def target(request):
    return request.getfixturevalue(request.param)


def refused_crd(lab):
    crd = lab.crd(schema={"type": "object", "properties": {"spec": {}}})
    return builders.csv(owns=[crd]), crd


LASTING = {
    "crd-rejected": refused_crd,
    "dependency-unsatisfiable": lambda lab: [builders.csv(requires=[lab.crd()])],
    "install-mode-unsupported": lambda lab: [builders.csv(modes=["AllNamespaces"])],
    "csv-requirements-not-met": lambda lab: [builders.csv(minKubeVersion="9.0.0")],
}


@pytest.mark.parametrize("id_", LASTING)
async def test_a_cause_that_cannot_heal_ends_the_wait_before_its_deadline(lab, id_):
    await lab.install(*LASTING[id_](lab))
    with pytest.raises(StalledError) as stalled:
        await lab.wait_for(V1)
    assert [finding.id for finding in stalled.value.findings] == [id_]
    assert "gave up" not in str(stalled.value)


async def test_a_cause_that_may_heal_is_shown_and_the_wait_goes_on(lab):
    shown = asyncio.Queue()
    await lab.subscribe()
    spec = {"sourceType": "grpc", "address": f"nothing.{lab.namespace}.svc:50051"}
    await lab.client.apply(olm.CATALOG_SOURCE.new("olmkit-widget", lab.namespace, spec=spec))
    with events.listen(
        lambda event: isinstance(event, events.Suspected) and shown.put_nowait(event)
    ):
        waiting = asyncio.create_task(lab.wait_for(V1))
    assert (await asyncio.wait_for(shown.get(), 120)).finding.id == "catalog-pod-not-serving"
    await lab.publish(stable=[[builders.csv()]])
    await waiting


@pytest.mark.slow
async def test_only_the_awaited_step_of_the_awaited_operator_can_end_a_wait(lab):
    await lab.install(*refused_crd(lab))
    await lab.only_cause("crd-rejected")
    waits = [
        (Selection(olm.SUBSCRIPTION, lab.namespace), "gadget"),
        (Selection(kinds.POD, lab.namespace), "widget"),
    ]

    async def run_out(selection, package):
        async with watching(lab.client, selection) as view:
            scope = Scope(lab.namespace, package)
            with pytest.raises(StalledError, match="gave up after 4s: never") as stalled:
                await stalls.waiter(lab.client, scope, Deadline(4)).until(view, lambda _: "never")
        assert [finding.id for finding in stalled.value.findings] == ["wait-timed-out"]

    await asyncio.gather(*(run_out(*item) for item in waits))


async def test_a_wait_that_runs_out_ends_with_what_held_it_up(lab):
    await lab.install(builders.csv(), installPlanApproval="Manual")
    await lab.only_cause("approval-pending")
    with pytest.raises(StalledError, match="gave up") as stalled:
        await lab.wait_for(V1, timeout=0)
    assert {item.id for item in stalled.value.findings} == {"approval-pending", "wait-timed-out"}


async def test_a_wait_that_does_not_stall_makes_no_request(target, client, namespace, monkeypatch):
    monkeypatch.setattr(stalls, "_QUIET_SECONDS", 600)  # however slow this machine is
    with FaultProxy(target.config) as proxy:
        selection = Selection.named(kinds.CONFIG_MAP, "done", namespace)
        async with Client(proxy.config) as counted, watching(client, selection) as view:

            def pending(view):
                return None if view.all() else "not there"

            await asyncio.gather(
                stalls.waiter(counted, Scope(namespace), Deadline(120)).until(view, pending),
                client.create(kinds.CONFIG_MAP.new("done", namespace)),
            )
        assert proxy.requests == []


async def test_an_answer_of_done_is_final_though_the_view_moves_on(client, namespace):
    answers = iter(["not yet", None])
    waiter = stalls.waiter(client, Scope(namespace), Deadline(60))
    await waiter.watch([], lambda _: next(answers, "no longer"))
    assert list(answers) == []
