"""`doctor --k8s-version`, `--openshift` and `--catalog`."""

import asyncio
import json
import socket

import pytest

import olmkit as library
from olmkit.api import keys, openshift, v1
from olmkit.api import kinds as olm
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from olmkit.catalog.model import Catalog
from olmkit.diagnosis import gitops
from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.planning.question import NO_QUESTION, Question, Target
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot import contents
from olmkit.diagnosis.snapshot.collect import collect
from olmkit.diagnosis.snapshot.dump import read_dump, write_dump
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import name_of, ref
from olmkit.oci.options import RegistryOptions
from olmkit.operators import planning
from tests import builders
from tests.conformance.world import World, blobs, bundle
from tests.diagnosis.test_holds import needs
from tests.diagnosis.test_v1 import add_v1
from tests.registry import needs_registry, running_registry
from tests.support import ROOT, olmkit, olmkit_json

OLD_BUDGET = {"apiVersion": "policy/v1beta1", "kind": "PodDisruptionBudget", "metadata": {}}
SKIPPED = "widget.v2.0.0 is the first version in channel stable that does not block, but OLM"
OLD_JOBS = [{"group": "batch", "version": "v1beta1", "kind": "CronJob"}]


def maximum(value):
    return {"type": openshift.MAXIMUM, "value": value}


def release(version, *extras, package="widget", **options):
    """`extras` are properties and manifests. It replaces the major version before it."""
    major = int(version[0])
    edge = {"replaces": f"{major - 1}.0.0"} if major > 1 else {}
    csv = builders.csv(package, version, **edge | options)
    objects = [it for it in extras if "kind" in it]
    return bundle(csv, *objects, properties=[it for it in extras if "type" in it])


def catalog(*bundles, extra=()):
    return Catalog.of([*blobs(*bundles), *extra])


def hook(*apis, resource="ingresses"):
    rules = [
        {"apiGroups": [group], "apiVersions": [version], "resources": [resource]}
        for group, version in (api.split("/") for api in apis)
    ]
    return {"webhookdefinitions": [{"type": "ValidatingAdmissionWebhook", "rules": rules}]}


def planned(operator, *objects):
    """Give the operator's plan the steps that OLM would."""
    resources = (
        dict(zip(("group", "version"), it["apiVersion"].split("/"), strict=True), kind=it["kind"])
        for it in (operator.csv, *objects)
    )
    steps = [{"resolving": name_of(operator.csv), "resource": it} for it in resources]
    operator.plan["status"]["plan"] = steps


def noted(operator, *properties):
    package = {
        "type": "olm.package",
        "value": {"packageName": operator.package, "version": "1.0.0"},
    }
    text = json.dumps({"properties": [package, *properties]})
    operator.csv["metadata"]["annotations"] = {keys.PROPERTIES: text}


def ask(scene, target=None, *, today=(), new=None, current="", unpulled=()):
    """`today` pairs catalog objects with their content. The answer must survive a dump."""
    snapshot = read_dump(scene.write())
    snapshot.kubernetes = current
    for source, content in today:
        snapshot.contents.catalogs[ref(source)] = contents.reduced(content)
        for listed in (
            it for package in content.packages.values() for it in package.bundles.values()
        ):
            if listed.name not in unpulled:
                found = contents.needs_of_manifests(listed.objects())
                snapshot.contents.bundles[contents.key_of(listed)] = found
    flags = (None, target) if target and target[0] == "4" else (target, None)
    question = Question(Target.parse(*flags), new or {})
    report = diagnose(snapshot, question=question)
    again = diagnose(read_dump(write_dump(snapshot, scene.folder / "dump")), question=question)
    assert again.to_json() == report.to_json()
    return report


def offering(scene, operator, *bundles):
    return [(operator.catalog, catalog(*bundles)), (scene.global_catalog, catalog())]


@pytest.fixture
def widget(widget):
    planned(widget)
    return widget


