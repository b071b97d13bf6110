"""Retention at the study. What has expired stays out, whatever old parcel or copy is collected later."""

from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce import clock, config
from sottovoce.errors import ConflictError
from sottovoce.storage import audit, catalogue, documents, recipients, retention
from sottovoce.storage.data_directory import DataDirectory, generate_id
from sottovoce.storage.erasure import Erasure, Selection
from sottovoce.storage.label_database import LabelStore
from sottovoce.storage.store import Store
from sottovoce.system.files import write_file_atomically
from sottovoce_study.participants import diary

FILE = "retention.json"
_FIRST_VALID_DAY = clock.to_utc_date(clock.MIN_VALID_TIME_S)


class _Limit(msgspec.Struct):
    format: Literal[1] = 1
    first_kept: date = date.min


def read_first_kept_day(study_directory: Path) -> date:
    return (DataDirectory(study_directory).load_valid_document(FILE, _Limit) or _Limit()).first_kept


def has_expired(day: date, first_kept_day: date) -> bool:
    """A day from a clock that was never set has no age until it has been in the study."""
    return _FIRST_VALID_DAY <= day < first_kept_day


def delete_expired(study_directory: Path, retention_days: int) -> None:
    if not clock.is_synchronised():
        raise ConflictError("storage.retention_days was not applied: this machine's clock is not known to be right")
    first_kept_day = clock.to_utc_date(clock.get_time() - retention_days * 86400)
    if first_kept_day > read_first_kept_day(study_directory):
        write_file_atomically(study_directory / FILE, documents.encode_document(_Limit(1, first_kept_day)))
    for home in map(DataDirectory, sorted(study_directory.glob("homes/*/"))):
        if _may_have_expired(home, first_kept_day) and (days := retention.list_expired_days(home, retention_days)):
            _delete_days(study_directory, home, days, retention_days)
        if event_count := diary.delete_expired_events(home, first_kept_day):
            audit.append_event(study_directory, "expiry", f"{home.path.name}: diary events: {event_count}")


def _may_have_expired(home: DataDirectory, first_kept_day: date) -> bool:
    """Decides from file names alone, which is quick."""
    names = (path.name for table in ("results", "listening", "company") for path in home.path.glob(f"{table}/*"))
    return min(names, default="9") < str(first_kept_day)


def _delete_days(study_directory: Path, home: DataDirectory, days: list[date], retention_days: int) -> None:
    settings = config.override_config(config.create_copy_config(home.path), storage__retention_days=retention_days)
    with closing(Store(settings)) as store, LabelStore(study_directory) as label_store:
        for day in days:
            records = list(catalogue.read_segments(home, day, day))
            recipients.log_deletion(study_directory, "expiry", f"{home.path.name}, {day}", "", records)
            label_store.erase_clips(segments := frozenset(record.id for record in records))
            if day < _FIRST_VALID_DAY and segments:  # only an erasure keeps these out; as a replacement, no box gets it
                store.apply_erasure(
                    Erasure(generate_id(), clock.get_time(), Selection(segments=segments), is_replacement=True)
                )
        store.delete_expired()
