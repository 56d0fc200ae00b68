"""A command that finds nothing in its namespace says where the package is."""

from math import inf

import pytest

from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.api.installmode import InstallMode
from olmkit.diagnosis import elsewhere
from olmkit.diagnosis.elsewhere import Place
from olmkit.errors import OlmkitError
from olmkit.kube.client import Client
from tests.faultproxy import FaultProxy


def test_subscriptions_csvs_copies_and_extensions_all_tell():
    copy = {"labels": {keys.COPIED_FROM: "global"}}
    source = {"catalog": {"packageName": "widget"}}
    objects = [
        olm.SUBSCRIPTION.new("mine", "shop", spec={"name": "widget"}),
        olm.SUBSCRIPTION.new("widget", "web", spec={"name": "gadget"}),
        olm.CSV.new("widget.v1.0.0", "orphans"),
        olm.CSV.new("widget.v1.0.0", "web", metadata=copy),
        v1.CLUSTER_EXTENSION.new("other", spec={"namespace": "new", "source": source}),
    ]
    assert elsewhere.among(objects, "widget") == [
        Place("global", "widget", "v0"),
        Place("new", "widget", "v1"),
        Place("orphans", "widget", "v0"),
        Place("shop", "widget", "v0"),
    ]


@pytest.mark.slow
async def test_commands_name_the_namespace_and_cleanup_sums_up_the_copies(lab, target):
    path, astray = lab.bundle("1.0.0"), lab.beside(namespace="default")
    await lab.run(path, mode=InstallMode("MultiNamespace", ("default", "kube-public")))
    await astray.until(olm.CSV, lab.name("1.0.0"), bool)
    await lab.beside(namespace="kube-public").until(olm.CSV, lab.name("1.0.0"), bool)
    for command in (astray.follow(), astray.upgrade(path)):
        with pytest.raises(OlmkitError, match=f"it is in namespace {lab.namespace}$"):
            await command
    assert (await astray.cleanup(dry_run=True)).findings[0].remedy == f"Pass -n {lab.namespace}."

    with FaultProxy(target.config) as proxy:
        lists = ("/subscriptions", "/clusterserviceversions", "/clusterextensions")
        proxy.inject(
            "403",
            times=inf,
            when=lambda it: it.path.endswith(lists) and "/namespaces/" not in it.path,
        )
        async with Client(proxy.config) as client:
            assert await elsewhere.find(client, lab.package) == [
                Place(lab.namespace, lab.package, "v0")
            ]
        assert proxy.injected["403"]

    lines = lab.cli_text("cleanup", lab.package, "--delete-crds").stdout.splitlines()
    assert [it for it in lines if "CSV" in it or "ClusterServiceVersion" in it] == [
        f"deleted ClusterServiceVersion/{lab.namespace}/{lab.name('1.0.0')}",
        "deleted 2 copied CSVs in other namespaces",
    ]
