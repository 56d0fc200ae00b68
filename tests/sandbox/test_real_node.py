"""The real node, as pods and kubectl see it: Services, DNS, webhooks, volumes and the kubelet."""

import asyncio
import subprocess

import pytest

from olmkit import sandbox
from olmkit.api.keys import LOCAL_PORT
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.portforward import forwarding
from olmkit.objects import Kind, condition, name_of
from olmkit.sandbox.network import addresses
from olmkit.sandbox.network.services import Route
from olmkit.sandbox.node.volumes import CLAIM, VOLUME
from tests import builders
from tests.sandbox.helpers import gone, log_of, output_of, pod, ready, real_pods, until
from tests.sandbox.webhooks import add_backend, until_verdict
from tests.support import needs_program

SERVER = """
mkdir /tmp/www && hostname >/tmp/www/index.html && httpd -p 8080 -h /tmp/www
echo serving; sleep inf
"""


@pytest.fixture
def target(real_box):
    return real_box


def web_pod(name, namespace, *, is_ready=True, **spec):
    probe = {"tcpSocket": {"port": 8080 if is_ready else 1}, "periodSeconds": 1}
    container = {"ports": [{"name": "web", "containerPort": 8080}], "readinessProbe": probe}
    return pod(name, namespace, SERVER, labels={"app": "web"}, container=container, **spec)


async def until_ready(client, pod):
    await client.create(pod)
    return await until(client, pod, lambda it: condition(it, "Ready").get("status") == "True")


async def add_web_service(client, name, namespace, **spec):
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "web"}], **spec}
    return (await client.create(kinds.SERVICE.new(name, namespace, spec=spec)))["spec"]


async def test_services_and_their_names_lead_to_ready_pods(client, namespace):
    service = await add_web_service(client, "web", namespace, type="NodePort")
    await add_web_service(client, "peers", namespace, clusterIP="None")
    empty = await add_web_service(client, "empty", namespace, selector={"app": "none"})
    # DNS is the one UDP server at hand, so a Service without a selector leads there.
    port = {"port": 5353, "protocol": "UDP"}
    udp = await add_web_service(client, "udp", namespace, selector=None, ports=[port])
    subset = {"addresses": [{"ip": addresses.DNS_SERVICE}], "ports": [port | {"port": 53}]}
    await client.create(kinds.ENDPOINTS.new("udp", namespace, subsets=[subset]))
    await client.create(web_pod("unready", namespace, is_ready=False))
    server = await until_ready(client, web_pod("one", namespace, hostname="one", subdomain="peers"))

    suffix, address = f"{namespace}.svc.cluster.local", server["status"]["podIP"]
    script = f"""
        resolves() {{ until nslookup -type=a $1 $3 | grep -qx "Address: $2"; do sleep 0.2; done; }}
        resolves web.{suffix} {service["clusterIP"]}
        resolves peers.{suffix} {address}
        resolves one.peers.{suffix} {address}
        resolves kubernetes.default.svc.cluster.local $KUBERNETES_SERVICE_HOST
        resolves peers.{suffix} {address} {udp["clusterIP"]}:5353
        get() {{ printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc $1 $2 2>&1 | tail -n 1; }}
        for n in 1 2 3 4 5 6 7 8; do get {service["clusterIP"]} 80; done | uniq
        get {addresses.NODE} {service["ports"][0]["nodePort"]}
        get {empty["clusterIP"]} 80
        get $KUBERNETES_SERVICE_HOST 443
        nslookup example.com | grep -m 1 -o NXDOMAIN
        get 192.0.2.1 80
    """
    balanced, by_node_port, no_endpoints, api, outside_name, outside = (
        await output_of(client, pod("caller", namespace, script))
    ).splitlines()
    assert (balanced, by_node_port) == ("one", "one")
    assert "Connection refused" in no_endpoints
    assert "HTTP request to an HTTPS server" in api
    assert outside_name == "NXDOMAIN"
    assert "Network is unreachable" in outside


