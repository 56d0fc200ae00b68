import json
from functools import partial
from pathlib import Path

import pytest

from olmkit import yamlio
from olmkit.api import csv as csvs
from olmkit.bundle.generate.bundle import Settings, generate_bundle
from olmkit.bundle.generate.plan import write_generated
from olmkit.bundle.load import load_bundle
from olmkit.bundle.package import load_package
from olmkit.errors import InputError, OlmkitError
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import GONE, edited, manifest, verdict
from tests.support import olmkit, olmkit_json

RBAC = "rbac.authorization.k8s.io/v1"
RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
ACCOUNT = {"kind": "ServiceAccount", "name": "widget", "namespace": "shop"}
DEPLOYMENT = manifest("Deployment", "apps/v1", **builders.deployment("widget"))
ENV = "spec/template/spec/containers/0/env"
ROLE = manifest("ClusterRole", RBAC, "reader", rules=RULES)
SERVICE = manifest(
    "Service",
    name="hooks",
    spec={"selector": {"app": "widget"}, "ports": [{"port": 443, "targetPort": 9443}]},
)


def binding(kind="ClusterRoleBinding", role="reader", subjects=(ACCOUNT,)):
    return manifest(kind, RBAC, roleRef={"kind": "ClusterRole", "name": role}, subjects=[*subjects])


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate(*objects, ignore=(), **settings):
    documents = yamlio.parse(yamlio.dump_all(objects), file="input")
    settings = {"package": "widget", "version": "1.0.0"} | settings
    make = partial(generate_bundle, documents, Settings(**settings))
    generated = write_generated(Path("bundle"), make, ignore=ignore)
    return load_bundle(Path("bundle")), generated.findings


def kinds(bundle):
    return sorted(obj["kind"] for obj in bundle.objects if obj is not bundle.csv)


def test_plain_manifests_become_a_valid_bundle():
    sample = manifest("Widget", "example.com/v1")
    account = manifest("ServiceAccount", name="widget")
    settings = edited(manifest("ConfigMap"), {"metadata/namespace": "shop"})
    bundle, findings = generate(
        DEPLOYMENT, account, ROLE, binding(), builders.crd(), sample, settings
    )
    assert not findings
    assert verdict(validate("bundle").findings) == ["warning min-kube-version-missing"]
    assert sorted(path.name for path in Path("bundle/manifests").iterdir()) == [
        "example.com_widgets.yaml",
        "extra_v1_configmap.yaml",
        "widget.clusterserviceversion.yaml",
    ]
    granted = [{"serviceAccountName": "widget", "rules": RULES}]
    assert csvs.permissions(bundle.csv, "clusterPermissions") == granted
    assert json.loads(bundle.csv["metadata"]["annotations"]["alm-examples"]) == [sample]
    assert "COPY bundle/manifests /manifests/" in Path("bundle.Dockerfile").read_text()


def test_every_hand_written_field_of_the_base_stays():
    written = {
        "spec/relatedImages": [{"name": "operand", "image": "example.com/operand:1"}],
        "spec/customresourcedefinitions/owned/0/specDescriptors": [{"path": "size"}],
        "spec/future": {"unknown": True},
        "spec/replaces": "widget.v0.9.0",
        "spec/install": GONE,
    }
    base = edited(builders.csv(owns=[builders.crd()]), written)
    builders.write_yaml(Path("config/manifests/bases/widget.clusterserviceversion.yaml"), base)
    bundle, _ = generate(DEPLOYMENT, builders.crd(), package="")
    assert edited(bundle.csv, {"spec/install": GONE}) == base


def test_a_role_that_others_share_stays_for_them():
    other = {"kind": "Group", "name": "admins"}
    bundle, _ = generate(DEPLOYMENT, ROLE, binding("RoleBinding", subjects=[ACCOUNT, other]))
    assert csvs.permissions(bundle.csv, "permissions")[0]["rules"] == RULES
    assert kinds(bundle) == ["ClusterRole", "RoleBinding"]
    assert bundle.find("RoleBinding", "extra").value["subjects"] == [other]


