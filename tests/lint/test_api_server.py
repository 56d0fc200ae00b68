"""Our offline verdict on mutated manifests is the one that a real API server gives."""

import pytest

from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import (
    CONTAINER,
    DEPLOYMENT,
    GONE,
    POD,
    SCHEMA,
    SPEC,
    edited,
    manifest,
    sound_crd,
    webhook,
    write,
)

VERSION = "spec/versions/0"
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ITEM = {"type": "object", "required": ["name"], "properties": {"name": TEXT, "port": NUMBER}}
SERVICE = {"service": {"name": "widget", "namespace": "default", "path": "/convert"}}
V2 = sound_crd()["spec"]["versions"][0] | {"name": "v2", "storage": False}


def field(**schema):
    """An edit that adds a field to the spec. `x_list_type` is `x-kubernetes-list-type`."""
    keys = (key.rstrip("_").replace("x_", "x_kubernetes_").replace("_", "-") for key in schema)
    return {f"{SPEC}/properties/extra": dict(zip(keys, schema.values(), strict=True))}


def cel(rule, **more):
    return {f"{SPEC}/x-kubernetes-validations": [{"rule": rule, **more}]}


def conversion(client=SERVICE, reviews=("v1",), strategy="Webhook"):
    hook = {"clientConfig": client, "conversionReviewVersions": list(reviews)}
    return {"spec/conversion": {"strategy": strategy, "webhook": hook}}


def column(**edits):
    sound = {"name": "Size", "type": "integer", "jsonPath": ".spec.size"}
    return {f"{VERSION}/additionalPrinterColumns": [edited(sound, edits)]}


def group(name, annotations=None):
    metadata = {"name": f"widgets.{name}", "annotations": annotations or {}}
    return {"spec/group": name, "metadata": metadata}


def scale(spec=".spec.size", status=".status.size", **more):
    paths = {"specReplicasPath": spec, "statusReplicasPath": status, **more}
    return {f"{VERSION}/subresources/scale": paths}


