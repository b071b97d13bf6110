"""Records which model release a device runs. Replacing the state file switches releases atomically."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce.config import Config
from sottovoce.errors import ConflictError, CorruptDataError, ModelError
from sottovoce.inference.bundle import Bundle
from sottovoce.storage import documents
from sottovoce.storage.bundles import load_bundle
from sottovoce.storage.data_directory import DataDirectory, create_parent_directories
from sottovoce.system.files import lock_directory, write_file_atomically

UPDATES_DIRECTORY = "updates"
STATE_FILE = f"{UPDATES_DIRECTORY}/installed.json"
BUILT_IN_RELEASE = ""
_STATE_LOST_NOTICE = f"{STATE_FILE} was damaged, so the built-in models run until the next update"


class InstallState(msgspec.Struct):
    format: Literal[1] = 1
    active: str = BUILT_IN_RELEASE
    previous: str = BUILT_IN_RELEASE
    rejected: dict[str, str] = {}  # the reason for each release that was rolled back; none is installed again
    checked: float = 0  # Unix seconds of the last update check
    problem: str = ""

    def format_rollback_notice(self, release: str | None) -> str:
        """Returns the warning for `status` if `release` was rolled back, and otherwise an empty string."""
        return f"release {release} was rolled back: {self.rejected[release]}" if release in self.rejected else ""


def read_state(data_directory: str) -> InstallState:
    try:
        return DataDirectory(data_directory).load_document(STATE_FILE, InstallState) or InstallState()
    except documents.CorruptFileError:
        return InstallState(problem=_STATE_LOST_NOTICE)


@contextmanager
def edit_state(data_directory: str) -> Iterator[InstallState]:
    """Yields the state under a lock, and saves it afterwards."""
    with lock_directory(Path(data_directory, UPDATES_DIRECTORY)):
        yield (state := read_state(data_directory))
        text = documents.encode_document(state)
        for name, content in (documents.encode_spare(STATE_FILE, text), (STATE_FILE, text)):
            create_parent_directories(Path(data_directory), name)
            write_file_atomically(Path(data_directory, name), content, 0o600)


def get_release_directory(data_directory: str, release: str) -> Path:
    return Path(data_directory, UPDATES_DIRECTORY, "bundles", release)


def get_active_directory(config: Config) -> str:
    """Returns the directory of the bundle to run, or an empty string for the built-in one."""
    if config.analysis.models or not (release := read_state(config.data).active):
        return config.analysis.models
    return str(get_release_directory(config.data, release))


def load_active_bundle(config: Config) -> Bundle:
    return load_bundle(get_active_directory(config))


def is_corrupt(config: Config, *, verify_hashes: bool = True) -> bool:
    """Returns whether the installed release is corrupt. Without `verify_hashes`, only its manifest is checked."""
    if config.analysis.models or not read_state(config.data).active:
        return False
    try:
        bundle = Bundle(get_active_directory(config))
        for name in bundle.models if verify_hashes else ():
            bundle.get_model_path(name)
    except CorruptDataError, ModelError:
        return True
    return False


def discard_corrupt_releases(config: Config) -> None:
    """Falls back to the last intact release. The cause is the SD card, so the next update downloads it again."""
    while is_corrupt(config):
        with edit_state(config.data) as state:
            state.problem = f"the files of release {state.active} are damaged; the next update fetches it again"
            state.active, state.previous = state.previous, BUILT_IN_RELEASE


def roll_back(data_directory: str, reason: str) -> str:
    """Rejects the active release and returns the one that replaces it. TUF's rollback protection is unaffected."""
    with edit_state(data_directory) as state:
        if state.problem == _STATE_LOST_NOTICE:
            return BUILT_IN_RELEASE
        if not state.active:
            raise ConflictError("the built-in models are in use; there is nothing to roll back")
        state.rejected[state.active] = reason
        state.problem = state.format_rollback_notice(state.active)
        state.active, state.previous = state.previous, BUILT_IN_RELEASE
    return state.active
