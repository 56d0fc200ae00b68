"""Each mistake gives its finding and no other. test_api_server.py has the API server's rules."""

import base64
import json
import random

import pytest

from olmkit.bundle import model
from olmkit.bundle.load import load_bundle
from olmkit.errors import InputError
from olmkit.findings.explanations import explanations
from olmkit.lint.rules import deployments
from olmkit.lint.subject import Subject
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import (
    CONTAINER,
    DEPLOYMENT,
    GONE,
    POD,
    SPEC,
    each_mistake,
    edited,
    manifest,
    paths,
    sound_crd,
    verdict,
    webhook,
    write,
)

ANNOTATIONS = "metadata/annotations"
OWNED = "spec/customresourcedefinitions/owned"
HOOKS = "spec/webhookdefinitions"
BETA = {"apiVersion": "apiextensions.k8s.io/v1beta1", "spec/versions/0/schema": GONE}
BETA_ROLE = manifest("ClusterRole", "rbac.authorization.k8s.io/v1beta1")
BUDGET = manifest("PodDisruptionBudget", "policy/v1beta1", spec={"maxUnavailable": 1})
CONVERSION = webhook(type="ConversionWebhook", conversionCRDs=["widgets.example.com"], rules=GONE)
ONLY_ALL = {"spec/installModes": [{"type": "AllNamespaces", "supported": True}]}
CERTIFICATE = {
    f"{POD}/volumes": [{"name": "cert", "secret": {"secretName": "from-cert-manager"}}],
    f"{CONTAINER}/volumeMounts": [
        {"name": "cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}
    ],
}
WIDGET = {"name": "widgets.example.com", "version": "v1", "kind": "Widget"}
V0 = sound_crd()["spec"]["versions"][0] | {"name": "v0", "served": False, "storage": False}
RETIRED = {"spec/versions/1": V0}
CLIENT = {"url": "https://example.com", "caBundle": "Cg=="}
PLACEHOLDER = {
    "spec/conversion/strategy": "Webhook",
    "spec/conversion/webhook": {"clientConfig": CLIENT, "conversionReviewVersions": ["v1"]},
}
NODE_PORT = {"port": 80, "nodePort": 30080}
OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "a"}
RELATED = {"spec/relatedImages": [{"name": "a", "image": "example.com/a:1"}]}
NOISE = base64.b64encode(random.Random(1).randbytes(900_000)).decode()


def examples(*specs, kind="Widget"):
    items = [manifest(kind, "example.com/v1", spec=spec) for spec in specs]
    return {f"{ANNOTATIONS}/alm-examples": json.dumps(items)}


def needs(type_, **value):
    return {"dependencies": [{"type": type_, "value": value}]}


def csv(path, value):
    return {"csv": {path: value}}


def owned_by_csv(name):
    owner = {"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion"}
    return edited(manifest("ConfigMap"), {"metadata/ownerReferences": [owner | {"name": name}]})


