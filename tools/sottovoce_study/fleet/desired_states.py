"""Builds each device's whole desired state, leaves it in the inbox, and compares it with the latest report."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import SottovoceError
from sottovoce.storage import erasure
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.label_database import LabelStore
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.storage.remote_settings import Values
from sottovoce.sync import desired_state
from sottovoce.sync.desired_state import DesiredState
from sottovoce.sync.destinations import DirectoryDestination
from sottovoce_study.fleet import devices, plan
from sottovoce_study.fleet.devices import Device
from sottovoce_study.participants.roster import Roster

Confirmation = Literal[
    "up_to_date", "change_waiting", "erased", "erasure_waiting", "erasure_not_ordered", "unreachable"
]


def get_desired_entry(roster: Roster, device: Device, pseudonym: str) -> ParticipantEntry:
    """A resident is to be erased if the study ordered it, or if this device once did: a card can be restored."""
    entry = roster.entries.get(pseudonym, ParticipantEntry())
    if entry.is_ordered:
        return replace(entry, is_ordered=False)
    return replace(entry, forgotten=device.erased_pseudonyms.get(pseudonym, 0))


def get_confirmation(roster: Roster, device: Device, pseudonym: str) -> Confirmation:
    """Compares the desired state of `pseudonym` with the device's latest report, and with no earlier one."""
    if not device.report:
        return "unreachable"
    desired = get_desired_entry(roster, device, pseudonym)
    actual = device.report.entries.get(pseudonym)
    if desired.forgotten:
        return "erasure_waiting" if actual and not actual.forgotten else "erased"
    if roster.entries[pseudonym].forgotten:
        return "erasure_not_ordered"
    return "change_waiting" if actual and actual.merge_with(desired) != actual else "up_to_date"


def iter_device_erasures(study_directory: Path, device: Device) -> Iterator[Erasure]:
    """Yields the erasures that hold for `device`: its own, and the study's in its homes.

    A resident's erasure is left out, since the register carries it. So is one that only made way for other rows.
    """
    for name in device.homes:
        for record in erasure.list_erasures(DataDirectory(study_directory / "homes" / name)):
            is_own = record.sources is not None and not set(record.sources).isdisjoint(device.sources)
            is_from_study = record.sources is None and (name == device.home or not record.selection.spans)
            if (is_own or is_from_study) and not (record.selection.speakers or record.is_replacement):
                yield record


def build_desired_state(roster: Roster, device: Device, flagged: frozenset[int], settings: Values) -> DesiredState:
    """`flagged` has all of the study's flagged clips. They are random numbers, and each device picks out its own."""
    erasures = {record.id: replace(record, sources=None) for record in iter_device_erasures(roster.root, device)}
    return DesiredState(
        format=1,
        time=max(clock.get_time(), device.report.state_time + 0.001 if device.report else 0),
        entries={pseudonym: get_desired_entry(roster, device, pseudonym) for pseudonym in sorted(device.pseudonyms)},
        flagged=flagged,
        erasures=tuple(erasures.values()),
        known_erasures=frozenset({*device.erasure_ids, *erasures}),
        settings=settings,
    )


def publish_desired_states(study_directory: Path) -> list[Device]:
    """Writes every desired state that has changed. Returns the devices that lack a change and are out of reach."""
    with LabelStore(study_directory) as label_store:
        flagged = frozenset(label_store.get_withdrawn_clips())
    roster = Roster(study_directory, scan_tables=False)
    unreached = []
    fleet_plan = plan.read_plan(study_directory)
    for device in (device for device in devices.list_devices(study_directory) if device.inbox):
        state = build_desired_state(roster, device, flagged, fleet_plan.get_settings(device.home))
        try:
            for state_key in device.state_keys:
                _write_state(Path(device.inbox), state, state_key)
        except OSError, SottovoceError:
            confirmations = (
                get_confirmation(roster, device, name) for name in device.pseudonyms & roster.entries.keys()
            )
            unreached += [device] if {"change_waiting", "erasure_waiting"} & set(confirmations) else []
    return unreached


def _write_state(inbox_path: Path, state: DesiredState, state_key: str) -> None:
    inbox = DirectoryDestination(inbox_path)
    name = desired_state.get_file_name(state_key)
    with suppress(KeyError, SottovoceError):  # a missing or damaged file is replaced
        previous = desired_state.decrypt_state(inbox.read_files([name])[name], state_key)
        if replace(previous, time=state.time) == state and (inbox_path / name).stat().st_mode & stat.S_IROTH:
            return
        state = replace(state, time=max(state.time, previous.time + 0.001))
    inbox.write_file(name, desired_state.encrypt_state(state, state_key), f".{name}.part")
