"""Applies what devices report of themselves: their residents' ids and consents, their erasures and their health.

It runs before any of their data is imported, so that the policy which the import checks is complete.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from sottovoce.storage import audit, erasure, participants
from sottovoce.storage.data_directory import DataDirectory, generate_id
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.participants import ParticipantEntries
from sottovoce.sync.parcel import DeviceReport
from sottovoce_study.fleet import desired_states
from sottovoce_study.fleet.device_status import CONTACT_FILE, Contact, load_contact
from sottovoce_study.fleet.devices import Device
from sottovoce_study.fleet.registry import DeviceRegistry
from sottovoce_study.ingest.homes import record_contact
from sottovoce_study.participants import changes
from sottovoce_study.participants.erasure import apply_device_erasure, mark_erased
from sottovoce_study.participants.roster import Roster, open_home_store

_DUPLICATE_REPORTED_S = 7 * 86400


@dataclass
class _DeviceUpdate:
    """The union of one device's reports in this run."""

    device: Device
    former_names: dict[str, set[str]] = field(default_factory=dict)  # by home
    entries: dict[str, ParticipantEntries] = field(default_factory=dict)  # by home
    erasures: dict[int, Erasure] = field(default_factory=dict)
    has_synced: bool = False  # false if it was only copied


class ReportProcessor:
    def __init__(self, study_directory: Path) -> None:
        self._study_directory = study_directory
        self.registry = DeviceRegistry(study_directory)
        self._updates: dict[tuple[str, str], _DeviceUpdate] = {}

    def add_report(
        self, report: DeviceReport, erasures: Iterable[Erasure], inbox: Path | None, *, is_from_inbox: bool
    ) -> tuple[Device, str]:
        """Returns the sender and the home for its data, or raises AuthenticationError. It changes no file.

        `inbox` is None for the state of a copied data directory, which does not count as a sync.
        """
        device, home = self.registry.identify_sender(report, is_signed=bool(inbox), is_from_inbox=is_from_inbox)
        update = self._updates.setdefault((device.id, "" if device.id else home), _DeviceUpdate(device))
        update.former_names.setdefault(home, set()).update(report.former)
        update.entries[home] = participants.merge_entries(update.entries.get(home, {}), report.entries)
        update.erasures |= {record.id: record for record in erasures}
        if report.state_key and inbox and report.state_key not in device.state_keys:
            device.state_keys.append(report.state_key)
        if inbox and update.device.record_report(report):
            update.device.home = home
            update.device.inbox = str(inbox)
        update.has_synced |= bool(inbox)
        return device, home

    def apply_reports(self) -> None:
        """It can be interrupted and repeated, since a parcel gets its receipt only afterwards."""
        if not self._updates:
            return
        updates = list(self._updates.values())
        self._updates = {}
        for update in updates:  # the device may have begun to sign its parcels since
            update.device = self.registry.find_by_id(update.device.id) or update.device
        roster = Roster(self._study_directory, scan_tables=False)
        for update in updates:
            self._claim_pseudonyms(roster, update)
        self.registry.save()  # first: a home or a pseudonym with no device on record would count as an old one
        known_pseudonyms = set(roster.entries)
        for update in updates:
            self._prepare_homes(update)
            for home, entries in update.entries.items():
                self._merge_entries(roster, update.device, home, entries)
        for update in updates:
            self._apply_erasures(roster, update)
        changes.propagate_changes(roster, roster.entries.keys() - known_pseudonyms)
        for update in updates:
            self._record_contact(update)
        self.registry.save()

    def _get_home(self, name: str) -> DataDirectory:
        return DataDirectory(self._study_directory / "homes" / name)

    def _prepare_homes(self, update: _DeviceUpdate) -> None:
        """Creates the device's homes. Under a new name, its erasures still bar what a restored card sends again."""
        for name, former_names in update.former_names.items():
            home = self._get_home(name).read_identity()
            if not (home and former_names <= {name, *home.former}):
                with open_home_store(self._get_home(name)) as store:
                    for record in list(desired_states.iter_device_erasures(self._study_directory, update.device)):
                        if record.sources or not record.selection.spans:
                            store.apply_erasure(record)
                    store.add_former_names(sorted(former_names))

    def _claim_pseudonyms(self, roster: Roster, update: _DeviceUpdate) -> None:
        device = update.device
        if new_pseudonyms := set[str]().union(*update.entries.values()) - device.pseudonyms:
            for name in device.homes:
                roster.scan_tables(self._get_home(name))
            device.pseudonyms |= {name for name in new_pseudonyms if self._is_own(roster, device, name)}

    def _merge_entries(self, roster: Roster, device: Device, home: str, entries: ParticipantEntries) -> None:
        """Of a resident of its homes who is not its own, a device can only narrow the consent, from now on."""
        own = entries.keys() & device.pseudonyms
        accepted = {name: replace(entries[name], forgotten=0, is_ordered=False) for name in sorted(own)}
        roster.merge_entries(accepted, audit.DEVICE_ACTOR, home)
        for pseudonym in (entries.keys() - own) & roster.entries.keys():
            if any(path.name in device.homes for path in roster.home_entries[pseudonym]):
                narrowed = changes.narrow_consent(roster.entries[pseudonym], entries[pseudonym].consents)
                roster.merge_entries({pseudonym: narrowed}, audit.DEVICE_ACTOR)

    def _is_own(self, roster: Roster, device: Device, pseudonym: str) -> bool:
        """A pseudonym belongs to the card that reported it first, or whose rows from before the upgrade name it."""
        if holders := self.registry.list_holders(pseudonym):
            return any(holder.card == device.card for holder in holders)
        return all(path.name in device.unattributed_homes for path in roster.home_entries[pseudonym])

    def _apply_erasures(self, roster: Roster, update: _DeviceUpdate) -> None:
        device = update.device
        for record in update.erasures.values():
            if record.id not in device.erasure_ids:
                apply_device_erasure(roster, device, record)
        if update.erasures and not device.id and device.home not in device.unattributed_homes:
            self.registry.notices.append(f"an erasure for {device.home} is not signed, and was ignored")
        # An unsigned parcel's register can arrive before the tombstone that goes with it.
        for pseudonym, entry in (pair for entries in update.entries.values() for pair in entries.items()):
            if entry.forgotten and pseudonym not in device.erased_pseudonyms:
                record = Erasure(generate_id(), entry.forgotten, erasure.select_resident(pseudonym))
                apply_device_erasure(roster, device, record)
        for pseudonym, time in device.erased_pseudonyms.items():
            is_unanimous = all(
                pseudonym in holder.erased_pseudonyms for holder in self.registry.list_holders(pseudonym)
            )
            is_due = pseudonym in roster.entries and not roster.entries[pseudonym].forgotten
            if is_due and is_unanimous and self._is_own(roster, device, pseudonym):
                mark_erased(roster, pseudonym, time)

    def _record_contact(self, update: _DeviceUpdate) -> None:
        if not (update.has_synced and (report := update.device.report)):
            return
        device, health = update.device, report.health
        if problems := list(self._find_duplicates(device, report)):
            health = health | {"problems": [*health.get("problems", ()), *problems]}
        home = self._get_home(device.home)
        if device.box and load_contact(home).box == device.box:  # its clock may have gone back
            (home.path / CONTACT_FILE).unlink()
        record_contact(home, Contact(report.time, health, device.box))

    def _find_duplicates(self, device: Device, report: DeviceReport) -> Iterable[str]:
        if device.duplicated_time and abs(report.time - device.duplicated_time) < _DUPLICATE_REPORTED_S:
            yield f"two cards sync as device {device.id}: one is a clone, and needs a data folder of its own"
        for other in self.registry.list_senders(device.home):
            if other is not device and other.card == device.card and other.home == device.home and other.report:
                overlaps = min(report.time, other.report.time) >= max(device.first_report_time, other.first_report_time)
                if overlaps and abs(report.time - other.report.time) < _DUPLICATE_REPORTED_S:
                    yield f"devices {device.id} and {other.id}, a card and its clone, share this home: set home.id"