@pytest.mark.parametrize(
    ("spec", "shipped", "target", "current", "words"),
    [
        ({}, [OLD_BUDGET], "1.25", "1.24.3", "ships policy/v1beta1 PodDisruptionBudget"),
        ({}, [OLD_BUDGET], "4.12", "", "removed in Kubernetes 1.25"),
        ({}, [OLD_BUDGET], "1.24", "", None),
        ({}, [OLD_BUDGET], "1.27", "1.26.1-eks-a7", None),
        (
            {},
            [{"apiVersion": "rbac.authorization.k8s.io/v1beta1", "kind": "Role"}],
            "1.22",
            "",
            None,
        ),
        ({"nativeAPIs": OLD_JOBS}, [], "v1.25.4", "", "requires batch/v1beta1 CronJob"),
        ({"minKubeVersion": "1.30.0"}, [], "1.29", "", "needs Kubernetes 1.30"),
        ({"minKubeVersion": "1.30.2"}, [], "1.30", "", None),
        (hook("extensions/v1beta1"), [], "1.22", "", "webhook for ingresses"),
        (hook("extensions/v1beta1", "networking.k8s.io/v1"), [], "1.22", "", None),
        (hook("networking.k8s.io/*"), [], "1.22", "", None),
    ],
)
def test_what_blocks_a_version_of_kubernetes(scene, widget, spec, shipped, target, current, words):
    widget.csv["spec"] |= spec
    planned(widget, *shipped)
    report = ask(scene, target, current=current)
    [answer] = report.cluster_upgrade
    assert (answer.verdict, report.healthy) == (("blocks", False) if words else ("ready", True))
    assert not words or words in report.findings[0].message


def test_rights_on_a_removed_api_are_only_a_note(scene, widget):
    rules = widget.csv["spec"]["install"]["spec"]["permissions"][0]["rules"]
    rules.append({"apiGroups": ["policy"], "resources": ["podsecuritypolicies"]})
    rules.append({"apiGroups": ["extensions", "apps"], "resources": ["deployments"]})
    [note] = ask(scene, "1.25").findings
    assert (note.id, note.severity, len(note.evidence)) == ("api-removed", "info", 1)


@pytest.mark.parametrize(
    ("values", "target", "blocks"),
    [
        (['"4.18"'], "4.19", True),
        (['"4.19"'], "4.19", False),
        (["4.20"], "4.19", False),  # a number, which is not 4.2
        (['"4.19.1"'], "4.12", True),
        (['"4.20"', '"4.20"'], "4.12", True),
        (['"4.8"'], "1.30", False),
    ],
)
def test_the_maximum_is_read_as_olm_reads_it(scene, widget, values, target, blocks):
    listed = ",".join(f'{{"type":"{openshift.MAXIMUM}","value":{it}}}' for it in values)
    widget.csv["metadata"]["annotations"] = {keys.PROPERTIES: f'{{"properties":[{listed}]}}'}
    copy = scene.add(olm.CSV, name_of(widget.csv), "other", labels={keys.COPIED_FROM: "shop"})
    copy["metadata"]["annotations"] = widget.csv["metadata"]["annotations"]
    assert [it.verdict == "blocks" for it in ask(scene, target).cluster_upgrade] == [blocks]


def test_a_maximum_that_only_the_csv_declares_blocks_too(scene, widget):
    declared = json.dumps([maximum("4.18")])
    widget.csv["metadata"]["annotations"] = {keys.DECLARED_PROPERTIES: declared}
    assert [it.verdict for it in ask(scene, "4.19").cluster_upgrade] == ["blocks"]


@pytest.mark.parametrize(
    ("later", "goal", "words"),
    [
        (
            [release("2.0.0", maximum("4.11")), release("3.0.0"), release("4.0.0")],
            "3.0.0",
            "by way",
        ),
        ([release("2.0.0", OLD_BUDGET), release("3.0.0")], "3.0.0", "first version"),
        ([release("2.0.0"), release("3.0.0", skip_range="<3.0.0")], "3.0.0", SKIPPED),
        ([release("2.0.0", maximum("4.11"))], None, "can reach no version"),
        ([release("3.0.0")], None, "widget.v3.0.0 would not, but OLM does not go there"),
        ([release("2.0.0", needs("absent", "1.0.0"))], None, "can reach no version"),
        ([release("2.0.0", minKubeVersion="1.25.0")], None, "cannot get there on Kubernetes 1.24"),
    ],
)
def test_the_first_version_that_does_not_block(scene, widget, later, goal, words):
    noted(widget, maximum("4.11"))
    report = ask(scene, "4.12", today=offering(scene, widget, *later), current="1.24.0")
    [answer] = report.cluster_upgrade
    assert answer.upgrade_to == goal
    assert words in answer.findings[0].message
    assert (f"olmkit upgrade widget -n shop --to {goal}" in answer.findings[0].remedy) == bool(goal)


