"""The servers' arguments, by Kubernetes version. Paths are relative to the sandbox."""

from olmkit.sandbox.releases import Version

SERVICE_RANGE, API_SERVICE_IP = "10.96.0.0/16", "10.96.0.1"
KUBECONFIG = "kubeconfig"
AUTHORITY = "ca.crt"
SERVING_PAIR = "apiserver.pem"
ACCOUNT_KEY = "service-accounts.key"
TOKENS = "tokens.csv"
AUDIT_POLICY, AUDIT_LOG = "audit-policy.json", "audit.log"

# A socket in the private folder keeps other local users out of etcd. etcd wants its name to look
# like host:port, and a relative name escapes the limit of about 100 bytes on a socket's path.
ETCD_SOCKET = "etcd:0"
_ETCD, _ETCD_PEER = f"unix://{ETCD_SOCKET}", "unix://etcd-peer:0"

# Those that need no real node, storage or cloud.
_CONTROLLERS = (
    "clusterrole-aggregation",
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
        enable_grpc_gateway=False,
        logger="zap",
        log_level="error",
    )


def apiserver(version: Version, port: int, *, audit: bool) -> list[str]:
    return _arguments(
        etcd_servers=_ETCD,
        bind_address="127.0.0.1",
        secure_port=port,
        insecure_port=0 if version < (1, 20) else None,
        advertise_address="127.0.0.1",
        endpoint_reconciler_type="none",  # Endpoints refuse a loopback address
        service_cluster_ip_range=SERVICE_RANGE,
        tls_cert_file=SERVING_PAIR,
        tls_private_key_file=SERVING_PAIR,
        client_ca_file=AUTHORITY,
        token_auth_file=TOKENS,
        anonymous_auth=False,
        authorization_mode="RBAC",
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=ACCOUNT_KEY,
        service_account_signing_key_file=ACCOUNT_KEY,
        allow_privileged=True,
        audit_policy_file=AUDIT_POLICY if audit else None,
        audit_log_path=AUDIT_LOG if audit else None,
        profiling=False,
    )


def controller_manager(version: Version) -> list[str]:
    return _arguments(
        kubeconfig=KUBECONFIG,
        controllers=",".join(_CONTROLLERS),
        leader_elect=False,
        secure_port=0,
        port=0 if version < (1, 22) else None,
        root_ca_file=AUTHORITY,
        service_account_private_key_file=ACCOUNT_KEY,
        kube_api_qps=2000,
        kube_api_burst=4000,
    )


def _arguments(**flags: str | int | None) -> list[str]:
    """A flag that is None is left out."""
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in flags.items()
        if value is not None
    ]
