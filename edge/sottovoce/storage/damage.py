"""Reports of corruption, for `status`, and the quarantine for bytes that no row accounts for any more."""

import hashlib
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce import clock
from sottovoce.storage import disk_space, documents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import fsync_path, write_file_atomically

QUARANTINE_DIRECTORY, REPORTS_FILE = "damaged", "damage.json"


class DamageReport(msgspec.Struct, frozen=True):
    """It stays after an erasure, so it names no segment."""

    file: str
    problem: str
    time: float = 0
    is_seen: bool = False  # `check --repair` has shown it

    def __str__(self) -> str:
        return f"{self.file}: {self.problem}"


class _Reports(msgspec.Struct):
    format: Literal[1] = 1
    notes: list[DamageReport] = []


def read_reports(data_directory: DataDirectory) -> list[DamageReport]:
    try:
        return (data_directory.load_document(REPORTS_FILE, _Reports) or _Reports()).notes
    except documents.CorruptFileError:
        return [DamageReport(REPORTS_FILE, "the reports of earlier damage are lost", clock.get_time())]


def _write_reports(data_directory: DataDirectory, reports: list[DamageReport]) -> None:
    with disk_space.suppress_disk_full():  # a report must not stop a repair or an erasure
        write_file_atomically(
            data_directory.path / REPORTS_FILE, documents.encode_document(_Reports(1, reports)), 0o600
        )


def add_report(data_directory: DataDirectory, file: str, problem: str) -> None:
    """Records `problem` in place of any earlier one of `file`."""
    others = [report for report in read_reports(data_directory) if report.file != file]
    _write_reports(data_directory, [*others, DamageReport(file, problem, clock.get_time())])


def acknowledge_reports(data_directory: DataDirectory) -> list[DamageReport]:
    """Marks all reports as seen, and returns those that were not."""
    reports = read_reports(data_directory)
    if unseen := [report for report in reports if not report.is_seen]:
        _write_reports(data_directory, [msgspec.structs.replace(report, is_seen=True) for report in reports])
    return unseen


def quarantine(data_directory: DataDirectory, name: str, data: bytes) -> None:
    """Keeps `data`, from the file `name`, for inspection. Repeating the call makes no second copy."""
    (directory := data_directory.path / QUARANTINE_DIRECTORY).mkdir(0o700, exist_ok=True)
    if data:
        with disk_space.suppress_disk_full():
            write_file_atomically(
                directory / f"{name.replace('/', '_')}.{hashlib.sha256(data).hexdigest()[:8]}.damaged", data, 0o600
            )


def list_quarantined(data_directory: DataDirectory) -> list[Path]:
    return sorted(data_directory.path.glob(f"{QUARANTINE_DIRECTORY}/*"))


def is_quarantined(data_directory: DataDirectory, segment: int) -> bool:
    return any(b"%d" % segment in path.name.encode() + path.read_bytes() for path in list_quarantined(data_directory))


def erase_quarantined(data_directory: DataDirectory) -> None:
    """Empties the quarantine. Corrupt bytes cannot say whose they are, so every erasure takes them all."""
    if (directory := data_directory.path / QUARANTINE_DIRECTORY).exists():
        shutil.rmtree(directory)
        fsync_path(data_directory.path)