@pytest.mark.slow
async def test_a_pod_on_the_nodes_network_reaches_itself_through_its_service(client, namespace):
    service = await add_web_service(client, "web", namespace, ports=[{"port": 8080}])
    fetch = f"wget -qO- {service['clusterIP']}:8080"
    script = SERVER.replace("sleep inf", f"until {fetch}; do sleep 0.2; done 2>/dev/null")
    looping = pod("self", namespace, script, labels={"app": "web"}, hostNetwork=True)
    assert (await output_of(client, looping)).splitlines() == ["serving", "sandbox"]


@needs_program("kubectl")
async def test_the_kubelet_serves_the_api_server_and_no_stranger(client, namespace, real_box):
    server = await until_ready(client, web_pod("one", namespace))
    assert await log_of(client, server) == "serving\n"
    assert (
        await client.text(client.path(kinds.POD, "one:8080", namespace, "proxy") + "/") == "one\n"
    )

    kubectl = ["kubectl", "--kubeconfig", real_box.kubeconfig, "-n", namespace]
    echoed = subprocess.check_output([*kubectl, "exec", "-i", "one", "--", "cat"], input=b"hello")
    assert echoed == b"hello"
    async with forwarding(client, server, 8080) as tunnel:
        reader, writer = await asyncio.open_connection(*tunnel.address.split(":"))
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        assert (await reader.read()).endswith(b"one\n")
        writer.close()

    # The API server's proxy to a pod presents no credentials.
    await until_ready(client, pod("node", namespace, "sleep inf", hostNetwork=True))
    with pytest.raises(ApiError) as refusal:
        await client.text(client.path(kinds.POD, "https:node:10250", namespace, "proxy") + "/pods")
    assert refusal.value.status == 401


async def assert_converts(client, namespace, backend):
    group = f"{namespace}.example.com"
    crd = builders.crd("Widget", group, ("v1", "v2"))
    webhook = {"clientConfig": backend, "conversionReviewVersions": ["v1"]}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    await ready(client, crd)
    old = Kind(f"{group}/v1", "Widget", "widgets").new("one", namespace)
    await client.once_served(lambda: client.create(old))
    assert await client.get(Kind(f"{group}/v2", "Widget", "widgets"), "one", namespace)
    await client.delete(kinds.CRD, name_of(crd))
    await gone(client, crd)


@pytest.mark.slow
async def test_a_webhook_is_answered_by_its_pod_or_by_a_certified_local_process(
    client, namespace, real_box, add_webhook, local_webhook
):
    backend = await add_backend(client, namespace)
    await add_webhook(backend)
    await until_verdict(client, namespace, "connect: connection refused")

    # busybox has no TLS, so the pod passes each connection on to a server of ours.
    host, port = await real_box.node.expose(local_webhook)
    hooks = pod("hooks", namespace, f"nc -ll -p 8443 -e nc {host} {port}", labels={"app": "hooks"})
    await until_ready(client, hooks)
    await until_verdict(client, namespace, "no way")
    await assert_converts(client, namespace, backend)
    await client.delete(kinds.POD, "hooks", namespace)
    await until_verdict(client, namespace, "connect: connection refused")

    async def route_to(port):
        patch = {"metadata": {"annotations": {LOCAL_PORT: str(port)}}}
        await client.patch(kinds.SERVICE, "hooks", namespace, patch=patch)

    await route_to(real_box.config.server.rpartition(":")[2])
    await until_verdict(client, namespace, "has a certificate for a Service that leads there")
    await route_to(local_webhook)
    await until_verdict(client, namespace, "no way")


async def test_the_built_in_package_server_is_reached(client):
    api = kinds.API_SERVICE.new("v1.packages.operators.coreos.com")
    await until(client, api, lambda it: condition(it, "Available").get("status") == "True")
    assert "items" in await client.request(
        "GET", "/apis/packages.operators.coreos.com/v1/packagemanifests"
    )