def test_what_was_not_read_is_not_guessed(scene, widget):
    planned(widget, OLD_BUDGET)
    widget.offer(stable=["1.0.0"])
    [finding] = ask(scene, "1.25").findings
    assert "CatalogSource/shop/widget-index was not read" in finding.message
    today = offering(scene, widget, release("2.0.0"))
    [answer] = ask(scene, "1.25", today=today, unpulled=["widget.v2.0.0"]).cluster_upgrade
    assert answer.upgrade_to is None
    assert "Whether widget.v2.0.0 does too is not known" in answer.findings[0].message
    scene.remove(widget.plan)
    report = ask(scene, "1.25")
    assert [(it.id, it.severity) for it in report.findings] == [
        ("cluster-upgrade-unchecked", "warning")
    ]


def test_a_released_dump_cannot_vouch_for_the_maximum():
    dump = ROOT / "tests/compatibility/releases/17d01cc/dump"
    report = olmkit_json("doctor", "--from", dump, "--openshift", "v4.19", expect=1)
    assert {it["verdict"] for it in report["clusterUpgrade"]} == {"unknown"}


def test_a_subscription_in_git_is_upgraded_by_its_plans(scene, widget):
    noted(widget, maximum("4.11"))
    widget.subscription["metadata"]["annotations"] = {gitops.TRACKING_ID: "shop"}
    report = ask(scene, "4.12", today=offering(scene, widget, release("2.0.0")))
    assert report.findings[0].remedy.endswith("\nolmkit approve widget -n shop")


@pytest.fixture
def gear(scene):
    """An extension at 1.0.0, and its catalog."""
    add_v1(scene)
    return scene.find(v1.CLUSTER_EXTENSION, "gear"), scene.find(v1.CLUSTER_CATALOG, "hub")


def gears(*versions, **options):
    return [release(version, package="gear", **options) for version in versions]


def test_an_extension_is_judged_by_its_pods_template_and_may_take_any_edge(scene, gear):
    template = scene.find(kinds.DEPLOYMENT, "gear")["spec"]["template"]
    declared = [maximum("4.18"), {"type": "note", "value": "hunter2"}]
    template["metadata"]["annotations"] = {keys.DECLARED_PROPERTIES: json.dumps(declared)}
    content = catalog(*gears("1.0.0", "2.0.0"), *gears("3.0.0", skip_range="<3.0.0"))
    [finding] = ask(scene, "4.19", today=[(gear[1], content)]).findings
    assert finding.remedy.endswith("olmkit upgrade gear -n shop --olm v1 --to 2.0.0")
    assert "hunter2" not in (scene.folder / "dump/olmkit-dump.json").read_text()
    assert ask(scene, "1.25").verdict == "unknown"


def outcomes(report):
    return {it.operator.package: (it.outcome, *it.route) for it in report.new_catalog}


ONE, TWO, THREE = (release(f"{major}.0.0") for major in (1, 2, 3))
ROUTE = "widget.v2.0.0", "widget.v3.0.0"
MANUAL = {"installPlanApproval": "Manual"}


@pytest.mark.parametrize(
    ("bundles", "spec", "expected", "is_healthy"),
    [
        ([ONE], {}, ("unchanged",), True),
        ([ONE, TWO, THREE], {}, ("upgrades", *ROUTE), True),
        ([TWO, THREE], MANUAL, ("awaits-approval", *ROUTE), True),
        (
            [TWO, THREE],
            MANUAL | {"startingCSV": "widget.v1.0.0"},
            ("awaits-approval", *ROUTE),
            True,
        ),
        ([THREE], {}, ("stranded",), False),
        ([ONE, release("2.0.0", needs("absent", "1.0.0"))], {}, ("held",), True),
        ([release("1.0.0", maturity="fast")], {}, ("loses-channel",), False),
        (gears("1.0.0"), {}, ("loses-package",), False),
        ([ONE, THREE], {}, ("unresolvable",), False),
    ],
)
def test_what_a_new_catalog_does(scene, widget, bundles, spec, expected, is_healthy):
    widget.subscription["spec"] |= spec
    today = offering(scene, widget, ONE)
    report = ask(scene, today=today, new={"widget-index": catalog(*bundles)})
    assert (outcomes(report), report.healthy) == ({"widget": expected}, is_healthy)


