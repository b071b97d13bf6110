"""Writes an ARFF file so that it holds exactly the rows that the database lists for it.

The lines of a narrow table come from the database. Those of a feature table are only in the file, and are found by
their ids and checksums.
"""

import io
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from sottovoce.storage import arff, catalogue, disk_space
from sottovoce.storage.catalogue import TableFile
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.database import ChecksumError
from sottovoce.system.files import fsync_path

RowChecksums = Mapping[int, tuple[int, int]]  # by item: the size and the CRC-32 of its line
_ROW_START = re.compile(rb"(?=(\d{15}),)")


def select_row_checksums(connection: sqlite3.Connection, file: TableFile) -> RowChecksums:
    rows = connection.execute("SELECT item, size, crc32 FROM rows WHERE day = ? AND file = ?", (file.day, file.id))
    return {item: (size, crc32) for item, size, crc32 in rows}


def select_lines(connection: sqlite3.Connection, file: TableFile) -> list[bytes]:
    """Returns the lines of a narrow table's `file`, in the order of writing."""
    query = "SELECT line, crc32 FROM rows WHERE day = ? AND file = ? ORDER BY position"
    return [verify_line(line, crc32) for line, crc32 in connection.execute(query, (file.day, file.id))]


def verify_line(line: object, crc32: int) -> bytes:
    if not isinstance(line, bytes) or zlib.crc32(line) != crc32:
        raise ChecksumError("a table's row does not match its checksum")
    return line


def open_if_present(*paths: Path) -> IO[bytes]:
    """Opens the first of `paths` that exists, or else returns an empty file."""
    for path in paths:
        try:
            return path.open("rb")
        except FileNotFoundError:
            continue
    return io.BytesIO()


def find_feature_rows(file: IO[bytes], checksums: RowChecksums) -> Iterator[tuple[int, int, bytes]]:
    """Yields the item, offset and line of each row of `file` that matches `checksums`, once."""
    remaining, offset = dict(checksums), 0
    for line in file if remaining else ():
        is_intact = line[:15].isdigit() and remaining.get(int(line[:15])) == (len(line), zlib.crc32(line))
        # A line whose newline is corrupt holds a second row.
        for start in [0] if is_intact else [match.start() for match in _ROW_START.finditer(line)]:
            size, crc32 = remaining.get(item := int(line[start : start + 15]), (0, 0))
            row = line if is_intact else line[start : start + size - 1] + b"\n"
            if is_intact or (size and zlib.crc32(row) == crc32):
                del remaining[item]
                yield item, offset + start, row
        offset += len(line)


def render_table(connection: sqlite3.Connection, data_directory: DataDirectory, file: TableFile) -> Iterator[bytes]:
    """Yields the header and the lines that `file` should hold. Feature rows that it has lost are left out."""
    yield catalogue.select_header(connection, file)
    if file.holds_features:
        with open_if_present(data_directory.path / file.name) as source:
            yield from (line for _, _, line in find_feature_rows(source, select_row_checksums(connection, file)))
    else:
        yield from select_lines(connection, file)


def write_table(connection: sqlite3.Connection, data_directory: DataDirectory, file: TableFile) -> int | None:
    """Writes `file` again and returns its length. On a full disk it blanks the surplus rows and returns None."""
    with disk_space.suppress_disk_full():
        data_directory.write_file(file.name, render_table(connection, data_directory, file))
        return (data_directory.path / file.name).stat().st_size
    listed = set(select_row_checksums(connection, file).values())
    _blank_rows(data_directory.path / file.name, lambda line: (len(line), zlib.crc32(line)) in listed)
    return None


def remove_rows(data_directory: DataDirectory, path: Path, segments: Iterable[int]) -> None:
    """Removes the rows of `segments` from a table that the database does not list, such as a rescored one."""
    keys = {b"%d" % segment for segment in segments}

    def is_kept(line: bytes) -> bool:
        return line[:15] not in keys

    with disk_space.suppress_disk_full(), path.open("rb") as file:
        header = arff.read_header_bytes(file)
        return data_directory.write_file(data_directory.get_relative_name(path), [header, *filter(is_kept, file)])
    _blank_rows(path, is_kept)


def _blank_rows(path: Path, is_kept: Callable[[bytes], bool]) -> None:
    """Overwrites rows in place with empty comments, which needs no free space."""
    if not path.exists():
        return
    with path.open("rb") as source, path.open("r+b") as target:
        offset = 0
        for line in source:
            if offset and not line.startswith(b"@") and not is_kept(line) and line.strip(b"% \r\n"):
                target.seek(offset)
                target.write(b"%".ljust(len(line.removesuffix(b"\n"))))
            offset += len(line)
    fsync_path(path)
