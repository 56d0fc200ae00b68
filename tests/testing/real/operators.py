"""Small operators, sound and broken, with how each ends on upstream OLM and in `olmkit test`.

The ends were seen with OLM v0.46.0 on Kubernetes 1.34, containerd and runc. Each operator becomes
ready, or marks its example so, only once the thing that it is named for has worked.
"""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests import builders, images

SERVE = "exec httpd -f -p 8081 -h /www"
SOUND = "installed"
RECONCILED = "installed, example reconciled"


@dataclass
class Operator:
    end: str
    """What `test_ends.observe` sees."""
    fault: tuple[str, str, str] | None = None
    """The step that fails, the id of its finding, and words that give the cause.

    A fault that takes some seconds is met by the step that is under way, so `|` parts the choices.
    """
    shell: str = SERVE
    python: str = ""
    """In place of `shell`, a script with the names of `toolkit`. The operator then owns a CRD."""
    image: str = "shell:1"
    container: dict = field(default_factory=dict)
    pod: dict = field(default_factory=dict)
    beside: dict = field(default_factory=dict)
    """A second container. It is an init container if it is named `init` or `sidecar`."""
    webhook: str = ""
    objects: list = field(default_factory=list)
    in_ci: bool = False


def unready(cause):
    return "install", "operator-pod-unready", cause


def shell(name, script, **fields):
    return {"name": name, "command": ["sh", "-c", script], **fields}


def probe(port=8081, **fields):
    return {"httpGet": {"port": port, "path": "/"}, "periodSeconds": 1, **fields}


def mounted(**sources):
    """The arguments that mount each volume at /NAME."""
    volumes = [{"name": name, **source} for name, source in sources.items()]
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in sources]
    return {"pod": {"volumes": volumes}, "container": {"volumeMounts": mounts}}


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


SHARED_FOLDER = mounted(work={"emptyDir": {}})
READ_ONLY = {"securityContext": {"readOnlyRootFilesystem": True}}
# A static busybox can look up a name only with nslookup.
CALL_OWN_SERVICE = """
httpd -p 8082 -h /www
name=self.$(cat /var/run/secrets/kubernetes.io/serviceaccount/namespace).svc.cluster.local
until address=$(nslookup -type=a $name | sed -n 's/^Address: //p' | grep .) &&
    timeout 3 wget -O- http://$address; do sleep 1; done
"""
CLAIM = """
asked = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
reconcile(lambda: create("api/v1", "persistentvolumeclaims", "data", spec=asked)
    and job_succeeded("write", "echo kept >/data/file", volumes=volumes)
    and job_succeeded("read", "grep kept /data/file", volumes=volumes))
"""

