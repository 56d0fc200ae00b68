"""`--kubeconfig`: what is on the cluster before a test is there, unchanged, after it."""

import asyncio
import secrets

import pytest

from olmkit.api.kinds import OPERATOR_GROUP
from olmkit.kube import kinds
from olmkit.objects import dig
from tests.builders import crd, write_package, write_yaml
from tests.pipeline.reading import outcome, result_of, statuses


@pytest.fixture
def package(tmp_path):
    return write_package(
        tmp_path / f"w{secrets.token_hex(3)}", "1.0.0", "1.1.0", group="named.test"
    )


def definition_of(package):
    return crd(package.name.title(), "named.test")


async def run(package, cluster, *flags, **options):
    flags = ("--kubeconfig", cluster.kubeconfig, *flags)
    return await asyncio.to_thread(result_of, package, *flags, **options)


async def traces(client, package):
    listed = (kinds.NAMESPACE, kinds.CRD, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING)
    names = [obj["metadata"]["name"] for kind in listed for obj in await client.list(kind)]
    return [name for name in names if package.name in name]


async def test_a_foreign_crd_is_refused_and_a_borrowed_namespace_stays(
    cluster, client, namespace, package
):
    theirs = await client.create(definition_of(package))
    result = await run(package, cluster, "-n", namespace, expect=1)
    assert outcome(result, "install") == ("failed", ["crd-already-exists"])
    live = await client.get(kinds.CRD, theirs["metadata"]["name"])
    assert (live["metadata"]["uid"], live["metadata"]["generation"]) == (
        theirs["metadata"]["uid"],
        1,
    )
    assert "olmkit.test" not in dig(
        await client.get(kinds.NAMESPACE, namespace), "metadata", "labels"
    )
    assert await client.list(OPERATOR_GROUP, namespace) == []


async def test_the_next_run_clears_what_an_earlier_one_left(cluster, client, namespace, package):
    mine, theirs = (kinds.CLUSTER_ROLE.new(f"{package.name}-{who}") for who in ("mine", "theirs"))
    await client.create(theirs)
    needs = write_yaml(package.parent / "needs.yaml", mine, theirs)
    await run(package, cluster, "--keep", "--apply", needs, "--skip", "upgrade", "-n", namespace)
    assert f"{package.name}-mine" in await traces(client, package)
    result = await run(package, cluster, "--skip", "upgrade")
    assert result["pods"] == "real"
    assert await traces(client, package) == [f"{package.name}-theirs"]


async def test_olm_is_installed_only_when_asked(bare_cluster, package):
    result = await run(package, bare_cluster, expect=1)
    assert outcome(result, "olm") == ("failed", ["olm-not-installed"])


@pytest.mark.real_cluster
async def test_every_step_passes_with_real_pods(real_cluster, client, package):
    result = await run(package, real_cluster, "--create-examples")
    assert set(statuses(result).values()) == {"passed"}
    assert await traces(client, package) == []