PATTERNS = [
    *(r"^[a-z]+$", r"^(?!x)", r"(?<=a)b", r"(a)\1", r"a++", r"a{1001}", r"a{2,1}", r"[a-z"),
    *(r"(a", r"a)", r"*a", r"\pL+\p{Greek}", r"(?i)a(?P<n>b)", r"[[:alpha:]\d_-]+?", r"\Z", r"\z"),
    *(r"\u0041", r"[z-a]", r"[\w-.]", r"[a-\d]", r"\Q(*\E", r"a{,3}", r"[]a]", r"a|*", r"\/\-\_"),
    *(r"\x41\x{263a}\012", r"[\b]", r"(?>a)", "\\", r"^*", r"(|a)*"),
]
CRDS = [
    {},
    {"metadata/name": "gadgets.example.com"},
    {"metadata/labels": {"a": "not valid"}},
    group("nodot"),
    group("Upper.example.com"),
    group("demo.k8s.io"),
    group("demo.k8s.io", {"api-approved.kubernetes.io": "unapproved, a test"}),
    group("demo.k8s.io", {"api-approved.kubernetes.io": "yes"}),
    group("demo.x-k8s.io"),
    *({"spec/scope": scope} for scope in (GONE, "namespaced", "Cluster")),
    *({"spec/names/kind": kind} for kind in (GONE, "My_Widget", "My-Widget", "3Widget")),
    *({"spec/names/singular": name} for name in (GONE, "Widget")),
    *({"spec/names/shortNames": [name]} for name in ("wd", "WD")),
    {"spec/names/listKind": "Widget"},
    {"spec/names/categories": ["all", "a.b"]},
    {"spec/versions": []},
    *({f"{VERSION}/name": name} for name in ("V1", "1", "v1.0", "stable")),
    *({f"{VERSION}/{key}": False} for key in ("storage", "served")),
    *({"spec/versions/1": V2 | edit} for edit in ({}, {"storage": True}, {"name": "v1"})),
    {f"{VERSION}/deprecationWarning": "old"},
    {f"{VERSION}/deprecationWarning": "old", f"{VERSION}/deprecated": True},
    {f"{VERSION}/schema": GONE},
    {f"{VERSION}/schema": GONE, "spec/validation": {"openAPIV3Schema": {"type": "object"}}},
    *({"spec/preserveUnknownFields": value} for value in (True, False)),
    *(column(), column(type="text"), column(jsonPath="spec"), column(name=GONE)),
    *(column(format="int32"), column(format="bytes")),
    *(scale(), scale(spec=".status.a"), scale(status=""), scale(labelSelectorPath=".metadata.a")),
    *(
        {f"{VERSION}/selectableFields": [{"jsonPath": path}]}
        for path in (".spec.colour", ".spec.absent", ".spec", "spec.colour")
    ),
    *(conversion(), conversion(reviews=()), conversion(reviews=["v2"]), conversion(client={})),
    *(conversion(strategy="None"), conversion(strategy="webhook"), {"spec/conversion": {}}),
    *(conversion({"url": f"{scheme}://example.com/a"}) for scheme in ("http", "https")),
    conversion(edited(SERVICE, {"service/namespace": GONE})),
    conversion(edited(SERVICE, {"service/path": "convert"})),
    # The root
    *({f"{SCHEMA}/type": type_} for type_ in (GONE, "array")),
    {SCHEMA: {"x-kubernetes-preserve-unknown-fields": True}},
    {f"{SCHEMA}/nullable": True},
    {f"{SCHEMA}/additionalProperties": True},
    {f"{SCHEMA}/$schema": "http://json-schema.org/draft-04/schema#"},
    {f"{SCHEMA}/oneOf": [{"required": ["spec"]}]},
    {f"{SCHEMA}/oneOf": [{"required": ["spec"]}], f"{VERSION}/subresources/status": {}},
    *(
        {f"{SCHEMA}/anyOf": [{"properties": {name: {"minProperties": 1}}}]}
        for name in ("spec", "x")
    ),
    *({f"{SCHEMA}/properties/kind": schema} for schema in (NUMBER, TEXT | {"default": "Widget"})),
    *(
        {f"{SCHEMA}/properties/metadata": {"type": "object", **more}}
        for more in (
            {},
            {"description": "Metadata."},
            {"properties": {"name": TEXT | {"maxLength": 9}}},
            {"properties": {"labels": {"type": "object"}}},
        )
    ),
    # Structure
    *(field(), field(description="No type."), field(type="text"), field(type="null")),
    *(field(type=["string", "null"]), field(type="string", maxLength="9")),
    *(field(type="object", required=True), field(type="string", misspelt=1)),
    *(field(type="array"), field(type="array", items=TEXT), field(type="array", items=[TEXT])),
    *(field(type="array", items={}), field(type="array", items=TEXT, uniqueItems=True)),
    *(field(type="object", additionalProperties=value) for value in (TEXT, {}, True, False)),
    *(field(**ITEM, additionalProperties=value) for value in (TEXT, True, False)),
    *(field(**ITEM, **{key: {"a": TEXT}}) for key in ("patternProperties", "definitions")),
    field(**{"$ref": "#/definitions/a"}),
    *(field(x_preserve_unknown_fields=value) for value in (True, False)),
    field(x_int_or_string=True),
    field(x_int_or_string=True, anyOf=[NUMBER, TEXT]),
    field(x_int_or_string=True, anyOf=[TEXT, NUMBER]),
    field(x_int_or_string=True, allOf=[{"anyOf": [NUMBER, TEXT]}]),
    field(x_int_or_string=True, x_preserve_unknown_fields=True),
    field(anyOf=[NUMBER, TEXT]),
    *(field(**TEXT, oneOf=[part]) for part in (TEXT, {"maxLength": 1}, {"description": "A."})),
    field(**TEXT, not_={"default": "a"}),
    field(**ITEM, anyOf=[{"properties": {"other": {"minLength": 1}}}]),
    field(type="object", x_embedded_resource=True),
    field(type="object", x_embedded_resource=True, x_preserve_unknown_fields=True),
    # Lists and maps
    *(field(type="array", items=TEXT, x_list_type=type_) for type_ in ("set", "map", "list")),
    *(field(**TEXT, x_list_type="atomic"), field(type="array", items=ITEM, x_list_type="set")),
    field(type="array", items=TEXT | {"nullable": True}, x_list_type="set"),
    *(
        field(type="array", items=ITEM, x_list_type="map", x_list_map_keys=keys)
        for keys in (["name"], ["name", "port"], ["absent"], ["name", "name"], [])
    ),
    field(type="array", items=ITEM, x_list_map_keys=["name"]),
    *(field(**ITEM, x_map_type=type_) for type_ in ("atomic", "whole")),
    # Defaults
    *(field(**NUMBER, minimum=1, default=value) for value in (1, 0, "1", 1.5, None)),
    *(field(**TEXT, enum=["a"], default=value) for value in ("a", "b")),
    *(field(**ITEM, default=value) for value in ({"name": "a"}, {}, {"name": "a", "other": 1})),
    *(field(type="array", items=NUMBER, default=value) for value in ([], [1], ["a"])),
    *(field(**TEXT, pattern=pattern) for pattern in PATTERNS),
    # CEL
    *(cel("self.size > 0"), cel("self.absent > 0"), cel("has(self.absent)"), cel(" ")),
    *(cel("self.size = 1"), cel("(self.size > 0"), cel("self.size >"), cel("self.colour == 'a")),
    *(cel("self.colour != 'self.a = (\"'"), cel("self.?size.orValue(1) > 0")),
    *(cel("self.colour.size() < 9"), cel("self.size >= oldSelf.size")),
    *(cel("true", reason="Wrong"), cel("true", optionalOldSelf=True), cel("true", message="a\nb")),
    *(cel("true", fieldPath=path) for path in (".size", ".absent", "['size']")),
    {f"{SCHEMA}/x-kubernetes-validations": [{"rule": "self.metadata.name != 'a'"}]},
    field(
        type="array",
        maxItems=9,
        items=NUMBER | {"x-kubernetes-validations": [{"rule": "self == oldSelf"}]},
    ),
]