MISTAKES = {
    "error bundle-invalid": [
        csv(f"{OWNED}/1", {"name": "others.example.com", "version": "v1", "kind": "Widget"}),
        {"crd": {"spec/versions/0/name": "v2"}},
        csv(f"{POD}/terminationGracePeriodSeconds", "ten"),
    ],
    "error catalog-graph-invalid": [
        csv("spec/replaces", "widget.v1.0.0"),
        csv("spec/skips", [""]),
        *(csv(f"{ANNOTATIONS}/olm.skipRange", text) for text in ("<1.0", ">=v0.1.0 <v1.0.0")),
    ],
    "warning catalog-graph-invalid": [
        {"csv": {f"{ANNOTATIONS}/olm.skipRange": "<1.0", "spec/replaces": "widget.v0.9.0"}}
    ],
    "warning channel-name-invalid": [{"channels": name} for name in ("LTS", "a_b", "4.x+,a")],
    "error property-invalid": [
        {"properties": [{"type": "olm.gvk.required", "value": "Vault.v1.example.com"}]},
        {"properties": [{"type": "olm.package.required", "value": {"packageName": "a"}}]},
        {"properties": [{"type": "olm.csv.metadata", "value": {}}] * 2},
    ],
    "warning manifest-not-repeatable": [
        {"crd": {"metadata/uid": "a"}},
        {"extras": [manifest("Service", spec={"type": "NodePort", "ports": [NODE_PORT]})]},
        {"extras": [edited(manifest("ConfigMap"), {"metadata/ownerReferences": [OWNER]})]},
    ],
    "warning related-image-missing": [
        csv(f"{CONTAINER}/env", [{"name": "RELATED_IMAGE_A", "value": "example.com/a:1"}]),
        {"csv": RELATED | {f"{CONTAINER}/env": [{"name": "A_IMAGE", "value": "example.com/a:2"}]}},
        {"csv": RELATED | {f"{CONTAINER}/args": ["--agent-image=example.com/b:1"]}},
    ],
    "error crd-rejected": [{"crd": {"metadata/resourceVersion": "7"}}],
    "error crd-not-owned": [{"extras": [builders.crd("Gadget")]}],
    "error csv-invalid": [
        csv("metadata/name", "Widget.v1.0.0"),
        csv("spec/replaces", "widget.v0.9.0+build"),
        csv("spec/minKubeVersion", "1.21"),
        csv("spec/release", "2"),
        csv("spec/customresourcedefinitions/required", [{"name": "a.b", "version": "v1"}]),
        csv("metadata/resourceVersion", "7"),
        csv(f"{CONTAINER}/env", [{"name": "A"}, {"name": "A"}]),
        csv(f"{CONTAINER}/ports", [{"containerPort": 1}, {"containerPort": 1, "protocol": "TCP"}]),
        csv("spec/install/strategy", "helm"),
        csv("spec/installModes/1/type", "AllNamespaces"),
        csv(f"{ANNOTATIONS}/olm.skiprange", "<1.0.0"),
        csv(f"{ANNOTATIONS}/olm.properties", "{"),
    ],
    "error csv-requirements-not-met": [
        {"crd": {"spec/versions/0/served": False}},
        {"crd": RETIRED, "csv": {OWNED: [WIDGET, WIDGET | {"version": "v0"}]}},
    ],
    "warning default-channel-invalid": [{"default_channel": "fast"}],
    "error dependency-invalid": [
        needs("olm.package", packageName="gadget", version="about 1"),
        needs("olm.gvk", group="example.com", version="v1"),
        needs("olm.constraint", cel={"rule": ""}),
        needs("olm.constraint", cel={"rule": "1 +"}),
        needs("olm.constraint", all={"constraints": [{"gvk": "Vault"}]}),
        needs("olm.operator", name="gadget"),
        needs("olm.constraint", failureMessage="Nothing."),
    ],
    "error dependency-unsatisfiable": [
        needs("olm.package", packageName="widget", version="<1.0.0")
    ],
    "error examples-invalid": [
        csv(f"{ANNOTATIONS}/alm-examples", text) for text in ("[{},]", "{}", "[1]", "[" * 9999)
    ],
    "warning example-missing": [{"csv": examples()}, csv(ANNOTATIONS, GONE)],
    "warning example-mismatch": [{"csv": examples({"size": "big"})}, {"csv": examples({"siz": 1})}],
    "error field-missing": [
        csv("spec/displayName", GONE),
        csv("spec/install/spec/permissions/0/rules/0/verbs", GONE),
    ],
    "warning field-unknown": [
        csv("spec/replace", "widget.v0.9.0"),
        {"csv": {"spec/displayName": GONE, "spec/displayname": "Widget"}},
        {"crd": {f"{SPEC}/shape": {"type": "string"}}},
    ],
    "error install-mode-unsupported": [csv("spec/installModes", GONE)],
    "error kind-unsupported": [{"extras": [manifest("Job", "batch/v1")]}],
    "warning kind-unsupported": [{"extras": [manifest("Secret", "example.com/v1")]}],
    "error manifest-invalid": [
        {"crd": {"metadata/namespace": "shop"}},
        {"extras": [owned_by_csv("widget.v0.9.0")]},
    ],
    "warning min-kube-version-missing": [csv("spec/minKubeVersion", GONE)],
    "warning operator-pod-unready": [
        {"csv": {f"{POD}/serviceAccountName": "absent", "spec/install/spec/permissions": []}},
        csv(f"{CONTAINER}/envFrom", [{"secretRef": {"name": "absent"}}]),
        {"csv": CERTIFICATE},
    ],
    "error related-image-invalid": [
        csv("spec/relatedImages", [{"name": "a", "image": image}])
        for image in ("", "a" * 64, "x" * 248)
    ],
    "error rbac-rejected": [
        csv("spec/install/spec/permissions/0/rules/0/nonResourceURLs", ["/metrics"])
    ],
    "error service-account-duplicated": [
        {"extras": [manifest("ServiceAccount", name="widget-operator")]}
    ],
    "error webhook-rejected": [
        csv(HOOKS, [webhook(), webhook()]),
        csv(HOOKS, [webhook(generateName=".example.com".rjust(64, "a"))]),
        csv(HOOKS, [webhook(deploymentName="absent")]),
        csv(HOOKS, [webhook(**{"rules/0/apiGroups": ["*"]})]),
        csv(HOOKS, [webhook(**{"rules/0/apiGroups": ["operators.coreos.com"]})]),
        csv(HOOKS, [CONVERSION]),
        {"csv": ONLY_ALL | {HOOKS: [CONVERSION | {"conversionCRDs": ["others.example.com"]}]}},
    ],
    "warning api-removed": [{"crd": BETA}, {"extras": [BUDGET]}],
    "error bundle-too-large": [csv("spec/description", NOISE)],
    "warning bundle-too-large": [csv("spec/description", NOISE[:950_000])],
}
HARMLESS = [
    {"extras": [owned_by_csv("widget.v1.0.0")]},
    {"crd": RETIRED, "csv": {OWNED: [WIDGET | {"version": "v0"}, WIDGET]}},
    {"channels": "stable,LTS"},
    {"crd": {"metadata/resourceVersion": "", "metadata/creationTimestamp": None}},
    csv(HOOKS, [webhook(generateName=".example.com".rjust(63, "a"))]),
    {"csv": RELATED | {f"{CONTAINER}/env": [{"name": "A_IMAGE", "value": "example.com/a:1"}]}},
    csv(f"{CONTAINER}/env", [{"name": "RELATED_IMAGE_A", "value": builders.IMAGE}]),
    {},
    {"csv": CERTIFICATE | {HOOKS: [webhook()]}},
    {"csv": ONLY_ALL | {HOOKS: [CONVERSION]}},
    csv(f"{CONTAINER}/envFrom", [{"secretRef": {"name": "absent", "optional": True}}]),
    csv(f"{POD}/volumes", [{"name": "unmounted", "secret": {"secretName": "absent"}}]),
    {
        "csv": examples({}, {"colour": None}),
        "crd": {f"{SPEC}/required": ["size"], f"{SPEC}/properties/size/default": 1},
    },
    needs("olm.constraint", package={"packageName": "gadget", "versionRange": ">1.0.0"}),
    csv("spec/description", "a" * 2_000_000),
]


