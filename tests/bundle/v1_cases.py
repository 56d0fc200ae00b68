"""Bundles that trip each refusal of OLM v1, and odd ones that it accepts.

`v1_answers.json` holds what the loader and renderer of operator-controller v1.11.0 said of each:
the error, or else the kinds and names of the objects.
"""

import json

from olmkit import yamlio
from tests import builders
from tests.lint.edits import CONTAINER, DEPLOYMENT, GONE, SPEC, manifest, sound_crd, webhook, write

HOOKS = "spec/webhookdefinitions"
CSV_FILE = "manifests/widget.v1.0.0.clusterserviceversion.yaml"
ANNOTATIONS, PROPERTIES = "metadata/annotations.yaml", "metadata/properties.yaml"
ONLY_ALL = {"spec/installModes": [{"type": "AllNamespaces", "supported": True}]}
ACCOUNT = "spec/install/spec/permissions/0"
MAP = manifest("ConfigMap")
API = {"name": "things", "group": "things.example.com", "version": "v1", "kind": "Thing"}


def conversion(*crds, name="cwidget.example.com", **fields):
    listed = list(crds or ["widgets.example.com"])
    return webhook(type="ConversionWebhook", generateName=name, conversionCRDs=listed, **fields)


def with_properties(text):
    return {"csv": {"metadata/annotations": {"olm.properties": text}}}


def ruled(groups, resources):
    edits = {"rules/0/apiGroups": groups, "rules/0/resources": resources}
    return {"csv": {HOOKS: [webhook(**edits)]}}


def file(content, name="manifests/extra.yaml"):
    return {"files": {name: content}}


