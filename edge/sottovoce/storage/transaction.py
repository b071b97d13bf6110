"""One atomic change to the database and the files that it describes.

The database's commit is the single point at which a change takes effect. Files follow three rules:

- A row is appended, and flushed, before the commit. A file that is longer than its committed length is cut back.
- A new file is written to `staging/` before the commit and moved into place after it. A file to be deleted is moved
  to `staging/` before. After a crash, a staged file is kept only if the database lists it.
- A file whose rows change is marked stale, and written again after the commit.
"""

import itertools
import os
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import msgspec
from msgspec.structs import astuple, replace

from sottovoce.storage import arff, catalogue, database, projection, timeline
from sottovoce.storage.catalogue import RECORD_COLUMNS, TableFile
from sottovoce.storage.data_directory import (
    STAGING_DIRECTORY,
    DataDirectory,
    create_parent_directories,
    generate_id,
    get_file_mode,
)
from sottovoce.storage.database import DocumentKey, DocumentKind
from sottovoce.storage.items import ClipKind, ItemRecord, Row
from sottovoce.storage.state import CounterKind, select_state, write_state

_IN_LIST = "IN (SELECT value FROM json_each(?))"
_INSERT_RECORD = f"REPLACE INTO items ({RECORD_COLUMNS}, sequence) VALUES (?{', ?' * (RECORD_COLUMNS.count(',') + 1)})"


def get_staged_path(data_directory: DataDirectory, day: str, name: str) -> Path:
    """Returns where the file `name`, of the UTC `day`, waits for its transaction."""
    return data_directory.path / STAGING_DIRECTORY / "+".join((day, *f"{name}.staged".split("/")))


def encode_ids(ids: Collection[int]) -> str:
    """Returns `ids` as a parameter for SQLite's json_each."""
    return msgspec.json.encode(list(ids)).decode()


