"""Adds items within a transaction: those that this device has made, and those that another has sent."""

from collections.abc import Iterable, Sequence
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from sottovoce import clock
from sottovoce.config import Config
from sottovoce.records import ConversationTotals
from sottovoce.storage import arff, catalogue, company_table, disk_space, items
from sottovoce.storage.company_table import HourlyTotals
from sottovoce.storage.data_directory import generate_id
from sottovoce.storage.items import Item, ItemRecord, Row, SegmentItem, TableItem, ValidItem
from sottovoce.storage.participants import ParticipantEntries, read_register
from sottovoce.storage.policy import Policy
from sottovoce.storage.schema import Tables
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.storage.transaction import Transaction, encode_ids


class ImportCounts(Struct):
    new: int = 0  # segments
    rejected: int = 0  # items, or only their clips, that the policy forbids


def insert_item(transaction: Transaction, item: Item, record: ItemRecord, *, is_queued: bool) -> None:
    """Adds a new `item`, whose `record` gets the fields of its clip."""
    if isinstance(item, SegmentItem) and item.clip:
        transaction.put_clip(record, item.clip, items.get_clip_kind(item.result))
    for row in item.rows:
        if row.table == "results" and not record.clip_kind:
            row = replace(row, line=arff.mark_value_missing(row.line, b"%d" % item.id))
        transaction.append_row(record, row)
    transaction.put_record(record, is_queued=is_queued)


def make_room_for_clip(transaction: Transaction, config: Config, record: ItemRecord) -> bool:
    """Returns whether the settings and the disk allow a clip for `record`, and counts the reason if not.

    Under a daily cap, a clip that enters the sample pushes others out of it.
    """
    local_day = date.fromisoformat(record.local_day)
    if reason := disk_space.get_no_clip_reason(config, transaction.state.clip_bytes, local_day):
        transaction.add_count(local_day, "clips_not_kept", reason)
        return False
    if not (max_minutes := config.storage.clip_minutes_per_day):
        return True
    other_clips = catalogue.select_records(transaction.connection, "day = ? AND clip_kind IS NOT NULL", record.day)
    durations_s = ((clip.id, round(clip.end_time - clip.start_time, 2)) for clip in (*other_clips, record))
    if excess := disk_space.select_excess_clips(durations_s, max_minutes):
        transaction.add_count(local_day, "clips_not_kept", "not_sampled", len(excess))
    for other in (other for other in other_clips if other.id in excess):
        transaction.drop_clip(other)
    return record.id not in excess


def add_to_hours(
    transaction: Transaction, tables: Tables, totals: Iterable[ConversationTotals], origin: CaptureInterval
) -> None:
    """Adds each turn to the row of the local hour in which it began. Times count from the start of `origin`."""
    turns_by_hour: dict[tuple[int, int], list[ConversationTotals]] = {}
    for turn in totals:
        turns_by_hour.setdefault(company_table.find_hour(origin.start + turn.time_s), []).append(turn)
    for (start, utc_offset_s), turns in turns_by_hour.items():
        condition = "day = ? AND kind = 'company' AND start_time = ? AND recording IS ?"
        day = str(clock.to_utc_date(start))
        if records := catalogue.select_records(transaction.connection, condition, day, start, origin.recording):
            line = _read_hour(transaction, records[0]).add_turns(turns).format_line()
            transaction.replace_row(records[0], company_table.TABLE, line)
            transaction.put_record(records[0], is_queued=True)
        else:
            hour = HourlyTotals(generate_id(), start, utc_offset_s, origin.recording).add_turns(turns)
            row = Row(company_table.TABLE, tables.create_company_header(), hour.format_line())
            item = items.create_table_item(row, clock.get_time())
            insert_item(transaction, item, items.describe_item(item), is_queued=True)


def _read_hour(transaction: Transaction, record: ItemRecord) -> HourlyTotals:
    return HourlyTotals.parse_line(transaction.list_rows(record)[company_table.TABLE] or b"")


def import_items(
    transaction: Transaction,
    policy: Policy,
    incoming: Sequence[ValidItem],
    applied_entries: ParticipantEntries | None,
) -> tuple[ImportCounts, set[int]]:
    """Adds what `policy` permits of the `incoming` items. Also returns the new clips that are to be withheld."""
    counts, withheld, register = ImportCounts(), set[int](), read_register(transaction)
    condition = "day = ? AND id IN (SELECT value FROM json_each(?))"
    ids = encode_ids([record.id for _, record in incoming])
    stored_records = {
        (day, record.id): record
        for day in {record.day for _, record in incoming}
        for record in catalogue.select_records(transaction.connection, condition, day, ids)
    }
    for incoming_item, record in incoming:
        item, applied = incoming_item, applied_entries if incoming_item.capture.is_undated else None
        if not policy.permits_record(record, None, applied):
            counts.rejected += 1
            continue
        if isinstance(item, SegmentItem) and item.clip:
            result = item.result
            if not (result.has_clip and policy.permits_record(record, items.get_clip_kind(result), applied)):
                item = replace(item, clip=None)
                counts.rejected += 1
        if (stored := stored_records.setdefault((record.day, record.id), record)) is record:
            insert_item(transaction, item, record, is_queued=False)
            counts.new += isinstance(item, SegmentItem)
        elif stored.kind == record.kind:
            _update_item(transaction, item, stored)
        if register.withholds(stored):
            withheld.add(stored.id)
    return counts, withheld


def _update_item(transaction: Transaction, item: Item, record: ItemRecord) -> None:
    """Takes from another copy of a stored item what that lacks: rows, the clip, or an hour's larger totals."""
    tables = transaction.list_rows(record)
    for row in (row for row in item.rows if row.table not in tables):
        transaction.append_row(record, row)
    if isinstance(item, SegmentItem) and item.clip and not record.clip_kind:
        stored_line, line = tables["results"], item.rows[-1].line
        if stored_line == arff.mark_value_missing(line, b"%d" % item.id):
            transaction.put_clip(record, item.clip, items.get_clip_kind(item.result))
            transaction.update_clip_fields(record)
            transaction.replace_row(record, "results", line)
    elif isinstance(item, TableItem) and record.kind == "company":
        hour, stored_hour = HourlyTotals.parse(item.row.parse()), _read_hour(transaction, record)
        if hour.start == stored_hour.start and hour.totals > stored_hour.totals:
            transaction.replace_row(record, company_table.TABLE, item.row.line)
