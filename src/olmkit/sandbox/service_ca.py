"""What OpenShift's service CA and network operator give to the objects that ask for it."""

import asyncio
import base64
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from olmkit import tasks
from olmkit.engine import pki
from olmkit.engine.v1.certificates import with_ca
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import (
    Object,
    annotations_of,
    is_dependent,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    uid_of,
)
from olmkit.sandbox.node.pod_inputs import (
    INJECT_CA,
    INJECT_TRUSTED,
    SERVICE_CA_MAP,
    SERVING_CERT,
)

_ORIGIN = "service.beta.openshift.io/originating-service-name"
_CALLERS = kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, kinds.CRD, kinds.API_SERVICE
_ASKING = kinds.NAMESPACE, kinds.SERVICE, kinds.CONFIG_MAP, *_CALLERS
_RETRY_SECONDS = 2


class ServiceCA:
    def __init__(self, client: Client) -> None:
        self._client = client.using(manager="service-ca")
        self._authority = pki.KeyPair.authority("stand-in for OpenShift's service CA")
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        """Serve every object that asks, until cancelled."""
        watched = (Selection(kind, metadata_only=True) for kind in (*_ASKING, kinds.SECRET))
        async with watching(self._client, *watched) as view:
            async for _ in view.changes(at_least_every=_RETRY_SECONDS):
                await self._serve(view.all())

    async def catch_up(self) -> None:
        """Return once the objects that exist now have been served."""
        lists = (self._client.list(kind, metadata_only=True) for kind in (*_ASKING, kinds.SECRET))
        await self._serve([obj for some in await tasks.gather(*lists) for obj in some])

    async def _serve(self, objects: list[Object]) -> None:
        named = {(it["kind"], namespace_of(it), name_of(it)): it for it in objects}
        async with self._lock:
            for obj in (it for it in objects if not is_terminating(it)):
                with suppress(ApiError):  # the object has changed or gone, and a next pass follows
                    await self._serve_one(obj, named)

    async def _serve_one(self, obj: Object, named: dict[tuple[str, str, str], Object]) -> None:
        client, annotations = self._client, annotations_of(obj)
        certificate = self._authority.certificate_pem.decode()
        if kinds.NAMESPACE.matches(obj):
            if ("ConfigMap", name_of(obj), SERVICE_CA_MAP) not in named:
                data = {"service-ca.crt": certificate}
                await client.apply(kinds.CONFIG_MAP.new(SERVICE_CA_MAP, name_of(obj), data=data))
        elif kinds.SERVICE.matches(obj):
            for name in {annotations[key] for key in SERVING_CERT if annotations.get(key)}:
                if _is_due(named.get(("Secret", namespace_of(obj), name)), obj):
                    await self._issue(obj, name)
        elif kinds.CONFIG_MAP.matches(obj):
            data = {"service-ca.crt": certificate} if annotations.get(INJECT_CA) == "true" else {}
            if labels_of(obj).get(INJECT_TRUSTED) == "true":
                data["ca-bundle.crt"] = _public_authorities() or certificate
            if data:
                await self._update(obj, lambda live: live | {"data": live.get("data", {}) | data})
        elif annotations.get(INJECT_CA) == "true" and not kinds.SECRET.matches(obj):
            await self._update(obj, self._trusting)

    async def _issue(self, service: Object, name: str) -> None:
        namespace = namespace_of(service)
        if not _is_due(await self._client.get(kinds.SECRET, name, namespace), service):
            return  # the watch has not shown it yet
        host = f"{name_of(service)}.{namespace}.svc"
        pair = self._authority.issue(host[:64], hosts=(host, f"{host}.cluster.local"))
        files = {"tls.crt": pair.certificate_pem, "tls.key": pki.key_pem(pair.key)}
        metadata = {
            "annotations": {_ORIGIN: name_of(service)},
            "ownerReferences": [owner_reference(service)],
        }
        data = {key: base64.b64encode(content).decode() for key, content in files.items()}
        secret = kinds.SECRET.new(name, namespace, metadata=metadata, data=data)
        await self._client.apply(secret | {"type": "kubernetes.io/tls"})

    async def _update(self, obj: Object, change: Callable[[Object], Object]) -> None:
        live = await self._client.get(*await self._client.address_of(obj))
        if live and (changed := change(live)) != live:
            await self._client.update(changed)

    def _trusting(self, obj: Object) -> Object:
        bundle = base64.b64encode(self._authority.certificate_pem).decode()
        if kinds.API_SERVICE.matches(obj):
            return obj | {"spec": obj["spec"] | {"caBundle": bundle}}
        return with_ca(obj, {"data": {"ca.crt": bundle}})


def _is_due(secret: Object | None, service: Object) -> bool:
    """A Secret of an earlier Service with this name is about to be collected as garbage."""
    if secret is None:
        return True
    is_issued = annotations_of(secret).get(_ORIGIN) == name_of(service)
    return is_issued and not is_dependent(secret, {uid_of(service)})


@cache
def _public_authorities() -> str:
    authorities = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, authorities))
