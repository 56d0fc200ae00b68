"""The objects through which the API server calls an operator's webhooks under OLM v1."""

from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import v1
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of

_CONFIGURATIONS = {
    "ValidatingAdmissionWebhook": kinds.VALIDATING_WEBHOOKS,
    "MutatingAdmissionWebhook": kinds.MUTATING_WEBHOOKS,
}
_COPIED_FIELDS = ("rules", "failurePolicy", "matchPolicy", "objectSelector", "timeoutSeconds")
_FILE_STEMS = {"webhook-cert": "tls", "apiservice-cert": "apiserver"}


def with_conversion(crd: Object, csv: Object, namespace: str) -> Object:
    """The CRD, which this changes if one of the CSV's webhooks converts it."""
    for definition in csvs.conversions(csv):
        if name_of(crd) in definition.get("conversionCRDs", ()):
            webhook = {
                "clientConfig": {"service": {"path": "/"} | _service_of(definition, namespace)},
                "conversionReviewVersions": definition.get("admissionReviewVersions"),
            }
            crd.setdefault("spec", {})["conversion"] = {"strategy": "Webhook", "webhook": webhook}
            crd["metadata"]["annotations"] = annotations_of(crd) | _ca_of(definition, namespace)
    return crd


def serving(deployment: Object, csv: Object) -> Iterator[Object]:
    """What a Deployment needs to serve its webhooks. This mounts the certificate in its pods."""
    name, namespace = name_of(deployment), namespace_of(deployment)
    if not (served := [it for it in csvs.webhooks(csv) if it.get("deploymentName") == name]):
        return
    _mount_certificate(deployment["spec"]["template"]["spec"], v1.secret_name(name))
    yield _service(deployment, served)
    yield from _certificate(name, namespace)
    yield from (_configuration(it, namespace) for it in served if it.get("type") in _CONFIGURATIONS)


def _service_of(definition: Object, namespace: str) -> Object:
    """v1 has no default for the port here, so the API server refuses a webhook that names none."""
    name, port = v1.service_name(definition["deploymentName"]), definition.get("containerPort", 0)
    path = {"path": definition["webhookPath"]} if "webhookPath" in definition else {}
    return {"namespace": namespace, "name": name, **path, "port": port}


def _ca_of(definition: Object, namespace: str) -> dict[str, str]:
    return {v1.INJECT_CA_FROM: f"{namespace}/{v1.secret_name(definition['deploymentName'])}"}


def _configuration(definition: Object, namespace: str) -> Object:
    kind, name = _CONFIGURATIONS[definition["type"]], definition["generateName"]
    fields = _COPIED_FIELDS + (("reinvocationPolicy",) if kind is kinds.MUTATING_WEBHOOKS else ())
    webhook = {
        "name": name,
        "clientConfig": {"service": _service_of(definition, namespace)},
        **{field: definition[field] for field in fields if field in definition},
        **{field: definition.get(field) for field in ("sideEffects", "admissionReviewVersions")},
    }
    # Upstream gives this cluster-scoped object a namespace, which the API server drops.
    metadata = {"namespace": namespace, "annotations": _ca_of(definition, namespace)}
    return kind.new(name, metadata=metadata, webhooks=[webhook])


def _service(deployment: Object, served: list[Object]) -> Object:
    routes = {}
    for definition in served:
        port = max(definition.get("containerPort", 0), 0) or 443
        target = definition.get("targetPort", port)
        routes[port, target] = {"name": str(port), "port": port, "targetPort": target}
    order = sorted(routes, key=lambda it: (it[0], it[1] if isinstance(it[1], int) else 0))
    spec: Object = {"ports": [routes[route] for route in order]}
    if labels := dig(deployment, "spec", "selector", "matchLabels"):
        spec["selector"] = dict(labels)
    name, namespace = v1.service_name(name_of(deployment)), namespace_of(deployment)
    return kinds.SERVICE.new(name, namespace, spec=spec, status={"loadBalancer": {}})


def _certificate(deployment: str, namespace: str) -> Iterator[Object]:
    name, host = v1.secret_name(deployment), f"{v1.service_name(deployment)}.{namespace}"
    issuer = v1.generated_name(name, "selfsigned-issuer")
    spec = {
        "secretName": name,
        "commonName": host,
        "dnsNames": [host, f"{host}.svc", f"{host}.svc.cluster.local"],
        "usages": ["server auth"],
        "issuerRef": {"name": issuer},
        "duration": f"{730 * 24}h0m0s",
        "renewBefore": "24h0m0s",
    }
    yield v1.ISSUER.new(issuer, namespace, spec={"selfSigned": {}}, status={})
    yield v1.CERTIFICATE.new(name, namespace, spec=spec, status={})


def displaced_volumes(pod: Object) -> set[str]:
    """The volumes that v1 removes, with their mounts in all containers but the init containers."""
    mounts = (it for item in pod.get("containers") or () for it in item.get("volumeMounts", ()))
    paths = csvs.CERTIFICATE_MOUNTS.values()
    return {*_FILE_STEMS, *(it.get("name", "") for it in mounts if it.get("mountPath") in paths)}


def _mount_certificate(pod: Object, secret: str) -> None:
    displaced = displaced_volumes(pod)

    def kept(items: list[Object]) -> list[Object]:
        return [item for item in items if item.get("name", "") not in displaced]

    pod["volumes"] = kept(pod.get("volumes", []))
    for name, stem in _FILE_STEMS.items():
        items = [{"key": f"tls.{end}", "path": f"{stem}.{end}"} for end in ("crt", "key")]
        pod["volumes"].append({"name": name, "secret": {"secretName": secret, "items": items}})
    for container in pod["containers"] or ():
        added = [{"name": name, "mountPath": csvs.CERTIFICATE_MOUNTS[name]} for name in _FILE_STEMS]
        container["volumeMounts"] = kept(container.get("volumeMounts", [])) + added
