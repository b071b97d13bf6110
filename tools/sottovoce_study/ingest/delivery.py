"""Imports the items that have arrived for one home. Each such job can run in a process of its own."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from sottovoce.errors import AuthenticationError, CorruptDataError, InvalidInputError, SottovoceError
from sottovoce.storage import arff, participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.items import Item, SegmentItem, ValidItem, validate_item
from sottovoce.storage.outbox import ItemReader
from sottovoce.storage.participants import ParticipantEntries
from sottovoce.storage.sealing import StudyKey
from sottovoce.storage.store import Store
from sottovoce.sync import parcel
from sottovoce.sync.outbox import MAX_PARCEL_SEGMENTS
from sottovoce_study import workers
from sottovoce_study.ingest import expiry, inbox
from sottovoce_study.ingest.ledger import ParcelRecord
from sottovoce_study.participants.roster import open_home_store


@dataclass(frozen=True)
class Shipment:
    """A parcel, or some days of a copied data directory, from a device that has been identified."""

    path: Path
    source: str  # the device's id
    homes: tuple[str, ...]  # all that the device may write to
    days: frozenset[str] | None = None  # of a copy, in UTC


@dataclass
class Delivery:
    home: str
    days_to_repair: set[str] = field(default_factory=set)  # those that changed since the last collection
    shipments: list[Shipment] = field(default_factory=list)


@dataclass
class DeliveryResult:
    new_count: int = 0  # of segments
    parcels: list[ParcelRecord] = field(default_factory=list)
    undecrypted: dict[Path, int] = field(default_factory=dict)  # the segments that lost a sealed clip or row
    failures: dict[Path, str] = field(default_factory=dict)


def import_delivery(study_directory: Path, delivery: Delivery, secret_keys: str) -> DeliveryResult:
    """It can be repeated. A shipment that fails does not stop the others."""
    workers.require_visible_path(study_directory)
    with ExitStack() as open_stores:
        importer = _Importer(study_directory, delivery.home, StudyKey(secret_keys), open_stores)
        importer.repair_days(delivery.days_to_repair)
        for shipment in delivery.shipments:
            try:
                importer.import_parcel(shipment) if shipment.days is None else importer.import_copy(shipment)
            except SottovoceError as error:
                importer.result.failures[shipment.path] = str(error)
    return importer.result


class _Importer:
    def __init__(self, study_directory: Path, home: str, study_key: StudyKey, open_stores: ExitStack) -> None:
        self._study_directory, self._home, self._study_key = study_directory, home, study_key
        self._open_stores = open_stores
        self._stores = dict[str, Store]()
        self._first_kept_day = expiry.read_first_kept_day(study_directory)
        self.result = DeliveryResult()

    def repair_days(self, days: Iterable[str]) -> None:
        """What cannot be repaired comes back with the next parcel or copy that has it."""
        for day in sorted(days):
            self._open_store(self._home, []).repair_day(date.fromisoformat(day))

    def import_copy(self, shipment: Shipment) -> None:
        workers.require_visible_path(shipment.path)
        reader = ItemReader(copy := DataDirectory(shipment.path))
        applied_entries = participants.read_register(copy).entries
        for day in map(date.fromisoformat, sorted(shipment.days or ())):
            for items in itertools.batched(reader.read_day(day), MAX_PARCEL_SEGMENTS, strict=False):
                self._import_items(shipment, items, applied_entries)

    def import_parcel(self, shipment: Shipment) -> None:
        """The receipt is written once all of it is committed. A parcel that holds something refused is then deleted."""
        try:
            content = inbox.read_parcel(path := shipment.path, self._study_key)
        except FileNotFoundError:  # its device has just withdrawn it
            return
        items = [item for _, item in content.entries]
        refused_count = self._import_items(shipment, items, content.report.entries)
        is_complete = path not in self.result.undecrypted and path not in self.result.failures
        inbox.write_receipt(path, content.receipt.encode() + (b"" if is_complete else parcel.INCOMPLETE))
        if refused_count or path in self.result.failures:
            return path.unlink(missing_ok=True)
        days = sorted(str(item.day) for item in items) or [""]
        self.result.parcels.append(
            ParcelRecord(str(path.parent), path.name, self._home, days[0], days[-1], bool(content.labels))
        )

    def _import_items(self, shipment: Shipment, items: Iterable[Item], applied_entries: ParticipantEntries) -> int:
        """Returns the number of items refused as erased, expired or without consent."""
        items_by_home = defaultdict[str, list[ValidItem]](list)
        refused_count = 0
        plain_bytes = 0
        for sealed_item in items:
            try:
                item, record = valid_item = validate_item(
                    self._decrypt_item(shipment.path, sealed_item), shipment.source
                )
            except CorruptDataError as error:
                self.result.failures[shipment.path] = f"{error}; the other items were taken"
                continue
            if expiry.has_expired(date.fromisoformat(record.day), self._first_kept_day):
                refused_count += 1
                continue
            if (plain_bytes := plain_bytes + sum(len(row.line) for row in item.rows)) > parcel.MAX_BYTES:
                raise InvalidInputError(f"its rows unpack to over {parcel.MAX_BYTES >> 20} MB")
            items_by_home[self._choose_home(shipment, item)].append(valid_item)
        for name, home_items in items_by_home.items():
            counts = self._open_store(name, home_items).import_items(home_items, applied_entries)
            self.result.new_count += counts.new
            refused_count += counts.rejected
        return refused_count

    def _decrypt_item(self, path: Path, item: Item) -> Item:
        """What is sealed to a key that the study does not have is left out, and the rest of the segment is kept."""
        if not isinstance(item, SegmentItem):
            return item
        rows, clip = [], None
        for row in item.rows:
            with suppress(AuthenticationError):
                rows.append(self._study_key.decrypt_row(row))
        with suppress(AuthenticationError):
            clip = item.clip and self._study_key.decrypt(item.clip)
        if len(rows) < len(item.rows) or (item.clip and not clip):
            self.result.undecrypted[path] = self.result.undecrypted.get(path, 0) + 1
        return replace(item, rows=rows, clip=clip)

    def _choose_home(self, shipment: Shipment, item: Item) -> str:
        """An item belongs to the home that it was stored under, or else to the first that has had that name.

        So it goes to one home, whenever it is sent, and whether by a card or by its clone.
        """
        if len(shipment.homes) == 1:
            return self._home
        header = arff.parse_header(item.rows[-1].header)
        if (name := header.metadata.get("home") if header else None) in shipment.homes:
            return str(name)
        return next((home for home in shipment.homes if name in self._list_former_names(home)), self._home)

    def _list_former_names(self, name: str) -> list[str]:
        home = DataDirectory(self._study_directory / "homes" / name).read_identity()
        return home.former if home else []

    def _open_store(self, name: str, items: list[ValidItem]) -> Store:
        """A home under a former name gets the register's entries for the speakers of `items`, for its policy."""
        if name not in self._stores:
            home = DataDirectory(self._study_directory / "homes" / name)
            self._stores[name] = self._open_stores.enter_context(open_home_store(home))
        if name != self._home:
            entries = participants.read_register(DataDirectory(self._study_directory / "homes" / self._home)).entries
            speakers = {record.speaker for _, record in items}
            self._stores[name].merge_register({key: entry for key, entry in entries.items() if key in speakers})
        return self._stores[name]
