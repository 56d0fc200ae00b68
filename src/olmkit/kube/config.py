"""kubeconfig files, found and merged as kubectl does it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.yamlio.shapes import conform

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN = {
    **dict.fromkeys(("apiVersion", "command", "installHint", "interactiveMode"), str),
    "args": [str],
    "env": [{"name": str, "value": str}],
    "provideClusterInfo": bool,
}
_SHAPES = {
    "context": dict.fromkeys(("cluster", "user", "namespace"), str),
    "cluster": {
        **dict.fromkeys(("server", "proxy-url", "tls-server-name"), str),
        **dict.fromkeys(("certificate-authority", "certificate-authority-data"), str),
        "insecure-skip-tls-verify": bool,
        "extensions": [dict],
    },
    "user": {
        **dict.fromkeys(("client-certificate", "client-certificate-data"), str),
        **dict.fromkeys(("client-key", "client-key-data"), str),
        **dict.fromkeys(("token", "tokenFile", "username", "password"), str),
        "as-groups": [str],
        "as-user-extra": {str: [str]},
        "exec": _PLUGIN,
    },
}


@dataclass(frozen=True, slots=True)
class Config:
    """One context. `cluster` and `user` hold kubeconfig's fields, with paths made absolute."""

    cluster: Object = field(repr=False)
    user: Object = field(repr=False)
    namespace: str = "default"
    context: str = ""

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"

    def to_kubeconfig(self) -> Object:
        name = self.context or "olmkit"
        context = {"cluster": name, "user": name, "namespace": self.namespace}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": self.cluster}],
            "contexts": [{"name": name, "context": context}],
            "users": [{"name": name, "user": self.user}],
        }


def load_config(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    namespace: str | None = None,
) -> Config:
    """The named file, else those in KUBECONFIG, else ~/.kube/config.

    In a pod, its account stands in if those choose no cluster, and its namespace if they name none.
    """
    listed = [kubeconfig] if kubeconfig else os.environ.get("KUBECONFIG", "").split(os.pathsep)
    candidates = [Path(path) for path in listed if path] or [Path.home() / ".kube" / "config"]
    paths = [path for path in candidates if kubeconfig or path.exists()]
    current, entries = _merge(paths)
    if not (context or current) and _is_in_pod():
        return _in_cluster(namespace or _default_namespace())
    if not paths:
        raise InputError(
            f"no kubeconfig at {', '.join(map(str, candidates))}; "
            "pass --kubeconfig, or start a cluster with `olmkit sandbox up`"
        )
    where = os.pathsep.join(map(str, paths))

    def entry(what: str, name: str) -> Object:
        if name not in entries[what]:
            known = ", ".join(entries[what]) or "none"
            raise InputError(f"no {what} named {name!r} (there are: {known})", file=where)
        return _read_entry(entries[what][name], what)

    name = context or current
    if not name:
        raise InputError("no current-context is set; pass --context", file=where)
    chosen = entry("context", name)
    cluster = entry("cluster", chosen.get("cluster") or "")
    user = entry("user", chosen["user"]) if chosen.get("user") in entries["user"] else {}
    return Config(cluster, user, namespace or chosen.get("namespace") or _default_namespace(), name)


def _merge(paths: list[Path]) -> tuple[str, dict[str, dict[str, yamlio.Document]]]:
    """The current context and the named entries. The first file to set a thing wins."""
    current = ""
    entries: dict[str, dict[str, yamlio.Document]] = {what: {} for what in _SHAPES}
    for path in paths:
        for document in yamlio.load(path)[:1]:
            if not isinstance(document.value, dict):
                raise document.error("not a kubeconfig: expected a mapping")
            current = current or str(document.value.get("current-context") or "")
            for what, named in entries.items():
                section = f"{what}s"
                items = document.value.get(section) or []
                if not isinstance(items, list):
                    raise document.error(f"{section} must be a list", section)
                for index, item in enumerate(items):
                    if not isinstance(item, dict):
                        raise document.error(f"expected a name and a {what}", section, index)
                    named.setdefault(str(item.get("name", "")), document.child(section, index))
    return current, entries


def _read_entry(item: yamlio.Document, what: str) -> Object:
    for error in conform(item, {what: _SHAPES[what]}):
        cause = error.cause.partition(":")[0]  # without the value, which may be a secret
        raise InputError(cause, file=error.file, line=error.line)
    entry: Object = item.value.get(what, {})
    if what == "cluster" and not entry.get("server"):
        raise item.error("the cluster has no server", what)
    if "exec" in entry and not all(dig(entry, "exec", key) for key in ("apiVersion", "command")):
        raise item.error("exec needs an apiVersion and a command", what, "exec")
    folder = Path(item.file).absolute().parent  # paths are relative to the file that holds them
    entry = entry | {key: str(folder / entry[key]) for key in _PATH_FIELDS if entry.get(key)}
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        entry["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry


def _is_in_pod() -> bool:
    variables = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"
    return all(map(os.environ.get, variables)) and (_POD_ACCOUNT / "token").is_file()


def _default_namespace() -> str:
    if not _is_in_pod():
        return "default"
    file = _POD_ACCOUNT / "namespace"
    mounted = file.read_text().strip() if file.is_file() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "default"


def _in_cluster(namespace: str) -> Config:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    host = f"[{host}]" if ":" in host else host
    cluster = {
        "server": f"https://{host}:{os.environ['KUBERNETES_SERVICE_PORT']}",
        "certificate-authority": str(_POD_ACCOUNT / "ca.crt"),
    }
    user = {"tokenFile": str(_POD_ACCOUNT / "token")}
    return Config(cluster, user, namespace)
