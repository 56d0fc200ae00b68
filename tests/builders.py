"""Small operators for tests. Every builder returns plain dicts that a test may edit.

write_bundle(tmp_path / "bundle")                        # widget.v1.0.0, which owns Widget
write_bundle(path, csv("gadget", "2.0.0", requires=[crd()]))
write_package(tmp_path / "widget", "1.0.0", "1.1.0")     # each replaces the one before
catalog_blobs("widget", "1.0.0", "1.1.0")                # a file-based catalog, with images
"""

import json

from olmkit import yamlio
from olmkit.api import installmode
from olmkit.bundle import model

IMAGE = "quay.io/test/sleep:1"


def crd(kind="Widget", group="example.com", versions=("v1",), *, schema=None, scope="Namespaced"):
    """A CRD that stores its last version."""
    plural = f"{kind.lower()}s"
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower()},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == versions[-1],
                    "schema": {"openAPIV3Schema": schema},
                }
                for version in versions
            ],
        },
    }


def deployment(name, image=IMAGE):
    """An item of a CSV's `deployments`, whose pods pass the restricted Pod Security level."""
    container = {
        "name": "manager",
        "image": image,
        "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 0,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    return {
        "name": name,
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


def csv(
    package="widget",
    version="1.0.0",
    *,
    owns=(),
    requires=(),
    replaces=None,
    skips=(),
    skip_range=None,
    modes=installmode.TYPES,
    image=IMAGE,
    **spec,
):
    """A CSV. `owns` and `requires` are CRDs; `replaces` and `skips` are versions."""
    owned = [api for definition in owns for api in _described(definition)]
    required = [api for definition in requires for api in _described(definition)]
    examples = [
        {
            "apiVersion": f"{api['name'].partition('.')[2]}/{api['version']}",
            "kind": api["kind"],
            "metadata": {"name": "example"},
        }
        for api in owned
    ]
    annotations = {"alm-examples": json.dumps(examples), "capabilities": "Basic Install"}
    if skip_range:
        annotations["olm.skipRange"] = skip_range
    if replaces:
        spec["replaces"] = f"{package}.v{replaces}"
    if skips:
        spec["skips"] = [f"{package}.v{skipped}" for skipped in skips]
    account = f"{package}-operator"
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}]
    return {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": f"{package}.v{version}", "annotations": annotations},
        "spec": {
            "displayName": package.title(),
            "description": f"Runs {package}s.",
            "version": version,
            "minKubeVersion": "1.17.0",
            "provider": {"name": "Example"},
            "installModes": [
                {"type": mode, "supported": mode in modes} for mode in installmode.TYPES
            ],
            "customresourcedefinitions": {"owned": owned, "required": required},
            "install": {
                "strategy": "deployment",
                "spec": {
                    "permissions": [{"serviceAccountName": account, "rules": rules}],
                    "deployments": [deployment(account, image)],
                },
            },
            **spec,
        },
    }


def write_bundle(
    path, *manifests, package=None, channels="stable", default_channel=None, **metadata
):
    """Write a CSV and other manifests. `dependencies=` and `properties=` go to metadata/."""
    manifests = manifests or (csv(owns=[crd()]), crd())
    for obj in manifests:
        name = f"{obj['metadata']['name']}.{obj['kind'].lower()}.yaml"
        write_yaml(path / "manifests" / name, obj)
    annotations = {
        model.MEDIATYPE: "registry+v1",
        model.MANIFESTS: "manifests/",
        model.METADATA: "metadata/",
        model.PACKAGE: package or manifests[0]["metadata"]["name"].partition(".v")[0],
        model.CHANNELS: channels,
        model.DEFAULT_CHANNEL: default_channel or channels.split(",")[0],
    }
    for key, value in {"annotations": annotations, **metadata}.items():
        write_yaml(path / "metadata" / f"{key}.yaml", {key: value})
    return path


def write_package(path, *versions, group="example.com", update_graph=None, **options):
    """A package named after its folder, which owns one CRD. `options` go to each `csv`.

    Without `update_graph`, each version replaces the one before it.
    """
    definition = crd(path.name.title().replace("-", ""), group)
    for previous, version in zip((None, *versions), versions, strict=False):
        replaces = None if update_graph else previous
        manifest = csv(path.name, version, owns=[definition], replaces=replaces, **options)
        write_bundle(path / version, manifest, definition)
    if update_graph:
        write_yaml(path / "ci.yaml", {"updateGraph": update_graph})
    return path


def catalog_blobs(package="widget", *versions, channel="stable", properties=()):
    """A package with one channel, in which each version replaces the one before it."""
    versions = versions or ("1.0.0",)
    entries = [{"name": f"{package}.v{version}"} for version in versions]
    for previous, entry in zip(entries, entries[1:], strict=False):  # noqa: RUF007
        entry["replaces"] = previous["name"]
    bundles = [
        {
            "schema": "olm.bundle",
            "name": f"{package}.v{version}",
            "package": package,
            "image": f"registry.example.com/{package}-bundle:v{version}",
            "properties": [
                {"type": "olm.package", "value": {"packageName": package, "version": version}},
                *properties,
            ],
        }
        for version in versions
    ]
    return [
        {"schema": "olm.package", "name": package, "defaultChannel": channel},
        {"schema": "olm.channel", "name": channel, "package": package, "entries": entries},
        *bundles,
    ]


def write_yaml(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = yamlio.dump(documents[0]) if len(documents) == 1 else yamlio.dump_all(documents)
    path.write_text(text, encoding="utf-8")
    return path


def spoil(value, chance):
    """Put a value of a random type at a random place inside a dict or list."""

    def places(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    parent, key = chance.choice(list(places(value)))
    parent[key] = chance.choice([None, 1.5, True, "", "text", [], [None], [[1]], {}, {"a": 1}])


def _described(definition):
    kind = definition["spec"]["names"]["kind"]
    return [
        {
            "name": definition["metadata"]["name"],
            "version": version["name"],
            "kind": kind,
            "description": f"A {kind}.",
        }
        for version in definition["spec"]["versions"]
    ]
