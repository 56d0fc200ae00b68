"""Small releases with the shape of OLM v1's, a likeness of cert-manager, and an extension."""

from olmkit import yamlio
from olmkit.api import v1
from olmkit.kube import kinds, readiness
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, owner_reference, ref
from tests import builders

OLD, NEW = "1.10.0", "1.11.0"
HOME = "olmv1-system"
CATALOGD, CONTROLLER = "catalogd-controller-manager", "operator-controller-controller-manager"
WEBHOOKS = "catalogd-mutating-webhook-configuration"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
CLUSTER_ISSUER = Kind("cert-manager.io/v1", "ClusterIssuer", "clusterissuers", namespaced=False)
CERT_MANAGER_KINDS = (v1.CERTIFICATE, v1.ISSUER, CLUSTER_ISSUER)
WIDGET = Kind("shop.example.com/v1", "Widget", "widgets")


def crd(kind):
    return builders.crd(kind.name, kind.group, scope="Namespaced" if kind.namespaced else "Cluster")


def deployment(name, namespace, image=builders.IMAGE, **metadata):
    spec = builders.deployment(name, image)["spec"]
    return kinds.DEPLOYMENT.new(name, namespace, metadata=metadata, spec=spec)


def binding(name, role, account, home):
    return kinds.CLUSTER_ROLE_BINDING.new(
        name,
        roleRef={"apiGroup": kinds.CLUSTER_ROLE.group, "kind": "ClusterRole", "name": role},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": home}],
    )


def objects(version, home=HOME, *, node_label=""):
    """NEW replaces OLD's role with cluster-admin, and drops a feature gate that was off."""

    def controller(name):
        obj = deployment(name, home, f"images.test/olm/{name}:v{version}")
        pod = obj["spec"]["template"]
        pod["metadata"]["labels"]["control-plane"] = name
        pod["spec"]["nodeSelector"] = {CONTROL_PLANE: node_label}
        gates = ["Webhooks=true", *(["Retired=false"] if version == OLD else [])]
        pod["spec"]["containers"][0]["args"] = [f"--feature-gates={gate}" for gate in gates]
        return obj

    if version == OLD:
        role = "operator-controller-manager-role"
        access = [kinds.CLUSTER_ROLE.new(role), binding(f"{role}binding", role, CONTROLLER, home)]
    else:
        name = "operator-controller-cluster-admin-rolebinding"
        access = [binding(name, "cluster-admin", CONTROLLER, home)]
    webhook = {
        "name": "label.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"name": "catalogd-service", "namespace": home}},
        "rules": [
            {
                "apiGroups": [v1.GROUP],
                "apiVersions": ["v1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": ["clustercatalogs"],
            }
        ],
        "objectSelector": {
            "matchExpressions": [{"key": v1.METADATA_NAME, "operator": "DoesNotExist"}]
        },
    }
    injected = {"annotations": {"cert-manager.io/inject-ca-from-secret": "cert-manager/olmv1-ca"}}
    return [
        kinds.NAMESPACE.new(home),
        kinds.NETWORK_POLICY.new("default-deny-all-traffic", home, spec={"podSelector": {}}),
        *(kinds.SERVICE_ACCOUNT.new(name, home) for name in (CATALOGD, CONTROLLER)),
        *map(crd, v1.KINDS),
        kinds.CLUSTER_ROLE.new("catalogd-manager-role"),
        binding("catalogd-manager-rolebinding", "catalogd-manager-role", CATALOGD, home),
        *access,
        kinds.SERVICE.new("catalogd-service", home, spec={"ports": [{"port": 443}]}),
        *map(controller, (CATALOGD, CONTROLLER)),
        v1.CERTIFICATE.new("olmv1-ca", "cert-manager", spec={"isCA": True}),
        v1.ISSUER.new("self-sign-issuer", "cert-manager", spec={"selfSigned": {}}),
        CLUSTER_ISSUER.new("olmv1-ca", spec={"ca": {"secretName": "olmv1-ca"}}),
        kinds.MUTATING_WEBHOOKS.new(WEBHOOKS, metadata=injected, webhooks=[webhook]),
    ]


def catalog(name="operatorhubio", **metadata):
    source = {"type": "Image", "image": {"ref": "images.test/hub/catalog:latest"}}
    return v1.CLUSTER_CATALOG.new(name, metadata=metadata, spec={"source": source})


def refs(version):
    return {ref(obj) for obj in (*objects(version), catalog())}


def write(folder, version, manifests=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "operator-controller.yaml").write_text(yamlio.dump_all(manifests or objects(version)))
    (folder / "default-catalogs.yaml").write_text(yamlio.dump(catalog(namespace=HOME)))
    return folder


async def put(client, *manifests):
    return [await client.once_served(lambda obj=obj: client.apply(obj)) for obj in manifests]


async def apply_as_script(client, version, home=HOME):
    await put(client.using(manager="kubectl-client-side-apply"), *objects(version, home))


async def add_cert_manager(client, *, running=True):
    """Its CRDs and Deployments. It issues nothing."""
    await put(client, kinds.NAMESPACE.new("cert-manager"), *map(crd, CERT_MANAGER_KINDS))
    for name in ("cert-manager", "cert-manager-cainjector", "cert-manager-webhook"):
        if running:
            account = kinds.SERVICE_ACCOUNT.new(name, "cert-manager")
            await put(client, account, deployment(name, "cert-manager"))
        else:
            await client.delete(kinds.DEPLOYMENT, name, "cert-manager")
    async with watching(client, Selection(kinds.CRD)) as view:
        await view.until(lambda: not any(map(readiness.pending, view.all())))


async def issue(client, home=HOME):
    """Do what cert-manager would: write the Secrets, and inject the authority."""
    for name, namespace in (("olmv1-ca", "cert-manager"), ("catalogd-service-cert", home)):
        marks = {"annotations": {"cert-manager.io/certificate-name": name}}
        await client.apply(kinds.SECRET.new(name, namespace, metadata=marks))
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Q0E="}]
    await client.using(manager="cainjector").patch(kinds.MUTATING_WEBHOOKS, WEBHOOKS, patch=patch)


async def add_extension(client):
    """What operator-controller would leave: an extension, its objects, and a user's resource."""
    held = {"finalizers": list(v1.EXTENSION_FINALIZERS)}
    _, extension = await put(
        client, kinds.NAMESPACE.new("shop"), v1.CLUSTER_EXTENSION.new("widget", metadata=held)
    )
    marks = {"labels": v1.owned_by("widget"), "ownerReferences": [owner_reference(extension)]}
    definition = crd(WIDGET)
    definition["metadata"] |= marks
    await put(
        client,
        definition,
        deployment("widget", "shop", **marks),
        kinds.CLUSTER_ROLE.new("widget", metadata=marks),
        WIDGET.new("mine", "shop"),
    )
    patch = {"metadata": {"finalizers": [v1.CATALOG_FINALIZER]}}
    await client.patch(v1.CLUSTER_CATALOG, "operatorhubio", patch=patch)
