"""The layout that systemd/install.sh creates: one virtual environment for each version, and two symbolic links.

The services run `venv`. `stable` is the last version that proved healthy, so the two differ only while a software
update is on trial. Replacing a link is atomic, so both always name a complete environment.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce.system.files import fsync_path, write_file_atomically

STATE_FILE = "software.json"
RELEASE_FILE = "release"  # in an environment that a software update created


class SoftwareState(msgspec.Struct):
    format: Literal[1] = 1
    rejected: dict[str, str] = {}  # the reason for each release that is not installed again
    problem: str = ""
    was_capture_healthy: bool = False  # before the current trial
    can_roll_back: bool = True  # whether `stable` can open the data after the version on trial has migrated it


@dataclass(frozen=True)
class Installation:
    prefix: Path

    @property
    def active_environment(self) -> Path:
        return (self.prefix / "venv").resolve()

    @property
    def stable_environment(self) -> Path:
        return (self.prefix / "stable").resolve()

    def set_link(self, name: Literal["venv", "stable"], environment: Path) -> None:
        new_link = self.prefix / f".{name}.part"
        new_link.unlink(missing_ok=True)
        new_link.symlink_to(environment)
        new_link.replace(self.prefix / name)
        fsync_path(self.prefix)

    def get_active_release(self) -> str | None:
        """Returns None for a version that the installer put there."""
        path = self.active_environment / RELEASE_FILE
        return path.read_text() if path.exists() else None

    def read_state(self) -> SoftwareState:
        """A corrupt file is ignored, at the cost of trying a rejected release once more."""
        try:
            return msgspec.json.decode((self.prefix / STATE_FILE).read_bytes(), type=SoftwareState)
        except FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError:
            return SoftwareState()

    def write_state(self, state: SoftwareState) -> None:
        write_file_atomically(self.prefix / STATE_FILE, msgspec.json.encode(state))


def find_installation() -> Installation | None:
    """Returns the installation that this process runs from, or None if it was installed in another way."""
    prefix = Path(sys.prefix).resolve().parent
    return Installation(prefix) if all((prefix / name).is_symlink() for name in ("venv", "stable")) else None
