"""The settings that a study may change remotely, and the box's record of them.

The box's own config.toml is never written. Remote values are laid over it at each load, under the rules here.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from sottovoce.config import Config, override_config
from sottovoce.errors import ConfigError
from sottovoce.system.files import lock_directory, write_file_atomically

STATE_FILE = "updates/settings.json"
type Values = dict[str, Any]  # JSON values by dotted key


def _take_remote(_local: Any, remote: Any) -> Any:
    return remote


def _take_lower_limit(local: float, remote: float) -> float:
    """0 means no limit."""
    return min(local or remote, remote or local)


# Every key that can be set remotely, with how its local and remote values combine. A local limit on what is heard or
# kept may have been promised to the resident, so the study can only tighten it.
REMOTE_KEYS: dict[str, Callable[[Any, Any], Any]] = {
    "keep_clips": operator.and_,
    "analysis.queue_s": _take_remote,
    "analysis.timeout_s": _take_remote,
    "capture.silent_s": _take_remote,
    "capture.stall_s": _take_remote,
    "features.sets": _take_remote,
    "resident.quiet_hours": lambda local, remote: tuple(dict.fromkeys([*local, *remote])),
    "segments.margin_db": _take_remote,
    "storage.clip_minutes_per_day": _take_lower_limit,
    "storage.clips_until": min,
    "storage.quota_gb": _take_remote,
    "storage.reserve_mb": _take_remote,
    "storage.retention_days": _take_lower_limit,
    "sync.free_clips": _take_remote,
    "updates.timeout_s": _take_remote,
}


class SettingsState(msgspec.Struct):
    format: Literal[1] = 1
    requested: Values = {}  # the study's latest
    active: Values = {}
    loaded: Values = {}  # those with which the daemon last started
    fallback: Values | None = None  # the previous values, while the daemon has not yet run with `active`
    start_count: int = 0  # of the daemon, during that trial
    failed: Values | None = None  # values with which the daemon could not start
    problem: str = ""  # why `requested` is not active


def get_progress(state: SettingsState, *, is_daemon_running: bool) -> Literal["applied", "pending", "rejected"]:
    return (
        "rejected" if state.problem else "pending" if is_daemon_running and state.loaded != state.active else "applied"
    )


def get_values(config: Config, keys: Iterable[str]) -> Values:
    """Returns the JSON value in `config` of each dotted key."""
    return {key: msgspec.json.decode(msgspec.json.encode(operator.attrgetter(key)(config))) for key in keys}


def overlay_settings(local: Config, values: Values) -> Config:
    """Returns `local` with the remote `values`. Raises ConfigError if any is invalid or cannot be set remotely."""
    for key, value in values.items():
        if key not in REMOTE_KEYS:
            raise ConfigError(f"{key!r} cannot be set remotely; these can: {', '.join(REMOTE_KEYS)}")
        if value is None:
            raise ConfigError(f"{key} has no value")
    remote = _replace_values(local, values)
    if local.features.source == "original" and not set(remote.features.sets) <= set(local.features.sets):
        raise ConfigError('features.sets cannot be extended remotely while features.source is "original"')
    combined = {key: REMOTE_KEYS[key](*map(operator.attrgetter(key), (local, remote))) for key in values}
    return _replace_values(local, combined)


def validate_values(values: Values) -> Values:
    """Returns `values` in canonical form. Raises ConfigError for any that every box would reject."""
    overlay_settings(Config(), values)
    return get_values(_replace_values(Config(), values), values)


def load_effective_config(local: Config) -> Config:
    """Returns `local` with the active remote values, or alone if a change to it has made them invalid."""
    try:
        return overlay_settings(local, values) if (values := read_state(local.data).active) else local
    except ConfigError:
        return local


def apply_requested_settings(local: Config, values: Values) -> None:
    """Activates the study's `values` as a whole, or else records why not. The daemon restarts to use them."""
    with edit_state(local.data) as state:
        if values == state.requested == state.failed:
            return
        state.requested, state.failed, state.problem = values, None, ""
        try:
            overlay_settings(local, values)
        except ConfigError as error:
            state.problem = str(error)
        if not state.problem and values != state.active:
            state.fallback = state.active if state.fallback is None else state.fallback
            state.active, state.start_count = values, 0


def read_state(data_directory: str) -> SettingsState:
    """An unreadable file counts as no remote settings. The next sync writes it again."""
    try:
        return msgspec.json.decode(Path(data_directory, STATE_FILE).read_bytes(), type=SettingsState)
    except OSError, msgspec.DecodeError, UnicodeDecodeError:
        return SettingsState()


@contextmanager
def edit_state(data_directory: str) -> Iterator[SettingsState]:
    path = Path(data_directory, STATE_FILE)
    with lock_directory(path.parent):
        state = read_state(data_directory)
        original = msgspec.json.encode(state)
        yield state
        if (content := msgspec.json.encode(state)) != original:
            write_file_atomically(path, content, 0o600)


def _replace_values(config: Config, values: Values) -> Config:
    return override_config(config, **{key.replace(".", "__"): value for key, value in values.items()})
