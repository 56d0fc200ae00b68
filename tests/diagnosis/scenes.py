"""Healthy clusters as upstream OLM leaves them, for tests to break one thing in."""

import base64
import copy
import json
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from olmkit.api import kinds as olm
from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.dump import read_dump
from olmkit.kube import kinds
from olmkit.objects import name_of, namespace_of, timestamp
from tests import builders

NOW = datetime(2021, 3, 4, 12, tzinfo=UTC)


def ago(seconds):
    return timestamp(NOW - timedelta(seconds=seconds))


def condition(type_, holds=True, reason="", message="", age=300):
    said = {"reason": reason, "message": message, "lastTransitionTime": ago(age)}
    return {"type": type_, "status": str(holds), **said}


def certificate(ends):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name([])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, ends - timedelta(days=9), ends
    )
    return base64.b64encode(
        builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    ).decode()


class Scene:
    def __init__(self, folder, home="olm", catalogs="olm"):
        self.folder, self.home, self.objects, self.namespaces = folder, home, [], set()
        self.add(kinds.NODE, "node", status={"conditions": [condition("Ready", age=0)]})
        for name in {"kube-system", home, catalogs}:
            self.add(kinds.NAMESPACE, name)
        self.add(kinds.SERVICE_ACCOUNT, "default", home)
        self.auth_reader = self.add(
            kinds.ROLE, "extension-apiserver-authentication-reader", "kube-system"
        )
        self.add(kinds.ROLE, "packageserver", home)
        for kind in olm.CUSTOM_KINDS:
            self.add(kinds.CRD, kind.resource)
        self.config = self.add(olm.OLM_CONFIG, "cluster")
        self.add(olm.OPERATOR_GROUP, "olm-operators", home, spec={"targetNamespaces": [home]})
        for name in ("olm-operator", "catalog-operator", "packageserver"):
            self.workload(name, home, args=["--namespace", catalogs])
        self.package_server = self.add(
            olm.CSV, "packageserver", home, status={"phase": "Succeeded"}
        )
        self.package_api = self.add(
            kinds.API_SERVICE,
            "v1.packages.operators.coreos.com",
            status={"conditions": [condition("Available")]},
        )
        self.global_catalog, self.global_pod = self.catalog("community", catalogs)

    def add(self, kind, name, namespace=None, *, age=300, labels=None, **fields):
        metadata = {
            "creationTimestamp": ago(age),
            "uid": f"uid-{len(self.objects)}",
            "labels": labels or {},
        }
        self.objects.append(kind.new(name, namespace, metadata=metadata, **fields))
        if kind == kinds.NAMESPACE:
            self.namespaces.add(name)
        return self.objects[-1]

    def find(self, kind, name, namespace=None):
        found = (obj for obj in self.objects if kind.matches(obj) and name_of(obj).startswith(name))
        return next(obj for obj in found if namespace in (None, namespace_of(obj)))

    def remove(self, *doomed):
        identities = set(map(id, doomed))
        self.objects = [obj for obj in self.objects if id(obj) not in identities]

    def remove_all(self, *doomed_kinds):
        self.remove(*(obj for obj in self.objects for kind in doomed_kinds if kind.matches(obj)))

    def pod(self, name, namespace, labels, containers):
        running = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": ago(290)}}}
        status = {
            "phase": "Running",
            "conditions": [condition("Ready")],
            "containerStatuses": [{"name": item["name"], **running} for item in containers],
        }
        return self.add(
            kinds.POD,
            name,
            namespace,
            labels=labels,
            spec={"containers": containers},
            status=status,
        )

    def workload(self, name, namespace, **container):
        spec = builders.deployment(name)["spec"]
        spec["template"]["spec"]["containers"][0] |= {"name": name, **container}
        status = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
        deployment = self.add(kinds.DEPLOYMENT, name, namespace, spec=spec, status=status)
        containers = copy.deepcopy(spec["template"]["spec"]["containers"])
        return deployment, self.pod(f"{name}-5d9-x", namespace, {"app": name}, containers)

    def catalog(self, name, namespace):
        image = f"registry.example.com/{name}:1"
        status = {
            "connectionState": {
                "address": f"{name}.{namespace}.svc:50051",
                "lastObservedState": "READY",
            }
        }
        source = self.add(olm.CATALOG_SOURCE, name, namespace, spec={"image": image}, status=status)
        containers = [{"name": "registry-server", "image": image}]
        return source, self.pod(f"{name}-x", namespace, {"olm.catalogSource": name}, containers)

    def job(self, image, namespace, age=100):
        name = f"job{len(self.objects)}"
        pod = {
            "initContainers": [{"name": "pull", "image": image}],
            "containers": [{"name": "extract"}],
        }
        spec = {"selector": {"matchLabels": {"job-name": name}}, "template": {"spec": pod}}
        job = self.add(kinds.JOB, name, namespace, age=age, spec=spec, status={})
        return job, self.pod(f"{name}-x", namespace, {"job-name": name}, pod["initContainers"])

    def warn(self, obj, reason, message, **fields):
        about = {
            "kind": obj["kind"],
            **{key: obj["metadata"][key] for key in ("name", "namespace", "uid")},
        }
        said = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": ago(20)}
        return self.add(
            kinds.EVENT,
            f"e{len(self.objects)}",
            namespace_of(obj),
            involvedObject=about,
            **said | fields,
        )

    def operator(self, package="widget", namespace="shop"):
        return Operator(self, package, namespace)

    def write(self):
        path = self.folder / "objects.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects}))
        return path

    def report(self, *scope, **options):
        return diagnose(read_dump(self.write()), Scope(*scope, **options))

    def causes(self, *scope):
        return [item for item in self.report(*scope).findings if item.severity != "info"]

    def ids(self, *scope):
        return [item.id for item in self.causes(*scope)]

    def notes(self):
        return [item.id for item in self.report().findings if item.severity == "info"]

    def only(self, id_):
        assert self.ids() == [id_], self.causes()
        [finding] = self.causes()
        assert finding.evidence
        assert finding.remedy
        return finding


