"""`run bundle`, `run bundle-upgrade` and `cleanup` under OLM v1."""

import asyncio
from pathlib import Path

import pytest

from olmkit.api import keys, v1
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune
from olmkit.objects import dig, is_terminating, name_of, owners_of, ref, uid_of
from olmkit.operators.v1 import held, state
from tests import builders
from tests.operators.lab import cluster_role, ids
from tests.operators.v1.lab import Lab, schema


async def refusal(operation):
    with pytest.raises(OlmkitError) as caught:
        await operation
    return caught.value.findings[0]


def line_of(finding):
    return Path(finding.file).read_text().splitlines()[finding.line - 1].strip()


async def test_cleanup_keeps_the_data_for_the_next_install_even_in_another_namespace(lab):
    first = lab.bundle("1.0.0", webhookdefinitions=[lab.webhook()])
    assert (await lab.run(first)).changed
    assert not (await lab.run(first)).changed
    widget, crd = await lab.operand(spec={"size": 1}), name_of(lab.crd())

    removal = await lab.cleanup()
    assert [kept.reason for kept in removal.kept] == ["no --delete-crds"]
    assert await lab.traces() == [f"CustomResourceDefinition/{crd}"]
    assert not owners_of(await lab.get(kinds.CRD, crd))

    moved = Lab(lab.client, lab.kubeconfig, f"{lab.namespace}-b", lab.folder, lab.package)
    moved.repository = lab.repository
    await moved.run(lab.bundle("1.1.0", crds=[lab.crd(versions=("v1beta1", "v1"))]))
    assert len((await lab.get(kinds.CRD, crd))["spec"]["versions"]) == 2
    assert not (await lab.cleanup(delete_crds=True)).deleted
    assert (await refusal(lab.run(first))).id == "operator-already-installed"
    await moved.cleanup()
    assert uid_of(await lab.widget()) == uid_of(widget)

    await moved.cleanup(delete_crds=True)
    assert await lab.traces() == []
    await lab.client.delete(kinds.NAMESPACE, moved.namespace)


async def test_cleanup_finds_what_outlived_an_extension_that_was_deleted_by_hand(lab):
    crd = lab.crd()
    crd["metadata"]["annotations"] = {v1.RESOURCE_POLICY: "keep"}
    await lab.run(lab.bundle("1.0.0", crds=[crd]))
    extension = await lab.extension()
    await prune.delete(lab.client, [extension])
    assert not await prune.survivors(lab.client, [extension], 60)
    assert ref(crd) in (await lab.cleanup(delete_crds=True)).deleted
    assert not await lab.get(kinds.CRD, name_of(crd))


async def test_resources_are_deleted_while_their_operator_runs(lab):
    await lab.run(lab.bundle("1.0.0"))
    kind = await lab.client.kind_of(await lab.operand(finalizers=["example.com/farewell"]))
    removal = asyncio.create_task(lab.cleanup(delete_crds=True))
    await lab.until(kind, "one", lambda it: dig(it, "metadata", "deletionTimestamp"))
    assert await lab.get(kinds.DEPLOYMENT, f"{lab.package}-operator")
    await lab.client.patch(kind, "one", lab.namespace, patch={"metadata": {"finalizers": None}})
    await removal
    assert await lab.traces() == []


async def test_a_kept_crd_loses_its_conversion_webhook_until_it_is_adopted(lab):
    crd = lab.crd(versions=("v1beta1", "v1"))
    hook = lab.webhook("ConversionWebhook", conversionCRDs=[name_of(crd)], rules=[])
    bundle = lab.bundle("1.0.0", crds=[crd], modes=["AllNamespaces"], webhookdefinitions=[hook])

    async def strategy():
        return (await lab.get(kinds.CRD, name_of(crd)))["spec"]["conversion"]["strategy"]

    await lab.run(bundle)
    await lab.cleanup()
    assert await strategy() == "None"
    await lab.run(bundle)
    assert await strategy() == "Webhook"


async def test_what_v1_refuses_is_refused_with_its_place_before_anything_is_written(lab):
    role = cluster_role(f"{lab.package}-theirs")
    await lab.client.apply(role)
    monitor = {"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor"}
    bundles = {
        "install-mode-unsupported": lab.bundle("1.0.0", modes=["OwnNamespace"]),
        "dependency-unsupported": lab.bundle("1.0.0", requires=[builders.crd()]),
        "object-already-exists": lab.bundle("1.0.0", role),
        "bundle-api-missing": lab.bundle("1.0.0", monitor | {"metadata": {"name": "m"}}),
    }
    for id_, bundle in bundles.items():
        finding = await refusal(lab.run(bundle, ignore=[id_]))
        assert (finding.id, bool(line_of(finding)), bool(finding.fix)) == (id_, True, True)
    assert await lab.traces() == [f"ClusterRole/{name_of(role)}"]
    await lab.client.delete(kinds.CLUSTER_ROLE, name_of(role))


