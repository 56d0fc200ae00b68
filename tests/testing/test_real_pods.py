"""The verdict on an operator whose pods start: the example's controller, and variants of it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import olmkit
from olmkit import yamlio
from tests.builders import crd, csv, write_bundle, write_yaml
from tests.sandbox.helpers import real_pods
from tests.support import EXAMPLE

GREETER = "registry.example.com/greeter"
GREET = "    message = PHRASES"
OPERAND = """
    container = {"name": "main", "image": "registry.example.com/greeter", %s}
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}
    kopf.adopt(pod, strict=True)
    await apply(memo.login, f"/api/v1/namespaces/{namespace}/pods/{name}", pod)
"""


def busybox_bundle(folder, script, *manifests, **container):
    operator = csv("talker", owns=[owned := crd("Talk", "talker.test")], image="busybox")
    [deployment] = operator["spec"]["install"]["spec"]["deployments"]
    [manager] = deployment["spec"]["template"]["spec"]["containers"]
    manager |= {"command": ["sh", "-c", script], **container}
    return write_bundle(folder, operator, owned, *manifests)


@pytest.mark.slow
def test_a_crash_on_a_named_cluster_is_quoted_without_its_secret(real_box, tmp_path):
    secret = {"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "words"}}
    secret["stringData"] = {"WORD": "open-sesame"}
    script, source = 'echo "I say $WORD"; exit 3', {"secretRef": {"name": "words"}}
    bundle = busybox_bundle(tmp_path, script, secret, envFrom=[source])
    [result] = olmkit.test(bundle, kubeconfig=real_box.kubeconfig).results
    [finding] = result.step("install").findings
    assert (result.pods, result.passed, finding.id) == ("real", False, "operator-pod-unready")
    assert finding.message.endswith("container manager exited with status 3")
    assert finding.evidence == ("I say [redacted]",)


@pytest.mark.slow
def test_in_pytest_a_crash_during_a_test_fails_it(pytester):
    image = real_pods(pytester.path)["images"]["busybox"]
    script = "while ! nc -l -p 7000; do :; done; echo farewell; exit 4"
    busybox_bundle(pytester.path / "bundle", script)
    pytester.makeini(f"[pytest]\nolmkit_pods = real\nolmkit_image = busybox={Path(image).name}")
    pytester.makepyfile("""
        def test_it(olmkit_cluster, olmkit_namespace):
            assert not olmkit_cluster.simulated
            olmkit_namespace.install("bundle")
            metadata, port = {"name": "talker"}, {"port": 7000}
            spec = {"selector": {"app": "talker-operator"}, "ports": [port]}
            service = olmkit_namespace.apply(
                {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
            )
            call = f"while sleep 1; do nc {service['spec']['clusterIP']} 7000; done"
            spec = {"containers": [dict(name="a", image="busybox", command=["sh", "-c", call])]}
            olmkit_namespace.apply(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            )
            olmkit_namespace.wait("ConfigMap/never")
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*error operator-crashed*", "*| farewell"])


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("greeter")
    real_pods(folder)
    subprocess.run([sys.executable, EXAMPLE / "build_image.py", folder / "image"], check=True)
    return folder / "image"


def variant(folder, code=(), manifest=()):
    """The example, with these replacements in the newer version's controller and CSV."""
    package = shutil.copytree(EXAMPLE, folder / "greeter")
    path = package / "0.2.0/manifests/greeter.clusterserviceversion.yaml"
    texts = [(EXAMPLE / "controller.py").read_text(), path.read_text()]
    for index, change in enumerate((code, manifest)):
        if change:
            assert change[0] in texts[index]
            texts[index] = texts[index].replace(*change)
    [document] = yamlio.parse(texts[1], file=str(path))
    [deployment] = document.value["spec"]["install"]["spec"]["deployments"]
    [manager] = deployment["spec"]["template"]["spec"]["containers"]
    manager["command"] = [str(Path(sys.executable).resolve()), "-uc", texts[0]]
    manager["workingDir"] = "/app"
    write_yaml(path, document.value)
    return package


def before_greeting(code):
    return GREET, f"{code}\n{GREET}"


MAY_RUN_PODS = "[configmaps]", "[configmaps, pods]"
LIVENESS = "livenessProbe: {tcpSocket: {port: 8081}, periodSeconds: 600}"
VARIANTS = {
    "a missing rule": ((), ("[create, patch]", "[patch]"), "run", "operator-forbidden", "create"),
    "a strict webhook": (('"nobody"', '"world"'), (), "examples", "example-rejected", "rude"),
    "a webhook elsewhere": (
        (),
        ("targetPort: 9443", "targetPort: 9444"),
        "install",
        "operator-pod-unready",
        "has a webhook on port 9444, but listens only on 9443",
    ),
    "a rare liveness probe": (
        (),
        ("readinessProbe:", f"{LIVENESS}\n{' ' * 20}readinessProbe:"),
        "install",
        "operator-unhealthy",
        "port 8081",
    ),
    "a crash on the example": (
        before_greeting("    os._exit(7)"),
        (),
        "run",
        "operator-crashed",
        "7",
    ),
    "a failing example": (
        before_greeting('    raise kopf.PermanentError("no words")'),
        (),
        "run",
        "example-not-reconciled",
        "no words",
    ),
    "an operand with a wrong command": (
        before_greeting(OPERAND % '"command": ["/absent"]'),
        MAY_RUN_PODS,
        "run",
        "operand-not-running",
        "/absent",
    ),
    "a crash on the older example": (
        (
            "@kopf.on.create",
            "@kopf.on.resume(*GREETINGS)\ndef resume(**_):\n    os._exit(7)\n@kopf.on.create",
        ),
        (),
        "upgrade",
        "operator-",
        "status 7",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_a_fault_fails_its_step_with_its_cause(name, image, tmp_path):
    code, manifest, step, id_, cause = VARIANTS[name]
    skip = ["uninstall"] if step == "upgrade" else ["upgrade", "uninstall"]
    package = variant(tmp_path, code, manifest)
    [result] = olmkit.test(package, pods="real", images={GREETER: image}, skip=skip).results
    assert [it.name for it in result.steps if it.status == "failed"] == [step], result.findings
    [error] = [it for it in result.step(step).findings if it.severity == "error"]
    assert error.id.startswith(id_)
    assert cause in "\n".join([error.message, *error.evidence])


@pytest.mark.slow
def test_a_slow_start_and_an_operand_that_needs_more_nodes_are_no_failure(image, tmp_path):
    operand = OPERAND % '"resources": {"requests": {"cpu": "5000"}}'
    package = variant(tmp_path, before_greeting(operand), MAY_RUN_PODS)
    path = package / "0.2.0/manifests/greeter.clusterserviceversion.yaml"
    path.write_text(path.read_text().replace("import os", "import os, time; time.sleep(15)"))
    images = {GREETER: image, "registry.example.com/typo": image}
    [result] = olmkit.test(package, pods="real", images=images, skip=["upgrade"]).results
    assert result.passed, result.findings
    assert [it.id for it in result.findings] == ["image-not-used", "operand-not-running"]
