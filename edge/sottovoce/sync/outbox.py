"""A device's side of one sync: it fetches the desired state, takes receipts, and sends what has none."""

import hashlib
import itertools
import logging
import math
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sottovoce import clock
from sottovoce.config import SyncSettings
from sottovoce.errors import AuthenticationError, SottovoceError
from sottovoce.storage import documents, erasure, identity, label_database, participants
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory
from sottovoce.storage.items import Item, SegmentItem
from sottovoce.storage.outbox import ItemReader
from sottovoce.sync import desired_state, parcel
from sottovoce.sync.desired_state import DesiredState
from sottovoce.sync.destinations import Destination
from sottovoce.sync.identity import activate_identity, get_card_key
from sottovoce.sync.parcel import DeviceReport, Parcel
from sottovoce.system.files import write_file_atomically

log = logging.getLogger(__name__)
MAX_PARCEL_SEGMENTS = 100  # about 12 MB: the most that an interrupted transfer has to repeat
MAX_PARCEL_ITEMS = 5000  # with the short rows of the listening and company tables
HISTORY_LENGTH = 32
_STATE_FILE, _PENDING_DIRECTORY = f"{SYNC_DIRECTORY}/state.json", f"{SYNC_DIRECTORY}/pending"


class _SyncState(msgspec.Struct):
    """Losing this costs only a repeated transfer."""

    format: Literal[1] = 1
    sync_count: int = 0
    history: list[str] = []  # see DeviceReport
    state_time: float = 0
    known_erasures: frozenset[int] = frozenset()
    labels_hash: str = ""  # of the labels that the study has acknowledged


class _PendingParcel(msgspec.Struct, frozen=True):
    """A parcel that has no receipt yet. Without this record, its entries count as unsent."""

    format: Literal[1]
    name: str
    number: int  # orders the pending parcels
    size: int
    study_public_key: str
    receipt_hash: str
    sequences: tuple[int, int] | None  # it holds all outbox entries from the first to the last
    labels_hash: str