async def test_an_object_that_the_api_server_refuses_ends_the_wait_and_an_edit_heals_it(lab):
    hook = lab.webhook(timeoutSeconds=99)
    finding = await refusal(lab.run(lab.bundle("1.0.0", webhookdefinitions=[hook])))
    assert finding.id == "webhook-rejected"
    assert "timeoutSeconds" in finding.evidence[0]
    assert finding.file.endswith("clusterserviceversion.yaml")
    await lab.run(lab.bundle("1.0.0", webhookdefinitions=[lab.webhook()]))
    catalogs = await lab.client.list(v1.CLUSTER_CATALOG, labels={keys.PACKAGE: lab.package})
    assert len([it for it in catalogs if not is_terminating(it)]) == 1


async def test_an_upgrade_that_would_lose_or_break_something_changes_nothing(lab):
    crds = [lab.crd(schema=schema(size="integer", name="string")), lab.crd("Gadget")]
    await lab.run(lab.bundle("1.0.0", crds=crds))
    await lab.operand(spec={"size": 1})
    before = await lab.extension()
    moved = builders.deployment(f"{lab.package}-operator")
    moved["spec"]["selector"]["matchLabels"]["tier"] = "new"
    moved["spec"]["template"]["metadata"]["labels"]["tier"] = "new"
    install = {"strategy": "deployment", "spec": {"deployments": [moved]}}
    no_size = lab.bundle("2.0.0", crds=[lab.crd(schema=schema(name="string")), crds[1]])
    cases = [
        ("crd-removed", lab.bundle("2.0.0", crds=crds[:1]), []),
        ("crd-upgrade-unsafe", no_size, []),
        ("crd-field-pruned", no_size, ["crd-upgrade-unsafe"]),
        ("immutable-selector", lab.bundle("2.0.0", crds=crds, install=install), []),
    ]
    for id_, bundle, ignore in cases:
        finding = await refusal(lab.upgrade(bundle, ignore=ignore))
        assert (finding.id, bool(line_of(finding))) == (id_, True)
    assert (await refusal(lab.upgrade(lab.bundle("0.9.0", crds=crds)))).id == "downgrade-refused"
    assert (await lab.extension())["spec"] == before["spec"]

    no_name = lab.bundle("2.0.0", crds=[lab.crd(schema=schema(size="integer")), crds[1]])
    # This is what a command with --ignore leaves when it is killed. The next one must ask again.
    unchecked = {"install": {"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}}}
    record = held.record_of(before["spec"] | unchecked, before["spec"])
    left = {"metadata": {"annotations": record}, "spec": unchecked}
    await lab.client.patch(v1.CLUSTER_EXTENSION, name_of(before), patch=left)
    assert (await refusal(lab.upgrade(no_name))).id == "crd-upgrade-unsafe"
    outcome = await lab.upgrade(no_name, ignore=["crd-upgrade-unsafe"])
    assert (outcome.previous, "no-upgrade-edge" in ids(outcome)) == (lab.name("1.0.0"), True)
    assert v1.checks_crds(await lab.extension())
    assert (await lab.widget())["spec"] == {"size": 1}


@pytest.mark.slow
async def test_an_old_release_gets_an_installer_account_that_goes_with_the_operator(
    lab, monkeypatch
):
    async def read(_):
        return state.Api(is_builtin=not lab.repository, needs_account=True)

    monkeypatch.setattr(state.Api, "read", read)
    await lab.run(lab.bundle("1.0.0"))
    await lab.upgrade(lab.bundle("1.1.0", cluster_role(f"{lab.package}-x"), replaces="1.0.0"))
    assert (await lab.extension())["spec"]["serviceAccount"] == {"name": f"{lab.package}-installer"}
    installer = [it.partition("/")[0] for it in await lab.traces() if it.endswith("-installer")]
    assert installer == [
        "ClusterRole",
        "ClusterRoleBinding",
        "Role",
        "RoleBinding",
        "ServiceAccount",
    ]
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []
