"""A small certificate authority. Elliptic keys, because RSA ones are slow to make."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_LIFETIME = timedelta(days=3650)


@dataclass(frozen=True, slots=True)
class KeyPair:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def authority(cls, name: str, lifetime: timedelta = _LIFETIME) -> Self:
        key = new_key()
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        draft = (
            _draft(name, key, datetime.now(UTC) + lifetime)
            .issuer_name(_name(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(usage, critical=True)
        )
        return cls(key, draft.sign(key, hashes.SHA256()))

    def issue(self, name: str, *, hosts: tuple[str, ...] = (), ips: tuple[str, ...] = ()) -> Self:
        """A certificate for a server with these addresses, or without any for a client."""
        key = new_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        draft = (
            _draft(name, key, self.certificate.not_valid_after_utc)
            .issuer_name(self.certificate.subject)
            .add_extension(issuer, critical=False)
        )
        if names := [*map(x509.DNSName, hosts), *(x509.IPAddress(ip_address(ip)) for ip in ips)]:
            draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return type(self)(key, draft.sign(self.key, hashes.SHA256()))

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def pem(self) -> bytes:
        """The certificate, then its key."""
        return self.certificate_pem + key_pem(self.key)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def dns_names(certificate: x509.Certificate) -> list[str]:
    """The hosts that a certificate is made out to."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return names.get_values_for_type(x509.DNSName)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _draft(name: str, key: ec.EllipticCurvePrivateKey, end: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(days=1))
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