@each_mistake(MISTAKES)
def test_a_mistake_gives_one_kind_of_finding(tmp_path, expected, bundle):
    findings = validate(write(tmp_path, **bundle)).findings
    assert verdict(findings) == [expected]
    assert all(f.file and f.line and f.remedy and f.id in explanations() for f in findings)


@pytest.mark.parametrize("bundle", HARMLESS, ids=range(len(HARMLESS)))
def test_what_works_gives_no_finding(tmp_path, bundle):
    assert validate(write(tmp_path, **bundle)).findings == ()


def test_a_rule_can_be_called_by_itself(tmp_path):
    edits = {f"{DEPLOYMENT}/spec/replicas": 0, f"{CONTAINER}/imagePullPolicy": "Never"}
    subject = Subject(load_bundle(write(tmp_path, edits)))
    scaled = deployments.some_deployment_has_replicas(subject)
    assert verdict(scaled) == ["warning deployment-scaled-to-zero"]
    assert verdict(deployments.images_are_pulled(subject)) == ["warning image-unpublished"]


def test_an_example_of_another_api_is_an_error(tmp_path):
    findings = validate(write(tmp_path, examples({}, kind="Gadget"))).findings
    assert verdict(findings) == ["error example-not-owned", "warning example-missing"]


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("spec/replace", "Did you mean replaces?"),
        ("spec/skipRange", "Move it to metadata.annotations, as olm.skipRange."),
        ("spec/install/clusterPermissions", "Move it to spec.install.spec, or remove it."),
        ("replaces", "Move it to spec, or remove it."),
        (f"{DEPLOYMENT}/labels", "Did you mean label?"),
    ],
)
def test_a_stray_field_is_shown_its_place(tmp_path, path, advice):
    [finding] = validate(write(tmp_path, {path: "a"})).findings
    assert finding.remedy == advice
    with open(finding.file) as file:  # noqa: PTH123
        assert f"{path.rpartition('/')[2]}: a" in file.readlines()[finding.line - 1]


