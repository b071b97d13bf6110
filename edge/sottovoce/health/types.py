"""What `status` reports. The field names are its JSON keys."""

from typing import Any

import msgspec

from sottovoce.config import Config
from sottovoce.records import ListeningState
from sottovoce.storage.data_directory import DailyCounts


class MicrophoneStatus(msgspec.Struct):
    level_dbfs: float
    health: str


class LiveStatus(msgspec.Struct):
    """What only the running daemon knows."""

    state: ListeningState
    detail: str
    config: Config
    paused_until: float
    microphones: list[MicrophoneStatus]
    today: DailyCounts
    faults: list[str]
    delay_s: float | None
    waiting_s: float
    versions: dict[str, str]
    latest_emotion: str | None
    may_swap: bool
    needs_resident: bool
    warnings: list[str]


class DiskStatus(msgspec.Struct):
    free_bytes: int
    clip_bytes: int
    days_left: int | None
    storing: str  # everything, no_clips or nothing
    why_no_clips: str | None


class Status(msgspec.Struct):
    well: bool
    running: bool
    state: str  # a ListeningState, or "down"
    problems: list[str]
    warnings: list[str]
    home: str | None
    room: str
    method: str
    paused_until: str | None
    quiet_hours: bool
    microphones: list[MicrophoneStatus]
    today: DailyCounts
    share_dropped: float | None  # of today's speech, as not a resident's
    delay_s: float | None
    waiting_s: float
    latest_emotion: str | None
    disk: DiskStatus
    models: dict[str, str]
    version: str
    release: str
    software_release: str | None  # None if the installer put this version there
    update_problem: str | None
    software_problem: str | None
    settings: dict[str, Any]  # the value in effect for each dotted key that the study has set
    settings_state: str  # applied, pending (until the daemon restarts) or rejected
    clock_set: bool
    temperature_c: float | None
    under_voltage: bool | None
    sealed: bool = False  # all its clips and features are encrypted to the study's key
