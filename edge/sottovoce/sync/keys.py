"""A device's keys: one signs its parcels, and one protects the desired state that the study sends back."""

import base64
import hashlib
import hmac
import secrets
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sottovoce.errors import AuthenticationError, ConfigError

_SECRET_BYTES = 32


class DeviceKeys:
    """Both keys derive from `secret`. `public_key` is Ed25519 in hexadecimal, and `state_key` is a Fernet key."""

    def __init__(self, secret: bytes) -> None:
        self._signing_key = Ed25519PrivateKey.from_private_bytes(derive_secret(secret, "signing"))
        self.public_key = self._signing_key.public_key().public_bytes_raw().hex()
        self.state_key = base64.urlsafe_b64encode(derive_secret(secret, "state")).decode()
        self.device_id = compute_key_id(self.public_key)

    def sign(self, data: bytes) -> bytes:
        return self._signing_key.sign(data)


def derive_secret(secret: bytes, purpose: str) -> bytes:
    return hmac.digest(secret, purpose.encode(errors="surrogateescape"), "sha256")


def compute_key_id(key: str) -> str:
    """Returns 16 hexadecimal digits that identify `key` and do not reveal it."""
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def verify_signature(public_key: str, signature: bytes, data: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signature, data)
    except (InvalidSignature, ValueError) as error:
        raise AuthenticationError(f"the signature does not match the public key {public_key!r}") from error


def generate_key_file() -> tuple[bytes, str]:
    """Returns the content of a new file for the setting `sync.device_key`, and the public key for the study to pin."""
    secret = secrets.token_bytes(_SECRET_BYTES)
    return f"{secret.hex()}\n".encode(), DeviceKeys(secret).public_key


def read_key_file(path: Path) -> bytes:
    """Returns the secret in a file from `generate_key_file`."""
    try:
        secret = bytes.fromhex(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"sync.device_key: cannot read a key from {path} ({error})") from error
    if len(secret) != _SECRET_BYTES:
        raise ConfigError(f"sync.device_key: {path} holds {len(secret)} bytes of key, expected {_SECRET_BYTES}")
    return secret