OPERATORS = {
    # Sound
    "plain": Operator(SOUND),
    "slow-start": Operator(SOUND, shell=f"sleep 14; {SERVE}"),
    "root": Operator(
        SOUND,
        shell=f"mkdir /data && {SERVE}",
        image="root:1",
        pod={"securityContext": {"runAsNonRoot": False}},
    ),
    "read-only-root": Operator(
        SOUND,
        shell=f"! touch /tmp/file && touch /work/file && {SERVE}",
        pod=SHARED_FOLDER["pod"],
        container=SHARED_FOLDER["container"] | READ_ONLY,
    ),
    "init-container": Operator(
        SOUND,
        shell=f"cat /work/file && {SERVE}",
        beside=shell("init", "touch /work/file", **SHARED_FOLDER["container"]),
        **SHARED_FOLDER,
    ),
    "sidecar": Operator(
        SOUND,
        shell=f"wget -q -O- http://127.0.0.1:8082 && {SERVE}",
        beside=shell(
            "sidecar",
            "httpd -f -p 8082 -h /www",
            restartPolicy="Always",
            startupProbe=probe(8082, failureThreshold=60),
        ),
    ),
    "volumes": Operator(
        SOUND,
        shell=f"cat /settings/colour /login/word /about/labels && {SERVE}",
        objects=[
            core("ConfigMap", "settings", data={"colour": "blue"}),
            core("Secret", "login", stringData={"word": "open"}),
        ],
        **mounted(
            settings={"configMap": {"name": "settings"}},
            login={"secret": {"secretName": "login"}},
            about={
                "downwardAPI": {
                    "items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]
                }
            },
        ),
    ),
    "exec-probe": Operator(
        SOUND,
        shell="touch /tmp/ready; sleep inf",
        container={
            "readinessProbe": {
                "exec": {"command": ["cat", "/tmp/ready"]},
                "periodSeconds": 1,
                "timeoutSeconds": 9,
            }
        },
    ),
    "dns": Operator(
        SOUND,
        shell=CALL_OWN_SERVICE + SERVE,
        objects=[
            core(
                "Service",
                "self",
                spec={
                    "selector": {"app": "dns-operator"},
                    "publishNotReadyAddresses": True,
                    "ports": [{"port": 80, "targetPort": 8082}],
                },
            )
        ],
    ),
    "job": Operator(RECONCILED, python="reconcile(lambda: job_succeeded('work', 'true'))"),
    "claim": Operator(RECONCILED, python=CLAIM),
    "defaulting-webhook": Operator(
        RECONCILED,
        python="webhook(default={'size': 1}); reconcile()",
        webhook="MutatingAdmissionWebhook",
    ),
    # Broken
    "wrong-command": Operator(
        "not installed, manager: StartError",
        unready("/usr/bin/manager"),
        container={"command": ["/usr/bin/manager"]},
        in_ci=True,
    ),
    "not-executable": Operator(
        "not installed, manager: StartError",
        unready("/etc/passwd"),
        container={"command": ["/etc/passwd"]},
    ),
    "probe-on-wrong-port": Operator(
        "not installed, manager: unready",
        unready("9091"),
        container={"readinessProbe": probe(9091)},
    ),
    "probe-on-wrong-path": Operator(
        "not installed, manager: unready",
        unready("404"),
        container={"readinessProbe": probe() | {"httpGet": {"port": 8081, "path": "/readyz"}}},
    ),
    "liveness-on-wrong-port": Operator(
        "installed, manager: exit 137",
        ("install|run", "operator-unhealthy", "9091"),
        container={"livenessProbe": probe(9091, failureThreshold=12)},
    ),
    "root-under-non-root": Operator(
        "not installed, manager: CreateContainerConfigError",
        unready("runAsNonRoot"),
        image="root:1",
        in_ci=True,
    ),
    "named-user": Operator(
        "not installed, manager: CreateContainerConfigError",
        unready("non-numeric user"),
        image="named:1",
    ),
    "never-pushed": Operator(
        "not installed, manager: ErrImagePull",
        unready("no such image"),
        image="shell:2",
        in_ci=True,
    ),
    "wrong-architecture": Operator(
        "not installed, manager: ErrImagePull",
        ("install", "image-architecture", "linux/s390x"),
        image="s390x:1",
        in_ci=True,
    ),
    "wrong-program": Operator(
        "not installed, manager: exit 1",
        ("install", "image-architecture", "linux/s390x"),
        container={"command": ["/s390x"]},
    ),
    "crash-at-start": Operator(
        "not installed, manager: exit 2", unready("no such flag"), shell="echo no such flag; exit 2"
    ),
    "crash-later": Operator(
        "installed, manager: exit 3",
        ("install|run", "operator-pod-unready|operator-crashed", "cache never synced"),
        shell="httpd -p 8081 -h /www; sleep 6; echo cache never synced; exit 3",
    ),
    "failing-init": Operator(
        "not installed, init: exit 4, manager: PodInitializing",
        unready("migration failed"),
        beside=shell("init", "echo migration failed; exit 4"),
    ),
    "failing-neighbour": Operator(
        "not installed, proxy: exit 5",
        unready("no upstream"),
        beside=shell("proxy", "echo no upstream; exit 5", readinessProbe=probe(8082)),
    ),
    "write-to-read-only-root": Operator(
        "not installed, manager: exit 1",
        unready("Read-only file system"),
        shell=f"touch /tmp/file && {SERVE}",
        container=READ_ONLY,
    ),
    "write-to-folder-of-root": Operator(
        "not installed, manager: exit 1",
        unready("Permission denied"),
        shell=f"mkdir /data && {SERVE}",
    ),
    "missing-secret": Operator(
        "not installed, manager: ContainerCreating",
        unready("absent"),
        **mounted(login={"secret": {"secretName": "absent"}}),
    ),
    "missing-key": Operator(
        "not installed, manager: CreateContainerConfigError",
        unready("shade"),
        container={
            "env": [
                {
                    "name": "SHADE",
                    "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "shade"}},
                }
            ]
        },
        objects=[core("ConfigMap", "settings", data={"colour": "blue"})],
    ),
    "forbidden-at-start": Operator(
        "not installed, manager: exit 1, example accepted",
        ("install", "operator-forbidden", "secrets"),
        python="assert api('GET', '/api/v1/namespaces/{ns}/secrets'); reconcile()",
    ),
    "forbidden-later": Operator(
        "installed, example accepted",
        ("run", "operator-forbidden", "secrets"),
        python="reconcile(lambda: create('api/v1', 'secrets', 'login'))",
    ),
    "webhook-refuses": Operator(
        "installed, example refused",
        ("examples", "example-rejected", "size is required"),
        python="webhook(refusal='size is required'); reconcile()",
        webhook="ValidatingAdmissionWebhook",
    ),
    "webhook-on-wrong-port": Operator(
        "installed, example unanswered",
        unready("9443"),
        python="webhook(8443); reconcile()",
        webhook="ValidatingAdmissionWebhook",
    ),
}

