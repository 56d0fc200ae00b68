"""CRDs that stand in for OpenShift's usual APIs. They take any object, and nothing acts on one."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from olmkit.api import csv as csvs
from olmkit.api.openshift import API_GROUPS, Release
from olmkit.bundle.model import Bundle
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, dig, group_of

_MONITORING, _CONSOLE = "monitoring.coreos.com", "console.openshift.io"


class _Api(NamedTuple):
    group: str
    kind: str
    version: str = "v1"
    first: int = 0
    """The minor release of OpenShift 4 that began to serve it."""
    last: int | None = None


_APIS = (
    _Api("route.openshift.io", "Route"),
    _Api("security.openshift.io", "SecurityContextConstraints"),
    _Api(_MONITORING, "Alertmanager"),
    _Api(_MONITORING, "AlertmanagerConfig", "v1alpha1", 7),
    _Api(_MONITORING, "AlertmanagerConfig", "v1beta1", 11),
    _Api(_MONITORING, "PodMonitor"),
    _Api(_MONITORING, "Probe", first=6),
    _Api(_MONITORING, "Prometheus"),
    _Api(_MONITORING, "PrometheusRule"),
    _Api(_MONITORING, "ServiceMonitor"),
    _Api(_MONITORING, "ThanosRuler", first=5),
    _Api(_CONSOLE, "ConsoleCLIDownload"),
    _Api(_CONSOLE, "ConsoleExternalLogLink"),
    _Api(_CONSOLE, "ConsoleLink"),
    _Api(_CONSOLE, "ConsoleNotification"),
    _Api(_CONSOLE, "ConsolePlugin", "v1alpha1", 7, 19),
    _Api(_CONSOLE, "ConsolePlugin", first=12),
    _Api(_CONSOLE, "ConsoleQuickStart", first=7),
    _Api(_CONSOLE, "ConsoleSample", first=14),
    _Api(_CONSOLE, "ConsoleYAMLSample"),
)
_PLURALS = {
    "Prometheus": "prometheuses",
    "SecurityContextConstraints": "securitycontextconstraints",
}
_CLUSTER_WIDE = (_CONSOLE, "security.openshift.io")


def stand_ins(release: Release) -> Iterator[Object]:
    """A CRD for each kind, with the versions that the release serves."""
    served: dict[tuple[str, str], list[str]] = {}
    for api in _APIS:
        if Release(4, api.first) <= release and (not api.last or release <= Release(4, api.last)):
            served.setdefault((api.group, api.kind), []).append(api.version)
    for (group, kind), versions in served.items():
        plural = _PLURALS.get(kind, f"{kind.lower()}s")
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        common = {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
        spec = {
            "group": group,
            "scope": "Cluster" if group in _CLUSTER_WIDE else "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": name, "served": True, "storage": name == versions[-1], **common}
                for name in versions
            ],
        }
        yield CRD.new(f"{plural}.{group}", spec=spec)


def used_by(bundles: Collection[Bundle]) -> list[str]:
    """The kinds with a stand-in that the bundles hold objects of, or name in `nativeAPIs`."""
    used = set()
    for bundle in bundles:
        used |= {(group_of(str(it.get("apiVersion"))), it["kind"]) for it in bundle.objects}
        native = dig(bundle.csv, "spec", "nativeAPIs", default=())
        used |= {(it.get("group"), it.get("kind")) for it in native}
    return sorted({api.kind for api in _APIS if (api.group, api.kind) in used})


def required_by(bundle: Bundle) -> list[str]:
    """The kinds of OpenShift's own that the CSV lists as `required`."""
    return sorted({it.kind for it in csvs.apis(bundle.csv, "required") if it.group in API_GROUPS})
