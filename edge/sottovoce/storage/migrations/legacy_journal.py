"""Replays the write-ahead log of 0.2.0 and 0.3.0, in case that release stopped before its files were flushed."""

import zlib
from collections.abc import Iterator

import msgspec

from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import fsync_path

_FILE, _APPLIED_FILE = "journal", "journal.applied"


class _Write(msgspec.Struct):
    """At offset 0 it replaces the file, or deletes it if there is no data. At any other offset it appends a line."""

    path: str
    data: bytes | None
    offset: int = 0


def _read_entries(journal: bytes) -> Iterator[tuple[list[_Write], int]]:
    """Yields each entry's writes and its end, up to the first whose checksum is wrong."""
    end = 0
    while size := int.from_bytes(journal[end : end + 4]):
        checksum, body = int.from_bytes(journal[end + 4 : end + 8]), journal[end + 8 : end + 8 + size]
        if len(body) < size or zlib.crc32(body) != checksum:
            return
        end += 8 + size
        yield msgspec.msgpack.decode(body, type=list[_Write]), end


def replay_journal(data_directory: DataDirectory) -> None:
    """Applies the journal, if there is one, and deletes it. It can be interrupted and repeated."""
    journal, applied = data_directory.path / _FILE, data_directory.path / _APPLIED_FILE
    if not journal.exists():
        return
    entries = list(_read_entries(journal.read_bytes()))
    # If the files have had more than the journal still holds, they are newer, and it only supplies what they lack.
    is_complete = (entries[-1][1] if entries else 0) >= int.from_bytes(
        applied.read_bytes() if applied.exists() else b""
    )
    writes_by_file: dict[str, list[_Write]] = {}
    for write in (write for writes, _ in entries for write in writes):
        earlier = writes_by_file.pop(write.path, [])
        writes_by_file[write.path] = [*earlier, write] if write.offset else [write]
    for name, writes in writes_by_file.items():
        for write in writes:
            if write.offset or is_complete or not (data_directory.path / name).exists():
                _apply(data_directory, write)
        fsync_path(data_directory.path / name)
        fsync_path((data_directory.path / name).parent)
    journal.unlink()
    applied.unlink(missing_ok=True)


def _apply(data_directory: DataDirectory, write: _Write) -> None:
    path = data_directory.path / write.path
    if not write.data:
        path.unlink(missing_ok=True)
    elif not write.offset:
        if not (path.exists() and path.read_bytes().startswith(write.data)):
            data_directory.write_file(write.path, write.data)
    elif path.exists():
        with path.open("r+b") as file:
            is_cut_short = write.offset > (size := path.stat().st_size)
            file.seek(min(size, write.offset))
            file.write(b"\n" * is_cut_short + write.data)
