"""Finds corruption by comparing the files with the database, and repairs it so that all that is intact is kept."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import IO

import msgspec

from sottovoce.errors import CorruptDataError, UnsupportedFormatError
from sottovoce.records import StoredSpeakerModel
from sottovoce.storage import catalogue, damage, database, documents, indexing, label_repair, participants, projection
from sottovoce.storage.catalogue import TableFile
from sottovoce.storage.damage import DamageReport
from sottovoce.storage.data_directory import HOME_FILE, SOCKET_FILE, DataDirectory, HomeIdentity
from sottovoce.storage.database import DATABASE_ERRORS, ChecksumError
from sottovoce.storage.erasure import Tombstone
from sottovoce.storage.items import ItemRecord
from sottovoce.storage.migrations.legacy_tables import LegacyChecksums
from sottovoce.storage.writer import Writer, verify_documents

RECENT_BYTES = 16 << 20  # about 150 utterances: what a start and `status` can afford to read
_CLIP_BYTES_PER_RESULT_BYTE = 200
# The files outside the database, with what each holds. Of those that higher layers write, only the syntax is known.
_FILES_WITH_SPARE: dict[str, type] = {
    HOME_FILE: HomeIdentity,
    "tombstones/*.json": Tombstone,
    "voiceprints/*.model": StoredSpeakerModel,
    "updates/installed.json": dict,
}
_OTHER_FILES: dict[str, type] = {
    participants.WITHHELD: participants.WithheldClips,
    "checks/*.json": dict,
    "contact.json": dict,
}


@dataclass
class DayDamage:
    files: list[tuple[TableFile, set[int]]] = field(default_factory=list)  # each with the items whose rows it has lost
    clips: list[ItemRecord] = field(default_factory=list)

    def describe(self) -> Iterator[DamageReport]:
        for file, lost in self.files:
            yield DamageReport(file.name, f"rows are damaged or missing ({len(lost)})" if lost else "damaged")
        if self.clips:
            yield DamageReport(f"a clip of {self.clips[0].day}", f"damaged or missing ({len(self.clips)})")


def inspect_day(
    connection: sqlite3.Connection, data_directory: DataDirectory, day: date, *, reads_clips: bool
) -> DayDamage:
    """Compares the indexed files of the UTC `day` with the database. Raises DatabaseError if that is corrupt."""
    with database.run_transaction(connection):
        files = catalogue.select_files(connection, str(day))
        _, records = catalogue.partition_day(connection, str(day))
        keys = connection.execute("SELECT item, file FROM rows WHERE day = ?", (str(day),)).fetchall()
    item_ids, file_ids = {record.id for record in records}, {file.id for file in files}
    if {item for item, _ in keys} != item_ids or not file_ids.issuperset(file for _, file in keys):
        raise ChecksumError(f"the rows of {day} belong to no item or no file")
    day_damage = DayDamage()
    for file in (file for file in files if not file.is_stale):
        header = catalogue.select_header(connection, file)
        with projection.open_if_present(data_directory.path / file.name) as source:
            if file.holds_features:
                checksums = projection.select_row_checksums(connection, file)
                rows = {
                    item: (offset, len(line)) for item, offset, line in projection.find_feature_rows(source, checksums)
                }
                lost = checksums.keys() - rows.keys()
                is_intact = not lost and _has_exact_layout(source, header, list(rows.values()), file.length)
            else:
                expected = b"".join([header, *projection.select_lines(connection, file)])
                is_intact, lost = source.read(len(expected)) == expected, set()
        if not is_intact:
            day_damage.files.append((file, lost))
    for record in (record for record in records if reads_clips and record.clip_kind):
        with projection.open_if_present(data_directory.path / data_directory.get_clip_name(record.id)) as clip:
            if zlib.crc32(clip.read()) != record.clip_crc32:
                day_damage.clips.append(record)
    return day_damage


def _has_exact_layout(source: IO[bytes], header: bytes, rows: list[tuple[int, int]], length: int) -> bool:
    """Returns whether a feature file is `header` and then only `rows`, as (offset, size), each with its newline."""
    source.seek(0)
    if source.read(len(header)) != header or len(header) + sum(size for _, size in rows) != length:
        return False
    return all(os.pread(source.fileno(), 1, offset + size - 1) == b"\n" for offset, size in rows)


def repair_day(writer: Writer, day: date) -> None:
    data_directory = writer.data_directory
    writer.flush()
    day_damage = inspect_day(writer.connection, data_directory, day, reads_clips=True)
    for report in day_damage.describe():
        damage.add_report(data_directory, report.file, report.problem)
    with writer.begin() as transaction:
        files = {file.id: file for file in transaction.list_files(str(day))}
        for file, lost in day_damage.files:
            transaction.delete_rows(files[file.id], lost)
        for record in day_damage.clips:
            name = data_directory.get_clip_name(record.id)
            with projection.open_if_present(data_directory.path / name) as clip:
                damage.quarantine(data_directory, name, clip.read())
            transaction.drop_clip(record)


def is_database_corrupt(data_directory: DataDirectory, *, is_thorough: bool = True) -> bool:
    """Checks the schema and the documents, and with `is_thorough` the structure of every page."""
    path = data_directory.path / database.FILE
    try:
        with closing(database.connect(path)) as connection:
            with database.run_transaction(connection):
                verify_documents(connection)
            return is_thorough and connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",)
    except DATABASE_ERRORS as error:
        is_access_error = getattr(error, "sqlite_errorcode", 0) & 0xFF in (
            sqlite3.SQLITE_CANTOPEN,
            sqlite3.SQLITE_READONLY,
        )
        return not (database.get_errno(error) or (is_access_error and path.exists()))


def _find_corrupt_files(data_directory: DataDirectory) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of each JSON file and speaker model that cannot be decoded."""
    for pattern, kind in (_FILES_WITH_SPARE | _OTHER_FILES).items():
        for path in sorted(data_directory.path.glob(pattern)):
            if not _is_valid(path, content := path.read_bytes(), kind):
                yield data_directory.get_relative_name(path), content


