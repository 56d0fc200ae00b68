"""`--kubeconfig`: what is on the cluster before a test is there, unchanged, after it."""

import asyncio
import json
import secrets
import shlex
import subprocess

import pytest

from olmkit.api.crd import served_kinds
from olmkit.api.kinds import OPERATOR_GROUP
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune
from olmkit.kube.wait import Deadline
from olmkit.objects import dig, labels_of, name_of, owners_of, ref
from olmkit.testing.options import Options
from olmkit.testing.targets.cluster import cluster_lock
from olmkit.testing.targets.namespace import LABEL, RECORD, PackageNamespace
from olmkit.testing.targets.target import Connection
from olmkit.yamlio import Document
from tests.builders import crd, write_package, write_yaml
from tests.support import command, needs_program, olmkit
from tests.testing.reading import finding, outcome, result_of, statuses

PODS = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}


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


async def test_a_collision_is_refused_before_the_test_writes_anything(cluster, client, package):
    theirs = kinds.CLUSTER_ROLE.new(f"{package.name}-reader", rules=[PODS])
    write_yaml(package / "1.1.0/manifests/reader.yaml", theirs | {"rules": []})
    created = await client.create(theirs)
    result = await run(package, cluster, expect=1)
    assert outcome(result, "install") == ("failed", ["object-already-exists"])
    assert await client.get(kinds.CLUSTER_ROLE, name_of(theirs)) == created
    assert await traces(client, package) == [name_of(theirs)]


@pytest.mark.slow
@needs_program("kubectl")
async def test_a_kept_test_stays_until_the_commands_in_the_refusal_are_run(
    cluster, client, namespace, package
):
    mine, theirs = (kinds.CLUSTER_ROLE.new(f"{package.name}-{who}") for who in ("mine", "theirs"))
    await client.create(theirs)
    needs = write_yaml(package.parent / "needs.yaml", mine, theirs)
    await run(package, cluster, "--keep", "--apply", needs, "--skip", "upgrade", "-n", namespace)
    before = await traces(client, package)
    assert f"{package.name}-mine" in before

    result = await run(package, cluster, expect=1)
    assert outcome(result, "install") == ("failed", ["earlier-test-kept"])
    # OLM may still be adding the ClusterRoles for the kept operator's CRD.
    after = await traces(client, package)
    assert [name for name in after if name in before or ".named.test-v1-" not in name] == before

    remedy = finding(result, "install", "earlier-test-kept")["remedy"]
    script = f'olmkit() {{ {shlex.join(command())} "$@"; }}\n{remedy}'
    await asyncio.to_thread(subprocess.run, ["sh", "-ec", script], check=True)
    # The garbage collector deletes the roles that OLM made for the CRD.
    roles = await client.list(kinds.CLUSTER_ROLE)
    owned = [role for role in roles if package.name in name_of(role) and owners_of(role)]
    assert not await prune.survivors(client, owned, 60)
    assert await traces(client, package) == [f"{package.name}-theirs"]
    assert LABEL not in labels_of(await client.get(kinds.NAMESPACE, namespace))


@pytest.mark.slow
async def test_an_earlier_test_is_cleared_only_if_it_died_and_holds_nothing_of_others(
    cluster, client, namespace, package
):
    async def record(**fields):
        text = json.dumps({"borrowed": True, "made": [], **fields})
        patch = {"metadata": {"annotations": {RECORD: text}}}
        await client.patch(kinds.NAMESPACE, namespace, patch=patch)

    flags = "--skip", "upgrade", "-n", namespace
    await run(package, cluster, "--keep", "--create-examples", *flags)
    await record(format=1)
    result = await run(package, cluster, *flags, expect=1)
    assert outcome(result, "install") == ("failed", ["earlier-test-kept"])

    await record(format=2, kept=False)
    [kind] = served_kinds(definition_of(package))
    theirs = await client.create(kind.new("theirs", "default"))
    result = await run(package, cluster, *flags, expect=1)
    assert finding(result, "install", "test-crd-in-use")["evidence"] == [ref(theirs)]
    assert await client.delete(kind, "theirs", "default")

    done = await asyncio.to_thread(
        olmkit, "test", package, "--kubeconfig", cluster.kubeconfig, *flags
    )
    assert f"Clearing namespace {namespace}" in done.stderr
    assert await traces(client, package) == []


async def test_a_crd_stays_if_others_began_to_use_it_during_the_test(client, namespace):
    definition = crd(f"W{secrets.token_hex(3)}", "named.test", scope="Cluster")
    scratch = await PackageNamespace.choose(
        await Connection.of(client), "lender", "v0", Options(namespace=namespace)
    )
    await scratch.create_prerequisites([Document(definition, "", 0)], Deadline(60))
    [kind] = served_kinds(definition)
    await client.once_served(lambda: client.apply(kind.new("theirs")))
    with pytest.raises(OlmkitError, match="resources that it did not create"):
        await scratch.close(Deadline(60))
    assert await client.get(kind, "theirs")
    scratch.ignore = ["test-crd-in-use"]
    await scratch.close(Deadline(60))
    assert not await client.get(kinds.CRD, name_of(definition))


async def test_a_live_test_is_named_to_one_that_cannot_wait(cluster, client, package):
    async with cluster_lock(client, "the nightly test", wait=60):
        result = await run(package, cluster, "--timeout", "1s", expect=1)
    assert "the nightly test" in finding(result, "cluster", "cluster-in-use")["message"]
    assert await traces(client, package) == []


@pytest.mark.slow
async def test_two_tests_at_once_take_turns(cluster, client, namespace, package):
    results = await asyncio.gather(*(run(package, cluster, "-n", namespace) for _ in range(2)))
    assert [result["pods"] for result in results] == ["simulated", "simulated"]
    assert await traces(client, package) == []
    assert await client.list(kinds.LEASE, "default") == []


async def test_olm_is_installed_only_when_asked(bare_cluster, package):
    result = await run(package, bare_cluster, expect=1)
    assert outcome(result, "olm") == ("failed", ["olm-not-installed"])


@pytest.mark.real_cluster
async def test_every_step_passes_with_real_pods(real_cluster, client, package):
    result = await run(package, real_cluster, "--create-examples")
    assert set(statuses(result).values()) == {"passed"}
    assert await traces(client, package) == []
