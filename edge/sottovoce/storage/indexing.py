"""Adds ARFF files that the database does not list to it, one day at a time.

This is how the tables of an older release are migrated, and how a rebuilt database gets its rows back. The files
stay where they are, and are readable throughout.
"""

import re
import zlib
from collections import Counter
from collections.abc import Container, Iterator
from datetime import date
from pathlib import Path

from sottovoce.storage import arff, catalogue, damage, items
from sottovoce.storage.data_directory import DataDirectory, get_file_day
from sottovoce.storage.items import ItemRecord, Row
from sottovoce.storage.migrations import legacy_tables
from sottovoce.storage.migrations.legacy_tables import LegacyChecksums
from sottovoce.storage.results import Result
from sottovoce.storage.transaction import Transaction
from sottovoce.storage.writer import Writer


class TableScanner:
    """Separates the valid rows of an unindexed file from the rest."""

    def __init__(self, data_directory: DataDirectory, path: Path, checksums: LegacyChecksums) -> None:
        self.name, self._path, self._checksums = data_directory.get_relative_name(path), path, checksums
        self.table = self.name.rpartition("/")[0]
        self.rejected: list[bytes] = []
        with path.open("rb") as file:
            raw = arff.read_header_bytes(file)
            self.header = arff.parse_header(raw) if checksums.confirms(self.name, raw) is not False else None
            self._offset = file.tell()
            if not self.header:
                self.header = checksums.restore_header(self.name)
                self._offset = len(self.header.raw) if self.header else path.stat().st_size
                file.seek(0)
                self.rejected.append(file.read(self._offset))

    def read_rows(self) -> Iterator[Row]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in map(arff.normalise_newline, file):
                if self._is_valid(line):
                    yield self._create_row(line)
                elif line.strip(b"% \n"):  # an erasure on a full disk leaves empty comments
                    self.rejected.append(line)
                    # A row can have been appended to one that was cut short.
                    tails = (line[match.start() :] for match in re.finditer(rb"(?<=[^%])(?=\d{15},)", line))
                    yield from (self._create_row(tail) for tail in tails if self._is_valid(tail))

    def _create_row(self, line: bytes) -> Row:
        assert self.header
        return Row(self.table, self.header.raw, line)

    def _is_valid(self, line: bytes) -> bool:
        verdict = self._checksums.confirms(self.name, line, is_row=True)
        return bool(self.header and self.header.row_pattern.fullmatch(line)) if verdict is None else verdict


def list_unindexed_days(writer: Writer) -> set[date]:
    paths = catalogue.list_unindexed_files(writer.data_directory, catalogue.select_files(writer.connection))
    return set(map(get_file_day, paths))


def index_day(writer: Writer, day: date, erased: Container[int] = ()) -> None:
    """Indexes the files of the UTC `day` in one transaction. Rows with an `erased` id are left out and removed."""
    data_directory = writer.data_directory
    with writer.begin() as transaction:
        indexer = _DayIndexer(transaction, data_directory, day, erased)
        paths = catalogue.list_unindexed_files(data_directory, transaction.list_files(str(day)), day)
        for path in sorted(paths, key=lambda path: path.parent.name != "results"):
            indexer.index_file(path)
    legacy_tables.delete_checksums(data_directory, day)
    if indexer.has_lost_results:
        quarantine_stray_clips(writer)


