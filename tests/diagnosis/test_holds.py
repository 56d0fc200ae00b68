"""Upgrades that OLM passes over without a word, and deprecations that it mentions only quietly."""

import asyncio
import json

import pytest

from olmkit.api import keys
from olmkit.catalog.model import Catalog
from olmkit.diagnosis.snapshot.dump import read_dump
from olmkit.diagnosis.snapshot.packages import package_manifests
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests import builders
from tests.conformance.world import World, blobs, bundle
from tests.support import olmkit_json

GEAR = builders.crd("Gear")


def needs(package, versions):
    value = {"packageName": package, "versionRange": versions}
    return {"type": "olm.package.required", "value": value}


def release(package, version, *properties, **options):
    replaces = {"replaces": "1.0.0"} if version != "1.0.0" else {}
    return bundle(builders.csv(package, version, **replaces | options), properties=properties)


def constraint(rule):
    return {"type": "olm.constraint", "value": {"failureMessage": "Why.", "cel": {"rule": rule}}}


def publish(operator, *bundles):
    """Put a catalog into the scene as doctor has it after reading the catalog itself."""
    operator.scene.remove(operator.manifest)
    operator.scene.objects += package_manifests(operator.catalog, Catalog.of(blobs(*bundles)))


@pytest.fixture
def gear(scene, widget):
    return scene.operator("gear")


TIER = constraint("properties.exists(p, p.type == 'tier')")


@pytest.mark.parametrize(
    ("successor", "of_gear", "words"),
    [
        (release("widget", "2.0.0", needs("absent", ">1.0.0")), [], "package absent at >1.0.0"),
        (release("widget", "2.0.0", needs("gear", ">1.0.0")), [], "catalogs have only 1.0.0"),
        (release("widget", "2.0.0"), [needs("widget", "<2.0.0")], "gear.v1.0.0 requires package"),
        (release("widget", "2.0.0", owns=[GEAR]), [], "Only one operator may provide Gear"),
        (release("widget", "2.0.0", TIER), [], "(Why.)"),
        (release("widget", "2.0.0", {"type": "olm.deprecated", "value": {}}), [], "olm.deprecated"),
        (release("widget", "2.0.0", TIER), [{"type": "tier", "value": 1}], None),
        (release("widget", "2.0.0", needs("gear", "1.0.0")), [], None),
    ],
)
def test_doctor_names_what_holds_an_upgrade_back(scene, widget, gear, successor, of_gear, words):
    publish(widget, release("widget", "1.0.0"), successor)
    publish(gear, release("gear", "1.0.0", *of_gear, owns=[GEAR]))
    if words:
        assert words in scene.only("dependency-unsatisfiable").message
    else:
        assert (scene.ids(), scene.notes()) == ([], ["upgrade-not-taken"])


def test_an_installed_dependent_is_named_from_a_package_manifest_alone(scene, widget, gear):
    widget.offer(stable=["2.0.0", "1.0.0"])
    assert "may conflict with gear.v1.0.0" in scene.only("dependency-unsatisfiable").message
    listed = [needs("widget", "<2.0.0"), {"type": "note", "value": "hunter2"}]
    gear.csv["metadata"]["annotations"] = {keys.PROPERTIES: json.dumps({"properties": listed})}
    for _ in ("with its catalog", "without it"):
        assert (
            "gear.v1.0.0 requires package widget" in scene.only("dependency-unsatisfiable").message
        )
        scene.remove(gear.manifest)
    assert "hunter2" not in str(read_dump(scene.write()).everything())


def test_a_switch_to_another_channel_is_not_urged_if_it_would_be_held_back(scene, widget, gear):
    widget.offer(stable=["1.0.0"], v2=["2.0.0"])
    scene.only("no-upgrade-edge")
    required = json.dumps({"properties": [needs("widget", "<2.0.0")]})
    gear.csv["metadata"]["annotations"] = {keys.PROPERTIES: required}
    [note] = scene.report().findings
    assert (note.id, note.severity) == ("upgrade-in-other-channel", "info")
    assert "gear.v1.0.0 requires package widget" in note.message