class Operator:
    """Version 1.0.0, running from a catalog of its own."""

    def __init__(self, scene, package, namespace):
        self.scene, self.package, self.namespace = scene, package, namespace
        if namespace not in scene.namespaces:
            scene.add(kinds.NAMESPACE, namespace)
            spec, status = {"targetNamespaces": [namespace]}, {"namespaces": [namespace]}
            self.group = scene.add(olm.OPERATOR_GROUP, "group", namespace, spec=spec, status=status)
        else:
            self.group = scene.find(olm.OPERATOR_GROUP, "", namespace)
        self.catalog, self.catalog_pod = scene.catalog(f"{package}-index", namespace)
        source = {"source": f"{package}-index", "sourceNamespace": namespace}
        self.subscription = scene.add(
            olm.SUBSCRIPTION,
            package,
            namespace,
            spec={"name": package, "channel": "stable", **source},
        )
        self.definition = builders.crd(package.title())
        marks = {f"operators.coreos.com/{package}.{namespace}": ""}
        self.crd = scene.add(
            kinds.CRD, name_of(self.definition), labels=marks, spec=self.definition["spec"]
        )
        self.csv, self.plan = self._release("1.0.0")
        self.deployment, self.pod = scene.workload(f"{package}-operator", namespace)
        status = {"catalogSource": f"{package}-index", "catalogSourceNamespace": namespace}
        self.manifest = scene.add(olm.PACKAGE_MANIFEST, package, namespace, status=status)
        self.offer(stable=["1.0.0"])

    def offer(self, default="stable", described=None, **channels):
        """Each channel's versions, newest first."""
        self.manifest["status"]["defaultChannel"] = default
        self.manifest["status"]["channels"] = [
            {
                "name": name,
                "currentCSV": f"{self.package}.v{versions[0]}",
                "currentCSVDesc": {"version": versions[0], **(described or {})},
                "entries": [{"name": f"{self.package}.v{v}", "version": v} for v in versions],
            }
            for name, versions in channels.items()
        ]

    def unresolved(self, message=None, reason="ConstraintsNotSatisfiable"):
        """Back to a Subscription that has no plan."""
        self.scene.remove(self.csv, self.plan, self.deployment, self.pod, self.crd)
        self.subscription["status"] = {}
        if message:
            self.complain("ResolutionFailed", reason, message)
        return self

    def complain(self, type_, reason="", message=""):
        conditions = self.subscription["status"].setdefault("conditions", [])
        conditions.append(condition(type_, True, reason, message))

    def upgrading(self):
        """Version 2.0.0 is Pending, and the resolver objects to the two side by side."""
        self.old = self.csv
        self.old["status"] = {"phase": "Replacing", "reason": "BeingReplaced"}
        self.csv, self.plan = self._release("2.0.0", replaces="1.0.0", age=100)
        self.pending({"kind": "ServiceAccount", "name": "account", "status": "PresentNotSatisfied"})
        old, new = (f"@existing/{self.namespace}//{name_of(csv)}" for csv in (self.old, self.csv))
        self.conflict = (
            f"constraints not satisfiable: {old} and {new} originate from package {self.package}, "
            f"clusterserviceversion {name_of(self.old)} exists and is not referenced by a "
            f"subscription, subscription {self.package} requires {new}"
        )
        self.complain("ResolutionFailed", "ConstraintsNotSatisfiable", self.conflict)
        return self

    def pending(self, *requirements):
        unmet = {"reason": "RequirementsNotMet", "requirementStatus": list(requirements)}
        self.csv["status"] = {"phase": "Pending", **unmet}

    def fail(self, reason, message=""):
        self.csv["status"] = {"phase": "Failed", "reason": reason, "message": message}

    def stop_plan(self, message, kind="CustomResourceDefinition", phase="Failed", **resource):
        step = {
            "resource": {"kind": kind, "name": name_of(self.crd), **resource},
            "status": "Unknown",
        }
        failed = [condition("Installed", False, "InstallComponentFailed", message, age=50)]
        self.plan["status"] = {
            "phase": phase,
            "message": message,
            "plan": [step],
            "conditions": failed * (phase == "Failed"),
        }

    def installing(self):
        self.csv["status"] = {"phase": "Installing", "reason": "InstallWaiting"}
        self.deployment["status"]["availableReplicas"] = 0
        return self

    def _release(self, version, age=300, **options):
        manifest = builders.csv(self.package, version, owns=[self.definition], **options)
        name, status = (
            name_of(manifest),
            {"phase": "Succeeded", "lastTransitionTime": ago(age - 10)},
        )
        csv = self.scene.add(
            olm.CSV, name, self.namespace, age=age, spec=manifest["spec"], status=status
        )
        spec, status = {"clusterServiceVersionNames": [name]}, {"phase": "Complete"}
        plan = self.scene.add(
            olm.INSTALL_PLAN, f"install-{name}", self.namespace, age=age, spec=spec, status=status
        )
        self.subscription["status"] = {
            "state": "AtLatestKnown",
            "currentCSV": name,
            "installedCSV": name,
        }
        return csv, plan


