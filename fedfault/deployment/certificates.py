"""The federation's own certificate authority, and the cloud's certificate."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedfault.errors import InputError
from fedfault.storage import write_atomically

_AUTHORITY_LIFE, _SERVER_LIFE = timedelta(days=20 * 365), timedelta(days=825)
RENEWAL = timedelta(days=180)  # before the cloud's certificate ends
_PEM = serialization.Encoding.PEM


def ensure_authority(folder: Path, federation: str) -> bytes:
    """Its certificate."""
    if not (folder / "ca.crt").exists():
        key = ec.generate_private_key(ec.SECP384R1())
        name = _name("fedfault authority", federation)
        builder = (
            _builder(name, name, key, _AUTHORITY_LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage(authority=True), critical=True)
        )
        _write(folder, "ca", key, builder.sign(key, hashes.SHA384()))
    return (folder / "ca.crt").read_bytes()


def ensure_server(authority: Path, folder: Path, address: str) -> None:
    """Anew if the address or the authority has changed, or its end is near."""
    signer = x509.load_pem_x509_certificate((authority / "ca.crt").read_bytes())
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(
        signer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    )
    names = x509.SubjectAlternativeName(
        map(_alternative, dict.fromkeys([address, "127.0.0.1", "localhost"]))
    )
    if (folder / "server.crt").exists() and (folder / "server.key").exists():
        extensions = [each.value for each in _server(folder).extensions]
        if names in extensions and signed_by in extensions and time_left(folder) > RENEWAL:
            return
    secret = serialization.load_pem_private_key((authority / "ca.key").read_bytes(), None)
    if not isinstance(secret, ec.EllipticCurvePrivateKey):
        raise InputError(f"{authority / 'ca.key'}: not this federation's key. Restore it.")
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(_name("fedfault cloud", "cloud"), signer.subject, key, _SERVER_LIFE)
        .add_extension(names, critical=False)
        .add_extension(signed_by, critical=False)
        .add_extension(_usage(authority=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    _write(folder, "server", key, builder.sign(secret, hashes.SHA384()))


def time_left(folder: Path) -> timedelta:
    return _server(folder).not_valid_after_utc - datetime.now(UTC)


def _server(folder: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate((folder / "server.crt").read_bytes())


def _name(common: str, unit: str) -> x509.Name:
    parts = {NameOID.COMMON_NAME: common, NameOID.ORGANIZATIONAL_UNIT_NAME: unit}
    return x509.Name([x509.NameAttribute(*part) for part in parts.items()])


def _alternative(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(address))
    except ValueError:
        return x509.DNSName(address)


def _usage(authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    start, public = datetime.now(UTC) - timedelta(days=1), key.public_key()  # clocks differ
    return x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), start, start + life
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _write(
    folder: Path, name: str, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate
) -> None:
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomically(folder / f"{name}.key", secret, private=True)
    write_atomically(folder / f"{name}.crt", certificate.public_bytes(_PEM))
