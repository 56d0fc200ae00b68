"""Records what a release promises and stores: `python -m tests.compatibility.record PYTHON NAME`.

PYTHON is that of an environment in which the release is installed. It needs kubectl on PATH.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.builders import write_package
from tests.compatibility import documents
from tests.olm import releases

HERE = Path(__file__).parent
KINDS = (
    "namespaces,crds,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,"
    "deployments,networkpolicies,olm,olmconfigs,operatorconditions,operators"
)


def kubectl(box, *arguments, **options):
    command = ["kubectl", "--kubeconfig", box["kubeconfig"], *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def objects(box, kinds):
    """In the order of their last change, less those that Kubernetes makes by itself."""
    listed = kubectl(box, "get", kinds, "-A", "-o", "json", "--show-managed-fields")
    made = [obj for obj in json.loads(listed)["items"] if not _is_built_in(obj["metadata"])]
    return sorted(made, key=lambda obj: int(obj["metadata"]["resourceVersion"]))


def _is_built_in(metadata):
    names = ("default", "kube-root-ca.crt", "kube-system", "kube-public", "kube-node-lease")
    marks = metadata.get("labels") or {}
    is_servers = metadata.get("namespace") == "kube-system" and "olmkit" not in metadata["name"]
    return metadata["name"] in names or "kubernetes.io/bootstrapping" in marks or is_servers


def write_lines(path, items):
    path.write_text("".join(json.dumps(item, separators=(",", ":")) + "\n" for item in items))


def record_operators(cli, into):
    """A bundle that runs, with a resource; a plan that waits; and a test that was kept."""
    for name in ("widget", "gadget", "gizmo"):
        write_package(cli.folder / name, "1.0.0", "1.1.0")
    box = cli("sandbox up --name kept")
    try:
        where = "--kubeconfig", box["kubeconfig"]
        state = Path(box["kubeconfig"]).with_name("sandbox.json").read_text()
        (into / "sandbox.json").write_text(state.replace(str(cli.folder), "") + "\n")
        assert cli("run bundle widget/1.0.0 -n shop --install-mode OwnNamespace", *where)["passed"]
        resource = {"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"size": 3}}
        text = json.dumps(resource | {"metadata": {"name": "mine", "namespace": "shop"}})
        kubectl(box, "create", "-f", "-", input=text.encode())
        documents.add_catalog(cli, "gadget", box["kubeconfig"])
        assert cli("install gadget --version 1.0.0 -n shop", *where)["passed"]
        kubectl(box, "-n", "shop", "wait", "sub/gadget", "--for=condition=InstallPlanPending")
        assert cli("test gizmo --keep --skip upgrade -n trial", *where)["passed"]
        write_lines(into / "operators.jsonl", objects(box, f"{KINDS},widgets"))
        kubectl(box, "-n", "trial", "delete", "operatorgroups", "--all")
        kubectl(box, "-n", "trial", "wait", "csv", "--all", "--for=jsonpath={.status.phase}=Failed")
        report = cli("doctor --dump dump", *where)
        shutil.copytree(cli.folder / "dump", into / "dump")
        return {
            "findings": [[it["id"], it["object"]] for it in report["findings"]],
            "operators": [it["object"] for it in report["operators"]],
        }
    finally:
        cli("sandbox down --name kept")


def record_olm(cli, into):
    box = cli("sandbox up --bare")
    try:
        manifests = releases.write(cli.folder / "olm", releases.OLD)
        flags = "--no-wait --no-default-catalog --image-mirror images.test=mirror.example.com"
        cli(f"olm install {flags} --manifests", manifests, "--kubeconfig", box["kubeconfig"])
        kinds = KINDS.replace(",olm,", ",clusterserviceversions,operatorgroups,")
        write_lines(into / "olm.jsonl", objects(box, kinds))
    finally:
        cli("sandbox down")


def main(python, name):
    into = HERE / "releases" / name
    into.mkdir(parents=True)

    def run(function, *arguments):
        with tempfile.TemporaryDirectory() as folder:
            return function(documents.Cli([python, "-m", "olmkit"], Path(folder)), *arguments)

    promises = json.loads(subprocess.check_output([python, "-I", HERE / "interface.py"]))
    promises["documents"] = {it.__name__: run(documents.keys_of, it) for it in documents.SCENARIOS}
    promises["dump"] = run(record_operators, into)
    run(record_olm, into)
    (into / "promises.json").write_text(json.dumps(promises, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
