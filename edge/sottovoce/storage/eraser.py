"""Carries out an erasure. One transaction records it, which stops new data at once; then the stored data goes.

The record stays *pending* until nothing is left, so the next start completes an erasure that was interrupted.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.storage import (
    catalogue,
    damage,
    documents,
    indexing,
    label_repair,
    projection,
    residents,
)
from sottovoce.storage.clip_deletion import delete_clips_in_background
from sottovoce.storage.data_directory import SOFTWARE_CHECK_DIRECTORY, DataDirectory, DocumentSource, get_file_day
from sottovoce.storage.erasure import TOMBSTONE_DIRECTORY, Erasure, Selection, Tombstone
from sottovoce.storage.items import SEGMENT_KINDS, ItemRecord
from sottovoce.storage.participants import ParticipantEntry, read_register
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.storage.transaction import Transaction, encode_ids
from sottovoce.storage.writer import Writer
from sottovoce.system.files import fsync_path

PENDING_KEY = "pending_erasures"


@dataclass
class Matches:
    """What an erasure needs of the items that it covers. A resident's year has too many to hold whole."""

    ids_by_day: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    captures: list[CaptureInterval] = field(default_factory=list)  # of segments of recordings
    segment_count: int = 0

    def add_records(self, records: Iterable[ItemRecord], erasure: Erasure) -> None:
        for record in records:
            self.ids_by_day[record.day].append(record.id)
            if record.kind in SEGMENT_KINDS:
                self.segment_count += 1
                if record.recording is not None and not erasure.selection.speakers:
                    self.captures.append(record.capture)

    @property
    def ids(self) -> frozenset[int]:
        return frozenset[int]().union(*self.ids_by_day.values())


def prepare_erasure(writer: Writer, erasure: Erasure, *, is_local: bool) -> tuple[Erasure, Matches]:
    """Returns `erasure` completed with what is known here of the items that it covers, and those items.

    A local erasure takes all that is stored in its spans, whatever the clock was, and names those ids for its copies.
    """
    selection = erasure.selection
    matches = find_matches(
        writer, erasure, lambda record: (is_local and selection.matches(record)) or erasure.covers(record)
    )
    if is_local and selection.spans:
        erasure = replace(erasure, selection=replace(selection, segments=selection.segments | matches.ids))
    if not (erasure.is_replacement or erasure.captures):
        erasure = replace(erasure, captures=tuple(matches.captures))
    return erasure, matches


def find_matches(writer: Writer, erasure: Erasure, is_covered: Callable[[ItemRecord], bool]) -> Matches:
    """Returns the stored items that `is_covered`, on the days that `erasure` can reach."""
    matches, (days, unindexed_paths) = Matches(), _find_reachable(writer, erasure)
    for day in days:
        # Reading a resident's whole year would take long, and a corrupt speaker would be among the other records.
        ids, records = catalogue.partition_day(writer.connection, day, erasure.erased_speakers)
        if ids:
            matches.ids_by_day[day] += ids
            matches.segment_count += len(ids)
        matches.add_records(filter(is_covered, records), erasure)
    for path in unindexed_paths:
        matches.add_records(filter(is_covered, catalogue.describe_unindexed_file(writer.data_directory, path)), erasure)
    return matches


def _find_reachable(writer: Writer, erasure: Erasure) -> tuple[list[str], list[Path]]:
    """Returns the indexed days and the unindexed files that can hold something that `erasure` covers."""
    connection, selection = writer.connection, erasure.selection
    files = catalogue.select_files(connection)
    days = {file.day for file in files}
    paths = catalogue.list_unindexed_files(writer.data_directory, files)
    if not (selection.speakers or selection.includes_borderline):
        ranges = [Selection((span,)).get_day_range() for span in selection.spans]
        days = {day for day in days if any(str(first) <= day <= str(last) for first, last in ranges)}
        if selection != Selection(selection.spans) or erasure.captures:
            query = """SELECT DISTINCT day FROM items WHERE id IN (SELECT value FROM json_each(?))
                OR recording IN (SELECT value FROM json_each(?)) OR (? AND recording IS NOT NULL)"""
            parameters = encode_ids(selection.segments), encode_ids(selection.recordings), bool(erasure.captures)
            days.update(day for (day,) in connection.execute(query, parameters))
        else:
            paths = [path for path in paths if any(first <= get_file_day(path) <= last for first, last in ranges)]
    return sorted(days), paths


