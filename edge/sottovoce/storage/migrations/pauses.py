"""Reads the pause of an older release: 0.3.0 kept it in a file name, and 0.2.0 in `state.json`."""

from contextlib import suppress
from pathlib import Path

import msgspec

from sottovoce import clock
from sottovoce.storage import documents

STATE_FILE, PREFIX = "state.json", "pause_"
_NOT_PAUSED = f"{PREFIX}0__0_0_False"
_FOREVER = 1e11

PauseFields = tuple[float, float, str, float, float, float, bool]  # as in `storage.pause.Pause`


class _State(msgspec.Struct):
    paused_until: float = 0


def read_pauses(root: Path, names: list[str]) -> dict[Path, PauseFields]:
    """Returns the old pause, if there is one, by its file. `names` lists the data directory `root`."""
    if name := next((name for name in names if name.startswith(PREFIX)), None):
        fields = msgspec.convert(name.split("_")[1:], tuple[float, str, float, float, bool], strict=False)
        end_time, boot, start_uptime_s, duration_s, is_clock_set = fields
        if boot:
            uptimes_s = start_uptime_s, start_uptime_s + duration_s, start_uptime_s
            return {root / name: (end_time - duration_s, end_time, boot, *uptimes_s, is_clock_set)}
    elif STATE_FILE in names:
        name, end_time = STATE_FILE, _read_end_time(root / STATE_FILE)
    else:
        return {}
    if end_time <= (now := clock.get_time()):
        return {}
    uptime_s = clock.get_uptime_s()
    return {
        root / name: (
            now,
            end_time,
            clock.get_boot_id(),
            0,
            uptime_s + end_time - now,
            uptime_s,
            clock.is_synchronised(),
        )
    }


def _read_end_time(path: Path) -> float:
    """A device whose state is corrupt may have been paused, and so is."""
    try:
        return documents.decode_document(path, path.read_bytes(), _State).paused_until
    except FileNotFoundError:
        return 0
    except documents.CorruptFileError:
        return _FOREVER


def clear_pause(path: Path) -> None:
    """Makes the old pause at `path` read as over. The empty marker takes precedence over `state.json`."""
    marker = path.with_name(_NOT_PAUSED)
    with suppress(FileNotFoundError):
        marker.touch(0o600) if path.name == STATE_FILE else path.rename(marker)
