"""Queries of the database's items and table files."""

import hashlib
import itertools
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

from msgspec import Struct

from sottovoce.storage import arff, database, items
from sottovoce.storage.data_directory import DataDirectory, get_file_day
from sottovoce.storage.database import ChecksumError
from sottovoce.storage.items import SEGMENT_KINDS, ClipKind, ItemRecord, Row
from sottovoce.storage.results import Result

RECORD_COLUMNS = ", ".join((*ItemRecord.__struct_fields__, "crc32"))
ClipSummary = tuple[float, int, str | None, ClipKind]  # certainty, segment, speaker and kind


class TableFile(Struct):
    """A row of the table `files`."""

    id: int
    name: str  # relative to the data directory
    day: str
    header: int
    length: int  # committed, in bytes
    is_stale: bool  # rows have changed or gone, and the file has not been written again yet

    @property
    def table(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def holds_features(self) -> bool:
        return self.name.startswith("features/")


class SpeakerSummary(Struct):
    segment_count: int
    first_time: float
    last_time: float


def select_files(connection: sqlite3.Connection, day: str | None = None) -> list[TableFile]:
    """Returns the table files of the UTC `day`, or all, in the order of creation."""
    rows = connection.execute("SELECT * FROM files WHERE ? IN (day, '') ORDER BY length(name), name", (day or "",))
    files = [TableFile(*row) for row in rows]
    for file in files:
        is_named_right = compute_content_id(str(file.name).encode()) == file.id and f"/{file.day}." in file.name
        if not (is_named_right and isinstance(file.length, int)):
            raise ChecksumError("the list of table files is corrupt")
    return files


def compute_content_id(content: bytes) -> int:
    """Returns the id of a header or of a file's name. It serves as the checksum too."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest(), signed=True)


def select_header(connection: sqlite3.Connection, file: TableFile) -> bytes:
    (header,) = connection.execute("SELECT content FROM headers WHERE id = ?", (file.header,)).fetchone() or (None,)
    if not isinstance(header, bytes) or compute_content_id(header) != file.header:
        raise ChecksumError(f"the header of {file.name} does not match its checksum")
    return header


def select_records(connection: sqlite3.Connection, condition: str, *parameters: object) -> list[ItemRecord]:
    """Returns the items that meet the SQL `condition`. Raises ChecksumError if one is corrupt."""
    records = []
    for *fields, crc32 in connection.execute(f"SELECT {RECORD_COLUMNS} FROM items WHERE {condition}", parameters):
        records.append(record := ItemRecord(*fields))
        if record.compute_crc32() != crc32:
            raise ChecksumError(f"an item of {record.day} does not match its checksum")
    return records


def partition_day(
    connection: sqlite3.Connection, day: str, speakers: Collection[str] = ()
) -> tuple[list[int], list[ItemRecord]]:
    """Returns the ids of the items of `speakers` on the UTC `day`, and the records of all its other items.

    A corrupt page can lose an item with no error, so they are counted twice.
    """
    is_theirs = f"ifnull(speaker, '') IN ({', '.join('?' * len(speakers))})"
    rows = connection.execute(f"SELECT id FROM items WHERE day = ? AND {is_theirs}", (day, *speakers))
    ids = [item_id for (item_id,) in rows]
    records = select_records(connection, f"day = ? AND NOT {is_theirs}", day, *speakers)
    query = "SELECT count(DISTINCT item) FROM rows WHERE day = ?"
    if connection.execute(query, (day,)).fetchone() != (len(ids) + len(records),):
        raise ChecksumError(f"the items and the rows of {day} do not match")
    return ids, records


def list_unindexed_files(
    data_directory: DataDirectory, files: Collection[TableFile], day: date | None = None
) -> list[Path]:
    """Returns the ARFF files of the UTC `day`, or of all days, that are not among the database's `files`."""
    known = {file.name for file in files}
    paths = data_directory.list_all_table_files(day or date.min, day or date.max)
    names = ((path, data_directory.get_relative_name(path)) for path in paths)
    return [path for path, name in names if name not in known and not name.startswith("rescored/")]


def describe_unindexed_file(data_directory: DataDirectory, path: Path) -> Iterator[ItemRecord]:
    """Yields the records of the valid rows of a results, company or listening file, without clip sizes."""
    table = data_directory.get_relative_name(path.parent)
    if table not in ("results", "company", "listening"):
        return
    with path.open("rb") as file:
        header, lines = arff.read_valid_rows(path, file)
        for line in lines:
            assert header
            if table == "results":
                record = items.describe_result(result := Result.parse(header.parse_row(line)))
                record.clip_kind = items.get_clip_kind(result) if result.has_clip else None
                yield record
            else:
                yield items.describe_item(items.create_table_item(Row(table, header.raw, line)))


def _query_days[T](
    data_directory: DataDirectory,
    first: date,
    last: date,
    select: Callable[[sqlite3.Connection, str], list[T]],
    convert: Callable[[Iterator[ItemRecord]], Iterator[T]],
) -> Iterator[T]:
    """Yields what `select` returns for each UTC day from `first` to `last`. Any process may call it.

    Where the database cannot answer, because a day is not indexed yet or is corrupt, `convert` gets the ARFF rows.
    """
    for day, paths in itertools.groupby(data_directory.list_table_files("results", first, last), get_file_day):
        selected, indexed = list[T](), set[Path]()
        with (
            suppress(*database.DATABASE_ERRORS),
            closing(database.connect(data_directory.path / database.FILE)) as connection,
            database.run_transaction(connection),
        ):
            files = select_files(connection, str(day))
            selected = select(connection, str(day))
            indexed = {data_directory.path / file.name for file in files}
        yield from selected
        for path in (path for path in paths if path not in indexed):
            yield from convert(describe_unindexed_file(data_directory, path))


def read_segments(data_directory: DataDirectory, first: date = date.min, last: date = date.max) -> Iterator[ItemRecord]:
    """Yields the record of each segment of the UTC days from `first` to `last`."""

    def select(connection: sqlite3.Connection, day: str) -> list[ItemRecord]:
        return select_records(connection, f"day = ? AND kind IN {SEGMENT_KINDS}", day)

    return _query_days(data_directory, first, last, select, iter)


def read_clips(data_directory: DataDirectory, first: date, last: date) -> Iterator[ClipSummary]:
    """Yields each clip of the local days from `first` to `last`. It is several times faster than `read_segments`."""

    def select(connection: sqlite3.Connection, day: str) -> list[ClipSummary]:
        query = """SELECT certainty, id, speaker, clip_kind FROM items
            WHERE day = ? AND local_day BETWEEN ? AND ? AND clip_kind IS NOT NULL"""
        return connection.execute(query, (day, str(first), str(last))).fetchall()

    def convert(records: Iterator[ItemRecord]) -> Iterator[ClipSummary]:
        for record in records:
            if record.clip_kind and str(first) <= record.local_day <= str(last):
                yield record.certainty, record.id, record.speaker, record.clip_kind

    return _query_days(data_directory, first - timedelta(1), last + timedelta(1), select, convert)


def summarise_speakers(data_directory: DataDirectory) -> dict[str, SpeakerSummary]:
    """Returns how many segments each speaker has, and the start of the first and the last."""
    summaries: dict[str, SpeakerSummary] = {}
    for record in read_segments(data_directory):
        if record.speaker and record.kind == "segment":
            time = record.start_time
            summary = summaries.setdefault(record.speaker, SpeakerSummary(0, time, time))
            summary.segment_count += 1
            summary.first_time, summary.last_time = min(summary.first_time, time), max(summary.last_time, time)
    return summaries