def crowded(folder, size):
    """A cluster with `size` healthy operators, and as many with each of several faults."""
    scene = Scene(folder)

    def operator(fault, index):
        return scene.operator("widget", f"{fault}{index}")

    for index in range(size):
        operator("healthy", index)
        lost = operator("lost", index).unresolved()
        lost.subscription["spec"]["source"] = "absent"
        disconnect(operator("down", index).catalog)
        operator("rival", index).fail("InterOperatorGroupOwnerConflict")
        unsuited = operator("unsuited", index)
        unsuited.csv["spec"]["installModes"] = [{"type": "AllNamespaces", "supported": True}]
        unsuited.fail("UnsupportedOperatorGroup")
        operator("behind", index).offer(stable=["2.0.0", "1.0.0"])
        unpacking = operator("unpacking", index).unresolved()
        unpacking.complain("BundleUnpacking")
        _, pod = scene.job("registry.example.com/widget-bundle:1", unpacking.namespace)
        waiting(pod, "ErrImagePull", "not found")
        scene.add(kinds.CLUSTER_ROLE, f"left{index}", labels={"olm.owner": f"gone{index}.v1.0.0"})
    return scene


def waiting(pod, reason, message="", last=None, age=40):
    """Put a pod's container into a waiting state."""
    status = pod["status"]["containerStatuses"][0]
    status |= {"ready": False, "state": {"waiting": {"reason": reason, "message": message}}}
    if last:
        status |= {"restartCount": 3, "lastState": {"terminated": {"exitCode": 1, **last}}}
    pod["status"]["conditions"] = [condition("Ready", False, age=age)]


def unschedulable(pod, message="0/3 nodes are available: 3 Insufficient memory."):
    pod["status"] = {
        "phase": "Pending",
        "conditions": [condition("PodScheduled", False, "Unschedulable", message)],
    }


def disconnect(catalog):
    catalog["status"]["connectionState"]["lastObservedState"] = "TRANSIENT_FAILURE"