def record_erasure(transaction: Transaction, erasure: Erasure) -> None:
    """Saves `erasure` as pending, and deletes the documents that it covers."""
    selection = erasure.selection
    transaction.put_document("erasure", str(erasure.id), erasure)
    transaction.put_document("meta", PENDING_KEY, [*list_pending(transaction), erasure.id])
    adaptations = transaction.read_documents("learned", object)
    # What a voiceprint has learned does not say when it was heard, so a span takes all of it.
    for pseudonym in adaptations if selection.spans else adaptations.keys() & selection.speakers:
        transaction.put_document("learned", pseudonym, None)
    if selection.spans or selection.speakers:
        transaction.advance_revision()
    if erasure.erased_speakers:
        register = read_register(transaction)
        entries = dict(register.entries)
        for pseudonym in entries.keys() & selection.speakers:
            transaction.put_document("resident", pseudonym, None)
            entries[pseudonym] = entries[pseudonym].merge_with(ParticipantEntry(forgotten=erasure.time))
        transaction.put_document("register", "", replace(register, entries=entries))


def list_pending(source: DocumentSource) -> list[int]:
    return source.read_document("meta", list[int], PENDING_KEY) or []


def complete_erasure(writer: Writer, erasure: Erasure, matches: Matches) -> None:
    """Deletes all that a recorded erasure covers. It can be interrupted and repeated."""
    data_directory = writer.data_directory
    tombstone = _extend_tombstone(data_directory, erasure, matches)
    ids, unindexed_days = tombstone.selection.segments, indexing.list_unindexed_days(writer)
    with ExitStack() as clip_deletion:  # it starts first, to make room
        clip_deletion.enter_context(delete_clips_in_background(data_directory, ids))
        if tombstone.selection != Selection():  # before any row goes, since only it can then name their clips
            data_directory.write_file_with_spare(_get_tombstone_name(erasure), documents.encode_document(tombstone))
        if unindexed_days:
            clip_deletion.close()  # indexing lists the clips
        _delete_items(writer, matches.ids_by_day, unindexed_days)
        label_repair.erase_labels(data_directory, ids)
    for pseudonym in erasure.erased_speakers:
        _unlink_all(data_directory.path.glob(f"*/{pseudonym}.*"))  # such as voice checks
    residents.delete_unused_models(data_directory)
    _unlink_all(data_directory.path.glob("sync/tmp*/*"))  # a parcel on its way out
    if not erasure.is_replacement:
        damage.erase_quarantined(data_directory)
        writer.wipe_deleted_bytes()
        # Last, so that a later copy has nothing erased. The check may still be writing; it deletes what remains.
        shutil.rmtree(data_directory.path / SOFTWARE_CHECK_DIRECTORY, ignore_errors=True)
    with writer.begin() as transaction:
        transaction.put_document(
            "meta", PENDING_KEY, [other for other in list_pending(transaction) if other != erasure.id]
        )


def _delete_items(writer: Writer, ids_by_day: dict[str, list[int]], unindexed_days: set[date]) -> None:
    """Deletes items from the database and from all tables. The caller deletes their clip files."""
    data_directory = writer.data_directory
    unindexed = unindexed_days & set(map(date.fromisoformat, ids_by_day))
    for day, ids in sorted(ids_by_day.items()):
        utc_day = date.fromisoformat(day)
        for path in data_directory.list_table_files("rescored/*", utc_day, utc_day):
            projection.remove_rows(data_directory, path, ids)
        if utc_day in unindexed:
            indexing.index_day(writer, utc_day, erased=set(ids))
        with writer.begin() as transaction:
            transaction.delete_items(day, ids)
        if writer.needs_recovery:  # a table could not be written; this raises the cause
            writer.recover()
    if unindexed:
        with writer.begin() as transaction:
            transaction.state.clip_bytes = data_directory.sum_clip_bytes()


def _extend_tombstone(data_directory: DataDirectory, erasure: Erasure, matches: Matches) -> Tombstone:
    """Returns the tombstone for `matches`, with what an interrupted attempt has listed."""
    # An id that a device names and did not send may be another's, here or in another home, whose labels must stay.
    ids = matches.ids | erasure.selection.segments if erasure.sources is None else matches.ids
    days = set(map(date.fromisoformat, matches.ids_by_day))
    if earlier := data_directory.load_valid_document(_get_tombstone_name(erasure), Tombstone):
        ids, days = ids | earlier.selection.segments, days.union(earlier.days)
    selection = Selection(segments=ids, speakers=erasure.erased_speakers)
    return Tombstone(1, clock.get_time(), selection, tuple(sorted(days)))


def _get_tombstone_name(erasure: Erasure) -> str:
    return f"{TOMBSTONE_DIRECTORY}/{erasure.id}.json"


def _unlink_all(paths: Iterable[Path]) -> None:
    for path in list(paths):
        path.unlink(missing_ok=True)
        fsync_path(path.parent)
