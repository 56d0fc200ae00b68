"""A sound bundle, and a short way to say what a test breaks in it."""

import copy
import re

import pytest

from tests import builders

GONE = object()

DEPLOYMENT = "spec/install/spec/deployments/0"
POD = f"{DEPLOYMENT}/spec/template/spec"
CONTAINER = f"{POD}/containers/0"
SCHEMA = "spec/versions/0/schema/openAPIV3Schema"
SPEC = f"{SCHEMA}/properties/spec"


def edited(obj, edits):
    """A copy with a value set at each `a/0/b` path. `GONE` deletes, and the next index appends."""
    obj = copy.deepcopy(obj)
    for path, value in edits.items():
        *steps, last = (int(step) if step.isdigit() else step for step in re.split("/", path))
        parent = obj
        for step in steps:
            parent = parent[step] if isinstance(step, int) else parent.setdefault(step, {})
        if value is GONE:
            del parent[last]
        elif isinstance(parent, list) and last == len(parent):
            parent.append(copy.deepcopy(value))
        else:
            parent[last] = copy.deepcopy(value)
    return obj


def paths(value, path=""):
    """Every path in a value, as `edited` takes them."""
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield f"{path}{key}"
        if isinstance(child, dict | list):
            yield from paths(child, f"{path}{key}/")


def sound_crd():
    fields = {"size": {"type": "integer"}, "colour": {"type": "string"}}
    spec = {"type": "object", "properties": fields}
    return builders.crd(schema={"type": "object", "properties": {"spec": spec}})


def write(folder, csv=None, crd=None, extras=(), version="1.0.0", **options):
    """Write the bundle, with edits to its CSV and CRD."""
    manifest = builders.csv(version=version, owns=[sound_crd()])
    manifests = edited(manifest, csv or {}), edited(sound_crd(), crd or {}), *extras
    return builders.write_bundle(folder, *manifests, package="widget", **options)


def manifest(kind, api_version="v1", name="extra", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def webhook(**fields):
    rule = {
        "apiGroups": ["example.com"],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["widgets"],
    }
    definition = {
        "type": "ValidatingAdmissionWebhook",
        "generateName": "vwidget.example.com",
        "deploymentName": "widget-operator",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [rule],
    }
    return edited(definition, fields)


def verdict(findings):
    """Each finding as `severity id`."""
    return sorted({f"{finding.severity} {finding.id}" for finding in findings})


def each_mistake(mistakes):
    """Parameters `expected` and `bundle`, from a table of each verdict's bundles."""
    rows = [
        pytest.param(expected, bundle, id=f"{expected} {index}")
        for expected, bundles in mistakes.items()
        for index, bundle in enumerate(bundles)
    ]
    return pytest.mark.parametrize(("expected", "bundle"), rows)
