"""Pauses. A current pause is the name of an empty file in the data directory.

Writing one needs no free space, no database and no lock, so `pause` holds at once on a full disk and beside a stalled
daemon. The store moves finished pauses into the database.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import astuple, replace

from sottovoce import clock
from sottovoce.storage import disk_space
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.migrations import pauses as legacy_pauses
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.system.files import fsync_path

FOREVER = 1e11  # as the end of a pause that lasts until `resume`
_PREFIX = "paused"


class Pause(msgspec.Struct, frozen=True, array_like=True):
    """An interval in which the microphone is closed. It runs by uptime, which no clock correction moves."""

    start_time: float = 0  # Unix seconds, as is `end_time`
    end_time: float = 0
    boot: str = ""
    start_uptime_s: float = 0
    end_uptime_s: float = 0
    checked_uptime_s: float = 0  # that boot is known to have lasted until here
    is_clock_set: bool = False

    @classmethod
    def begin(cls, end_time: float) -> Self:
        """Returns a pause from now until `end_time`."""
        now, uptime_s = round(clock.get_time(), 2), clock.get_uptime_s()
        end_uptime_s = round(uptime_s + end_time - now, 2)
        return cls(
            now, round(end_time, 2), clock.get_boot_id(), uptime_s, end_uptime_s, uptime_s, clock.is_synchronised()
        )

    @property
    def file_name(self) -> str:
        return "_".join(map(str, (_PREFIX, *astuple(self))))

    @property
    def end(self) -> float:
        """The end by the present clock, or 0 if the pause is over."""
        if self.end_time >= FOREVER:
            return FOREVER
        if (remaining_s := self._get_end_uptime_s() - clock.get_uptime_s()) <= 0:
            return 0
        end = clock.get_time() + remaining_s
        return self.end_time if abs(end - self.end_time) < 0.5 else end

    def _get_end_uptime_s(self) -> float:
        """Returns the end as an uptime of the present boot. Time switched off counts only if it is known."""
        if self.boot == clock.get_boot_id():
            return self.end_uptime_s
        latest_s = self.end_uptime_s - self.checked_uptime_s
        if self.is_clock_set and clock.is_synchronised():
            return min(latest_s, self.end_time - clock.get_time() + clock.get_uptime_s())
        return latest_s

    def overlaps(self, capture: CaptureInterval) -> bool:
        """Returns whether any of `capture`, an interval of the present boot, lies in this pause."""
        start_uptime_s = self.start_uptime_s if self.boot == clock.get_boot_id() else 0
        capture_end_s = capture.start_uptime_s + capture.duration_s
        return start_uptime_s < capture_end_s and capture.start_uptime_s < self._get_end_uptime_s()

    def renew(self) -> Self:
        """Returns the same pause as of now, so that a reboot does not start it again."""
        if self.boot == clock.get_boot_id():
            return replace(self, checked_uptime_s=clock.get_uptime_s())
        if self.is_clock_set and not clock.is_synchronised():  # its end time becomes usable once the clock is set
            return self
        return self._move_to_present_boot(round(self._get_end_uptime_s(), 2))

    def stop(self) -> Self:
        """Returns the same pause, ended now at the latest."""
        if not self.end:
            return self
        return replace(self._move_to_present_boot(clock.get_uptime_s()), end_time=round(clock.get_time(), 2))

    def _move_to_present_boot(self, end_uptime_s: float) -> Self:
        start_uptime_s = self.start_uptime_s if self.boot == clock.get_boot_id() else 0
        uptimes = {
            "start_uptime_s": start_uptime_s,
            "end_uptime_s": end_uptime_s,
            "checked_uptime_s": clock.get_uptime_s(),
        }
        return replace(self, boot=clock.get_boot_id(), **uptimes)


def read_pause_files(data_directory: DataDirectory) -> dict[Path, Pause]:
    """Returns the pauses that are not in the database yet, by their files."""
    try:
        names = os.listdir(data_directory.path)  # noqa: PTH208  (called for every block of audio)
    except FileNotFoundError:
        return {}
    pauses = {
        data_directory.path / name: msgspec.convert(name.split("_")[1:], Pause, strict=False)
        for name in names
        if name.startswith(f"{_PREFIX}_")
    }
    for path, fields in legacy_pauses.read_pauses(data_directory.path, names).items():
        pauses[path] = Pause(*fields)
    return pauses


def read_pause(data_directory: DataDirectory) -> Pause:
    """Returns the pause that ends last. Its `end` is 0 if the device is not paused."""
    return max(read_pause_files(data_directory).values(), key=lambda pause: pause.end, default=Pause())


def set_pause(data_directory: DataDirectory, end_time: float) -> None:
    """Replaces any current pause by one from now until `end_time`. An `end_time` of 0 only ends it."""
    root, new_pause = data_directory.path, Pause.begin(end_time) if end_time > clock.get_time() else None
    root.mkdir(parents=True, exist_ok=True)
    if new_pause:
        write_pause_file(root, new_pause)
    while current := {
        path: pause for path, pause in read_pause_files(data_directory).items() if pause.end and pause != new_pause
    }:
        for path, pause in current.items():
            replace_pause_file(path, pause.stop())
    fsync_path(root)


def renew_pauses(data_directory: DataDirectory) -> None:
    """Records how much of each pause has passed."""
    for path, pause in read_pause_files(data_directory).items():
        replace_pause_file(path, pause.renew())


def write_pause_file(root: Path, pause: Pause) -> None:
    disk_space.retry_with_reserve(root, lambda: (root / pause.file_name).touch(0o600))


def replace_pause_file(path: Path, pause: Pause) -> None:
    """Renames the file at `path` to stand for `pause`, unless another process has just renamed it."""
    if path.name.startswith(f"{_PREFIX}_"):
        with suppress(FileNotFoundError):
            path.rename(path.with_name(pause.file_name))
    else:
        write_pause_file(path.parent, pause)
        legacy_pauses.clear_pause(path)