@pytest.mark.parametrize(
    ("bundle", "version", "expected"),
    [
        ({"crd": PLACEHOLDER}, "1.30", "warning crd-rejected"),
        ({"crd": PLACEHOLDER}, "1.31", "error crd-rejected"),
        ({"crd": BETA}, "1.21", "warning api-removed"),
        ({"crd": BETA}, "v1.22.4", "error crd-rejected"),
        ({"crd": BETA, "csv": {"spec/minKubeVersion": "1.22.0"}}, None, "error crd-rejected"),
        ({"extras": [BUDGET]}, "1.25", "error bundle-api-missing"),
        ({"extras": [BETA_ROLE]}, "1.34", "warning api-removed"),
        (csv("spec/minKubeVersion", "1.30.0"), "1.29", "error csv-requirements-not-met"),
    ],
)
def test_the_target_version_decides_on_removed_apis(tmp_path, bundle, version, expected):
    assert verdict(validate(write(tmp_path, **bundle), k8s_version=version).findings) == [expected]


@pytest.mark.parametrize("key", [model.MEDIATYPE, model.MANIFESTS, model.CHANNELS, model.PACKAGE])
def test_each_core_annotation_is_required(tmp_path, key):
    file = write(tmp_path) / "metadata" / "annotations.yaml"
    file.write_text("".join(line for line in file.read_text().splitlines(True) if key not in line))
    [finding] = validate(tmp_path).findings
    assert (finding.id, key in finding.message) == ("bundle-invalid", True)


def test_another_version_may_be_in_the_default_channel(tmp_path):
    write(tmp_path / "widget/2.0.0", version="2.0.0", channels="fast", default_channel="stable")
    builders.write_bundle(tmp_path / "gadget/1.0.0", builders.csv("gadget"))
    assert verdict(validate(tmp_path).findings) == ["error default-channel-invalid"]
    assert verdict(validate(tmp_path / "widget/2.0.0").findings) == [
        "warning default-channel-invalid"
    ]
    write(tmp_path / "widget/1.0.0")
    assert validate(tmp_path).findings == ()


@pytest.mark.parametrize(
    ("file", "key", "earlier"),
    [
        ("manifests/widget.v1.0.0.clusterserviceversion.yaml", "permissions", "[]"),
        ("metadata/annotations.yaml", model.CHANNELS, "fast"),
        ("metadata/dependencies.yaml", "dependencies", "[]"),
    ],
)
def test_a_repeated_key_is_reported_with_both_lines(tmp_path, file, key, earlier):
    path = write(tmp_path, **needs("olm.label", label="a")) / file
    lines = path.read_text().splitlines()
    index = next(n for n, line in enumerate(lines) if line.strip().startswith(f"{key}:"))
    lines.insert(index, f"{lines[index].partition(':')[0]}: {earlier}")
    path.write_text("\n".join(lines))
    [finding] = validate(tmp_path).findings
    assert (finding.id, finding.file, finding.line) == ("key-repeated", str(path), index + 2)
    assert f"{key} is given twice, so the value on line {index + 1} is lost" in finding.message


def test_a_secrets_value_is_never_quoted(tmp_path):
    write(tmp_path, extras=[manifest("Secret", stringData={"pin": 86753091})])
    [finding] = validate(tmp_path).findings
    assert finding.message == "stringData.pin must be a string, not a whole number"