def _compute_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Outbox:
    """For the holder of the lock on `sync/`. It only reads the store, so the daemon can go on writing."""

    def __init__(self, data_directory: DataDirectory, destination: Destination, settings: SyncSettings) -> None:
        self._data_directory, self._destination, self._settings = data_directory, destination, settings
        self._keys, self._former_identities = activate_identity(data_directory, settings.device_key)
        self._state = data_directory.load_valid_document(_STATE_FILE, _SyncState) or _SyncState()
        self._pending = self._load_pending()
        self._reader = ItemReader(data_directory)
        for path in data_directory.path.glob(f"{SYNC_DIRECTORY}/tmp*/"):  # left by a sync that was killed
            shutil.rmtree(path)

    @property
    def damaged_days(self) -> list[date]:
        """The UTC days of which `send_parcels` had to leave out a row or clip."""
        return sorted(self._reader.damaged_days)

    def fetch_desired_state(self) -> DesiredState | None:
        """Returns None if there is none, if it is forged, or if it is older than the last one fetched.

        Until the study knows a new identity, that of an earlier one still tells which residents and clips are erased.
        """
        state_keys = [self._keys.state_key, *(former.state_key for former in self._former_identities)]
        tokens = self._destination.read_files([desired_state.get_file_name(key) for key in state_keys])
        if not (state_key := next((key for key in state_keys if desired_state.get_file_name(key) in tokens), None)):
            return None
        try:
            state = desired_state.decrypt_state(tokens[desired_state.get_file_name(state_key)], state_key)
        except AuthenticationError as error:
            log.warning("warning: %s", error)
            return None
        if state.time < self._state.state_time:
            return None
        if state_key != self._keys.state_key:  # another host's spans are not this one's
            without_spans = tuple(
                replace(entry, selection=replace(entry.selection, spans=())) for entry in state.erasures
            )
            state = replace(state, erasures=without_spans, known_erasures=frozenset())
        self._state.state_time, self._state.known_erasures = state.time, state.known_erasures
        return state

    def take_receipts(self, acknowledge: Callable[[int, int, bool], object]) -> int:
        """Returns the number of parcels that the study has taken. A parcel that it never will take counts as unsent.

        `acknowledge` gets the first and last sequence number of each, and whether the study has all of its clips.
        """
        receipts = self._destination.read_files([pending.name + parcel.RECEIPT_SUFFIX for pending in self._pending])
        taken, rejected = [], []
        for pending in self._pending:
            receipt = receipts.get(pending.name + parcel.RECEIPT_SUFFIX, b"").strip()
            if _compute_hash(receipt.removesuffix(parcel.INCOMPLETE)) == pending.receipt_hash:
                if pending.sequences:
                    acknowledge(*pending.sequences, not receipt.endswith(parcel.INCOMPLETE))
                self._state.labels_hash = pending.labels_hash or self._state.labels_hash
                taken.append(pending)
            elif receipt == parcel.REJECTED:
                rejected.append(pending)
        self._drop_pending(taken)
        sizes = self._destination.get_sizes([pending.name for pending in self._pending])
        self._withdraw_parcels(
            [
                pending
                for pending in self._pending
                if pending in rejected
                or (taken and pending.number < taken[-1].number)
                or sizes.get(pending.name, pending.size) != pending.size
                or pending.study_public_key != self._settings.public_key
            ]
        )
        return len(taken)

    def withdraw_pending(self) -> None:
        """Makes every parcel that has no receipt count as unsent, as after a lost stick."""
        self._withdraw_parcels(self._pending)

    def send_parcels(self, health: dict[str, Any]) -> tuple[int, int]:
        """Sends the erasures that the study has not listed, then the outbox. Returns the parcel and segment counts.

        The first parcel goes at every sync, for the report in it.
        """
        report = self._create_report(health)
        known = self._state.known_erasures
        erasures = [record for record in erasure.list_erasures_to_send(self._data_directory) if record.id not in known]
        self._send_parcel(Parcel(report, secrets.token_hex(16), erasures=erasures, labels=self._read_new_labels()))
        parcel_count, segment_count = 1, 0
        for first, entries in self._read_unsent_batches():
            self._send_parcel(Parcel(report, secrets.token_hex(16), entries), (first, entries[-1][0]))
            parcel_count += 1
            segment_count += sum(isinstance(item, SegmentItem) for _, item in entries)
        return parcel_count, segment_count

    def _create_report(self, health: dict[str, Any]) -> DeviceReport:
        state = self._state
        home = identity.resolve_identity(self._data_directory.require_initialised())
        state.sync_count += 1
        state.history = [*state.history, secrets.token_hex(6)][-HISTORY_LENGTH:]
        write_file_atomically(self._data_directory.path / _STATE_FILE, documents.encode_document(state))
        return DeviceReport(
            time=clock.get_time(),
            home=home.id,
            former=home.former,
            box=home.box,
            public_key=self._keys.public_key,
            state_key=self._keys.state_key,
            former_keys=[former.state_key for former in self._former_identities] + [get_card_key(self._data_directory)],
            number=state.sync_count,
            history=state.history,
            state_time=state.state_time,
            entries=participants.read_register(self._data_directory).entries,
            health=health,
        )

    def _read_new_labels(self) -> bytes:
        if not (self._data_directory.path / label_database.LABELS_PATH).exists():
            return b""
        try:
            with label_database.LabelStore(self._data_directory.path) as label_store:
                labels = label_store.dump_json()
        except (SottovoceError, sqlite3.DatabaseError) as error:  # they must not hold up an erasure
            log.warning("warning: the labels were not sent (%s); see `sottovoce check`", error)
            return b""
        sent_hashes = self._state.labels_hash, *(pending.labels_hash for pending in self._pending)
        return b"" if _compute_hash(labels) in sent_hashes else labels

    def _read_unsent_batches(self) -> Iterator[tuple[int, list[tuple[int, Item]]]]:
        """Yields the entries that no pending parcel holds, each batch with the first sequence number that it covers."""
        after = 0
        for first, last in [*sorted(filter(None, (pending.sequences for pending in self._pending))), (math.inf, 0)]:
            if after + 1 < first:
                gap = itertools.takewhile(lambda entry: entry[0] < first, self._reader.read_outbox(after))  # noqa: B023
                while batch := _take_batch(gap):
                    yield after + 1, batch
                    after = batch[-1][0]
            after = last

    def _send_parcel(self, content: Parcel, sequences: tuple[int, int] | None = None) -> None:
        name = f"parcel-{secrets.token_hex(8)}{parcel.SUFFIX}"
        study_public_key = self._settings.public_key
        data = parcel.pack_parcel(content, self._keys, study_public_key)
        # One partial name for each device, so that the next parcel replaces one whose transfer was cut off.
        self._destination.write_file(name, data, f".parcel-{self._keys.device_id}{parcel.PARTIAL_SUFFIX}")
        number = self._pending[-1].number + 1 if self._pending else 0
        receipt_hash = _compute_hash(content.receipt.encode())
        labels_hash = content.labels and _compute_hash(content.labels)
        pending = _PendingParcel(
            1, name, number, len(data), study_public_key, receipt_hash, sequences, labels_hash or ""
        )
        path = self._data_directory.path / _PENDING_DIRECTORY / f"{name}.json"
        write_file_atomically(path, documents.encode_document(pending))
        self._pending.append(pending)

    def _load_pending(self) -> list[_PendingParcel]:
        records = []
        for path in self._data_directory.path.glob(f"{_PENDING_DIRECTORY}/*.json"):
            if record := self._data_directory.load_valid_document(f"{_PENDING_DIRECTORY}/{path.name}", _PendingParcel):
                records.append(record)
            else:
                path.unlink()
        return sorted(records, key=lambda record: record.number)

    def _withdraw_parcels(self, parcels: Sequence[_PendingParcel]) -> None:
        self._drop_pending(parcels)
        suffixes = "", parcel.RECEIPT_SUFFIX
        self._destination.remove_files([pending.name + suffix for pending in parcels for suffix in suffixes])

    def _drop_pending(self, parcels: Sequence[_PendingParcel]) -> None:
        names = {pending.name for pending in parcels}
        for name in names:
            (self._data_directory.path / _PENDING_DIRECTORY / f"{name}.json").unlink()
        self._pending = [pending for pending in self._pending if pending.name not in names]


def _take_batch(entries: Iterator[tuple[int, Item]]) -> list[tuple[int, Item]]:
    batch, segment_count = [], 0
    for entry in itertools.islice(entries, MAX_PARCEL_ITEMS):
        batch.append(entry)
        if (segment_count := segment_count + isinstance(entry[1], SegmentItem)) == MAX_PARCEL_SEGMENTS:
            break
    return batch
