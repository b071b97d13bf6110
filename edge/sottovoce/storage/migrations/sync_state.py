"""The directory `sync/` of releases 0.2.0 and 0.3.0."""

import shutil
from typing import Literal

import msgspec

from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory


class _KeyFile(msgspec.Struct):
    format: Literal[1]
    key: str


def read_state_key(data_directory: DataDirectory) -> str:
    """Returns the Fernet key by which a study knows a device of release 0.3.0, or an empty string."""
    key_file = data_directory.load_valid_document(f"{SYNC_DIRECTORY}/key.json", _KeyFile)
    return key_file.key if key_file else ""


def remove_parcel_records(data_directory: DataDirectory) -> None:
    """Call this once every day is indexed: the outbox then holds all that these records show no receipt for."""
    for name in ("sent", "received"):
        if (path := data_directory.path / SYNC_DIRECTORY / name).exists():
            shutil.rmtree(path)