def _is_valid(path: Path, content: bytes, kind: type) -> bool:
    try:
        if kind is StoredSpeakerModel:  # its version is a hash of its weights alone, so the spare copy decides
            version = msgspec.msgpack.decode(content, type=StoredSpeakerModel).compute_version()
            spare = documents.read_spare(path.parents[1], f"{path.parent.name}/{path.name}")
            return spare == content if spare else version == path.stem
        documents.decode_document(path, content, kind)
    except CorruptDataError, msgspec.DecodeError, UnicodeDecodeError:
        return False
    except UnsupportedFormatError:  # it is left as it is
        pass
    return True


def repair_files(data_directory: DataDirectory) -> None:
    """Restores each corrupt file outside the database from its spare copy, or else quarantines it."""
    for name, content in list(_find_corrupt_files(data_directory)):
        if spare := documents.read_spare(data_directory.path, name):
            damage.add_report(data_directory, name, "damaged; it was restored from its spare copy")
            data_directory.write_file(name, spare)
        elif name.endswith(".model"):  # its residents keep their names and consents until then
            damage.add_report(
                data_directory, name, "damaged; those who enrolled with it must enrol again, with --replace"
            )
        elif name == participants.WITHHELD:  # no clip is handed out until the store has written it again
            damage.add_report(data_directory, name, "damaged")
            participants.update_withheld_clips(data_directory)
        else:
            damage.add_report(data_directory, name, "damaged")
            damage.quarantine(data_directory, name, content)
            (data_directory.path / name).unlink()
    for pattern, kind in _FILES_WITH_SPARE.items():
        for path in data_directory.path.glob(pattern):
            name, content = data_directory.get_relative_name(path), path.read_bytes()
            if (spare := documents.read_spare(data_directory.path, name)) != content and _is_valid(path, content, kind):
                if spare is None and (data_directory.path / documents.get_spare_name(name)).exists():
                    damage.add_report(data_directory, documents.get_spare_name(name), "the spare copy is damaged")
                data_directory.write_file(*documents.encode_spare(name, content))


