"""The kubelet's settings. Its paths are those inside its own root."""

from olmkit.objects import Object
from olmkit.sandbox.binaries.releases import Version
from olmkit.sandbox.network import addresses
from olmkit.sandbox.node.root import RUN

MAX_PODS = 250

# The files in RUN.
CONFIG, KUBECONFIG, AUTHORITY, SERVING_PAIR = "kubelet.json", "kubeconfig", "ca.crt", "kubelet.pem"
RUNTIME_SOCKET, IMAGE_SOCKET, RESOLVER = "runtime.sock", "images.sock", "resolv.conf"

ARGUMENTS = (
    f"--config={RUN}/{CONFIG}",
    f"--kubeconfig={RUN}/{KUBECONFIG}",
    f"--node-ip={addresses.NODE}",
)

_SETTINGS: Object = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{RUN}/{RUNTIME_SOCKET}",
    "imageServiceEndpoint": f"unix://{RUN}/{IMAGE_SOCKET}",
    "clusterDNS": [addresses.DNS_SERVICE],
    "clusterDomain": "cluster.local",
    "resolvConf": f"{RUN}/{RESOLVER}",
    # Its API is for callers whom the API server knows and allows.
    "tlsCertFile": f"{RUN}/{SERVING_PAIR}",
    "tlsPrivateKeyFile": f"{RUN}/{SERVING_PAIR}",
    "authentication": {
        "anonymous": {"enabled": False},
        "x509": {"clientCAFile": f"{RUN}/{AUTHORITY}"},
    },
    "authorization": {"mode": "Webhook"},
    "healthzPort": 0,
    # A user has no cgroups to hand out, and cannot change the firewall.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    # The disk and the memory are the user's to manage. A pod is never evicted.
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "maxPods": MAX_PODS,
    "serializeImagePulls": False,
    "registryPullQPS": 0,
    "kubeAPIQPS": 500,
    "kubeAPIBurst": 1000,
}


def configuration(version: Version) -> Object:
    gates = {"KubeletInUserNamespace": True}
    if version < (1, 35):  # a later kubelet may refuse to turn it off
        gates["InPlacePodVerticalScaling"] = False  # it crashes on resizing a pod with no cgroup
    return _SETTINGS | {"featureGates": gates}