def test_a_broken_file_hides_no_other_finding(tmp_path):
    write(tmp_path, {"spec/displayName": GONE})
    (tmp_path / "manifests" / "broken.yaml").write_text("a: [")
    assert verdict(validate(tmp_path).findings) == ["error bundle-invalid", "error field-missing"]


def test_the_old_format_needs_a_default_among_several_channels(tmp_path):
    builders.write_yaml(tmp_path / "1.0.0" / "csv.yaml", builders.csv())
    channels = [{"name": name, "currentCSV": "widget.v1.0.0"} for name in ("a", "b")]
    builders.write_yaml(
        tmp_path / "w.package.yaml", {"packageName": "widget", "channels": channels}
    )
    assert verdict(validate(tmp_path).findings) == ["error default-channel-invalid"]


ICON = {"spec/icon": [{"base64data": "AAAA", "mediatype": "image/png"}]}
CRD_RULE = {"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["create"]}


@pytest.mark.parametrize(
    ("selector", "bundle", "expected"),
    [
        ("name=operatorhubv2", csv("spec/provider", GONE), "error listing-invalid"),
        (
            "name=operatorhub",
            csv("spec/links", [{"name": "A", "url": "a.io"}]),
            "error listing-invalid",
        ),
        (
            "name=operatorhub",
            csv("spec/maintainers", [{"name": "A", "email": "a"}]),
            "error listing-invalid",
        ),
        ("name=operatorhub", csv("spec/icon", [{"base64data": "AAAA"}]), "error listing-invalid"),
        ("suite", csv(f"{ANNOTATIONS}/capabilities", "Basic"), "error capability-unknown"),
        (
            "name in (categories, objects)",
            csv(f"{ANNOTATIONS}/categories", "Storage, Fun"),
            "error category-unknown",
        ),
        (
            "suite=operatorframework",
            csv(f"{CONTAINER}/resources", GONE),
            "warning resource-requests-missing",
        ),
        (
            "suite,name!=categories",
            csv(f"{OWNED}/0/description", GONE),
            "warning description-missing",
        ),
        ("name==good-practices", {"channels": "alpha"}, "warning name-unconventional"),
        (
            "name=good-practices",
            csv("spec/install/spec/deployments", []),
            "error deployment-missing",
        ),
        (
            "name=good-practices",
            csv("spec/install/spec/permissions/0/rules", [CRD_RULE]),
            "warning permission-risky",
        ),
        (
            "name=objects",
            {"extras": [manifest("PriorityClass", "scheduling.k8s.io/v1", globalDefault=True)]},
            "error object-disruptive",
        ),
        (
            "name=objects",
            {
                "extras": [
                    manifest("PodDisruptionBudget", "policy/v1", spec={"minAvailable": "100%"})
                ]
            },
            "error object-disruptive",
        ),
    ],
)
def test_optional_rules_run_only_when_selected(tmp_path, selector, bundle, expected):
    write(tmp_path, **bundle | {"csv": ICON | bundle.get("csv", {})})
    assert validate(tmp_path).findings == ()
    assert verdict(validate(tmp_path, select=selector).findings) == [expected]


def test_upstreams_suite_refuses_roles_in_a_removed_api(tmp_path):
    write(tmp_path, extras=[BETA_ROLE])
    values = {"k8s-version": "1.22"}
    assert validate(tmp_path, values=values).passed
    assert not validate(tmp_path, values=values, select="name=alpha-deprecated-apis").passed


@pytest.mark.parametrize(
    ("maximum", "label", "passed"),
    [
        ("4.8", '"v4.6-v4.8"', True),
        ("4.8", "=v4.7", True),
        ("4.9", "v4.6-v4.8", False),
        ("4.8", "v4.6", False),
    ],
)
def test_old_apis_must_be_kept_off_new_openshift(tmp_path, maximum, label, passed):
    write(tmp_path, crd=BETA, properties=[{"type": "olm.maxOpenShiftVersion", "value": maximum}])
    (tmp_path / "Dockerfile").write_text(f"LABEL com.redhat.openshift.versions={label}\n")
    values = {"index-path": str(tmp_path / "Dockerfile")}
    assert validate(tmp_path, select="name=community", values=values).passed is passed


def test_a_file_can_replace_the_categories(tmp_path, monkeypatch):
    (tmp_path / "list.json").write_text('{"categories": ["Fun"]}')
    monkeypatch.setenv("OPERATOR_BUNDLE_CATEGORIES", str(tmp_path / "list.json"))
    write(tmp_path, {f"{ANNOTATIONS}/categories": "Fun"})
    assert validate(tmp_path, select="name=categories").passed


@pytest.mark.parametrize("selector", ["name=absent", "name=(", "!name=a", "a b"])
def test_a_selector_that_chooses_nothing_is_refused(tmp_path, selector):
    with pytest.raises(InputError, match="selector"):
        validate(write(tmp_path), select=selector)


def test_no_value_in_any_place_crashes_a_rule(tmp_path):
    chance = random.Random(7)
    whole = CERTIFICATE | ICON | {HOOKS: [webhook(), CONVERSION]} | examples({"size": 1})
    manifests = [edited(builders.csv(owns=[sound_crd()]), whole), sound_crd()]
    builders.write_bundle(tmp_path, *manifests)
    files = sorted((tmp_path / "manifests").iterdir())
    failures = 0
    for _ in range(150):
        for file, obj in zip(files, manifests, strict=True):
            value = chance.choice(
                [GONE, None, "", "a", 0, 1.5, True, [], [None], [[]], {}, {"a": 1}]
            )
            file.write_text(json.dumps(edited(obj, {chance.choice(list(paths(obj))): value})))
        failures += not validate(tmp_path, select="name!=multiarch", k8s_version="1.34").passed
    assert failures > 100


@pytest.mark.parametrize("name", ["Widget_Operator", "a.b", "a" * 64, "a\n\x1b[2J"])
def test_a_package_name_that_no_catalog_can_hold_is_an_error(tmp_path, name):
    builders.write_bundle(tmp_path, package=name)
    [finding] = validate(tmp_path).findings
    assert (finding.severity, repr(name) in finding.message) == ("error", True)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("metadata/more/notes.txt", "a folder in metadata/"),
        ("metadata/widgets.example.com.customresourcedefinition.yaml", "replaces manifests/"),
        ("manifests/annotations.yaml", "does not install"),
    ],
)
def test_olm_must_be_able_to_unpack_every_file(tmp_path, path, cause):
    builders.write_yaml(write(tmp_path) / path, manifest("ConfigMap"))
    [finding] = validate(tmp_path).findings
    assert (finding.severity, cause in finding.message) == ("error", True)


