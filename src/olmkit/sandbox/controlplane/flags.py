"""The servers' arguments, by Kubernetes version. Paths are relative to the sandbox."""

from olmkit.sandbox.binaries.releases import Version
from olmkit.sandbox.network.addresses import NODE_NAME, SERVICE_RANGE

KUBECONFIG = "kubeconfig"
AUTHORITY = "ca.crt"
SERVING_PAIR = "apiserver.pem"
ACCOUNT_KEY = "service-accounts.key"
TOKENS = "tokens.csv"
FRONT_PROXY_AUTHORITY, FRONT_PROXY_PAIR = "front-proxy-ca.crt", "front-proxy.pem"
FRONT_PROXY_USER = "front-proxy-client"
AUDIT_POLICY, AUDIT_LOG = "audit-policy.json", "audit.log"
KUBELET_CLIENT_PAIR, KUBELET_CLIENT_USER = "kubelet-client.pem", "kube-apiserver-kubelet-client"
NODE_USER = f"system:node:{NODE_NAME}"
PROXY_SELECTION, PROXY_SOCKET = "egress-selector.json", "proxy.sock"

# Unlike HTTPS_PROXY, this also covers the streams of exec and port-forward, and plain HTTP.
PROXIED = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": name,
            "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": PROXY_SOCKET}},
            },
        }
        for name in ("cluster", "controlplane")
    ],
}

AUDITED = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}

# Memory for speed: collecting garbage at the default rate takes a fifth of the servers' CPU.
GO_RUNTIME = {"GOGC": "400", "GOMEMLIMIT": "2GiB"}
# Real pods need that memory, and the wait for them outweighs the difference.
GO_RUNTIME_WITH_REAL_PODS = {"GOGC": "70"}

# A socket in the private folder keeps other local users out of etcd. etcd wants its name to look
# like host:port, and a relative name escapes the limit of about 100 bytes on a socket's path.
ETCD_SOCKET = "etcd:0"
_ETCD, _ETCD_PEER = f"unix://{ETCD_SOCKET}", "unix://etcd-peer:0"

_NEWEST_TRIED = (1, 34)

# Those that need no real node, storage or cloud.
_CONTROLLERS = (
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "endpoint",
    "endpointslice",
    "garbagecollector",
    "job",
    "namespace",
    "pvc-protection",
    "pv-protection",
    "replicaset",
    "replicationcontroller",
    "resourcequota",
    "root-ca-cert-publisher",
    "serviceaccount",
    "serviceaccount-token",
    "statefulset",
)
_FOR_REAL_PODS = (
    "endpointslicemirroring",
    "ephemeral-volume",
    "persistentvolume-binder",
    "ttl-after-finished",
)


def etcd() -> list[str]:
    return _arguments(
        data_dir="etcd",
        listen_client_urls=_ETCD,
        advertise_client_urls=_ETCD,
        listen_peer_urls=_ETCD_PEER,
        initial_advertise_peer_urls=_ETCD_PEER,
        initial_cluster=f"default={_ETCD_PEER}",
        # A lone member still sits out an election, and its data dies with the sandbox.
        heartbeat_interval=10,
        election_timeout=50,
        unsafe_no_fsync=True,
        quota_backend_bytes=8 << 30,
        snapshot_count=5000,  # it keeps this many writes in memory, large CRDs among them
        logger="zap",
        log_level="error",
    )


def apiserver(version: Version, port: int, *, audit: bool, real_pods: bool) -> list[str]:
    arguments = _arguments(
        etcd_servers=_ETCD,
        bind_address="127.0.0.1",
        secure_port=port,
        insecure_port=0 if version < (1, 20) else None,
        advertise_address="127.0.0.1",
        endpoint_reconciler_type="none",  # Endpoints refuse a loopback address
        service_cluster_ip_range=str(SERVICE_RANGE),
        tls_cert_file=SERVING_PAIR,
        tls_private_key_file=SERVING_PAIR,
        client_ca_file=AUTHORITY,
        token_auth_file=TOKENS,
        anonymous_auth=False,
        authorization_mode="Node,RBAC" if real_pods else "RBAC",
        service_account_issuer="https://kubernetes.default.svc",
        api_audiences="https://kubernetes.default.svc",
        service_account_key_file=ACCOUNT_KEY,
        service_account_signing_key_file=ACCOUNT_KEY,
        proxy_client_cert_file=FRONT_PROXY_PAIR,
        proxy_client_key_file=FRONT_PROXY_PAIR,
        requestheader_client_ca_file=FRONT_PROXY_AUTHORITY,
        requestheader_allowed_names=FRONT_PROXY_USER,
        requestheader_username_headers="X-Remote-User",
        requestheader_group_headers="X-Remote-Group",
        requestheader_extra_headers_prefix="X-Remote-Extra-",
        allow_privileged=True,
        audit_policy_file=AUDIT_POLICY if audit else None,
        audit_log_path=AUDIT_LOG if audit else None,
        profiling=False,
        # A cache for each kind costs more than its few watchers save, and while the cache of a
        # new CRD fills, requests are told to come back in a second.
        watch_cache=False,
        enable_priority_and_fairness=False if version >= (1, 20) else None,
        etcd_count_metric_poll_period=0,
        feature_gates=_gates_off(version, APIResponseCompression=(1, 17)),
    )
    if not real_pods:
        # Nothing here would lift the taint, nor run an operator that makes a class for its other
        # pods. `missing_inputs` reports a class that is missing.
        return arguments + _arguments(
            disable_admission_plugins="TaintNodesByCondition,Priority,RuntimeClass"
        )
    return arguments + _arguments(
        disable_admission_plugins="TaintNodesByCondition",
        enable_admission_plugins="NodeRestriction",
        egress_selector_config_file=PROXY_SELECTION,
        kubelet_preferred_address_types="InternalIP",
        kubelet_certificate_authority=AUTHORITY,
        kubelet_client_certificate=KUBELET_CLIENT_PAIR,
        kubelet_client_key=KUBELET_CLIENT_PAIR,
    )


def controller_manager(version: Version, *, aggregate_roles: bool, real_pods: bool) -> list[str]:
    optional = ["clusterrole-aggregation"] if aggregate_roles else []
    return _arguments(
        kubeconfig=KUBECONFIG,
        controllers=",".join([*_CONTROLLERS, *optional, *(_FOR_REAL_PODS if real_pods else ())]),
        leader_elect=False,
        secure_port=0,
        port=0 if version < (1, 22) else None,
        root_ca_file=AUTHORITY,
        flex_volume_plugin_dir="flex-volumes" if real_pods else None,  # it creates this folder
        service_account_private_key_file=ACCOUNT_KEY,
        kube_api_qps=2000,
        kube_api_burst=4000,
        feature_gates=_gates_off(version, WatchListClient=(1, 32)),  # etcd 3.4 cannot serve it
    )


def scheduler(version: Version) -> list[str]:
    return _arguments(
        kubeconfig=KUBECONFIG,
        leader_elect=False,
        secure_port=0,
        feature_gates=_gates_off(version, WatchListClient=(1, 32)),
    )


def _gates_off(version: Version, **since: Version) -> str | None:
    """A server refuses a gate that it does not know, so an untried version keeps its defaults."""
    known = (gate for gate, first in since.items() if first <= version[:2] <= _NEWEST_TRIED)
    return ",".join(f"{gate}=false" for gate in known) or None


def _arguments(**flags: str | int | None) -> list[str]:
    """A flag that is None is left out."""
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in flags.items()
        if value is not None
    ]
