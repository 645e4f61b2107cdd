"""Issues and renews Berth's certificates, as a map of file names to PEM. No I/O.

A new CA is cross-signed by the previous one, and each certificate is sent with those cross-signatures (links.crt). A
peer that trusts either CA accepts it. A renewal is therefore a single write, and peers can pick it up in any order.
"""

import ipaddress
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=365)
_BACKDATE = timedelta(minutes=5)  # For peers whose clocks are behind.
CLIENT_NAME = "berth-scheduler"

Files = dict[str, bytes]


class _Authority(NamedTuple):
    name: x509.Name
    key: ec.EllipticCurvePrivateKey


def certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def to_pem(certs: Iterable[x509.Certificate]) -> bytes:
    return b"".join(cert.public_bytes(serialization.Encoding.PEM) for cert in certs)


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _key_of(cert: x509.Certificate, pem: bytes) -> ec.EllipticCurvePrivateKey | None:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError):
        return None
    return key if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == cert.public_key() else None


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    def one(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return x509.SubjectAlternativeName([one(host) for host in dict.fromkeys(hosts)])


def _sign(
    subject: _Authority, issuer: _Authority, now: datetime, until: datetime, leaf: Sequence[x509.ExtensionType] = ()
) -> x509.Certificate:
    is_ca, public = not leaf, subject.key.public_key()
    builder = (
        x509.CertificateBuilder(issuer.name, subject.name, public, x509.random_serial_number(), now - _BACKDATE, until)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()), critical=False)
    )
    for extension in leaf:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer.key, hashes.SHA256())


def _new(common: str) -> _Authority:
    return _Authority(_name(common), ec.generate_private_key(ec.SECP256R1()))


def _is_due(cert: x509.Certificate, now: datetime) -> bool:
    """A certificate is renewed when a third of its lifetime is left."""
    return (cert.not_valid_after_utc - now) * 3 < cert.not_valid_after_utc - cert.not_valid_before_utc


def covers_address(pem: bytes, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    values = (extension.value for cert in certificates(pem)[:1] for extension in cert.extensions)
    return any(x509.IPAddress(address) in each for each in values if isinstance(each, x509.SubjectAlternativeName))


def has_usable_ca(files: Mapping[str, bytes]) -> bool:
    roots = certificates(files.get("ca.crt", b""))
    return bool(roots and _key_of(roots[0], files.get("ca.key", b"")))


def renew(files: Mapping[str, bytes], hosts: Sequence[str], now: datetime, *, new_ca: bool = False) -> Files:
    """Reissue whatever is missing, damaged or due for renewal. Other files are returned unchanged."""
    roots, links = (
        [cert for cert in certificates(files.get(name, b"")) if cert.not_valid_after_utc > now]
        for name in ("ca.crt", "links.crt")
    )
    key = _key_of(roots[0], files.get("ca.key", b"")) if roots else None
    authority = _Authority(roots[0].subject, key) if key else None
    if authority is None or new_ca or _is_due(roots[0], now):
        successor = _new(f"berth-ca-{secrets.token_hex(4)}")
        links = [_sign(successor, authority, now, roots[0].not_valid_after_utc), *links] if authority else []
        roots.insert(0, _sign(successor, successor, now, now + CA_LIFE))
        authority = successor
    result = {"ca.crt": to_pem(roots), "ca.key": _key_pem(authority.key), "links.crt": to_pem(links)}
    leaves: dict[str, tuple[str, list[x509.ExtensionType]]] = {
        "tls": ("berth", [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), _alternative_names(hosts)]),
        "client": (CLIENT_NAME, [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])]),
    }
    for stem, (common, extensions) in leaves.items():
        cert = next(iter(certificates(files.get(f"{stem}.crt", b""))), None)
        key = _key_of(cert, files.get(f"{stem}.key", b"")) if cert else None
        if not (cert and key and cert.issuer == authority.name and not _is_due(cert, now) and _has(cert, extensions)):
            # Keep the key, so that a peer that reads the two files a moment apart cannot get a mismatched pair.
            subject = _Authority(_name(common), key) if key else _new(common)
            cert, key = _sign(subject, authority, now, now + LEAF_LIFE, extensions), subject.key
        result |= {f"{stem}.crt": to_pem([cert, *links]), f"{stem}.key": _key_pem(key)}
    return result


def _has(cert: x509.Certificate, wanted: Iterable[x509.ExtensionType]) -> bool:
    present = [extension.value for extension in cert.extensions]
    return all(extension in present for extension in wanted)