def test_an_older_dump_has_the_unmet_requirements_in_place_of_properties(scene, widget):
    widget.offer(stable=["2.0.0", "1.0.0"])
    new, old = widget.manifest["status"]["channels"][0]["entries"]
    new |= {"replaces": old["name"], "skips": [], "requires": ["package gear >=3.0.0"]}
    assert "package gear >=3.0.0" in scene.only("dependency-unsatisfiable").message


def test_a_deprecation_hides_no_cause(scene, widget):
    widget.offer(stable=["3.0.0"])
    widget.complain("ChannelDeprecated", message="olm.channel/stable: Use fast.")
    assert scene.ids() == ["no-upgrade-edge", "operator-deprecated"]
    assert scene.causes()[1].message == "channel stable is deprecated: Use fast."


@pytest.fixture
async def world(cluster, client):
    async with World(client) as world:
        yield world


@pytest.fixture
def ask(world, cluster):
    def run(*words, expect=0):
        flags = () if "--from" in words else ("--kubeconfig", cluster.kubeconfig)
        return olmkit_json(*words, *flags, "-n", world.namespace, expect=expect)

    return lambda *words, **options: asyncio.to_thread(run, *words, **options)


@pytest.mark.slow
async def test_every_command_shows_a_hold_and_each_kind_of_deprecation(world, ask, tmp_path):
    package, base = world.package, f"{world.package}-base"
    references = [
        {"schema": "olm.package"},
        {"schema": "olm.channel", "name": "stable"},
        {"schema": "olm.bundle", "name": world.name()},
    ]
    entries = [{"reference": it, "message": "Old."} for it in references]
    notices = {"schema": "olm.deprecations", "package": package, "entries": entries}
    bundles = [release(package, "1.0.0", needs(base, ">=1.0.0"))]
    bundles += release(base, "1.0.0"), release(base, "2.0.0")
    await world.publish(*bundles, extra=[notices])
    subjects = f"package {package}", "channel stable", f"bundle {world.name()}"
    expected = [f"{subject} is deprecated: Old." for subject in subjects]

    def deprecations(result):
        return [it["message"] for it in result["findings"] if it["id"] == "operator-deprecated"]

    for words in (("install", package), ("upgrade", package), ("doctor",)):
        assert deprecations(await ask(*words)) == expected
    assert (await ask("list"))["operators"][0]["deprecations"] == expected

    await world.publish(*bundles, release(package, "2.0.0", needs(base, "<2.0.0")))
    results = [
        await ask("upgrade", package, expect=1),
        await ask("doctor", "--dump", tmp_path, expect=1),
        await ask("doctor", "--from", tmp_path, expect=1),
    ]
    for result in results:
        assert f"requires package {base} at <2.0.0" in result["findings"][0]["message"]


@pytest.mark.slow
async def test_an_install_fails_with_a_dependency_that_fails_after_it_has_succeeded(world, ask):
    base = release(f"{world.package}-base", "1.0.0", minKubeVersion="9.0.0")
    await world.publish(release(world.package, "1.0.0", needs(base[0]["package"], "1.0.0")), base)
    for _ in ("first", "again"):
        result = await ask("install", world.package, expect=1)
        assert result["findings"][0]["object"].endswith(name_of(base[1]))
        await world.phase("Succeeded")


@pytest.mark.slow
async def test_a_rerun_fails_while_a_failed_plan_lacks_an_object(world, ask):
    settings = kinds.CONFIG_MAP.new("settings", data={"not a key": "a"})
    csv = world.csv()
    csv["spec"]["install"]["spec"] |= {"permissions": [], "clusterPermissions": []}
    await world.publish(bundle(csv, settings))
    first = await ask("install", world.package, expect=1)
    await world.put(kinds.SERVICE_ACCOUNT, world.operator)  # all that the CSV itself lacks
    await world.phase("Succeeded")
    for command in ("install", "upgrade"):
        again = await ask(command, world.package, expect=1)
        assert again["findings"][0]["id"] == first["findings"][0]["id"]
        assert "never wrote ConfigMap settings" in again["findings"][0]["message"]

    await world.put(kinds.CONFIG_MAP, "settings")
    await ask("install", world.package)
