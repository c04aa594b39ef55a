"""Nodes' keys, in the OpenSSH ECDSA format that Flower reads, and files that hold secrets."""

import hashlib
import os
from base64 import b64decode, b64encode
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption
from filelock import FileLock

from absa_fl.core.errors import AbsaError
from absa_fl.core.files import write_text
from absa_fl.core.text import decode_lines

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

_ALGORITHM = ec.ECDSA(hashes.SHA256())
_MAX_BYTES = 2**16
_MAKE_ONE = "`absa-fl federation key FILE` makes a pair."


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def write_secret(file: Path, content: bytes) -> None:
    """Write a file with mode 600 from its first moment, and never over another file."""
    with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)


def write_private_key(file: Path, key: PrivateKey) -> None:
    write_secret(file, _private_bytes(key))


def make_pair_once(file: Path) -> None:
    """Make a key in `file` and its public half beside it, unless the key is there.

    On return the key is whole and on the disk, so that a server may come to rely on it.
    """
    if file.exists():
        return
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(file.parent / ".lock"):  # Two nodes may start together, and must keep one key.
        if file.exists():
            return
        key = new_key()
        write_text(Path(f"{file}.pub"), public_text(key.public_key()) + "\n")
        write_text(file, _private_bytes(key).decode(), 0o600)
        if os.name == "posix":  # A power cut could otherwise undo the file's new name.
            os.fsync(folder := os.open(file.parent, os.O_RDONLY))
            os.close(folder)


def sign(key: PrivateKey, statement: bytes) -> bytes:
    return key.sign(statement, _ALGORITHM)


def has_signed(key: PublicKey, statement: bytes, signature: bytes) -> bool:
    try:
        key.verify(signature, statement, _ALGORITHM)
    except InvalidSignature:
        return False
    return True


def read_private_key(file: Path) -> PrivateKey:
    try:
        key = serialization.load_ssh_private_key(read_key_file(file).encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        raise AbsaError(
            f"{file} is not a private OpenSSH ECDSA key without a passphrase. {_MAKE_ONE}"
        )
    return key


def public_text(key: PublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def public_key(text: str, place: object) -> PublicKey:
    """Parse a line of a .pub file. An error names the `place` that it came from."""
    if "PRIVATE KEY" in text:
        raise AbsaError(f"{place} is a private key, which stays with its node. Give the .pub file.")
    try:
        key = serialization.load_ssh_public_key(text.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PublicKey):
        raise AbsaError(f"{place} is not a public OpenSSH ECDSA key. {_MAKE_ONE}")
    return key


def fingerprint(key: PublicKey) -> str:
    """Return what `ssh-keygen -l` prints for the key."""
    blob = b64decode(public_text(key).split()[1])
    return "SHA256:" + b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def read_key_file(file: Path) -> str:
    """Read a key or a certificate, which may have passed through mail and editors."""
    if not file.is_file() or file.stat().st_size > _MAX_BYTES:
        fault = "is not a small plain file" if file.exists() else "does not exist"
        raise AbsaError(f"{file} {fault}. Check the path.")
    return "\n".join(line.strip() for line in decode_lines(file.read_bytes(), str(file))) + "\n"


def _private_bytes(key: PrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, serialization.PrivateFormat.OpenSSH, NoEncryption())