def test_the_settings_of_a_package_are_checked(tmp_path):
    package = builders.write_package(tmp_path / "widget", "1.0.0")
    (package / "ci.yaml").write_text("updategraph: semver-mode\n")
    assert verdict(validate(package).findings) == ["error bundle-invalid"]
    assert validate(package / "1.0.0").findings == ()


@pytest.mark.parametrize(("mode", "severity"), [(None, "error"), ("semver-mode", "warning")])
def test_a_bad_skip_range_is_an_error_unless_another_edge_remains(tmp_path, mode, severity):
    package = tmp_path / "widget"
    builders.write_package(package, "1.0.0", update_graph=mode, skip_range="<v1.0.0")
    assert verdict(validate(package / "1.0.0").findings) == [f"{severity} catalog-graph-invalid"]


@pytest.mark.parametrize(
    ("fields", "is_missed"),
    [
        ({"env": [{"name": "RELATED_IMAGE_CACHE", "value": "redis:7"}]}, True),
        ({"env": [{"name": "IMAGE_REGISTRY", "value": "mirror:5000"}]}, False),
        ({"args": ["--agent-image", "example.com/agent:1"]}, True),
        ({"args": ["--agent-image=example.com/db:1", "example.com/agent:1"]}, False),
    ],
)
def test_an_operand_image_is_found_in_each_spelling(tmp_path, fields, is_missed):
    manifest = builders.csv()
    manifest["spec"]["relatedImages"] = [{"name": "db", "image": "example.com/db:1"}]
    [deployment] = manifest["spec"]["install"]["spec"]["deployments"]
    deployment["spec"]["template"]["spec"]["containers"][0] |= fields
    found = verdict(validate(builders.write_bundle(tmp_path, manifest)).findings)
    assert ("warning related-image-missing" in found) == is_missed
