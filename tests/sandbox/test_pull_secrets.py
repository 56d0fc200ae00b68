"""The kubelet hands a pod's pull secret to olmkit's registry client."""

import pytest

from olmkit.kube import kinds
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig
from tests.images import build
from tests.registry import needs_registry, running_registry
from tests.sandbox.helpers import pod_spec


@pytest.mark.slow
@needs_registry
async def test_only_the_pod_with_the_secret_gets_the_image(real_box, client, namespace, tmp_path):
    def state(name):
        (status,) = dig(view.get(kinds.POD, name, namespace), "status", "containerStatuses") or [{}]
        return status.get("state", {})

    with running_registry(tmp_path, secure=True) as registry:
        spec = pod_spec(image=build(cmd=["true"]).push(registry, "private:1"))
        spec["restartPolicy"] = "Never"
        login = {".dockerconfigjson": registry.auth_file.read_text()}
        secret = {"type": "kubernetes.io/dockerconfigjson", "stringData": login}
        await client.create(kinds.SECRET.new("login", namespace, **secret))
        async with watching(client, Selection(kinds.POD, namespace)) as view:
            await client.create(kinds.POD.new("without", namespace, spec=spec))
            await view.until(lambda: dig(state("without"), "waiting", "message"))
            assert (
                "wants credentials"
                in real_box.images.failure(spec["containers"][0]["image"]).message
            )

            spec["imagePullSecrets"] = [{"name": "login"}]
            await client.create(kinds.POD.new("with", namespace, spec=spec))
            await view.until(lambda: "terminated" in state("with"))
            assert state("with")["terminated"]["exitCode"] == 0
