"""The public library, used as docs/reference/python.md shows it."""

import inspect
import subprocess
import sys

import pytest

import olmkit
from olmkit.api.kinds import SUBSCRIPTION
from tests.olm import releases
from tests.support import EXAMPLE


def test_every_public_name_loads_and_only_on_use():
    assert all(getattr(olmkit, name) for name in olmkit.__all__)
    assert not hasattr(olmkit, "nonsense")
    script = (
        "import olmkit, sys; print([name for name in sys.modules if name.startswith('olmkit.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_each_coroutine_has_a_blocking_twin():
    for name in olmkit.aio.__all__:
        blocking, coroutine = getattr(olmkit, name), getattr(olmkit.aio, name)
        assert inspect.signature(blocking) == inspect.signature(coroutine)
        assert not inspect.iscoroutinefunction(blocking)


async def test_a_blocking_call_inside_a_loop_points_to_its_twin():
    with pytest.raises(RuntimeError, match=r"await olmkit\.aio\.validate"):
        olmkit.validate(EXAMPLE)
    assert (await olmkit.aio.validate(EXAMPLE, strict=True)).passed


def test_bad_input_raises_and_a_bad_verdict_is_returned(tmp_path):
    with pytest.raises(olmkit.InputError, match="no such"):
        olmkit.test(tmp_path / "absent")
    with pytest.raises(TypeError, match=r"takes a list, such as \['1.30'\]"):
        olmkit.test(EXAMPLE, k8s_versions="1.30")
    assert olmkit.resolve("greeter", catalogs={"local": EXAMPLE}).install == ["greeter.v0.2.0"]
    assert not olmkit.resolve("absent", catalogs={"local": EXAMPLE}).satisfiable


def test_an_operator_is_tested():
    report = olmkit.test(EXAMPLE, skip=["upgrade"])
    assert report.passed
    assert report.results[0].step("install").status == "passed"
    assert report.results[0].step("upgrade").status == "skipped"


async def test_a_cluster_is_diagnosed(cluster, client, namespace):
    spec = {"name": "absent", "source": "absent", "sourceNamespace": namespace}
    await client.apply(SUBSCRIPTION.new("absent", namespace, spec=spec))
    diagnosis = await olmkit.aio.diagnose(namespace=namespace, kubeconfig=cluster.kubeconfig)
    assert not diagnosis.healthy
    assert "no-operatorgroup" in [finding.id for finding in diagnosis.findings]


@pytest.mark.slow
def test_olm_is_installed_upgraded_and_removed(fresh_cluster, tmp_path):
    where = {"kubeconfig": fresh_cluster(bare=True).kubeconfig}
    old, new = (
        releases.write(tmp_path / version, version) for version in (releases.OLD, releases.NEW)
    )
    assert olmkit.olm_status(**where).state == "absent"
    assert str(olmkit.install_olm(manifests=old, wait=False, **where).version) == releases.OLD
    assert str(olmkit.upgrade_olm(manifests=new, wait=False, **where).previous) == releases.OLD
    assert olmkit.olm_status(**where).state == "unhealthy"  # nothing here runs the package server
    assert olmkit.uninstall_olm(**where).removed
    assert olmkit.olm_status(**where).state == "absent"
