"""The federation's own certificate authority, and the server's certificate."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import write_text
from absa_fl.federation.keys import PrivateKey, new_key, read_key_file, write_secret

_AUTHORITY_LIFE, _SERVER_LIFE = timedelta(days=20 * 365), timedelta(days=2 * 365)
_RENEW_BEFORE = timedelta(days=365)
_BACKDATED = timedelta(days=2)  # So that a node whose clock is off gets far enough to be told.
_USAGES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement "
    "key_cert_sign crl_sign encipher_only decipher_only"
).split()


class Certificates:
    """The files of the authority and of the server, in the coordinator's `folder`."""

    def __init__(self, folder: Path) -> None:
        self.authority, self._authority_key = folder / "ca.pem", folder / "ca.key"
        self.server, self.server_key = folder / "server.pem", folder / "server.key"

    def create(self, address: Address) -> None:
        key = new_key()
        for file, secret in ((self._authority_key, key), (self.server_key, new_key())):
            pem = secret.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            write_secret(file, pem)
        name = _name(f"absa-fl federation {secrets.token_hex(4)}")
        authority = _draft(name, key, name, _AUTHORITY_LIFE, "key_cert_sign", "crl_sign")
        authority = authority.add_extension(x509.BasicConstraints(True, 0), critical=True)
        _write(self.authority, authority, key)
        self._issue(address)

    def read_authority(self) -> x509.Certificate:
        return read_certificate(self.authority)

    def renew_if_needed(self, address: Address) -> bool:
        """Issue a new server certificate if it is due, and return whether it was.

        Nodes trust the authority, so a new certificate needs no new invitations.
        """
        _read_key(self.server_key)
        if self.server.exists():
            current = read_certificate(self.server)
            names = current.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            remaining = current.not_valid_after_utc - datetime.now(UTC)
            if _host_name(address) in names and remaining > _RENEW_BEFORE:
                return False
        self._issue(address)
        return True

    def _issue(self, address: Address) -> None:
        signer, issuer = _read_key(self._authority_key), self.read_authority().subject
        key = _read_key(self.server_key)
        draft = _draft(_name("absa-fl server"), key, issuer, _SERVER_LIFE, "digital_signature")
        for extension in (
            x509.BasicConstraints(False, None),
            x509.SubjectAlternativeName([_host_name(address)]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        ):
            draft = draft.add_extension(extension, critical=False)
        _write(self.server, draft, signer)


def read_certificate(file: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(read_key_file(file).encode())
    except ValueError:
        raise AbsaError(f"{file} is not a certificate. Restore it from a copy.") from None


def pem_of(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(Encoding.PEM)


def fingerprint(certificate: x509.Certificate) -> str:
    """Return a digest that is short enough to compare over the telephone."""
    return certificate.fingerprint(hashes.SHA256())[:16].hex(" ", 2)


def _draft(
    subject: x509.Name, key: PrivateKey, issuer: x509.Name, life: timedelta, *uses: str
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + life)
        .add_extension(x509.KeyUsage(**{use: use in uses for use in _USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _write(file: Path, draft: x509.CertificateBuilder, signer: PrivateKey) -> None:
    write_text(file, pem_of(draft.sign(signer, hashes.SHA256())).decode())


def _read_key(file: Path) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(read_key_file(file).encode(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, PrivateKey):
        raise AbsaError(f"{file} is damaged. Restore it from a copy.")
    return key


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host_name(address: Address) -> x509.GeneralName:
    return x509.IPAddress(address.ip) if address.ip else x509.DNSName(address.host)
