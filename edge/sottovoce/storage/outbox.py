"""Reads items for sending: those in the outbox, or all of a day. Any process may do so, without the store's lock."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date
from typing import IO

from msgspec.structs import replace

from sottovoce.errors import CorruptDataError
from sottovoce.storage import arff, catalogue, database, items, projection, timeline
from sottovoce.storage.catalogue import TableFile
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.indexing import TableScanner
from sottovoce.storage.items import SEGMENT_KINDS, Item, ItemRecord, Row, SegmentItem, TableItem
from sottovoce.storage.migrations.legacy_tables import LegacyChecksums
from sottovoce.storage.state import select_state
from sottovoce.storage.transaction import get_staged_path


class ItemReader:
    """Corrupt feature rows and clips are left out of their items, and their days are added to `damaged_days`.

    Each item is read in a transaction of its own, so the daemon never waits long, and an item that is erased
    meanwhile is not returned.
    """

    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self.damaged_days: set[date] = set()
        self._headers: dict[int, bytes] = {}
        self._open_files = ExitStack()
        self._day = ""
        self._feature_files: dict[int, tuple[IO[bytes], dict[int, int]]] = {}  # by file: the offsets of its items

    def read_outbox(self, after_sequence: int = 0) -> Iterator[tuple[int, Item]]:
        """Yields each unacknowledged item with its sequence number, in that order."""
        query = "SELECT sequence, day, id FROM items WHERE sequence > ? ORDER BY sequence LIMIT 1"
        with self._connect() as connection:
            while entry := connection.execute(query, (after_sequence,)).fetchone():
                after_sequence, day, item_id = entry
                if item := self._read_item(connection, day, item_id):
                    yield after_sequence, item

    def read_day(self, day: date) -> Iterator[Item]:
        """Yields all items of the UTC `day`. Where the database cannot answer, the ARFF files do."""
        files, indexed_items = list[TableFile](), list[Item]()
        with suppress(CorruptDataError), self._connect() as connection:
            listed_files = catalogue.select_files(connection, str(day))
            query = "SELECT item FROM rows WHERE day = ? GROUP BY item ORDER BY min(position)"
            item_ids = connection.execute(query, (str(day),)).fetchall()
            candidates = [self._read_item(connection, str(day), item_id) for (item_id,) in item_ids]
            files, indexed_items = listed_files, [item for item in candidates if item]
        yield from indexed_items
        checksums = LegacyChecksums(self._data_directory, day)
        paths = catalogue.list_unindexed_files(self._data_directory, files, day)
        scanners = [TableScanner(self._data_directory, path, checksums) for path in paths]
        rows = (row for scanner in scanners for row in scanner.read_rows())
        yield from items.build_items(
            rows, lambda segment: checksums.read_valid_clip(DataDirectory.get_clip_name(segment))
        )
        if any(scanner.rejected for scanner in scanners):
            self.damaged_days.add(day)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        path = self._data_directory.path / database.FILE
        try:
            with closing(database.connect(path)) as connection:
                yield connection
        except database.DATABASE_ERRORS as error:
            raise CorruptDataError(f"{path}: {error}; run `sottovoce check --repair`") from error
        finally:
            self._select_day("")

    def _select_day(self, day: str) -> None:
        if day != self._day:
            self._open_files.close()
            self._day, self._feature_files = day, {}

    def _read_item(self, connection: sqlite3.Connection, day: str, item_id: int) -> Item | None:
        self._select_day(day)
        with database.run_transaction(connection):
            records = catalogue.select_records(connection, "day = ? AND id = ?", day, item_id)
            files = {file.id: file for file in catalogue.select_files(connection, day)}
            query = "SELECT file, size, crc32, line FROM rows WHERE day = ? AND item = ?"
            entries = connection.execute(query, (day, item_id)).fetchall()
            epochs = timeline.extend_epochs(select_state(connection).clock)  # it may have stepped since the last write
        if not records:
            return None
        record, rows = records[0], []
        clip = self._read_clip(record) if record.clip_kind else None
        for file_id, size, crc32, stored_line in entries:
            if not (file := files.get(file_id)):
                raise database.ChecksumError("a row belongs to no table file")
            if file.header not in self._headers:
                self._headers[file.header] = catalogue.select_header(connection, file)
            if not file.holds_features:
                line = projection.verify_line(stored_line, crc32)
                line = arff.mark_value_missing(line, b"%d" % item_id) if file.table == "results" and not clip else line
            elif not (line := self._read_feature_line(connection, file, item_id, size, crc32)):
                self.damaged_days.add(date.fromisoformat(day))
                continue
            rows.append(Row(file.table, self._headers[file.header], line))
        record = record.correct_times(epochs)
        if record.kind in SEGMENT_KINDS:
            rows.sort(key=lambda row: row.table == "results")
            capture = replace(record.capture, is_undated=timeline.is_undated(epochs, record.capture))
            return SegmentItem(item_id, capture, record.stored_at, rows, clip)
        return TableItem(item_id, record.capture, record.stored_at, rows[0])

    def _open(self, day: str, name: str) -> IO[bytes]:
        """A file that has just been committed can still be in `staging/`, or be leaving it."""
        path = self._data_directory.path / name
        return projection.open_if_present(path, get_staged_path(self._data_directory, day, name), path)

    def _read_clip(self, record: ItemRecord) -> bytes | None:
        with self._open(record.day, self._data_directory.get_clip_name(record.id)) as file:
            if (clip := file.read()) and zlib.crc32(clip) == record.clip_crc32:
                return clip
        self.damaged_days.add(date.fromisoformat(record.day))
        return None

    def _read_feature_line(
        self, connection: sqlite3.Connection, file: TableFile, item_id: int, size: int, crc32: int
    ) -> bytes:
        """Returns an empty line if the row is corrupt. A file is scanned once, and again if it has gained rows."""
        if file.id not in self._feature_files or item_id not in self._feature_files[file.id][1]:
            checksums = projection.select_row_checksums(connection, file)
            source = self._open_files.enter_context(self._open(file.day, file.name))
            offsets = {item: offset for item, offset, _ in projection.find_feature_rows(source, checksums)}
            self._feature_files[file.id] = source, dict.fromkeys(checksums, -1) | offsets
        source, offsets = self._feature_files[file.id]
        if (offset := offsets.get(item_id, -1)) < 0:
            return b""
        line = os.pread(source.fileno(), size - 1, offset) + b"\n"
        return line if zlib.crc32(line) == crc32 else b""