def test_a_pin_outlasts_a_new_catalog(scene, widget):
    widget.subscription["spec"] |= MANUAL
    widget.subscription["metadata"]["annotations"] = {keys.PINNED: "true"}
    report = ask(scene, new={"widget-index": catalog(TWO, THREE)})
    assert outcomes(report) == {"widget": ("pinned", *ROUTE)}


def test_a_new_catalog_reaches_the_neighbours_and_no_further(scene, widget):
    scene.operator("gear").subscription["spec"] |= MANUAL
    scene.operator("cog", "far")
    report = ask(scene, new={"shop/widget-index": catalog(ONE, TWO)})
    assert outcomes(report)["widget"] == ("awaits-approval", "widget.v2.0.0")
    assert "the Subscription of gear is Manual" in report.findings[0].message
    found = outcomes(ask(scene, new={"widget-index": catalog(*gears("1.0.0"))}))
    assert found == {"widget": ("loses-package",), "gear": ("unresolvable",), "cog": ("unchanged",)}


def test_new_dependencies_and_deprecations_are_named(scene, widget):
    bundles = [ONE, release("2.0.0", needs("gear", "1.0.0")), release("1.0.0", package="cog")]
    bundles.append(release("1.0.0", needs("cog", "1.0.0"), package="gear"))
    references = [{"schema": "olm.channel", "name": "stable"}]
    references.append({"schema": "olm.bundle", "name": "widget.v1.0.0"})
    entries = [{"reference": it, "message": "Old."} for it in references]
    notices = {"schema": "olm.deprecations", "package": "widget", "entries": entries}
    [effect] = ask(scene, new={"widget-index": catalog(*bundles, extra=[notices])}).new_catalog
    assert sorted(effect.dependencies) == ["cog.v1.0.0", "gear.v1.0.0"]
    assert list(map(str, effect.deprecations)) == ["channel stable is deprecated: Old."]


def test_a_dependency_may_be_in_a_catalog_that_was_not_read(scene, widget):
    new = {"widget-index": catalog(ONE, release("2.0.0", needs("gear", "1.0.0")))}
    assert outcomes(ask(scene, new=new)) == {"widget": ("unknown",)}


def test_a_catalog_that_mends_the_route_clears_todays_finding(scene, widget):
    widget.offer(stable=["3.0.0"])
    assert not scene.report().healthy
    assert ask(scene, new={"widget-index": catalog(TWO, THREE)}).healthy


@pytest.mark.parametrize(
    ("bundles", "asked", "expected"),
    [
        (gears("1.0.0"), {}, ("unchanged",)),
        (gears("2.0.0", "3.0.0"), {}, ("upgrades", "gear.v2.0.0", "gear.v3.0.0")),
        (gears("1.0.0", "2.0.0", "3.0.0"), {"version": "<3"}, ("upgrades", "gear.v2.0.0")),
        (gears("1.0.0", "2.0.0"), {"version": "1.0.0"}, ("pinned",)),
        (gears("2.0.0"), {"version": "1.0.0"}, ("unresolvable",)),
        (gears("3.0.0"), {}, ("stranded",)),
        (gears("1.0.0", "3.0.0"), {}, ("stranded",)),
        (gears("1.0.0"), {"channels": ["fast"]}, ("loses-channel",)),
        ([ONE], {}, ("loses-package",)),
        ([release("2.0.0", needs("cog", "1.0.0"), package="gear")], {}, ("unresolvable",)),
    ],
)
def test_what_a_new_catalog_does_to_an_extension(scene, gear, bundles, asked, expected):
    gear[0]["spec"]["source"]["catalog"] |= asked
    assert outcomes(ask(scene, new={"hub": catalog(*bundles)})) == {"gear": expected}


def test_the_library_looks_for_a_later_version_in_the_new_content(scene, widget, tmp_path):
    planned(widget, OLD_BUDGET)
    (tmp_path / "new.json").write_text("\n".join(map(json.dumps, blobs(TWO, THREE))))
    catalogs = {"widget-index": tmp_path / "new.json"}
    report = library.diagnose(dump=scene.write(), k8s_version="1.25", catalogs=catalogs)
    assert report.to_json()["clusterUpgrade"][0]["upgradeTo"] == "2.0.0"


