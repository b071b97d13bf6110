"""The store's background work, in short steps: retention, scrubbing, indexing, and sealing what was stored earlier."""

import itertools
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import partial

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import SottovoceError
from sottovoce.storage import catalogue, damage, disk_space, projection, sealing
from sottovoce.storage.data_directory import SYNC_DIRECTORY
from sottovoce.storage.items import Row
from sottovoce.storage.store import Store
from sottovoce.system.files import lock_directory

INTERVAL_S = 3600
_CLIPS_PER_STEP = 50


class Maintenance:
    """For the daemon, which calls `advance` every few seconds."""

    def __init__(self, store: Store) -> None:
        self._store, self._next_round_s = store, 0.0
        self._steps: Iterator[None] = iter(())

    def advance(self, budget_s: float) -> None:
        """Takes steps until `budget_s` has passed or the hour's work is done. It waits while `sync` runs."""
        if (now_s := time.monotonic()) > self._next_round_s:
            self._next_round_s, self._steps = now_s + INTERVAL_S, self._generate_steps()
        (sync_directory := self._store.data_directory.path / SYNC_DIRECTORY).mkdir(0o700, exist_ok=True)
        with suppress(BlockingIOError, SottovoceError), lock_directory(sync_directory, wait=False):
            for _ in self._steps:
                if time.monotonic() > now_s + budget_s:
                    break

    def _generate_steps(self) -> Iterator[None]:
        """Each hour it scrubs the newest day and one other, so that every day has its turn."""
        store, hour = self._store, int(clock.get_time() // INTERVAL_S)
        store.delete_expired()
        store.repair_files()
        yield
        while not disk_space.is_full(store.config) and store.index_next_day():
            yield
        if days := sorted(set(store.data_directory.list_days()) - store.unindexed_days):
            for day in {days[-1], days[hour % len(days)]}:
                store.repair_day(day)
                yield
            if hour % len(days) == 0:
                store.quarantine_stray_clips()
        for day in list_unsealed_days(store):
            yield from seal_day(store, day)


def list_unsealed_days(store: Store) -> list[date]:
    return list(store.identity.unsealed) if store.identity.sealed_to else []


def seal_day(store: Store, day: date) -> Iterator[None]:
    """Seals the UTC `day`, and yields after each step. It can be interrupted and repeated.

    The caller holds the lock on `sync/`, or a parcel could go without a clip that was just replaced.
    """
    store.repair_day(day)  # so that no damage is sealed in
    yield
    segments = [record.id for record in catalogue.read_segments(store.data_directory, day, day) if record.clip_kind]
    for batch in itertools.batched(segments, _CLIPS_PER_STEP, strict=False):
        store.run_exclusively(partial(_seal_clips, store, str(day), batch))
        yield
    for path in store.data_directory.list_table_files("features/*", day, day):
        store.run_exclusively(partial(_seal_table, store, str(day), store.data_directory.get_relative_name(path)))
        yield
    if list_unsealed_days(store) == [day]:
        store.quarantine_stray_clips()
    store.run_exclusively(partial(_finish_sealing, store, day))


def _seal_clips(store: Store, day: str, segments: tuple[int, ...]) -> None:
    with store.begin() as transaction:
        condition = f"day = ? AND id IN ({', '.join(map(str, segments))})"
        for record in catalogue.select_records(transaction.connection, condition, day):
            if record.clip_kind:
                clip = (store.data_directory.path / store.data_directory.get_clip_name(record.id)).read_bytes()
                if not sealing.is_sealed(clip) and zlib.crc32(clip) == record.clip_crc32:
                    transaction.put_clip(record, sealing.seal_bytes(clip, store.identity.sealed_to), record.clip_kind)
                    transaction.update_clip_fields(record)


def _seal_table(store: Store, day: str, name: str) -> None:
    """Moves the rows of the plain feature file `name` to the day's sealed file."""
    with store.begin() as transaction:
        for file in [file for file in transaction.list_files(day) if file.name == name]:
            header = catalogue.select_header(transaction.connection, file)
            if sealing.is_sealed_header(header):
                return
            records = {record.id: record for record in catalogue.select_records(transaction.connection, "day = ?", day)}
            checksums = projection.select_row_checksums(transaction.connection, file)
            with projection.open_if_present(store.data_directory.path / name) as source:
                for item, _, line in projection.find_feature_rows(source, checksums):
                    transaction.append_row(
                        records[item], sealing.seal_row(Row(file.table, header, line), store.identity.sealed_to)
                    )
            transaction.delete_table_file(file)


def _finish_sealing(store: Store, day: date) -> None:
    for path in damage.list_quarantined(store.data_directory):
        if re.search("clips_|features_", path.name) and sealing.MAGIC not in (content := path.read_bytes()):
            sealed = sealing.seal_bytes(content, store.identity.sealed_to)
            store.data_directory.write_file(store.data_directory.get_relative_name(path), sealed)
    store.save_identity(replace(store.identity, unsealed=[other for other in store.identity.unsealed if other != day]))
