"""What cert-manager does for upstream: it issues Certificates, and injects their authorities.

The engine creates no Certificate or Issuer. It applies the Secret that each Certificate asks for.
"""

import base64
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from olmkit.api import v1
from olmkit.engine import pki
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, namespace_of

_LIFETIME = timedelta(days=730)
_MARGIN = timedelta(days=1)


def secret_for(
    certificate: Object, live: Object | None, authority: pki.KeyPair | None = None
) -> Object:
    """The Secret that a Certificate names, with the content of `live` unless that is due.

    Without an `authority`, one is made for this certificate, and its key is then forgotten.
    """
    spec = certificate["spec"]
    hosts = tuple(spec.get("dnsNames", ()))
    if live and _is_usable(live, hosts):
        data = {name: live["data"][name] for name in ("ca.crt", "tls.crt", "tls.key")}
    else:
        authority = authority or pki.KeyPair.authority("olmv1-selfsigned", _LIFETIME)
        pair = authority.issue(spec["secretName"][:64], hosts=hosts)
        files = {
            "ca.crt": authority.certificate_pem,
            "tls.crt": pair.certificate_pem,
            "tls.key": pki.key_pem(pair.key),
        }
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    type_ = dig(live, "type", default="kubernetes.io/tls")  # it cannot change
    return kinds.SECRET.new(spec["secretName"], namespace_of(certificate), type=type_, data=data)


def with_ca(obj: Object, secret: Object) -> Object:
    """A webhook configuration or a CRD that trusts the authority in the Secret."""

    def trusting(webhook: Object) -> Object:
        config = dig(webhook, "clientConfig", default={}) | {"caBundle": secret["data"]["ca.crt"]}
        return webhook | {"clientConfig": config}

    if "webhooks" in obj:
        return obj | {"webhooks": list(map(trusting, obj["webhooks"]))}
    if webhook := dig(obj, "spec", "conversion", "webhook"):
        conversion = obj["spec"]["conversion"] | {"webhook": trusting(webhook)}
        return obj | {"spec": obj["spec"] | {"conversion": conversion}}
    return obj


def injected(objects: Iterable[Object], secrets: Mapping[str, Object]) -> list[Object]:
    """The objects, with the authorities that they ask for.

    `secrets` are keyed by their Certificate's `namespace/name`.
    """
    asked = ((obj, secrets.get(annotations_of(obj).get(v1.INJECT_CA_FROM, ""))) for obj in objects)
    return [with_ca(obj, secret) if secret else obj for obj, secret in asked]


def _is_usable(secret: Object, hosts: Iterable[str]) -> bool:
    with suppress(KeyError, ValueError, TypeError, InvalidSignature):
        authority, leaf = (
            x509.load_pem_x509_certificate(base64.b64decode(secret["data"][name]))
            for name in ("ca.crt", "tls.crt")
        )
        leaf.verify_directly_issued_by(authority)
        is_fresh = datetime.now(UTC) < leaf.not_valid_after_utc - _MARGIN
        return is_fresh and "tls.key" in secret["data"] and {*hosts} <= {*pki.dns_names(leaf)}
    return False
