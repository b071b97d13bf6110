"""An open data directory: its lock, its recovery from a crash or corruption, and the transactions of `Store`."""

import errno
import fcntl
import functools
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import date
from pathlib import Path
from typing import Concatenate

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.config import Config
from sottovoce.errors import ConflictError, DropCause
from sottovoce.storage import (
    clip_deletion,
    company_table,
    database,
    disk_space,
    documents,
    eraser,
    identity,
    indexing,
    integrity,
    pause,
)
from sottovoce.storage.data_directory import (
    HOME_FILE,
    STAGING_DIRECTORY,
    DailyCounts,
    DataDirectory,
    HomeIdentity,
)
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.migrations import legacy_documents, legacy_journal
from sottovoce.storage.policy import Policy
from sottovoce.storage.schema import Tables
from sottovoce.storage.transaction import Transaction
from sottovoce.storage.writer import Writer
from sottovoce.system.files import set_private_umask


class StoreBusyError(ConflictError):
    """Another process holds the data directory."""


def exclusive[S: StoreSession, **P, T](method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Makes a method run through `StoreSession.run_exclusively`."""

    @functools.wraps(method)
    def run(store: S, /, *arguments: P.args, **options: P.kwargs) -> T:
        return store.run_exclusively(lambda: method(store, *arguments, **options))

    return run


class StoreSession:
    """What every operation of `Store` relies on: one writer, consistent files, and no erasure left half done."""

    def __init__(self, config: Config, track_work: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """Opens the data directory of `config`, and creates or migrates it if need be.

        Each operation runs within `track_work()`, so that a watchdog can tell a long one from a hang.
        """
        self.config, self.data_directory, self._track_work = config, DataDirectory(config.data), track_work
        self.lock, self._is_running = threading.RLock(), False
        self.policy = Policy(self.data_directory)
        self._pending_drops: Counter[tuple[date | None, str]] = Counter()  # by local day and cause
        self._interrupted_counts: dict[int, int] = {}  # segments by erasure, in case a rebuild completes it
        self._lock_descriptor = _lock_data_directory(self.data_directory.path)
        try:
            with track_work():
                disk_space.retry_with_reserve(self.data_directory.path, self._open)
        except BaseException:
            os.close(self._lock_descriptor)
            raise

    def _open(self) -> None:
        """It needs no free space unless something has to change, so that an erasure can follow on a full disk."""
        data_directory = self.data_directory
        data_directory.read_identity()  # refuses a later format before anything is changed
        data_directory.restrict_permissions()
        (data_directory.path / STAGING_DIRECTORY).mkdir(0o700, exist_ok=True)
        legacy_journal.replay_journal(data_directory)
        pause.renew_pauses(data_directory)
        self.identity = identity.resolve_identity(data_directory, self.config.home.id)
        self.seal_to(self.config.sync.public_key)  # its format keeps an older release out from here on
        self.tables = Tables(self.identity.id, self.config.home.room)
        with database.translate_errors():
            self.writer = Writer(data_directory)
        try:
            legacy_documents.delete_converted_files(data_directory)
            self.run_exclusively(lambda: None)
        except BaseException:
            self.writer.close()
            raise
        disk_space.allocate_reserve(self.config)

    def close(self) -> None:
        with self.lock:
            try:
                with suppress(OSError):
                    self.flush()
            finally:
                self.writer.close()
                os.close(self._lock_descriptor)

    def wait_until_idle(self, timeout_s: float) -> bool:
        """Returns False if another thread still holds the lock after `timeout_s`."""
        if is_idle := self.lock.acquire(timeout=timeout_s):
            self.lock.release()
        return is_idle

    def run_exclusively[T](self, operation: Callable[[], T]) -> T:
        """Runs `operation` under the lock, after any recovery. A corrupt database is rebuilt for a retry."""

        def attempt() -> T:
            if self.writer.needs_recovery:
                self._recover()
            return operation()

        with self.lock, self._track_work():
            if self._is_running:
                return operation()
            self._is_running = True
            try:
                with database.translate_errors():
                    try:
                        return attempt()
                    except database.DATABASE_ERRORS as error:
                        if not self._is_due_to_corruption(error):
                            code = database.get_errno(error) or errno.EIO
                            raise OSError(code, f"{os.strerror(code)} ({error})") from error
                    self.writer.rebuild()
                    return attempt()
            finally:
                self._is_running = False

    def _is_due_to_corruption(self, error: Exception) -> bool:
        if isinstance(error, database.ChecksumError) or not (self.data_directory.path / database.FILE).exists():
            return True
        return not database.get_errno(error) and integrity.is_database_corrupt(self.data_directory)

    def _run_with_reserve[T](self, operation: Callable[[], T]) -> T:
        """For what must work on a full disk: an erasure, or a change of consent. `operation` must be repeatable."""

        def attempt() -> T:
            with database.translate_errors():
                if self.writer.needs_recovery:
                    self.writer.recover()
                return operation()

        result = disk_space.retry_with_reserve(self.data_directory.path, attempt)
        disk_space.allocate_reserve(self.config)
        return result

    def _recover(self) -> None:
        try:
            self.writer.recover()
            self.unindexed_days = indexing.list_unindexed_days(self.writer)
            with self.writer.begin() as transaction:
                self.policy.load(transaction)
            self.complete_erasures()
        except BaseException:
            self.writer.needs_recovery = True
            raise

    @contextmanager
    def begin(self, times: Iterable[float] = ()) -> Iterator[Transaction]:
        """Yields a transaction that may add items at the Unix `times`. Use it within `run_exclusively`."""
        for time in times if self.unindexed_days else ():
            self._index_days({clock.to_utc_date(time), clock.to_utc_date(max(0, time - company_table.HOUR_S))})
        drops = +self._pending_drops.copy()
        with self.writer.begin() as transaction:
            for (day, cause), count in drops.items():
                transaction.add_count(day or clock.get_local_date(), "dropped", cause, count)
            yield transaction
        self._pending_drops.subtract(drops)
        self.policy.load(transaction, {kind for kind, _ in transaction.changed_documents})

    @exclusive
    def flush(self) -> None:
        """Writes the counts that are still in memory."""
        with self.begin():
            pass

    # Identity

    def seal_to(self, public_key: str) -> None:
        """Seals clips and features to the study's `public_key` from now on. An empty one changes nothing."""
        with self.lock:
            self.save_identity(identity.add_public_key(self.data_directory, self.identity, public_key))

    def add_former_names(self, names: Iterable[str]) -> None:
        with self.lock:
            former = sorted({*self.identity.former, *names} - {self.identity.id})
            self.save_identity(replace(self.identity, former=former))

    def save_identity(self, home: HomeIdentity) -> None:
        if home != self.data_directory.read_identity():
            self.data_directory.write_file_with_spare(HOME_FILE, documents.encode_document(home))
        self.identity = home

    # Counts of dropped audio

    def count_drop(self, cause: DropCause, time: float | None = None) -> None:
        """Counts a drop at the Unix `time`, or today. It takes no lock, so that capture never waits for the disk."""
        self._pending_drops[None if time is None else clock.to_local_datetime(time).date(), cause] += 1

    def get_today_counts(self) -> DailyCounts:
        counts = self.data_directory.read_daily_counts(today := clock.get_local_date())
        for (day, cause), count in (+self._pending_drops.copy()).items():
            if day in (None, today):
                counts.dropped[cause] = counts.dropped.get(cause, 0) + count
        return counts

    # Erasure

    def _erase(self, erasure: Erasure, *, is_local: bool) -> int:
        if any(known.id == erasure.id for known in self.policy.erasures):
            return self._interrupted_counts.pop(erasure.id, 0)
        erasure, matches = eraser.prepare_erasure(self.writer, erasure, is_local=is_local)
        self._interrupted_counts[erasure.id] = matches.segment_count

        def record() -> None:
            with self.begin() as transaction:
                eraser.record_erasure(transaction, erasure)

        try:
            self._run_with_reserve(record)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            clip_deletion.delete_clips(self.data_directory, matches.ids)  # not even the reserve made enough room
            self._run_with_reserve(record)
        self._complete_erasure(erasure, matches)
        return self._interrupted_counts.pop(erasure.id)

    @exclusive
    def complete_erasures(self) -> None:
        """Completes the erasures that are recorded as pending."""
        pending = eraser.list_pending(self.data_directory)
        for erasure in [erasure for erasure in self.policy.erasures if erasure.id in pending]:
            self._complete_erasure(erasure, eraser.find_matches(self.writer, erasure, erasure.covers))

    def _complete_erasure(self, erasure: Erasure, matches: eraser.Matches) -> None:
        try:
            self._run_with_reserve(lambda: eraser.complete_erasure(self.writer, erasure, matches))
        except BaseException:
            self.writer.needs_recovery = True  # so that the next operation completes it
            raise

    # Indexing

    def _index_days(self, days: set[date]) -> None:
        for day in sorted(days & self.unindexed_days):
            indexing.index_day(self.writer, day)
            self.unindexed_days.discard(day)

    @exclusive
    def index_days(self, first: date, last: date = date.max) -> None:
        """Indexes the ARFF files of those UTC days that the database does not list yet."""
        self._index_days({day for day in self.unindexed_days if first <= day <= last})

    @exclusive
    def index_next_day(self) -> int:
        """Indexes the latest day that needs it. Returns how many are left."""
        self.index_days(max(self.unindexed_days, default=date.max))
        return len(self.unindexed_days)


def _lock_data_directory(path: Path) -> int:
    """Creates the directory, readable by its group alone, and returns a descriptor that holds its lock."""
    set_private_umask()
    path.mkdir(parents=True, exist_ok=True)
    if path.stat().st_uid != os.geteuid():
        raise ConflictError(f"{path} belongs to {path.owner()}; run this as that user (sudo -u {path.owner()})")
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(descriptor)
        raise StoreBusyError(f"{path} is in use by another Sottovoce process") from error
    return descriptor
