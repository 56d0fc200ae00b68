"""What the API server, a catalog or opm refuses in a mutated bundle, `bundle validate` reports."""

import json
import subprocess

import pytest

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.bundle.load import load_bundle
from olmkit.catalog.load.sources import inspect_catalog
from olmkit.catalog.render.blobs import channel_blob, package_blob
from olmkit.catalog.validate.report import report_on
from olmkit.engine.v0.csvs import deployments, serving
from olmkit.engine.v0.plans import steps
from olmkit.errors import OlmkitError
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import DEPLOYMENT, GONE, edited
from tests.lint.mutations import CSV, EXTRAS, METADATA_FILES, mutations, sample, write
from tests.support import needs_program

PLAIN = builders.csv(owns=[builders.crd()])
NAMELESS = [{"metadata/name": ""}, {"metadata/name": GONE}]
REFUSALS = {"deployment-rejected", "manifest-invalid", "rbac-rejected"}


def errors(folder):
    return [item for item in validate(folder).findings if item.severity == "error"]


async def refusal(client, objects):
    try:
        for obj in objects:
            await client.create(obj, dry_run=True)
    except OlmkitError as error:
        return str(error)
    return ""


def disagreement(edit, found, refused):
    """An error for another reason, such as that the pod could not run, is no disagreement."""
    claimed = [item.message for item in found if item.id in REFUSALS]
    if refused and not found:
        return [f"missed {str(edit)[:170]}: {refused[-200:]}"]
    return (
        [f"false alarm {str(edit)[:170]}: {claimed[0][-150:]}"] if claimed and not refused else []
    )


@pytest.mark.slow
async def test_other_manifests(client, tmp_path):
    cases = [(obj, edit) for obj in EXTRAS for edit in mutations(obj)]
    # OLM needs a name, for which the API server would take a generateName.
    cases = [
        it for it in cases if not it[1].keys() & {"kind", "apiVersion"} and it[1] not in NAMELESS
    ]
    differences = []
    for obj, edit in [*((obj, {}) for obj in EXTRAS), *sample(cases, 150)]:
        mutated = edited(obj, edit)
        found = errors(write(tmp_path / "bundle", PLAIN, mutated))
        refused = await refusal(client, [mutated])
        assert edit or not (found or refused)
        differences += disagreement((obj["kind"], edit), found, refused)
    assert not differences, "\n".join(differences)


def objects_of(source):
    """The CSV as OLM creates it, and then all that OLM makes from it."""
    lookup = steps.Lookup("widget.v1.0.0", "widget", "", ("default", "a"), "", "{}")
    csv, *rbac = steps.manifests(lookup, [source], "default")
    yield csv
    yield from rbac
    csv["metadata"]["uid"] = "a"
    for item in csvs.deployments(csv):
        yield deployments.build(csv, item, {}, None)
        if serving.served_by(csv, item["name"]):
            yield serving.service_objects(csv, item)[0]
    group = olm.OPERATOR_GROUP.new("a", "default", metadata={"uid": "a"})
    yield from (serving.admission(csv, item, group, None) for item in csvs.webhooks(csv))
    yield from (serving.api_service(csv, it, None) for it in csvs.api_services(csv, "owned"))


@pytest.mark.slow
async def test_the_csv_and_what_olm_makes_of_it(cluster, client, tmp_path):
    differences = []
    for edit in [{}, *sample((it for it in mutations(CSV) if "kind" not in it), 150)]:
        mutated = edited(CSV, edit)
        found = errors(write(tmp_path / "bundle", mutated))
        if found and not any(item.id in REFUSALS for item in found):
            assert edit, found
            continue
        try:
            refused = await refusal(client, objects_of(mutated))
        except (AttributeError, KeyError, TypeError):
            refused = "OLM cannot make its objects"
        assert edit or not (found or refused)
        differences += disagreement(str(edit).replace(DEPLOYMENT, ""), found, refused)
    assert not differences, "\n".join(differences)


def published_bundles(folder, count):
    """Mutated bundles in which `bundle validate` finds no error, each with its edit."""
    annotations = load_bundle(builders.write_bundle(folder.with_name("a"))).metadata.annotations
    whole = {"csv": edited(CSV, {DEPLOYMENT: builders.deployment("widget-operator")})}
    whole |= METADATA_FILES | {"annotations": annotations.value}
    for edit in [{}, *sample(mutations(whole), count)]:
        files = dict.fromkeys(whole) | edited(whole, edit)
        found = errors(write(folder, files.pop("csv"), **files))
        assert edit or not found
        if not found:
            yield edit


def test_a_catalog_takes_what_passes(tmp_path):
    folder, differences = tmp_path / "bundle", []
    for edit in published_bundles(folder, 100):
        report = report_on(*inspect_catalog(str(folder)))
        if not report.passed:
            differences.append(f"{edit}: {report.findings[0].message}")
    assert not differences, "\n".join(differences)


@needs_program("opm")
def test_opm_takes_what_passes(tmp_path):
    folder, catalog, differences = tmp_path / "bundle", tmp_path / "catalog", []
    catalog.mkdir()
    for edit in published_bundles(folder, 12):
        done = subprocess.run(["opm", "render", folder], capture_output=True, text=True)
        if not done.returncode:
            bundle = load_bundle(folder)
            channel = channel_blob(bundle.package, bundle.channels[0], [bundle.entry])
            header = map(json.dumps, (package_blob(bundle.package, bundle.channels[0]), channel))
            (catalog / "catalog.json").write_text("\n".join([*header, done.stdout]))
            done = subprocess.run(["opm", "validate", catalog], capture_output=True, text=True)
        if done.returncode:
            differences.append(f"{edit}: {' '.join(done.stderr.split())[-170:]}")
    assert not differences, "\n".join(differences)
