"""`olm install --dry-run -o yaml`, applied with kubectl."""

import pytest

from olmkit.kube import kinds, readiness
from olmkit.kube.watch import Selection, watching
from olmkit.objects import ref
from olmkit.olm.status import status
from tests.olm import releases
from tests.operators.declaring import kubectl_apply, objects_in
from tests.support import needs_program, olmkit


@needs_program("kubectl")
@pytest.mark.usefixtures("borrowed_namespaces")
async def test_the_printed_objects_give_a_healthy_olm(client, target, proxy, options, tmp_path):
    flags = "--manifests", options().manifests, "--no-default-catalog", "--dry-run", "-o", "yaml"
    flags += (
        "--image-mirror",
        "images.test=mirror.test",
        "--kubeconfig",
        proxy.write_kubeconfig(tmp_path),
    )
    printed = olmkit("olm", "install", *flags).stdout
    assert proxy.writes == []
    catalog = "CatalogSource/olm/operatorhubio-catalog"
    assert set(map(ref, objects_in(printed))) == releases.refs(releases.NEW) - {catalog}
    assert "mirror.test/" in printed
    assert "images.test" not in printed
    assert "olmkit." not in printed

    kubectl_apply(target.kubeconfig, printed, "--server-side", check=False)
    async with watching(client, Selection(kinds.CRD)) as view:
        await view.until(lambda: not any(map(readiness.pending, view.all())))
    kubectl_apply(target.kubeconfig, printed, "--server-side")
    await releases.succeed(client)
    assert (await status(client)).state == "healthy"
