"""A study's record of each device: its pinned key, the homes that it has sent to, and its latest report.

Whoever changes a record holds the lock on the study's directory.
"""

import logging
import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from sottovoce.errors import CorruptDataError, InvalidInputError, NotFoundError
from sottovoce.storage import audit, documents
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.migrations import device_records
from sottovoce.sync.keys import compute_key_id
from sottovoce.sync.parcel import DeviceReport
from sottovoce.system.files import write_file_atomically

log = logging.getLogger(__name__)
DIRECTORY = "boxes"
ID_PATTERN = re.compile("[0-9a-f]{16}")
_MAX_SEEN_REPORTS, _MAX_ABANDONED_REPORTS = 512, 16
Status = Literal["admitted", "revoked"]


class Device(msgspec.Struct):
    """Its id is a hash of its key. The id is empty for a sender that has no key, and no record of that is kept."""

    format: Literal[2]
    id: str
    home: str
    card: str  # the id of the first device with this card's secret: its own, unless it is a clone
    box: str = ""  # the id that commands print, which outlasts an upgrade
    public_key: str = ""  # empty if it has signed nothing
    state_keys: list[str] = []  # its desired state is written under each
    former_ids: list[str] = []  # under which it sent data before it signed any
    is_provisioned: bool = False
    homes: list[str] = []  # all that it has sent to, oldest first
    unattributed_homes: list[str] = []  # those in which the rows with no source are its own
    inbox: str = ""  # where its latest parcel lay
    pseudonyms: set[str] = set()  # its residents, past and present
    erased_pseudonyms: dict[str, float] = {}  # those whom it has erased, with the time
    erasure_ids: set[int] = set()  # of its erasures that the study has applied
    requests: list[Erasure] = []  # those that name more than it sent
    report: DeviceReport | None = None  # the latest
    first_report_time: float = 0
    seen_reports: list[str] = []
    abandoned_reports: list[str] = []  # each was the latest when the card went back to an earlier state
    duplicated_time: float = 0  # when two cards last took turns to report under its key

    @property
    def sources(self) -> tuple[str, ...]:
        """The values of `source` in the rows that it sent."""
        return (self.id, *self.former_ids) if self.id else ()

    def record_report(self, report: DeviceReport) -> bool:
        """Returns whether `report` is now the latest. Parcels may arrive in any order, and more than once.

        Neither time nor number can tell: clocks step, and a restored card counts again. So a report is the latest
        unless it, or a successor that names it in its history, has been seen.
        """
        latest = self.report
        if latest and not report.history:  # an unsigned parcel has a time alone, and only a sync's first has entries
            if report.time <= latest.time:
                return False
            report = msgspec.structs.replace(report, entries=report.entries or latest.entries)
        elif latest:
            is_ancient = report.number < latest.number - _MAX_SEEN_REPORTS // 2 and report.time < latest.time
            if is_ancient or report.history[-1] in self.seen_reports:
                return False
            if set(report.history) & set(self.abandoned_reports):
                self.duplicated_time = report.time
            if latest.history and latest.history[-1] not in report.history and report.history[0] in self.seen_reports:
                self.abandoned_reports = [*self.abandoned_reports, latest.history[-1]][-_MAX_ABANDONED_REPORTS:]
        self.abandoned_reports = [report_id for report_id in self.abandoned_reports if report_id not in report.history]
        self.seen_reports = list(dict.fromkeys([*self.seen_reports, *report.history]))[-_MAX_SEEN_REPORTS:]
        self.report, self.first_report_time = report, self.first_report_time or report.time
        return True


def _get_path(study_directory: Path, device_id: str, suffix: str = "json") -> Path:
    return study_directory / DIRECTORY / f"box-{device_id}.{suffix}"


def list_devices(study_directory: Path) -> list[Device]:
    """Returns the devices in the order of their first reports. A damaged record is left out, with a warning."""
    devices = []
    for path in sorted(study_directory.glob(f"{DIRECTORY}/*.json")):
        try:
            record = documents.decode_document(path, path.read_bytes(), dict[str, Any])
            devices.append(msgspec.convert(device_records.upgrade_record(path, record), Device))
        except (CorruptDataError, msgspec.ValidationError) as error:
            log.warning("warning: %s; the box is registered again at its next sync", error)
    return sorted(devices, key=lambda device: device.first_report_time)


def save_device(study_directory: Path, device: Device) -> None:
    path = _get_path(study_directory, device.id)
    content = documents.encode_document(msgspec.to_builtins(device, order="deterministic"))
    if not (path.exists() and path.read_bytes() == content):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_file_atomically(path, content, 0o600)
    for former_id in device.former_ids:
        _get_path(study_directory, former_id).unlink(missing_ok=True)


def pin_device(study_directory: Path, home: str, public_key: str) -> Device:
    """Expects the device with `public_key` in `home`. From now on no unknown device may send to that home."""
    devices = list_devices(study_directory)
    device_id = compute_key_id(public_key)
    new_device = Device(2, device_id, home, device_id, public_key=public_key)
    device = next((device for device in devices if device.id == device_id), new_device)
    if home not in device.homes:
        device.unattributed_homes += [] if any(home in other.homes for other in devices) else [home]
        device.homes.append(home)
    device.is_provisioned = True
    audit.append_event(study_directory, "device", f"{device_id} pinned for {home}")
    save_device(study_directory, device)
    return device


def find_device(study_directory: Path, name: str) -> Device:
    """`name` is the start of a device's id or of its `box`, or a home that has had only one device."""
    devices = list_devices(study_directory)
    matches = [device for device in devices if device.home == name] or [
        device for device in devices if len(name) >= 4 and (device.id.startswith(name) or device.box.startswith(name))
    ]
    if not matches:
        raise NotFoundError(f"no device or home {name!r} in {study_directory}; `sottovoce lab devices` lists them")
    if len(matches) > 1:
        raise InvalidInputError(f"{name!r} matches several devices: {', '.join(device.id for device in matches)}")
    return matches[0]


def get_status(study_directory: Path, device_id: str, *former_ids: str) -> Status | None:
    """A status is an empty file, so that no damage to a record can lift a revocation."""
    if any(_get_path(study_directory, name, "revoked").exists() for name in (device_id, *former_ids)):
        return "revoked"
    return "admitted" if _get_path(study_directory, device_id, "admitted").exists() else None


def revoke_device(study_directory: Path, device_id: str) -> None:
    """No more parcels of that device are taken. What it has sent stays, and it still gets its desired state."""
    _set_status(study_directory, device_id, "revoked")


def admit_device(study_directory: Path, device_id: str, *former_ids: str) -> None:
    """Lifts a revocation, and lets the device send to a home whose device was provisioned."""
    _set_status(study_directory, device_id, "admitted")
    for name in (device_id, *former_ids):
        _get_path(study_directory, name, "revoked").unlink(missing_ok=True)


def _set_status(study_directory: Path, device_id: str, status: Status) -> None:
    audit.append_event(study_directory, "device", f"{device_id} {status}")
    write_file_atomically(_get_path(study_directory, device_id, status), b"", 0o600)
