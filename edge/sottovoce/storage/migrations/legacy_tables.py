"""What an older release recorded about its tables: checksums, spare headers, and which segments the study has."""

import hashlib
import io
import re
import shutil
import zlib
from collections import defaultdict
from contextlib import suppress
from datetime import date

import msgspec

from sottovoce.storage import arff, documents, sealing
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory

_CHECKSUM_DIRECTORY, _HEADER_DIRECTORY = "checksums", "headers"
_MAX_CLIP_FRAMES = 120 * 16000


class _Receipt(msgspec.Struct):
    segments: list[int] = []


def _format_crc32(data: bytes) -> bytes:
    return b"%08x" % zlib.crc32(data)


class LegacyChecksums:
    """0.3.0's `checksums/DAY`. Each line is a hash of a file's name and a row's key, its CRC-32, and a CRC-32 of both.

    Release 0.2.0 wrote none, and there are none when a damaged database is rebuilt. Only syntax is checked then.
    """

    def __init__(self, data_directory: DataDirectory, day: date) -> None:
        self._root = data_directory.path
        self._checksums = defaultdict[bytes, list[bytes]](list)
        path = self._root / _CHECKSUM_DIRECTORY / str(day)
        for entry, check in re.findall(rb"([0-9a-f]{24})([0-9a-f]{8})\n", path.read_bytes() if path.exists() else b""):
            if _format_crc32(entry) == check:
                self._checksums[entry[:16]].append(entry[16:])

    def _find(self, name: str, key: bytes = b"") -> list[bytes]:
        return self._checksums.get(hashlib.blake2s(name.encode() + key, digest_size=8).hexdigest().encode(), [])

    def confirms(self, name: str, data: bytes, *, is_row: bool = False) -> bool | None:
        """Returns whether a clip, a header or a row of the file `name` matches its checksum, or None if it has none."""
        if not self._checksums or (is_row and name.startswith("company/")):
            return None
        # A span's key is its home and its start. A results row kept its checksum when its clip was deleted.
        key_columns = 0 if not is_row else 2 if name.startswith("listening/") else 1
        key = b",".join(data.split(b",", key_columns)[:key_columns])
        data = arff.mark_value_missing(data, key) if is_row and name.startswith("results/") else data
        return _format_crc32(data) in known if (known := self._find(name, key)) else None

    def restore_header(self, name: str) -> arff.Header | None:
        """Returns the header of the table file `name` from its spare copy."""
        names = (f"{_HEADER_DIRECTORY}/{checksum.decode()}" for checksum in reversed(self._find(name)))
        return next(
            (arff.parse_header(raw) for spare in names if (raw := documents.read_spare(self._root, spare))), None
        )

    def read_valid_clip(self, name: str) -> bytes | None:
        """Returns the clip `name`, or None if it is missing or corrupt."""
        try:
            clip = (self._root / name).read_bytes()
        except FileNotFoundError:
            return None
        verdict = self.confirms(name, clip)
        return clip if verdict or (verdict is None and (sealing.is_sealed(clip) or _is_valid_flac(clip))) else None


def _is_valid_flac(clip: bytes) -> bool:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(clip)) as file:
            return bool(len(file.read(min(file.frames, _MAX_CLIP_FRAMES), dtype="int16")) == file.frames)
    except soundfile.SoundFileError:
        return False


def delete_checksums(data_directory: DataDirectory, day: date) -> None:
    """Deletes the checksums of the UTC `day`, and with the last of them the spare headers."""
    directory = data_directory.path / _CHECKSUM_DIRECTORY
    (directory / str(day)).unlink(missing_ok=True)
    with suppress(OSError):  # other days remain
        directory.rmdir()
        shutil.rmtree(data_directory.path / documents.SPARE_DIRECTORY / _HEADER_DIRECTORY)


def read_acknowledged_segments(data_directory: DataDirectory, day: date) -> set[int]:
    """Returns the segments of the UTC `day` for which the study has sent a receipt."""
    paths = data_directory.path.glob(f"{SYNC_DIRECTORY}/received/{day}-*.json")
    receipts = (data_directory.load_valid_document(data_directory.get_relative_name(path), _Receipt) for path in paths)
    return {segment for receipt in receipts if receipt for segment in receipt.segments}