BETA = {"apiVersion": "apiextensions.k8s.io/v1beta1", f"{VERSION}/schema": GONE}
LOOSE = {"openAPIV3Schema": {"properties": {"spec": {"description": "No type."}}}}
BETA_CRDS = [
    {},
    {"spec/scope": GONE},
    {"spec/versions": GONE},
    {"spec/versions": GONE, "spec/version": "v1"},
    *({"spec/version": version} for version in ("v1", "v2")),
    {"spec/validation": LOOSE},
    {"spec/validation": LOOSE, "spec/preserveUnknownFields": False},
    {"spec/preserveUnknownFields": False},
    {"spec/versions/0": V2 | {"storage": True}},
    {"spec/versions/1": V2},
    {"spec/versions/1": V2, "spec/validation": LOOSE},
    {f"{VERSION}/subresources/status": {}},
    {"spec/subresources/status": {}, "spec/validation": LOOSE},
    {"spec/additionalPrinterColumns": [{"name": "A", "type": "string", "JSONPath": ".a"}]},
    {f"{VERSION}/additionalPrinterColumns": [{"name": "A", "type": "string", "JSONPath": ".a"}]},
    {"spec/conversion": {"strategy": "Webhook", "webhookClientConfig": SERVICE}},
    group("demo.k8s.io"),
    *(
        {"spec/validation": edited(LOOSE, {"openAPIV3Schema/properties/extra": schema})}
        for schema in (
            *({"type": "text"}, {"type": "array"}, TEXT | {"pattern": "(?!a)"}),
            *(TEXT | {"default": "a"}, {"x-kubernetes-int-or-string": True}, {"uniqueItems": True}),
        )
    ),
]