class Transaction:
    """`Writer.begin` creates and commits it."""

    def __init__(self, connection: sqlite3.Connection, data_directory: DataDirectory) -> None:
        self.connection, self._data_directory = connection, data_directory
        self.state = select_state(connection)
        self._initial_state = replace(self.state)
        self.changed_documents: dict[DocumentKey, bytes | None] = {}
        self.stale_files: dict[str, TableFile] = {}
        self._files_by_day: dict[str, list[TableFile]] = {}
        self._targets: dict[tuple[str, str, bytes], TableFile] = {}  # by day, table and header
        self._appends = defaultdict[str, list[bytes]](list)  # by file
        self._initial_sizes: dict[str, int] = {}  # of the files that have been appended to
        self._new_files: dict[str, Path] = {}  # staged paths by name, as is the next
        self._deleted_files: dict[str, Path] = {}
        self._contents = defaultdict[str, list[bytes]](list)  # of the new files

    # Documents and counters

    def put_document(self, kind: DocumentKind, key: str, value: object) -> None:
        """Writes a document, or deletes it if `value` is None."""
        content = None if value is None else msgspec.json.encode(value)
        for previous in database.select_documents(self.connection, kind, key).values():
            self.state.documents_crc32 ^= database.compute_document_crc32((kind, key), previous)
        if content is not None:
            self.state.documents_crc32 ^= database.compute_document_crc32((kind, key), content)
        database.write_documents(self.connection, {(kind, key): content})
        self.changed_documents[kind, key] = content

    def read_documents[T](self, kind: DocumentKind, value_type: type[T], key: str | None = None) -> dict[str, T]:
        contents = database.select_documents(self.connection, kind, key)
        return {name: msgspec.json.decode(content, type=value_type) for (_, name), content in contents.items()}

    def read_document[T](self, kind: DocumentKind, value_type: type[T], key: str = "") -> T | None:
        return self.read_documents(kind, value_type, key).get(key)

    def advance_revision(self) -> None:
        """Makes the pipeline load the voiceprints again, and so discard what it has learned and not saved."""
        self.put_document("meta", "revision", generate_id())

    def add_count(self, local_day: date, kind: CounterKind, cause: str, count: int = 1) -> None:
        query = """INSERT INTO counters VALUES (:day, :kind, :cause, max(0, :count))
            ON CONFLICT DO UPDATE SET count = max(0, count + :count)"""
        self.connection.execute(query, {"day": str(local_day), "kind": kind, "cause": str(cause), "count": count})

    # Items

    def draw_sequence(self) -> int:
        self.state.sequence += 1
        return self.state.sequence

    def put_record(self, record: ItemRecord, *, is_queued: bool) -> None:
        """Adds or replaces an item's record. With `is_queued` it goes to the end of the outbox."""
        sequence = self.draw_sequence() if is_queued else None
        self.connection.execute(_INSERT_RECORD, (*astuple(record), record.compute_crc32(), sequence))

    def delete_items(self, day: str, ids: Collection[int]) -> None:
        """Deletes items of the UTC `day` with their rows. The caller deletes their clip files."""
        execute = self.connection.execute

        def select_ids(query: str) -> set[int]:
            return {item_id for (item_id,) in execute(query, (day,))}

        # Scanning the day is three times as fast as finding each id, when a resident's whole day goes.
        kept_ids = select_ids("SELECT id FROM items WHERE day = ?").difference(ids)
        items, rows = f"items WHERE day = ? AND id NOT {_IN_LIST}", f"rows WHERE day = ? AND item NOT {_IN_LIST}"
        parameters = day, encode_ids(kept_ids)
        self.state.clip_bytes -= int(execute(f"SELECT total(clip_bytes) FROM {items}", parameters).fetchone()[0])
        file_ids = {file_id for (file_id,) in execute(f"SELECT DISTINCT file FROM {rows}", parameters)}
        execute(f"DELETE FROM {items}", parameters)
        execute(f"DELETE FROM {rows}", parameters)
        for file in (file for file in self.list_files(day) if file.id in file_ids):
            self.mark_stale(file)
        # In a corrupt page, an item's id can differ from its rows'.
        remaining = select_ids("SELECT id FROM items WHERE day = ?"), select_ids("SELECT item FROM rows WHERE day = ?")
        if remaining != (kept_ids, kept_ids):
            raise database.ChecksumError(f"an item of {day} could not be deleted")

    # Clips

    def put_clip(self, record: ItemRecord, clip: bytes, clip_kind: ClipKind) -> None:
        """Adds or replaces a clip, and sets its fields in `record`, which the caller then saves."""
        name = self._data_directory.get_clip_name(record.id)
        self._new_files[name], self._contents[name] = get_staged_path(self._data_directory, record.day, name), [clip]
        self.state.clip_bytes += len(clip) - record.clip_bytes
        record.total_bytes += len(clip) - record.clip_bytes
        record.clip_kind, record.clip_bytes, record.clip_crc32 = clip_kind, len(clip), zlib.crc32(clip)

    def update_clip_fields(self, record: ItemRecord) -> None:
        """Saves the fields of `record` that describe its clip. Its place in the outbox stays."""
        query = """UPDATE items SET total_bytes = ?, clip_kind = ?, clip_bytes = ?, clip_crc32 = ?, crc32 = ?
            WHERE day = ? AND id = ?"""
        fields = record.total_bytes, record.clip_kind, record.clip_bytes, record.clip_crc32, record.compute_crc32()
        self.connection.execute(query, (*fields, record.day, record.id))

    def drop_clip(self, record: ItemRecord) -> None:
        """Deletes a segment's clip. Its results row stays, with the clip missing."""
        self._delete_file(record.day, self._data_directory.get_clip_name(record.id))
        self.state.clip_bytes -= record.clip_bytes
        record.clip_kind, record.clip_bytes, record.clip_crc32 = None, 0, 0
        self.update_clip_fields(record)
        if line := self.list_rows(record).get("results"):
            self.replace_row(record, "results", arff.mark_value_missing(line, b"%d" % record.id))

    # Rows and table files

    def list_files(self, day: str) -> list[TableFile]:
        if day not in self._files_by_day:
            self._files_by_day[day] = catalogue.select_files(self.connection, day)
        return self._files_by_day[day]

    def list_rows(self, record: ItemRecord) -> dict[str, bytes | None]:
        """Returns the item's lines by table. That of a feature table is None."""
        tables = {file.id: file.table for file in self.list_files(record.day)}
        query = "SELECT file, line, crc32 FROM rows WHERE day = ? AND item = ?"
        rows = self.connection.execute(query, (record.day, record.id)).fetchall()
        if any(file_id not in tables for file_id, _, _ in rows):
            raise database.ChecksumError("a row belongs to no table file")
        return {tables[file_id]: line and projection.verify_line(line, crc32) for file_id, line, crc32 in rows}

    def append_row(self, record: ItemRecord, row: Row) -> None:
        key = record.day, row.table, row.header
        if not (file := self._targets.get(key)):
            file = self._targets[key] = self._select_target(record.day, row)
        self.register_row(file, record.id, row.line)
        if not file.is_stale:
            (self._contents if file.name in self._new_files else self._appends)[file.name].append(row.line)
            file.length += len(row.line)

    def register_row(self, file: TableFile, item: int, line: bytes) -> None:
        """Records a row in the database without writing it to `file`."""
        stored_line = None if file.holds_features else line
        values = file.day, item, file.id, self.draw_sequence(), len(line), zlib.crc32(line), stored_line
        self.connection.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def replace_row(self, record: ItemRecord, table: str, line: bytes) -> None:
        """Replaces the item's line in the narrow `table`."""
        query = "UPDATE rows SET size = ?, crc32 = ?, line = ? WHERE day = ? AND item = ? AND file = ?"
        for file in (file for file in self.list_files(record.day) if file.table == table):
            if self.connection.execute(
                query, (len(line), zlib.crc32(line), line, file.day, record.id, file.id)
            ).rowcount:
                self.mark_stale(file)

    def delete_rows(self, file: TableFile, items: Collection[int]) -> None:
        query = f"DELETE FROM rows WHERE day = ? AND file = ? AND item {_IN_LIST}"
        self.connection.execute(query, (file.day, file.id, encode_ids(items)))
        self.mark_stale(file)

    def register_file(self, day: str, name: str, header: bytes, length: int) -> TableFile:
        """Records a table file in the database without writing it."""
        files, header_id = self.list_files(day), catalogue.compute_content_id(header)
        self.connection.execute("INSERT OR IGNORE INTO headers VALUES (?, ?)", (header_id, header))
        files.append(
            file := TableFile(catalogue.compute_content_id(name.encode()), name, day, header_id, length, False)
        )
        self.connection.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", astuple(file))
        return file

    def delete_table_file(self, file: TableFile) -> None:
        self.connection.execute("DELETE FROM rows WHERE day = ? AND file = ?", (file.day, file.id))
        self.connection.execute("DELETE FROM files WHERE id = ?", (file.id,))
        self.connection.execute("DELETE FROM headers WHERE id NOT IN (SELECT header FROM files)")
        self._files_by_day[file.day] = [other for other in self.list_files(file.day) if other.id != file.id]
        self.stale_files.pop(file.name, None)
        self._delete_file(file.day, file.name)

    def mark_stale(self, file: TableFile) -> None:
        """`file` is one that `list_files` returned."""
        file.is_stale = True
        self.stale_files[file.name] = file
        self._targets = {key: target for key, target in self._targets.items() if target is not file}

    def _select_target(self, day: str, row: Row) -> TableFile:
        """Returns the day's file that has the row's header and can take it, or else a new one."""
        header_id, root = catalogue.compute_content_id(row.header), self._data_directory.path
        for file in self.list_files(day):
            if (file.table, file.header) == (row.table, header_id):
                path = root / file.name
                if not file.is_stale and path.exists() and path.stat().st_size == file.length:
                    return file
                if not file.holds_features:
                    self.mark_stale(file)
                    return file
        taken = {file.name for file in self.list_files(day)}
        names = (f"{row.table}/{day}{f'.{number}' if number > 1 else ''}.arff" for number in itertools.count(1))
        name = next(name for name in names if name not in taken and not (root / name).exists())
        self._new_files[name], self._contents[name] = get_staged_path(self._data_directory, day, name), [row.header]
        return self.register_file(day, name, row.header, len(row.header))

    def _delete_file(self, day: str, name: str) -> None:
        self._deleted_files[name] = get_staged_path(self._data_directory, day, name)

    # Commit

    def prepare(self) -> None:
        """Does all that comes before the database's commit, and so all that needs free space."""
        root, unflushed = self._data_directory.path, []
        for name, staged_path in self._new_files.items():
            create_parent_directories(root, name)
            staged_path.touch(get_file_mode(name))
            with staged_path.open("wb") as new_file:
                new_file.writelines(self._contents[name])
            unflushed.append(staged_path)
        for name, lines in self._appends.items():
            self._initial_sizes[name] = (root / name).stat().st_size
            _append_lines(root / name, lines)
            unflushed.append(root / name)
        for name, staged_path in self._deleted_files.items():
            if (root / name).exists():
                (root / name).replace(staged_path)
        if self._new_files or self._deleted_files:
            unflushed.append(root / STAGING_DIRECTORY)
        _flush_together(unflushed)
        changed = {*self._new_files, *self._appends, *self.stale_files}
        for file in (file for files in self._files_by_day.values() for file in files if file.name in changed):
            query = "UPDATE files SET length = ?, is_stale = ? WHERE id = ?"
            self.connection.execute(query, (file.length, file.is_stale, file.id))
        if self.state != self._initial_state:
            self.state.clock = timeline.extend_epochs(self.state.clock)
            write_state(self.connection, self.state)

    def undo_prepare(self) -> None:
        """For a commit that failed. If the database is then rebuilt from the files, they must not hold the change."""
        for name, size in self._initial_sizes.items():
            os.truncate(self._data_directory.path / name, size)
        for name, staged_path in self._deleted_files.items():
            if staged_path.exists():
                staged_path.replace(self._data_directory.path / name)

    def publish(self) -> None:
        """Moves the new files into place and deletes the old ones, after the database's commit."""
        for name, staged_path in self._new_files.items():
            staged_path.replace(self._data_directory.path / name)
        for staged_path in self._deleted_files.values():
            staged_path.unlink(missing_ok=True)


def _flush_together(paths: list[Path]) -> None:
    """Starts all write-backs before it waits for any, so that the file system commits its journal only once."""
    with ExitStack() as stack:
        descriptors = []
        for path in paths:
            descriptors.append(descriptor := os.open(path, os.O_RDONLY))
            stack.callback(os.close, descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)  # on Linux, this starts the write-back
        for descriptor in descriptors:
            os.fsync(descriptor)


def _append_lines(path: Path, lines: list[bytes]) -> None:
    """Each line is written as a comment first, so that the file is valid ARFF wherever a write is cut short."""
    with path.open("r+b") as file:
        offset = file.seek(0, os.SEEK_END)
        file.writelines(b"%" + line[1:] for line in lines)
        file.seek(offset)
        file.writelines([*lines[:-1], lines[-1][:1]])