def test_an_unknown_name_lists_the_catalogs(scene, widget):
    with pytest.raises(InputError, match="named nope; there are: olm/community, shop/widget-index"):
        ask(scene, new={"nope": catalog()})
    done = olmkit("doctor", "--from", scene.write(), "--catalog", "widget-index=", expect=2)
    assert "names no folder" in done.stderr


@pytest.mark.slow
async def test_a_plain_dump_answers_as_the_cluster_does(cluster, client, tmp_path):
    async with World(client) as world:
        package, scope = world.package, ("-n", world.namespace)
        versions = [release("1.0.0", maximum("4.18"), package=package)]
        versions.append(release("2.0.0", maximum("4.18"), package=package))
        versions += (release(f"{major}.0.0", package=package) for major in (3, 4))
        await world.publish(*versions)
        new = tmp_path / "new.json"
        new.write_text("\n".join(map(json.dumps, blobs(versions[-1]))))
        live = "--kubeconfig", cluster.kubeconfig, *scope

        def use():
            olmkit("install", package, "--version", "1.0.0", *live)
            assert olmkit_json("doctor", "--strict", "--dump", tmp_path, *live)["healthy"]
            answers = []
            for question in (("--openshift", "4.19"), ("--catalog", f"catalog={new}")):
                expect = int("--openshift" in question)
                answers.append(olmkit_json("doctor", *question, *live, expect=expect))
                dumped = olmkit_json("doctor", *question, *scope, "--from", tmp_path, expect=expect)
                for key in ("clusterUpgrade", "newCatalog"):
                    assert dumped.get(key) == answers[-1].get(key)
            return answers

        upgrade, publication = await asyncio.to_thread(use)
    assert upgrade["clusterUpgrade"][0]["route"] == [world.name("2.0.0"), world.name("3.0.0")]
    assert publication["newCatalog"][0]["outcome"] == "pinned"


@needs_registry
async def test_a_dump_pulls_without_logins_and_leaves_a_silent_registry(
    cluster, client, tmp_path, monkeypatch
):
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(planning, "_DUMP_BUNDLE_SECONDS", 2)
    for name in ("open", "private"):
        (tmp_path / name).mkdir()
    with (
        running_registry(tmp_path / "open") as plain,
        running_registry(tmp_path / "private", secure=True) as private,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        monkeypatch.setenv("REGISTRY_AUTH_FILE", str(private.auth_file))
        async with World(client) as world:
            hosts = [f"127.0.0.1:{silent.getsockname()[1]}"] * 2 + [plain.host, private.host]
            bundles = [release("1.0.0", maximum("4.18"), package=world.package)]
            for major, host in enumerate(hosts, 2):
                limit = [maximum("4.18")] if host != private.host else []
                blob, csv = release(f"{major}.0.0", *limit, package=world.package)
                listed = [it for it in blob["properties"] if it["type"] != "olm.bundle.object"]
                bundles.append((blob | {"image": f"{host}/b:{major}", "properties": listed}, csv))
            await world.publish(bundles[0])
            await world.group()
            await world.subscribe()
            await world.phase("Succeeded")
            scope = Scope(world.namespace)
            snapshots = [await collect(client, scope) for _ in range(2)]
            await world.delete(olm.SUBSCRIPTION, world.package)  # or OLM would pull them too
            await world.publish(*bundles)
            for blob, csv in bundles[3:]:
                folder = builders.write_bundle(tmp_path / blob["name"], csv)
                await push_bundle(
                    load_bundle(folder), blob["image"], RegistryOptions(use_http=True)
                )

            async def read(snapshot, question, **options):
                registry = RegistryOptions(ca_file=private.ca_file, **options)
                for_dump = question is NO_QUESTION
                await planning.read_contents(
                    client, snapshot, scope, question, registry=registry, for_dump=for_dump
                )
                found = (
                    dict.fromkeys(snapshot.contents.bundles, "read") | snapshot.contents.failures
                )
                return {key.partition(".v")[2][:1]: why for key, why in found.items()}

            dumped = await read(snapshots[0], NO_QUESTION)
            mirrors = {hosts[0]: plain.host}
            asked = await read(snapshots[1], Question(Target.parse(None, "4.19")), mirrors=mirrors)
    assert dumped["2"] == dumped["3"] == f"{hosts[0]} did not answer in 2s"
    assert "the registry wants credentials" in dumped["5"]
    assert dumped["4"] == asked["5"] == "read"
