"""Encrypts clips and feature rows to the study's public key with age, each by itself, and decrypts them.

A sealed clip keeps its name, and a sealed row its segment number, so all that is not reading works without the key.
"""

import base64
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyrage

from sottovoce.errors import AuthenticationError, ConfigError, CorruptDataError, InvalidInputError
from sottovoce.storage import arff
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.items import Row

MAGIC = b"age-encryption.org/v1\n"
_ATTRIBUTES = f"@attribute segment numeric\n@attribute {arff.SEALED} string\n"
_NONCE_BYTES, _CHUNK_BYTES, _TAG_BYTES = 16, 1 << 16, 16  # of age's payload
_MAX_LINE_BYTES = 4 << 20  # of a row or a header


@lru_cache(maxsize=4)
def parse_recipient(public_key: str) -> Any:
    try:
        return pyrage.x25519.Recipient.from_str(public_key.strip())
    except pyrage.RecipientError as error:
        raise ConfigError("sync.public_key must be the study's age key (age1...), from `sottovoce lab key`") from error


def is_sealed(data: bytes) -> bool:
    return data.startswith(MAGIC)


def seal_bytes(data: bytes, public_key: str) -> bytes:
    return bytes(pyrage.encrypt(data, [parse_recipient(public_key)]))


@lru_cache(maxsize=8)
def _seal_header(plain: bytes) -> bytes:
    """The table stays ARFF, with two columns. Its first line carries the header that it has once it is opened."""
    header = arff.parse_header(plain)
    assert header
    return arff.format_header(
        arff.SEALED, header.metadata | {arff.SEALED: _encode_base64(zlib.compress(plain))}, _ATTRIBUTES
    )


@lru_cache(maxsize=8)
def _unseal_header(sealed: bytes) -> bytes:
    try:
        header = arff.parse_header(sealed)
        return _decompress(base64.b64decode(header.metadata[arff.SEALED] if header else ""))
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise CorruptDataError(f"a sealed table's header is damaged ({error})") from error


def is_sealed_header(header: bytes) -> bool:
    return f'"{arff.SEALED}": '.encode() in header.partition(b"\n")[0]


def seal_row(row: Row, public_key: str) -> Row:
    segment, ciphertext = row.line.partition(b",")[0].decode(), seal_bytes(zlib.compress(row.line, 1), public_key)
    return Row(row.table, _seal_header(row.header), arff.format_row([segment, _encode_base64(ciphertext)]))


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decompress(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, _MAX_LINE_BYTES)


def get_plaintext_size(path: Path) -> int:
    """Returns the size in bytes of the clip at `path`, sealed or not, without decrypting it."""
    with path.open("rb") as file:
        start, size = file.read(1024), path.stat().st_size
    if not is_sealed(start):
        return size
    payload = size - start.find(b"\n", start.find(b"\n--- ") + 1) - 1 - _NONCE_BYTES
    return payload - _TAG_BYTES * math.ceil(payload / (_CHUNK_BYTES + _TAG_BYTES))


class StudyKey:
    """The study's secret keys: none, or several if it has changed its key. What is not sealed passes through."""

    def __init__(self, text: str = "") -> None:
        words = (word for word in text.split() if word.startswith("AGE-SECRET-KEY-"))
        self.identities = [pyrage.x25519.Identity.from_str(word) for word in words]

    @classmethod
    def read(cls, path: Path | None) -> StudyKey:
        if not path:
            return cls()
        invalid_key = InvalidInputError(f"{path}: not the study's secret key, as `sottovoce lab key` writes it")
        try:
            key = cls(path.read_text(encoding="utf-8-sig", errors="replace"))
        except pyrage.IdentityError as error:
            raise invalid_key from error
        if not key.identities:
            raise invalid_key
        return key

    def __str__(self) -> str:
        return "\n".join(map(str, self.identities))

    def decrypt(self, data: bytes) -> bytes:
        if not is_sealed(data):
            return data
        self._require_identity()
        try:
            return bytes(pyrage.decrypt(data, self.identities))
        except (pyrage.DecryptError, OSError) as error:
            raise AuthenticationError(
                f"a clip or row is sealed to another key than this one, or is damaged ({error})"
            ) from error

    def _require_identity(self) -> None:
        if not self.identities:
            raise AuthenticationError(
                "this box's clips and features are sealed: give the study's secret key with --key"
            )

    def require_access(self, homes: Iterable[DataDirectory]) -> None:
        """Raises AuthenticationError unless this key opens the clips of `homes`, so that no work is begun in vain."""
        for home in homes:
            if (identity := home.read_identity()) and identity.sealed_to:
                self._require_identity()
            for path in itertools.islice(home.path.glob("clips/*/*.flac"), 1):
                self.decrypt(path.read_bytes())

    def decrypt_table(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the plain header and rows of a table, all of whose `lines` are valid."""
        first = next(rest := iter(lines), b"")
        if not is_sealed_header(first):
            yield from itertools.chain([first], rest)
            return
        yield _unseal_header(first + b"".join(itertools.islice(rest, 4)))
        yield from map(self._decrypt_line, rest)

    def decrypt_row(self, row: Row) -> Row:
        if not is_sealed_header(row.header):
            return row
        return Row(row.table, _unseal_header(row.header), self._decrypt_line(row.line))

    def _decrypt_line(self, line: bytes) -> bytes:
        try:
            return _decompress(self.decrypt(base64.b64decode(line.partition(b",")[2])))
        except (ValueError, zlib.error) as error:
            raise CorruptDataError(f"a sealed row is damaged ({error})") from error


NO_KEY = StudyKey()