def test_an_account_with_no_rules_is_still_created():
    bundle, _ = generate(DEPLOYMENT, manifest("ServiceAccount", name="widget"))
    assert csvs.permissions(bundle.csv, "permissions") == [
        {"serviceAccountName": "widget", "rules": []}
    ]


def test_extra_accounts_get_permissions_too():
    agent = binding(subjects=[ACCOUNT | {"name": "agent"}])
    bundle, _ = generate(DEPLOYMENT, ROLE, agent, extra_service_accounts=["agent"])
    assert csvs.permissions(bundle.csv, "clusterPermissions")[0]["serviceAccountName"] == "agent"
    assert kinds(bundle) == []


def test_webhooks_are_traced_through_their_service():
    client = {"service": {"name": "hooks", "namespace": "shop", "path": "/check"}}
    hook = {"name": "a.example.com", "clientConfig": client, "admissionReviewVersions": ["v1"]}
    hooks = manifest(
        "MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", webhooks=[hook]
    )
    conversion = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]},
    }
    crds = [edited(builders.crd(kind), {"spec/conversion": conversion}) for kind in ("B", "A")]
    bundle, _ = generate(DEPLOYMENT, SERVICE, hooks, *crds)
    shared = {
        "deploymentName": "widget",
        "containerPort": 443,
        "targetPort": 9443,
        "webhookPath": "/check",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    converted = {"conversionCRDs": ["as.example.com", "bs.example.com"]}
    assert csvs.webhooks(bundle.csv) == [
        {"type": "MutatingAdmissionWebhook", "generateName": "a.example.com", **shared},
        {"type": "ConversionWebhook", "generateName": "casbs.kb.io", **converted, **shared},
    ]


def test_variables_give_related_images_and_the_watched_namespaces():
    env = [
        {"name": "RELATED_IMAGE_A_B", "value": "example.com/a:1"},
        {"name": "WATCH_NAMESPACE", "value": ""},
    ]
    bundle, _ = generate(edited(DEPLOYMENT, {ENV: env}))
    assert bundle.csv["spec"]["relatedImages"] == [{"name": "a-b", "image": "example.com/a:1"}]
    [container] = csvs.containers(csvs.deployments(bundle.csv)[0])
    assert "olm.targetNamespaces" in container["env"][1]["valueFrom"]["fieldRef"]["fieldPath"]


@pytest.mark.parametrize(
    ("obj", "named"),
    [
        (manifest("Job", "batch/v1"), "Job"),
        (manifest("Namespace"), "Namespace"),
        ({"replicaCount": 1}, "no kind"),
        (
            manifest("ServiceAccount", name="widget", imagePullSecrets=[{"name": "a"}]),
            "imagePullSecrets",
        ),
        (binding(role="view"), "ClusterRole view"),
        (builders.csv(owns=[builders.crd()]), "widgets.example.com"),
    ],
)
def test_what_is_left_out_is_named(obj, named):
    _, findings = generate(DEPLOYMENT, obj)
    assert any(named in f.message and f.id == "left-out" and f.line for f in findings)


@pytest.mark.parametrize(
    ("obj", "complaint"),
    [
        (edited(DEPLOYMENT, {"spec/replicas": 2}), "another Deployment named widget"),
        (edited(DEPLOYMENT, {ENV: [{"name": "A", "value": 1}]}), "write it in quotes"),
        ({"kind": "ConfigMap"}, "no metadata.name"),
    ],
)
def test_input_that_cannot_be_used_names_its_line(obj, complaint):
    with pytest.raises(InputError, match=rf"input:\d+: .*{complaint}"):
        generate(DEPLOYMENT, obj)
    assert not Path("bundle").exists()


def test_no_name_leads_out_of_the_manifests_folder():
    generate(DEPLOYMENT, manifest("ClusterRole", RBAC, "../system:reader"))
    assert len(list(Path("bundle/manifests").glob("*system-reader*"))) == 1


@pytest.mark.parametrize("previous", ["0.9.0", "v0.9.0", "widget.v0.9.0", "widget", "widget/0.9.0"])
def test_replaces_comes_from_the_previous_release(previous):
    builders.write_package(Path("widget"), "0.8.0", "0.9.0", "1.0.0")
    assert generate(DEPLOYMENT, replaces=previous)[0].entry.replaces == "widget.v0.9.0"


def test_a_bundle_can_replace_the_one_that_it_overwrites_and_be_made_again():
    generate(DEPLOYMENT, version="0.9.0")
    for _ in range(2):
        assert generate(DEPLOYMENT, replaces="bundle")[0].entry.replaces == "widget.v0.9.0"


def refusal(*objects, **settings):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(OlmkitError) as caught:
        generate(*objects, **settings)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    return [f.id for f in caught.value.findings if f.severity == "error"]


def append(path, text):
    with Path(path).open("a") as file:
        file.write(text)


CONVERTED = {"strategy": "Webhook", "webhook": {"clientConfig": {"service": {"name": "gone"}}}}


@pytest.mark.parametrize(
    "obj",
    [
        manifest("ValidatingWebhookConfiguration", webhooks=[{"name": "a.b.c"}]),
        edited(builders.crd(), {"spec/conversion": CONVERTED}),
        binding(role="missing"),
        binding("RoleBinding", role="missing"),
    ],
)
def test_a_dropped_webhook_or_role_is_an_error_unless_accepted(obj):
    assert refusal(DEPLOYMENT, obj) == ["left-out"]
    assert not Path("bundle").exists()
    assert [f.ignored for f in generate(DEPLOYMENT, obj, ignore=["left-out"])[1]] == [True]


def test_roles_of_one_name_in_two_namespaces_both_count():
    objects = []
    for namespace in ("a", "b"):
        where, rules = {"metadata/namespace": namespace}, [RULES[0] | {"resources": [namespace]}]
        objects.append(edited(manifest("Role", RBAC, "reader", rules=rules), where))
        objects.append(edited(binding("RoleBinding"), where | {"roleRef/kind": "Role"}))
    [granted] = csvs.permissions(generate(DEPLOYMENT, *objects)[0].csv, "permissions")
    assert [rule["resources"] for rule in granted["rules"]] == [["a"], ["b"]]


def test_a_missing_separator_is_refused_with_its_line():
    joined = yamlio.dump(builders.crd()) + yamlio.dump(DEPLOYMENT)
    done = olmkit("bundle", "generate", "--package", "widget", input=joined, expect=2)
    line = yamlio.dump(builders.crd()).count("\n") + 1
    assert f"stdin:{line}: " in done.stderr
    assert "is a --- missing" in done.stderr
    assert not list(Path().iterdir())


def test_a_second_run_removes_its_own_files_and_keeps_all_that_is_hand_made():
    generate(DEPLOYMENT, manifest("ConfigMap"), channels=["stable"], default_channel="stable")
    append("bundle/metadata/annotations.yaml", "  # Why.\n  com.redhat.openshift.versions: v4.14\n")
    append("bundle.Dockerfile", "LABEL team=a\nCOPY LICENSE /licenses/\n")
    builders.write_yaml(
        Path("bundle/manifests/mine_v1_secret.yaml"), manifest("Secret", name="mine")
    )
    bundle, findings = generate(DEPLOYMENT)
    assert (bundle.channels, kinds(bundle)) == (("stable",), ["Secret"])
    assert [(f.id, f.severity) for f in findings] == [("file-not-generated", "warning")]
    generate(DEPLOYMENT, channels=["fast"])
    assert "# Why.\n" in Path("bundle/metadata/annotations.yaml").read_text()
    text = Path("bundle.Dockerfile").read_text()
    for line in ("openshift.versions=v4.14", "team=a", "LICENSE /licenses/", "channels.v1=fast"):
        assert text.count(f"{line}\n") == 1
    assert "stable" not in text


@pytest.mark.parametrize(
    "doubt",
    [
        lambda: append("bundle/manifests/extra_v1_configmap.yaml", "data: {by: hand}\n"),
        lambda: Path("bundle/.olmkit-generated.json").unlink(),
    ],
)
def test_a_leftover_that_may_hold_somebodys_work_is_neither_deleted_nor_shipped_unasked(doubt):
    generate(DEPLOYMENT, manifest("ConfigMap"))
    doubt()
    assert refusal(DEPLOYMENT) == ["file-not-generated"]
    generate(DEPLOYMENT, ignore=["file-not-generated"])
    assert kinds(generate(DEPLOYMENT)[0]) == ["ConfigMap"]
    assert refusal(DEPLOYMENT, manifest("ConfigMap", data={"a": "b"})) == ["file-not-generated"]


@pytest.mark.parametrize("edit", ["data: {by: hand}\n", "# Why.\n", "data: [\n"])
def test_an_edit_to_a_generated_manifest_is_not_undone_unasked(edit):
    generate(DEPLOYMENT, manifest("ConfigMap"))
    path = Path("bundle/manifests/extra_v1_configmap.yaml")
    append(path, edit)
    with pytest.raises(OlmkitError) as caught:
        generate(DEPLOYMENT, manifest("ConfigMap"))
    assert [(f.id, f.file) for f in caught.value.findings] == [("file-not-generated", str(path))]
    assert edit in path.read_text()
    generate(DEPLOYMENT, manifest("ConfigMap"), ignore=["file-not-generated"])
    assert edit not in path.read_text()


def test_an_edit_that_the_input_has_too_is_no_obstacle():
    generate(DEPLOYMENT, manifest("ConfigMap"))
    append("bundle/manifests/extra_v1_configmap.yaml", "data: {by: hand}\n")
    path = Path("bundle/manifests/widget.clusterserviceversion.yaml")
    base = edited(yamlio.load(path)[0].value, {"spec/description": "Edited."})
    builders.write_yaml(path, base)
    settings = manifest("ConfigMap", data={"by": "hand"}) | {
        "metadata": {"name": "extra", "namespace": "shop"}
    }
    bundle, findings = generate(base, DEPLOYMENT, settings, version="1.1.0")
    assert (bundle.csv["spec"]["description"], list(findings)) == ("Edited.", [])


def test_a_scorecard_that_left_the_input_leaves_the_bundle():
    generate(DEPLOYMENT, manifest("Configuration", "scorecard.operatorframework.io/v1alpha3"))
    assert "COPY bundle/tests/scorecard" in Path("bundle.Dockerfile").read_text()
    generate(DEPLOYMENT)
    assert not Path("bundle/tests").exists()
    for path in ("bundle.Dockerfile", "bundle/metadata/annotations.yaml"):
        assert "scorecard" not in Path(path).read_text()


def test_unreadable_annotations_are_not_overwritten():
    generate(DEPLOYMENT)
    append("bundle/metadata/annotations.yaml", "  mine: [\n")
    refusal(DEPLOYMENT)


def test_the_dockerfile_of_another_bundle_is_kept():
    generate(DEPLOYMENT)
    before = Path("bundle.Dockerfile").read_text()
    _, [finding] = generate(DEPLOYMENT, output_dir=Path("next"))
    assert (finding.id, Path("bundle.Dockerfile").read_text()) == ("dockerfile-kept", before)
    assert "COPY manifests /manifests/" in Path("next/bundle.Dockerfile").read_text()


@pytest.mark.parametrize(
    ("version", "epoch", "date"),
    [("0.9.0", "", "2020-01-01"), ("1.0.0", "", None), ("1.0.0", "86400", "1970-01-02T00:00:00Z")],
)
def test_the_date_of_another_release_is_not_shipped(monkeypatch, version, epoch, date):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", epoch)
    base = edited(
        builders.csv(version="0.9.0"), {"metadata/annotations": {"createdAt": "2020-01-01"}}
    )
    assert (
        generate(base, version=version)[0].csv["metadata"]["annotations"].get("createdAt") == date
    )


@pytest.mark.parametrize(
    ("shown", "run", "expected"),
    [
        ("a.io:5000/op:1", ["a.io:5000/proxy:1", "a.io:5000/op:2"], "a.io:5000/op:2"),
        ("a.io/old:1", ["a.io/op:2"], "a.io/op:2"),
        ("a.io/old:1", ["a.io/proxy:1", "a.io/op:2"], None),
        ("a.io/op:2", ["a.io/op:1", "a.io/op:2"], "a.io/op:2"),
    ],
)
def test_container_image_names_an_image_that_is_run(shown, run, expected):
    base = edited(
        builders.csv(version="0.9.0"), {"metadata/annotations": {"containerImage": shown}}
    )
    containers = [{"name": f"c{index}", "image": image} for index, image in enumerate(run)]
    bundle, _ = generate(base, edited(DEPLOYMENT, {"spec/template/spec/containers": containers}))
    assert bundle.csv["metadata"]["annotations"].get("containerImage") == expected


def test_stdin_and_a_folder_give_the_same_bytes():
    objects = [DEPLOYMENT, ROLE, binding(), builders.crd()]
    flags = ("bundle", "generate", "--package", "widget", "-v", "1.0.0")
    for index, obj in enumerate(reversed(objects)):
        builders.write_yaml(Path(f"deploy/{index}.yml"), obj)
    piped = olmkit(*flags, "--stdout", input=yamlio.dump_all(objects)).stdout
    assert not Path("bundle").exists()
    written = olmkit_json(*flags, "--input-dir", "deploy", "--manifests")["files"]
    assert piped == "".join(f"---\n{Path(name).read_text()}" for name in written)


def test_overwrite_false_leaves_the_metadata():
    generate(DEPLOYMENT, channels=["stable"])
    olmkit("bundle", "generate", "--metadata", "--overwrite=false", "--channels", "fast")
    assert load_bundle(Path("bundle")).channels == ("stable",)
    olmkit("bundle", "generate", "--metadata", "--overwrite", "--channels", "fast,b")
    assert load_bundle(Path("bundle")).channels == ("fast", "b")


def test_the_old_format_is_converted():
    for version, replaces in (("0.1.0", None), ("1.0.0", None), ("1.1.0", "1.0.0")):
        builders.write_yaml(
            Path(f"old/{version}/csv.yaml"), builders.csv("widget", version, replaces=replaces)
        )
    heads = {"stable": "widget.v1.0.0", "fast": "widget.v1.1.0"}
    channels = [{"name": name, "currentCSV": head} for name, head in heads.items()]
    package = {"packageName": "widget", "defaultChannel": "stable", "channels": channels}
    builders.write_yaml(Path("old/widget.package.yaml"), package)
    done = olmkit("bundle", "generate", "--input-dir", "old", "--output-dir", "new")
    assert "widget.v0.1.0 is in no channel" in done.stderr
    assert [r.channels for r in load_package(Path("new")).releases] == [
        ("stable", "fast"),
        ("fast",),
    ]
    assert validate("new").passed
    Path("new/1.0.0/manifests/csv.yaml").write_text("# mine\n")
    again = olmkit("bundle", "generate", "--input-dir", "old", "--output-dir", "new", expect=1)
    assert "file-not-generated" in again.stderr
    assert Path("new/1.0.0/manifests/csv.yaml").read_text() == "# mine\n"


def placed(obj, namespace="shop"):
    return edited(obj, {"metadata/namespace": namespace})


def with_variable(name, value):
    return placed(edited(DEPLOYMENT, {ENV: [{"name": name, "value": value}]}))


AT_HOME = placed(DEPLOYMENT)
AGENT = placed(manifest("ServiceAccount", name="agent"))
TO_AGENT = [ACCOUNT | {"name": "agent"}]


@pytest.mark.parametrize(
    ("objects", "named"),
    [
        ([AT_HOME, ROLE, placed(binding("RoleBinding"))], None),
        ([with_variable("WATCH_NAMESPACE", "shop")], None),
        ([DEPLOYMENT, placed(manifest("ConfigMap"))], None),
        ([AT_HOME, ROLE, placed(binding("RoleBinding"), "bank")], "bank"),
        ([DEPLOYMENT, ROLE, placed(binding("RoleBinding"), "bank")], "bank"),
        ([DEPLOYMENT, placed(manifest("ConfigMap"), "kube-public")], "kube-public"),
        ([AT_HOME, placed(manifest("Secret"), "bank")], "bank"),
        ([AT_HOME, placed(edited(DEPLOYMENT, {"metadata/name": "other"}), "bank")], "bank"),
        ([AT_HOME, ROLE, binding(subjects=[ACCOUNT | {"namespace": "bank"}])], "bank"),
        ([AT_HOME, AGENT, ROLE, binding(subjects=TO_AGENT)], "agent"),
        ([with_variable("WATCH_NAMESPACE", "bank")], "bank"),
        ([with_variable("URL", "https://hooks.shop.svc:443")], "hooks.shop.svc"),
    ],
)
def test_what_depends_on_a_namespace_is_reported(objects, named):
    _, findings = generate(*objects)
    assert verdict(findings) == (["warning namespace-changed"] if named else [])
    assert all(named in finding.message for finding in findings)


def test_a_role_binding_follows_its_account():
    bundle, findings = generate(AT_HOME, AGENT, ROLE, binding("RoleBinding", subjects=TO_AGENT))
    subjects = bundle.find("RoleBinding", "extra").value["subjects"]
    assert (subjects, findings) == ([{"kind": "ServiceAccount", "name": "agent"}], [])


def hooks(version="v1"):
    hook = {"name": "a.example.com", "clientConfig": {"service": {"name": "hooks"}}}
    api_version = f"admissionregistration.k8s.io/{version}"
    return manifest("ValidatingWebhookConfiguration", api_version, webhooks=[hook])


@pytest.mark.parametrize(
    ("path", "others", "severity"),
    [
        (csvs.CERTIFICATE_MOUNTS["webhook-cert"], [SERVICE, hooks()], "info"),
        (csvs.CERTIFICATE_MOUNTS["webhook-cert"], [], "warning"),
        ("/etc/tls", [SERVICE, hooks()], "warning"),
        (None, [SERVICE, hooks()], "warning"),
    ],
)
def test_only_a_certificate_that_olm_replaces_is_not_needed(path, others, severity):
    mounted = {
        "spec/template/spec/volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
        "spec/template/spec/containers/0/volumeMounts": [{"name": "tls", "mountPath": path}],
    }
    certificate = manifest("Certificate", "cert-manager.io/v1", spec={"secretName": "tls"})
    _, findings = generate(edited(DEPLOYMENT, mounted if path else {}), certificate, *others)
    assert verdict(findings) == [f"{severity} left-out"]


def test_the_webhooks_certificate_is_not_missed_once_its_volume_is_patched_out():
    spec = {"secretName": "tls", "dnsNames": ["hooks.shop.svc"]}
    certificate = manifest("Certificate", "cert-manager.io/v1", spec=spec)
    assert verdict(generate(DEPLOYMENT, SERVICE, hooks(), certificate)[1]) == ["info left-out"]


def test_an_old_webhook_keeps_its_defaults():
    bundle, _ = generate(DEPLOYMENT, SERVICE, hooks("v1beta1"))
    assert csvs.webhooks(bundle.csv)[0]["failurePolicy"] == "Ignore"


def test_a_namespace_that_allows_privileged_pods_is_missed():
    labels = {"metadata/labels": {"pod-security.kubernetes.io/enforce": "privileged"}}
    _, findings = generate(DEPLOYMENT, edited(manifest("Namespace"), labels))
    assert verdict(findings) == ["warning left-out"]


def test_an_exported_service_loses_the_address_that_its_cluster_chose():
    exported = edited(SERVICE, {"metadata/uid": "a", "spec/clusterIP": "10.0.0.9"})
    bundle, _ = generate(DEPLOYMENT, exported)
    assert bundle.find("Service", "hooks").value == SERVICE
