"""The Secret with which a Deployment serves webhooks and APIs."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from olmkit.engine import pki
from olmkit.objects import Object, dig

CA_HASH = "olmcahash"
"""On the pod template, so that a new certificate starts a rollout."""

_CA = "olmCAKey"
_LIFETIME = timedelta(days=730)
_MARGIN = timedelta(days=1)


def issue(service: str, namespace: str) -> dict[str, str]:
    """A Secret's `data`, from an authority whose key is then forgotten."""
    authority = pki.KeyPair.authority("olm-selfsigned", _LIFETIME)
    hosts = tuple(f"{service}.{namespace}{end}" for end in ("", ".svc", ".svc.cluster.local"))
    pair = authority.issue(service[:64], hosts=hosts)
    files = {
        "tls.crt": pair.certificate_pem,
        "tls.key": pki.key_pem(pair.key),
        _CA: authority.certificate_pem,
    }
    return {name: base64.b64encode(content).decode() for name, content in files.items()}


def ca_bundle(secret: Object) -> str:
    return str(dig(secret, "data", _CA, default=""))


def ca_hash(secret: Object) -> str:
    return hashlib.sha256(base64.b64decode(ca_bundle(secret))).hexdigest()


def rotate_at(secret: Object | None) -> datetime:
    """When to replace the certificate: a day before it ends, or long ago if it is unusable."""
    try:
        authority, leaf = (
            x509.load_pem_x509_certificate(base64.b64decode(dig(secret, "data", key, default="")))
            for key in (_CA, "tls.crt")
        )
        leaf.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return datetime.fromtimestamp(0, UTC)
    return min(authority.not_valid_after_utc, leaf.not_valid_after_utc) - _MARGIN


def is_due(secret: Object | None) -> bool:
    return rotate_at(secret) <= datetime.now(UTC)
