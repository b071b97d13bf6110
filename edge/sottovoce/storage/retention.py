"""Deletes what has outlived the retention period, a UTC day at a time."""

from collections import defaultdict
from datetime import date
from pathlib import Path

from sottovoce import clock
from sottovoce.storage import catalogue, clip_deletion, damage
from sottovoce.storage.data_directory import DataDirectory, get_file_day
from sottovoce.storage.migrations import legacy_tables
from sottovoce.storage.writer import Writer


def _get_cutoff(retention_days: int) -> float | None:
    """Returns the time before which data has expired. Only a clock that is set may delete anything."""
    return clock.get_time() - retention_days * 86400 if retention_days and clock.is_synchronised() else None


def _is_older(path: Path, cutoff: float) -> bool:
    """For a file with no true date, the age counts from when a clock that is set first saw it."""
    if path.stat().st_mtime < clock.MIN_VALID_TIME_S:
        path.touch()
    return path.stat().st_mtime < cutoff


def list_expired_days(data_directory: DataDirectory, retention_days: int) -> list[date]:
    if (cutoff := _get_cutoff(retention_days)) is None:
        return []
    paths_by_day = defaultdict[date, list[Path]](list)
    for path in data_directory.list_all_table_files():
        paths_by_day[get_file_day(path)].append(path)
    first_valid_day, first_kept_day = clock.to_utc_date(clock.MIN_VALID_TIME_S), clock.to_utc_date(cutoff)
    return sorted(
        day
        for day, paths in paths_by_day.items()
        if (day < first_kept_day if day >= first_valid_day else min(_is_older(path, cutoff) for path in paths))
    )


def delete_expired(writer: Writer, retention_days: int) -> None:
    """It can be interrupted and repeated."""
    if (cutoff := _get_cutoff(retention_days)) is None:
        return
    for day in (days := list_expired_days(writer.data_directory, retention_days)):
        _delete_day(writer, day)
    if days:
        writer.wipe_deleted_bytes()
    for path in damage.list_quarantined(writer.data_directory):
        if _is_older(path, cutoff):
            path.unlink()
    with writer.begin() as transaction:
        limits = str(clock.to_utc_date(clock.MIN_VALID_TIME_S)), str(clock.to_utc_date(cutoff))
        transaction.connection.execute("DELETE FROM counters WHERE day >= ? AND day < ?", limits)


def _delete_day(writer: Writer, day: date) -> None:
    data_directory = writer.data_directory
    segments = [record.id for record in catalogue.read_segments(data_directory, day, day)]
    clip_bytes = sum(data_directory.get_clip_sizes(segments).values())
    clip_deletion.delete_clips(data_directory, segments)
    with writer.begin() as transaction:
        records = catalogue.select_records(transaction.connection, "day = ?", str(day))
        transaction.state.clip_bytes -= max(clip_bytes, sum(record.clip_bytes for record in records))
        transaction.connection.execute("DELETE FROM items WHERE day = ?", (str(day),))
        transaction.connection.execute("DELETE FROM counters WHERE day = ?", (str(day),))
        for file in transaction.list_files(str(day)):
            transaction.delete_table_file(file)
    legacy_tables.delete_checksums(data_directory, day)
    for path in data_directory.list_all_table_files(day, day):  # those that the database does not list
        path.unlink()
