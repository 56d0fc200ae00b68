"""An operand that has no pod yet is not one that runs."""

import asyncio

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.testing.pods.operands import WORKLOADS, Operands


def test_a_deployment_whose_pods_are_refused_is_reported(cluster):
    name, labels = "refused-operand", {"app": "refused-operand"}
    pod = {"serviceAccountName": "absent", "containers": [{"name": "main", "image": "busybox"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    selections = [Selection(kind, "default") for kind in (kinds.POD, kinds.EVENT, *WORKLOADS)]

    async def refusals():
        async with Client(cluster.config) as client, watching(client, *selections) as view:
            operands = Operands(view, lambda it: it["metadata"]["name"].startswith(name))
            assert operands.all_run
            await client.create(kinds.DEPLOYMENT.new(name, "default", spec=spec))
            try:
                await view.until(operands.refusals, timeout=60)
                assert not operands.all_run
                return operands.refusals()
            finally:
                await client.delete(kinds.DEPLOYMENT, name, "default")

    [finding] = asyncio.run(refusals())
    assert finding.message == f"the operator created Deployment {name}, whose pod cannot be created"
    assert 'serviceaccount "absent" not found' in finding.evidence[0]
