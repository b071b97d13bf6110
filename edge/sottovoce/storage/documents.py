"""JSON files outside the database. Each ends with a checksum, and those that nothing can restore have a spare copy."""

import re
import zlib
from pathlib import Path

import msgspec

from sottovoce.errors import CorruptDataError, UnsupportedFormatError

SPARE_DIRECTORY = "spare"
_CHECKSUM = b',"crc32":"%08x"}'
_CHECKSUM_BYTES = len(_CHECKSUM % 0)


class CorruptFileError(CorruptDataError):
    def __init__(self, name: object, detail: object) -> None:
        super().__init__(f"{name}: damaged ({detail}); run `sottovoce check --repair`")


def encode_document(value: object) -> bytes:
    """Returns `value` as JSON. A non-empty object gets its checksum as a last key."""
    text = msgspec.json.encode(value)
    return text[:-1] + _CHECKSUM % zlib.crc32(text) if text.startswith(b'{"') else text


def has_checksum(data: bytes) -> bool:
    return data[-_CHECKSUM_BYTES:].startswith(_CHECKSUM[:10])


def decode_document[T](name: object, data: bytes, kind: type[T]) -> T:
    """Decodes `data` as `kind`. The checksum is optional, so that a file can be edited. `name` is for errors."""
    if has_checksum(data):
        data, checksum = data[:-_CHECKSUM_BYTES] + b"}", data[-_CHECKSUM_BYTES:]
        if checksum != _CHECKSUM % zlib.crc32(data):
            raise CorruptFileError(name, "its checksum is wrong")
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if re.search(r"enum value [1-9]\d* - at `\$\.format`", str(error)):
            raise UnsupportedFormatError(f"{name}: from a later release") from error
        raise CorruptFileError(name, error) from error


def get_spare_name(name: str) -> str:
    return f"{SPARE_DIRECTORY}/{name}.zlib"


def encode_spare(name: str, data: bytes) -> tuple[str, bytes]:
    """Returns the name and content of the spare copy of the file `name`. zlib adds a checksum."""
    return get_spare_name(name), zlib.compress(data, 1)


def read_spare(root: Path, name: str) -> bytes | None:
    """Returns the spare copy of the file `name`, or None if it is missing or corrupt."""
    try:
        return zlib.decompress((root / get_spare_name(name)).read_bytes())
    except FileNotFoundError, PermissionError, zlib.error:
        return None