@pytest.mark.slow
async def test_a_large_pod_gets_every_kind_of_volume(client, namespace, real_box):
    await client.create(kinds.CONFIG_MAP.new("settings", namespace, data={"colour": "red"}))
    await client.create(kinds.SECRET.new("login", namespace, stringData={"word": "open"}))
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "500Gi"}}}
    claim = await client.create(CLAIM.new("data", namespace, spec=wanted))
    name = {"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}
    volumes = {
        "settings": {"configMap": {"name": "settings"}},
        "login": {"secret": {"secretName": "login"}},
        "about": {"downwardAPI": {"items": [name]}},
        "all": {"projected": {"sources": [{"secret": {"name": "login"}}]}},
        "scratch": {"emptyDir": {}},
        "memory": {"emptyDir": {"medium": "Memory"}},
        "data": {"persistentVolumeClaim": {"claimName": "data"}},
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes]
    mounts.append({"name": "settings", "mountPath": "/colour", "subPath": "colour"})
    requests = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "100Gi"}

    def user(name, script):
        return pod(
            name,
            namespace,
            script,
            container={"volumeMounts": mounts, "resources": {"requests": requests}},
            volumes=[{"name": name, **source} for name, source in volumes.items()],
            securityContext={"runAsUser": 65532, "fsGroup": 2000},
        )

    script = """
        cat /settings/colour /colour /login/word /all/word /about/name
        test -s /var/run/secrets/kubernetes.io/serviceaccount/token
        touch /scratch/file /memory/file; mkdir -m 0 /data/locked; echo kept >/data/file
    """
    assert await output_of(client, user("first", script)) == "redredopenopenfirst\n"
    assert await output_of(client, user("second", "cat /data/file")) == "kept\n"

    volume = VOLUME.new((await client.get(CLAIM, "data", namespace))["spec"]["volumeName"])
    folder = real_box.folder / "node/runtime/host/var/lib/volumes" / name_of(volume)
    assert folder.is_dir()
    for name in "first", "second":
        await client.delete(kinds.POD, name, namespace)
    await client.delete(CLAIM, name_of(claim), namespace)
    await gone(client, volume)
    assert not folder.exists()


async def test_resizing_a_pod_is_refused_and_does_not_crash_the_kubelet(client, namespace):
    def asking(cpu):
        return {"resources": {"requests": {"cpu": cpu}}}

    small = pod("small", namespace, "sleep inf", container=asking("10m"))
    await until_ready(client, small)
    live = await client.get(kinds.POD, "small", namespace)
    live["spec"]["containers"][0] |= asking("20m")
    with pytest.raises(ApiError, match="without support for resize"):
        await client.update(live, subresource="resize")


@pytest.mark.slow
async def test_jobs_daemon_sets_and_stateful_sets_run(client, namespace):
    once = {"spec": pod("", namespace, "true", restartPolicy="Never")["spec"]}
    job = await client.create(kinds.JOB.new("once", namespace, spec={"template": once}))
    labels = {"app": "each"}
    each = {"metadata": {"labels": labels}, "spec": pod("", namespace, "sleep inf")["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": each}
    daemons = await client.create(kinds.DAEMON_SET.new("each", namespace, spec=spec))
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": wanted}]
    await ready(client, kinds.STATEFUL_SET.new("kept", namespace, spec=spec))
    await until(client, daemons, lambda it: it["status"]["numberReady"] == 1)
    await until(client, job, lambda it: it["status"].get("succeeded") == 1)


@pytest.mark.slow
@pytest.mark.parametrize("minor", ["1.29", "1.32"])
async def test_older_versions_run_real_pods(minor, tmp_path):
    async with (
        sandbox.start(minor, bare=True, **real_pods(tmp_path)) as box,
        Client(box.config) as client,
    ):
        lookup = "until nslookup kubernetes.default.svc.cluster.local; do sleep 0.2; done"
        assert addresses.API_SERVICE in await output_of(client, pod("one", "default", lookup))


def test_a_sticky_service_keeps_a_caller_on_its_endpoint_as_others_go():
    endpoints = [(f"10.244.0.{n}", 80) for n in range(3, 9)]
    chosen = {Route(endpoints, is_sticky=True).choose(f"10.244.1.{n}") for n in range(50)}
    assert len(chosen) > 1
    mine = Route(endpoints, is_sticky=True).choose("10.244.1.1")
    for other in set(endpoints) - {mine}:
        assert Route([other, mine], is_sticky=True).choose("10.244.1.1") == mine