class _DayIndexer:
    def __init__(
        self, transaction: Transaction, data_directory: DataDirectory, day: date, erased: Container[int]
    ) -> None:
        self._transaction, self._data_directory, self._day, self._erased = transaction, data_directory, str(day), erased
        self._checksums = LegacyChecksums(data_directory, day)
        self._acknowledged = legacy_tables.read_acknowledged_segments(data_directory, day)
        self._known = {record.id for record in catalogue.select_records(transaction.connection, "day = ?", self._day)}
        self._occurrences = Counter[bytes]()
        self._lost_clip_count = 0
        self.has_lost_results = False

    def index_file(self, path: Path) -> None:
        scanner, transaction = TableScanner(self._data_directory, path, self._checksums), self._transaction
        if scanner.header:
            file = transaction.register_file(self._day, scanner.name, scanner.header.raw, path.stat().st_size)
            seen, length = set[int](), len(scanner.header.raw)
            for row in scanner.read_rows():
                item_id, line = self._index_row(row, scanner.header, seen)
                if line:
                    transaction.register_row(file, item_id, line)
                    seen.add(item_id)
                    length += len(line)
                elif item_id not in self._erased:  # a duplicate, or a row whose segment has no result
                    scanner.rejected.append(row.line)
                    self.has_lost_results |= item_id not in self._known
            if scanner.rejected or length != file.length or self._lost_clip_count:
                transaction.mark_stale(file)
        if self._lost_clip_count:
            damage.add_report(
                self._data_directory, f"a clip of {self._day}", f"damaged or missing ({self._lost_clip_count})"
            )
            self._lost_clip_count = 0
        if scanner.rejected:
            problem = f"rows are damaged ({len(scanner.rejected)})" if scanner.header else "its header is damaged"
            damage.add_report(self._data_directory, scanner.name, problem)
            damage.quarantine(self._data_directory, scanner.name, b"".join(scanner.rejected))
            self.has_lost_results |= scanner.table == "results"
        if not scanner.header:
            path.unlink()

    def _index_row(self, row: Row, header: arff.Header, seen: set[int]) -> tuple[int, bytes | None]:
        """Adds the row's item if it starts one. Returns the item's id, and the line to keep or None."""
        line = row.line
        if row.table in ("company", "listening"):
            item = items.create_table_item(row, occurrence=self._occurrences[line])
            self._occurrences[line] += 1
            record = items.describe_item(item)
        elif row.table == "results":
            record = items.describe_result(result := Result.parse(header.parse_row(line)))
        else:
            item_id = int(line.partition(b",")[0])
            return item_id, line if item_id in self._known and item_id not in seen else None
        if record.id in self._known or record.id in self._erased:
            return record.id, None
        if row.table == "results" and result.has_clip and not self._index_clip(record, result):
            line = arff.mark_value_missing(line, b"%d" % record.id)
        record.total_bytes = len(line) + record.clip_bytes
        self._transaction.put_record(record, is_queued=record.id not in self._acknowledged)
        self._known.add(record.id)
        return record.id, line

    def _index_clip(self, record: ItemRecord, result: Result) -> bool:
        """Sets the clip's fields in `record`. Returns False if the clip is missing or corrupt."""
        name = self._data_directory.get_clip_name(record.id)
        if clip := self._checksums.read_valid_clip(name):
            record.clip_kind, record.clip_bytes, record.clip_crc32 = (
                items.get_clip_kind(result),
                len(clip),
                zlib.crc32(clip),
            )
            return True
        self._lost_clip_count += 1
        if (path := self._data_directory.path / name).exists():
            damage.quarantine(self._data_directory, name, path.read_bytes())
            path.unlink()
        return False


def find_stray_clips(data_directory: DataDirectory) -> list[Path]:
    """Returns the clips that no segment has."""
    clips = list(data_directory.path.glob("clips/*/*.flac"))
    owned = {str(record.id) for record in catalogue.read_segments(data_directory) if record.clip_kind}
    return [path for path in clips if path.stem not in owned]


def quarantine_stray_clips(writer: Writer) -> None:
    """Nothing says whose they are, so no erasure could find them. This also counts the clips' bytes again."""
    data_directory = writer.data_directory
    if strays := find_stray_clips(data_directory):
        damage.add_report(data_directory, "clips", f"some have lost their rows ({len(strays)})")
    for path in strays:
        damage.quarantine(data_directory, data_directory.get_relative_name(path), path.read_bytes())
        path.unlink()
    with writer.begin() as transaction:
        transaction.state.clip_bytes = data_directory.sum_clip_bytes()
