"""The decisions behind `--run`."""

import base64

import pytest

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.testing.local import environment
from olmkit.testing.local.container import main_container
from olmkit.testing.running import output
from olmkit.testing.running.audit import missing_rules
from tests.builders import csv

SOURCES = {
    ("ConfigMap", "settings"): {"data": {"level": "debug"}},
    ("Secret", "login"): {"data": {"password": "czNjcmV0", "blob": "AAE="}},
}


@pytest.mark.parametrize(
    ("item", "value"),
    [
        ({}, ""),
        ({"value": "$(S_level) $$(S_level) $(LATER)"}, "debug $(S_level) $(LATER)"),
        ({"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}, "shop"),
        ({"valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['olm.x']"}}}, "a,b"),
        ({"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}, "127.0.0.1"),
        ({"valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}, "s3cret"),
        ({"valueFrom": {"secretKeyRef": {"name": "login", "key": "blob"}}}, None),
        ({"valueFrom": {"configMapKeyRef": {"name": "absent", "key": "level"}}}, None),
        ({"valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "0"}}}, "1"),
        ({"valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1m"}}}, "250"),
        ({"valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}, str(1 << 30)),
        ({"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}, "0"),
    ],
)
def test_a_variable_gets_the_value_that_a_kubelet_would_give_it(item, value):
    container = {
        "name": "manager",
        "envFrom": [{"prefix": "S_", "configMapRef": {"name": "settings"}}],
        "env": [{"name": "X", **item}, {"name": "LATER", "value": "x"}],
        "resources": {"limits": {"cpu": "250m", "memory": "1Gi"}},
    }
    metadata = {"namespace": "shop", "annotations": {"olm.x": "a,b"}}
    pod = {"metadata": metadata, "spec": {"containers": [container]}}
    assert environment.declared(pod, container, SOURCES).get("X") == value


def test_the_container_wins_except_where_programs_are_found():
    merged = environment.merge({"PATH": "/local", "A": "1"}, {"PATH": "/image", "A": "2"})
    assert merged == {"PATH": "/local", "A": "2"}


@pytest.mark.parametrize(
    ("name", "value", "given"),
    [
        ("PATH", "/opt/auth:/usr/bin", "/opt/auth:/usr/bin"),
        ("LC_ALL", "C.UTF-8", "C.UTF-8"),
        ("VIRTUAL_ENV", "/src/.venv", "/src/.venv"),
        ("no_proxy", "localhost,.example.com", "localhost,.example.com"),
        ("HTTPS_PROXY", "http://ada:p@ss/word@proxy:3128", "http://proxy:3128"),
        ("https_proxy", "ada:lovelace@proxy:3128", "proxy:3128"),
        ("GOPROXY", "https://a.test,https://t0ken@b.test", "https://a.test,https://b.test"),
        ("MAVEN_OPTS", "-Xmx1g", "-Xmx1g"),
        ("MAVEN_OPTS", "-Xmx1g -Dhttps.proxyPassword=lovelace", None),
        ("AWS_SECRET_ACCESS_KEY", "x", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/key.json", None),
        ("CARGO_REGISTRY_TOKEN", "x", None),
        ("SSH_AUTH_SOCK", "/agent", None),
        ("XDG_CONFIG_HOME", "/home/ada/.config", None),
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1", None),
    ],
)
def test_only_what_builds_and_starts_the_command_is_inherited(name, value, given):
    assert environment.allowed({name: value}).get(name) == given


def test_toolchains_keep_their_folders_under_the_users_home(tmp_path, monkeypatch):
    real, settings = tmp_path / "ada", tmp_path / "go-env"
    for folder in (".cargo", ".rustup", ".pyenv", ".local", ".aws"):
        (real / folder).mkdir(parents=True)
    settings.write_text("GOCACHE=/fast/disk\n")
    monkeypatch.setenv("HOME", str(real))
    chosen = {"RUSTUP_HOME": "/opt/rustup", "GOENV": str(settings)}
    moved = environment.move_home(chosen, tmp_path / "home")
    assert not list((tmp_path / "home").iterdir())
    assert "GOCACHE" not in moved
    assert moved.items() >= chosen.items() | {
        ("HOME", str(tmp_path / "home")),
        ("GOPATH", str(real / "go")),
        ("CARGO_HOME", str(real / ".cargo")),
        ("PYENV_ROOT", str(real / ".pyenv")),
        ("PYTHONUSERBASE", str(real / ".local")),
    }


def test_env_passes_a_variable_or_a_value():
    flags = ["A", "B=x=y", "C="]
    assert environment.passed(flags, {"A": "1", "D": "2"}) == {"A": "1", "B": "x=y", "C": ""}


@pytest.mark.parametrize("flags", ["UNSET", "=value", "KUBECONFIG=/admin", "A=1 A=2"])
def test_a_bad_env_is_refused(flags):
    with pytest.raises(InputError, match="--env"):
        environment.passed(flags.split(), {})


def test_a_secret_is_masked_however_it_is_printed():
    secrets = output.spellings(['op"en sesame', "first line\nsecond line", "4711", "true"])
    printed = ['op"en sesame', r"op\"en sesame", "op%22en%20sesame", "second line", "4711"]
    printed += [base64.b64encode(b'op"en sesame').decode()]
    finding = Finding("operator-crashed", "error", "", evidence=[*printed, "true 147110"])
    assert output.masked(finding, secrets).evidence == ("[redacted]",) * 6 + ("true 147110",)


@pytest.mark.parametrize("names", [["sidecar", "manager"], ["kube-rbac-proxy", "operator"]])
def test_the_process_stands_for_the_operator_and_not_its_sidecar(names):
    pod = {"spec": {"containers": [{"name": name} for name in names]}}
    assert main_container(pod)["name"] == names[1]


def denial(verb, decision="forbid", message="", **subject):
    return {
        "verb": verb,
        "requestURI": "/metrics?x=1",
        "objectRef": subject or None,
        "annotations": {"authorization.k8s.io/decision": decision},
        "responseStatus": {"code": 403, "message": message},
    }


ESCALATION = (
    "is attempting to grant RBAC permissions not currently held:\n"
    '{APIGroups:["apps"], Resources:["deployments"], Verbs:["get" "list"]}'
)


@pytest.mark.parametrize(
    ("requests", "section", "rule"),
    [
        (
            [denial(verb, resource="pods", namespace="shop") for verb in ("watch", "list", "list")],
            "permissions",
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
        ),
        (
            [
                denial(
                    "update", resource="jobs", subresource="status", apiGroup="batch", namespace="x"
                )
            ],
            "clusterPermissions",
            {"apiGroups": ["batch"], "resources": ["jobs/status"], "verbs": ["update"]},
        ),
        (
            [denial("get", resource="namespaces", namespace="shop")],
            "clusterPermissions",
            {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]},
        ),
        (
            [denial("get")],
            "clusterPermissions",
            {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
        ),
        (
            [denial("create", "allow", ESCALATION, resource="roles", namespace="shop")],
            "permissions",
            {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "list"]},
        ),
    ],
)
def test_forbidden_requests_become_a_rule_to_paste(requests, section, rule):
    (document,) = yamlio.parse(yamlio.dump(csv()), file="csv.yaml")
    (finding,) = missing_rules(requests, document, "widget-operator", {"shop"})
    heading, _, written = finding.remedy.partition("\n")
    assert heading.endswith(f"CSV's {section}:")
    assert yamlio.parse(written, file="remedy")[0].value == [rule]


def test_a_refusal_that_no_rule_would_cure_is_a_warning():
    (document,) = yamlio.parse(yamlio.dump(csv()), file="csv.yaml")
    request = denial("create", "allow", 'pods "a" is forbidden: exceeded quota', resource="pods")
    (finding,) = missing_rules([request], document, "widget-operator", {"shop"})
    assert finding.severity == "warning"
    assert "exceeded quota" in finding.evidence[0]