RULES = [
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get"]},
    {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["create"]},
]


def manifests(name, registry):
    """The operator's CSV, followed by the other objects of its bundle."""
    operator, group = OPERATORS[name], f"{name}.example.com"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    if operator.webhook.startswith("Mutating"):
        schema["required"] = ["spec"]
    crds = [builders.crd(group=group, schema=schema)] if operator.python else []
    image = f"{registry}/table/{'python:1' if operator.python else operator.image}"
    csv = builders.csv(name, owns=crds, modes=["OwnNamespace"])
    install = csv["spec"]["install"]["spec"]
    container = shell(
        "manager", operator.shell, image=image, readinessProbe=probe(timeoutSeconds=9)
    )
    if operator.python:
        container["command"] = [PYTHON, "-S", "-c", f"from toolkit import *\n{operator.python}"]
        container["env"] = [{"name": "GROUP", "value": group}, {"name": "IMAGE", "value": image}]
        own = {"apiGroups": [group], "resources": ["widgets"], "verbs": ["list", "watch", "patch"]}
        install["permissions"][0]["rules"] = [own, *RULES]
    pod = install["deployments"][0]["spec"]["template"]["spec"]
    pod |= {
        "securityContext": {"runAsNonRoot": True},
        "containers": [container | operator.container],
    }
    pod |= operator.pod
    if beside := operator.beside:
        key = "initContainers" if beside["name"] in ("init", "sidecar") else "containers"
        pod.setdefault(key, []).append(beside | {"image": image})
    if operator.webhook:
        rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": ["widgets"]}
        hook = {
            "type": operator.webhook,
            "generateName": f"widgets.{group}",
            "deploymentName": f"{name}-operator",
            "containerPort": 443,
            "targetPort": 9443,
            "webhookPath": "/",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "rules": [rule | {"operations": ["CREATE"]}],
        }
        csv["spec"]["webhookdefinitions"] = [hook]
    return [csv, *crds, *operator.objects]


PYTHON = str(Path(sys.executable).resolve())
_LIST_FILES = """
import sys, encodings.idna, traceback, toolkit
modules = [it for it in sys.modules.values() if it is not toolkit]
names = {getattr(it, key, None) for it in modules for key in ("__file__", "__cached__")}
print(toolkit.json.dumps([*filter(None, names), toolkit.os.__file__]))
"""


def python_files():
    """As much of this machine's Python as the toolkit needs."""
    here = Path(__file__).parent
    listed = subprocess.check_output([PYTHON, "-S", "-B", "-c", _LIST_FILES], cwd=here)
    paths = {Path(PYTHON), *map(Path, json.loads(listed))}
    programs = [PYTHON, *(path for path in paths if path.suffix == ".so")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout.split()
    paths |= {Path(word) for word in linked if word.startswith("/")}
    found = {str(path): path.read_bytes() for path in paths if path.is_file()}
    return found | {"/toolkit.py": (here / "toolkit.py").read_bytes()}


def push_images(registry, *, with_python=True):
    files = {"/www/index.html": "ok", "/s390x": images.S390X_PROGRAM}
    for name, user in {"shell": "65532", "root": "", "named": "nobody"}.items():
        images.build(files, user=user).push(registry, f"table/{name}:1")
    foreign = images.build(files, architecture="s390x")
    images.push_index(registry, "table/s390x:1", {"linux/s390x": foreign})
    if with_python:
        images.build(python_files(), user="65532").push(registry, "table/python:1")