def list_recent_days(data_directory: DataDirectory) -> Iterator[date]:
    """Yields the latest UTC days that hold up to RECENT_BYTES."""
    remaining_bytes = RECENT_BYTES
    for day in reversed(data_directory.list_days()):
        for path in data_directory.list_all_table_files(day, day):
            remaining_bytes -= path.stat().st_size * (
                _CLIP_BYTES_PER_RESULT_BYTE if path.parent.name == "results" else 1
            )
        if remaining_bytes < 0:
            return
        yield day


def find_damage(data_directory: DataDirectory, *, is_thorough: bool = True) -> list[DamageReport]:
    """Returns the damage in everything, or without `is_thorough` in what is quick to read. It changes nothing.

    It takes no lock, and a change in progress can look like damage, so damage must show twice.
    """

    def scan() -> list[DamageReport]:
        with suppress(FileNotFoundError):  # an erasure or the retention period has just removed it
            return list(_scan(data_directory, is_thorough=is_thorough))
        return []

    first = scan()
    return [report for report in scan() if report in first] if first else []


def _scan(data_directory: DataDirectory, *, is_thorough: bool) -> Iterator[DamageReport]:
    yield from (DamageReport(name, "damaged") for name, _ in _find_corrupt_files(data_directory))
    if is_thorough:
        yield from label_repair.find_label_damage(data_directory)
    root = data_directory.path
    try:
        backup = database.read_documents(root, files=[database.BACKUP_FILE])
    except CorruptDataError:
        backup = None
        yield DamageReport(database.BACKUP_FILE, "damaged")
    has_database = (root / database.FILE).exists()
    # Checking every page blocks writes for as long as it takes, so that is left to a running daemon's own repair.
    checks_pages = is_thorough and not (root / SOCKET_FILE).exists()
    if (backup or has_database) and is_database_corrupt(data_directory, is_thorough=checks_pages):
        yield DamageReport(database.FILE, "damaged")
    elif not data_directory.read_document("meta", list[int], "pending_erasures"):
        try:
            for day in data_directory.list_days() if is_thorough else list_recent_days(data_directory):
                yield from _scan_day(data_directory, day, has_database=has_database, reads_clips=is_thorough)
        except DATABASE_ERRORS:
            yield DamageReport(database.FILE, "damaged")
        if is_thorough and (strays := indexing.find_stray_clips(data_directory)):
            yield DamageReport("clips", f"some have lost their rows ({len(strays)})")


def _scan_day(
    data_directory: DataDirectory, day: date, *, has_database: bool, reads_clips: bool
) -> Iterator[DamageReport]:
    files: list[TableFile] = []
    if has_database:
        with closing(database.connect(data_directory.path / database.FILE)) as connection:
            files = catalogue.select_files(connection, str(day))
            yield from inspect_day(connection, data_directory, day, reads_clips=reads_clips).describe()
    checksums = LegacyChecksums(data_directory, day)
    for path in catalogue.list_unindexed_files(data_directory, files, day):
        scanner = indexing.TableScanner(data_directory, path, checksums)
        rows = scanner.read_rows()
        keys = [row.line[:15] for row in rows if row.table == "results" and b",%s," % row.line[:15] in row.line]
        if scanner.rejected:
            yield DamageReport(scanner.name, f"rows are damaged ({len(scanner.rejected)})")
        names = (data_directory.get_clip_name(key.decode()) for key in keys if reads_clips)
        if count := sum(not checksums.read_valid_clip(name) for name in names):
            yield DamageReport(f"a clip of {day}", f"damaged or missing ({count})")