MOUNT = {"name": "data", "mountPath": "/data"}
DEPLOYMENTS = [
    {},
    {f"{DEPLOYMENT}/name": "Widget"},
    {f"{DEPLOYMENT}/label": {"version": "1.0+build"}},
    *({f"{DEPLOYMENT}/spec/selector": s} for s in ({}, GONE, {"matchLabels": {"app": "other"}})),
    {f"{DEPLOYMENT}/spec/selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}},
    {f"{DEPLOYMENT}/spec/selector": {"matchExpressions": [{"key": "app", "operator": "NotIn"}]}},
    *({f"{DEPLOYMENT}/spec/replicas": count} for count in (0, -1, "1")),
    {f"{DEPLOYMENT}/spec/strategy": {"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}},
    *({f"{DEPLOYMENT}/spec/strategy/rollingUpdate/maxSurge": n} for n in (0, "1", "25%")),
    {f"{DEPLOYMENT}/spec/strategy/rollingUpdate": {"maxSurge": 0, "maxUnavailable": "0%"}},
    *({f"{POD}/restartPolicy": policy} for policy in ("Always", "Never")),
    *({f"{POD}/containers": []}, {f"{POD}/serviceAccountName": "A_B"}),
    {f"{POD}/initContainers": [{"name": "manager", "image": "a"}]},
    *({f"{CONTAINER}/{key}": GONE} for key in ("name", "image")),
    *({f"{CONTAINER}/image": "Not An Image"}, {f"{CONTAINER}/imagePullPolicy": "always"}),
    {f"{CONTAINER}/volumeMounts": [MOUNT]},
    *(
        {f"{CONTAINER}/volumeMounts": [MOUNT] * count, f"{POD}/volumes": [{"name": "data"}]}
        for count in (1, 2)
    ),
    *({f"{POD}/volumes": v} for v in ([{"name": "a"}] * 2, [{"name": "a", "secret": {}}])),
    *(
        {f"{CONTAINER}/ports": [{"containerPort": 80} | port]}
        for port in (
            {},
            {"containerPort": 70000},
            {"name": "a-long-name-for-a-port"},
            {"name": "80"},
        )
    ),
    *(
        {f"{CONTAINER}/env": [{"name": "A"} | variable]}
        for variable in (
            *({"value": 1}, {"name": ""}, {"valueFrom": {}}, {"valueFrom": {"secretKeyRef": {}}}),
            *({"valueFrom": {"fieldRef": {"fieldPath": p}}} for p in ("metadata.name", "spec.a")),
            {"value": "a", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        )
    ),
    *({f"{CONTAINER}/resources/limits/memory": q} for q in ("1Gi", "1MB", "8M", "8Mi", 1e9, "-1")),
    *({f"{CONTAINER}/resources/limits/cpu": q} for q in (0.5, "1m", "0", "1e3")),
    *(
        {f"{CONTAINER}/livenessProbe": p}
        for p in ({}, {"httpGet": {}}, {"tcpSocket": {"port": "a"}})
    ),
    {f"{CONTAINER}/livenessProbe": {"exec": {"command": ["a"]}, "successThreshold": 2}},
    {f"{CONTAINER}/securityContext/privileged": True},
]

WEBHOOKS = [
    {},
    *({"generateName": name} for name in ("widget.io", "Widget.example.com")),
    *({"sideEffects": value} for value in (GONE, "Unknown", "NoneOnDryRun")),
    *({"admissionReviewVersions": value} for value in (GONE, [], ["v2"], ["v2", "v1beta1"])),
    *({"failurePolicy": "fail"}, {"timeoutSeconds": 31}, {"timeoutSeconds": 30}),
    *({"webhookPath": path} for path in ("/a/b-c/", "a", "/A", "/a//b", "/a_b")),
    *({"rules/0/operations": value} for value in (["create"], ["*", "CREATE"], [])),
    *({"rules/0/apiVersions": GONE}, {"rules/0/scope": "Namespace"}, {"rules": GONE}),
]

RBAC = "rbac.authorization.k8s.io/v1"
RULE = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
URLS = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
EXTRAS = [
    *(
        manifest(kind, RBAC, rules=[rule])
        for kind in ("Role", "ClusterRole")
        for rule in (RULE, URLS, RULE | URLS, *(edited(RULE, {key: GONE}) for key in RULE))
    ),
    *(
        manifest(kind, RBAC, roleRef={"kind": role, "name": "a"}, subjects=[member])
        for kind in ("RoleBinding", "ClusterRoleBinding")
        for role in ("Role", "ClusterRole")
        for member in ({"kind": "ServiceAccount", "name": "a"}, {"kind": "User", "name": "a"})
    ),
    *(manifest("ConfigMap", name=name, data={"a": "1"}) for name in ("a.b", "A")),
    manifest("ConfigMap", data={"a": 1}),
    manifest("Service", name="a.b", spec={"ports": [{"port": 1}]}),
    *(
        manifest("Service", spec=spec)
        for spec in (
            {},
            {"clusterIP": "None"},
            {"ports": [{"port": 1}]},
            {"ports": [{"port": 1}] * 2},
        )
    ),
]


async def disagreements(client, cases, ids):
    """Each case is an edit, the object to send, and the bundle's folder."""
    differences, refusals = [], 0
    for edit, obj, folder in cases:
        findings = validate(folder).findings
        ours = [item.message for item in findings if item.severity == "error" and item.id in ids]
        try:
            await client.create(obj, dry_run=True)
            theirs = ""
        except ApiError as error:
            theirs, refusals = str(error), refusals + 1
        if bool(ours) != bool(theirs):
            differences.append(f"{edit}\n  ours: {ours}\n  server: {theirs}")
    assert 0 < refusals < len(cases)
    return "\n".join(differences)


def crd_cases(tmp_path, edits, base):
    """The CSV owns whatever the edit makes, so that only the CRD is judged."""
    crds = (edited(edited(sound_crd(), base), edit) for edit in edits)
    return [
        (edit, crd, builders.write_bundle(tmp_path / str(index), builders.csv(), crd))
        for index, (edit, crd) in enumerate(zip(edits, crds, strict=True))
    ]


@pytest.mark.slow
async def test_crds(client, tmp_path):
    cases = crd_cases(tmp_path, CRDS, {})
    assert await disagreements(client, cases, {"crd-rejected", "bundle-invalid"}) == ""


@pytest.mark.slow
async def test_v1beta1_crds(fresh_cluster, tmp_path):
    async with Client(fresh_cluster("1.17", bare=True).config) as client:
        cases = crd_cases(tmp_path, BETA_CRDS, BETA)
        assert await disagreements(client, cases, {"crd-rejected", "bundle-invalid"}) == ""


async def test_deployments(client, tmp_path):
    cases = []
    for index, edit in enumerate(DEPLOYMENTS):
        item = edited(builders.csv(), edit)["spec"]["install"]["spec"]["deployments"][0]
        obj = manifest("Deployment", "apps/v1", item["name"], spec=item["spec"])
        obj["metadata"]["labels"] = item.get("label", {})
        cases.append((edit, obj, write(tmp_path / str(index), edit)))
    ids = {"deployment-rejected", "field-missing", "bundle-invalid"}
    assert await disagreements(client, cases, ids) == ""


async def test_webhooks(client, tmp_path):
    cases = []
    for index, edit in enumerate(WEBHOOKS):
        hook = webhook(**edit)
        service = {"name": "a", "namespace": "a", "path": hook.get("webhookPath")}
        served = hook | {"name": hook["generateName"], "clientConfig": {"service": service}}
        api_version = "admissionregistration.k8s.io/v1"
        obj = manifest("ValidatingWebhookConfiguration", api_version, webhooks=[served])
        cases.append((edit, obj, write(tmp_path / str(index), {"spec/webhookdefinitions": [hook]})))
    assert await disagreements(client, cases, {"webhook-rejected", "field-missing"}) == ""


async def test_other_manifests(client, tmp_path):
    cases = [(obj, obj, write(tmp_path / str(n), extras=[obj])) for n, obj in enumerate(EXTRAS)]
    ids = {"rbac-rejected", "manifest-invalid", "bundle-invalid"}
    assert await disagreements(client, cases, ids) == ""