CASES = {
    "sound": {},
    # Loading.
    "no annotations": file(GONE, ANNOTATIONS),
    "annotations that do not parse": file("annotations: [", ANNOTATIONS),
    "no package": file("annotations: {}", ANNOTATIONS),
    "a subfolder": file("", "manifests/more/file.yaml"),
    "no CSV": file(GONE, CSV_FILE),
    "a file that does not parse": file("a: ["),
    "a document with no kind": file("a: b"),
    "a hidden file with no kind": file("a: b", "manifests/.hidden"),
    "a text file": file("Read me.", "manifests/README.md"),
    "a JSON array": file(json.dumps([MAP]), "manifests/extra.json"),
    "an empty file": file(""),
    "empty documents": file(f"# Above.\n---\n---\n{yamlio.dump(MAP)}---\n"),
    "a byte-order mark": file("\ufeff" + yamlio.dump(MAP).replace("\n", "\r\n")),
    "two documents": file(yamlio.dump_all([MAP, manifest("Secret")])),
    "a list": file(yamlio.dump({"apiVersion": "v1", "kind": "List", "items": [MAP]})),
    "no apiVersion": file("kind: ConfigMap\nmetadata: {name: extra}"),
    "a later CSV": file(yamlio.dump(builders.csv("zebra")), "manifests/zebra.yaml"),
    "a number for a string": {"csv": {"spec/description": 1}},
    "a boolean for a string": {"csv": {"metadata/annotations/certified": False}},
    "a fraction for a string": {"csv": {"spec/minKubeVersion": 1.5}},
    "a string for a boolean": {"csv": {"spec/installModes/0/supported": "true"}},
    "a string for a number": {"csv": {f"{DEPLOYMENT}/spec/replicas": "1"}},
    "a fraction for a number": {"csv": {f"{DEPLOYMENT}/spec/replicas": 1.5}},
    "a string for a list": {"csv": {"spec/keywords": "widget"}},
    "a mapping for a list": {"csv": {"spec/keywords": {"a": "b"}}},
    "a string for a struct": {"csv": {"spec/provider": "Example"}},
    "a list for a map": {"csv": {"metadata/labels": ["a"]}},
    "a wrong type in a schema": {"crd": {f"{SPEC}/required": True}},
    "a short version": {"csv": {"spec/version": "1.0"}},
    "no version": {"csv": {"spec/version": "new"}},
    "a number for a label": {"extras": [MAP | {"metadata": {"name": "a", "labels": {"a": 1}}}]},
    "a number for the apiVersion": {"extras": [MAP | {"apiVersion": 1}]},
    "a number for a value": {"extras": [MAP | {"data": {"a": 1}}]},
    "UTF-16": file(b"\xff\xfe" + yamlio.dump(MAP).encode("utf-16-le")),
    "UTF-16, big-endian": file(b"\xfe\xff" + yamlio.dump(MAP).encode("utf-16-be")),
    "no quantity": {"csv": {f"{CONTAINER}/resources/requests/cpu": "much"}},
    "a wrong suffix": {"csv": {f"{CONTAINER}/resources/requests/memory": "1K"}},
    "no time": {"csv": {"metadata/creationTimestamp": "today"}},
    "olm.properties that does not parse": with_properties("[{"),
    "olm.properties that is empty": with_properties(""),
    "olm.properties that is no list": with_properties("{}"),
    "properties that do not parse": file("properties: [", PROPERTIES),
    "properties that are no list": file("properties: {a: b}", PROPERTIES),
    # What v1 does not support.
    "an APIService": {"csv": {"spec/apiservicedefinitions/owned": [API], "spec/installModes": []}},
    "no AllNamespaces": {"csv": {"spec/installModes/0/supported": False}},
    "install modes in the wrong case": {
        "csv": {"spec/installModes": GONE, "spec/installmodes": ONLY_ALL["spec/installModes"]}
    },
    # Validators.
    "a Deployment twice": {
        "csv": {"spec/install/spec/deployments/1": builders.deployment("widget-operator")}
    },
    "a Deployment's name": {"csv": {f"{DEPLOYMENT}/name": "Widget" * 50}},
    "a CRD twice": file(yamlio.dump(sound_crd())),
    "an absent CRD": {"csv": {"spec/customresourcedefinitions/owned/0/name": "as.example.com"}},
    "conversion in every mode": {"csv": {HOOKS: [conversion()]}},
    "an unknown Deployment": {"csv": {HOOKS: [webhook(deploymentName="other")]}},
    "a webhook twice": {"csv": {HOOKS: [webhook(), webhook()]}},
    "one name for two types": {
        "csv": {HOOKS: [webhook(), webhook(type="MutatingAdmissionWebhook")]}
    },
    "a webhook's name": {"csv": {HOOKS: [webhook(generateName="widget-")]}},
    "a CRD converted twice": {"csv": ONLY_ALL | {HOOKS: [conversion(), conversion(name="b")]}},
    "another's CRD converted": {"csv": ONLY_ALL | {HOOKS: [conversion("as.example.com")]}},
    "a rule for all groups": ruled(["*"], ["pods"]),
    "a rule for v1's group": ruled(["olm.operatorframework.io"], ["clusterextensions"]),
    "a rule for v0's group": ruled(["operators.coreos.com"], ["subscriptions"]),
    "a rule for webhooks": ruled(
        ["admissionregistration.k8s.io"], ["*", "MutatingWebhookConfigurations", "other"]
    ),
    "an unsupported kind": {"extras": [manifest("Job", "batch/v1")]},
    "a PodMonitor": {"extras": [manifest("PodMonitor", "monitoring.coreos.com/v1")]},
    "several at once": {
        "csv": {HOOKS: [conversion("as.example.com", name="B", deploymentName="other")]},
        "extras": [manifest("Namespace")],
    },
    # Rendering.
    "unknown fields converted": {
        "csv": ONLY_ALL | {HOOKS: [conversion()]},
        "crd": {"spec/preserveUnknownFields": True},
    },
    "the default account": {"csv": {f"{ACCOUNT}/serviceAccountName": ""}},
    "odd rules": {
        "csv": {f"{ACCOUNT}/rules/0": {"apiGroups": [None], "resourceNames": ["a<é"], "x": 1}}
    },
    "no rules": {"csv": {"spec/install/spec/clusterPermissions": [{"serviceAccountName": "a"}]}},
    **{
        f"a Deployment's name of {length} characters": {
            "csv": {
                f"{DEPLOYMENT}/name": "a." + "b" * (length - 2),
                HOOKS: [webhook(deploymentName="a." + "b" * (length - 2))],
            }
        }
        for length in (55, 56, 57)
    },
}


def write_case(folder, name):
    options = dict(CASES[name])
    files = options.pop("files", {})
    write(folder, **options)
    for relative, content in files.items():
        (path := folder / relative).parent.mkdir(exist_ok=True)
        if content is GONE:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
