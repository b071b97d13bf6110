"""Erasure at a study. The study can erase anything, and a device only what it sent."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.storage import audit, damage, erasure, label_repair, recipients
from sottovoce.storage.data_directory import DataDirectory, generate_id
from sottovoce.storage.erasure import Erasure, Selection
from sottovoce.storage.participants import ParticipantEntry
from sottovoce_study.fleet.devices import Device
from sottovoce_study.participants.roster import Roster


def erase_from_home(roster: Roster, home_name: str, record: Erasure, actor: str = "") -> int:
    """Logs and applies `record`, and returns the number of segments erased. It can be repeated.

    `actor` is for the audit log, if it is not this process's user.
    """
    with roster.open_store(home_name) as store:
        if all(known.id != record.id for known in erasure.list_erasures(store.data_directory)):
            segments = record.find_segments(store.data_directory)
            recipients.log_deletion(roster.root, "erasure", home_name, actor, segments, record.selection.speakers)
        return store.apply_erasure(record)


def erase_labels(study_directory: Path, homes: Collection[DataDirectory]) -> frozenset[int]:
    """Erases the labels of all segments that have been erased from `homes`, and returns those segments."""
    segments = frozenset[int]().union(*(erasure.read_erased_selection(home).segments for home in homes))
    if segments:
        label_repair.erase_labels(DataDirectory(study_directory), segments)
        damage.erase_quarantined(DataDirectory(study_directory))  # a damaged file of labels cannot lose single ones
    return segments


def order_erasure(roster: Roster, pseudonyms: Collection[str], time: float, actor: str = "") -> int:
    """Erases `pseudonyms` from every home, and from their boxes at the next sync. Returns the number of segments."""
    segment_count = 0
    for path in sorted({path for pseudonym in pseudonyms for path in roster.home_entries[pseudonym]}):
        speakers = tuple(pseudonym for pseudonym in pseudonyms if path in roster.home_entries[pseudonym])
        record = Erasure(generate_id(), clock.get_time(), Selection(speakers=speakers, includes_borderline=True))
        segment_count += erase_from_home(roster, path.name, record, actor)
    roster.merge_entries(dict.fromkeys(pseudonyms, ParticipantEntry(forgotten=time, is_ordered=True)), actor)
    return segment_count


def mark_erased(roster: Roster, pseudonym: str, time: float) -> None:
    """For a pseudonym that all of its devices have erased. Its rows are gone; this takes the study's own notes."""
    for path in roster.home_entries[pseudonym]:
        with roster.open_store(path.name) as store:  # with no borderline rows, which may be another device's
            store.apply_erasure(Erasure(generate_id(), clock.get_time(), Selection(speakers=(pseudonym,))))
    roster.merge_entries({pseudonym: ParticipantEntry(forgotten=time)}, audit.DEVICE_ACTOR)


def apply_device_erasure(roster: Roster, device: Device, record: Erasure) -> None:
    """Erases what `record` selects of the rows that `device` sent. If it names more, it is kept as a request."""
    is_wider = bool(record.selection.speakers)  # the person may have other pseudonyms, now or later
    for name in device.homes:
        for scoped_record in _restrict_erasure(record, device, name):
            erase_from_home(roster, name, scoped_record, audit.DEVICE_ACTOR)
        is_wider = is_wider or any(record.selection.find_segments(roster.get_home(name)))
    device.erasure_ids.add(record.id)
    device.erased_pseudonyms = dict.fromkeys(record.selection.speakers, record.time) | device.erased_pseudonyms
    if is_wider:
        device.requests.append(record)


def _restrict_erasure(record: Erasure, device: Device, home_name: str) -> list[Erasure]:
    """Rows with no source are erased only by their random ids and pseudonyms: anyone can name a span of time."""
    owns_unattributed = home_name in device.unattributed_homes
    if owns_unattributed and not record.selection.spans:
        return [replace(record, sources=(*device.sources, ""))]
    records = [replace(record, sources=device.sources)] if device.sources else []
    if owns_unattributed:
        derived_id = 10**14 + int.from_bytes(hashlib.sha256(b"%d" % record.id).digest()) % (9 * 10**14)
        records.append(replace(record, id=derived_id, selection=replace(record.selection, spans=()), sources=("",)))
    return records
