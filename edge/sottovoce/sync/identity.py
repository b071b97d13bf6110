"""Which device a data directory is: a restored card keeps its identity, and a clone on another host gets its own."""

from pathlib import Path
from typing import Literal

import msgspec

from sottovoce.storage import documents
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory
from sottovoce.storage.migrations import sync_state
from sottovoce.sync.keys import DeviceKeys, derive_secret, read_key_file
from sottovoce.system.files import write_file_atomically

SERIAL_NUMBER_FILE = Path("/sys/firmware/devicetree/base/serial-number")  # every Raspberry Pi has one
_FILE = f"{SYNC_DIRECTORY}/identities.json"


class Identity(msgspec.Struct, frozen=True):
    """What a parcel says of the keys that a data directory has had on one host."""

    public_key: str  # empty if its parcels were not signed
    state_key: str
    host: str = ""


class _IdentityLog(msgspec.Struct):
    format: Literal[1]
    identities: list[Identity]


def list_identities(data_directory: DataDirectory) -> list[Identity]:
    """Returns the identities under which `data_directory` has synced, oldest first."""
    if log := data_directory.load_valid_document(_FILE, _IdentityLog):
        return log.identities
    unsigned_key = sync_state.read_state_key(data_directory)
    return [Identity("", unsigned_key)] if unsigned_key else []


def get_card_key(data_directory: DataDirectory) -> str:
    """Returns the key that all clones of a card share. A copy that has never synced goes by it at the study."""
    return DeviceKeys(data_directory.read_secret()).state_key


def activate_identity(data_directory: DataDirectory, key_file: str) -> tuple[DeviceKeys, list[Identity]]:
    """Returns the keys for this host and the directory's other identities, newest first. Records a new identity.

    `key_file` is the setting `sync.device_key`. Its key serves the first host that uses it, since the study pinned it.
    """
    identities = list_identities(data_directory)
    host = _describe_host(data_directory)
    if key_file:
        keys = DeviceKeys(secret := read_key_file(Path(key_file)))
        if any(identity.public_key == keys.public_key and identity.host != host for identity in identities):
            keys = DeviceKeys(derive_secret(secret, host))
    else:
        # A key from before the migration is in every image of the card, which the store's secret is not.
        unsigned_keys = (identity.state_key.encode() for identity in identities if not identity.public_key)
        keys = DeviceKeys(derive_secret(next(unsigned_keys, b"") or data_directory.read_secret(), host))
    current = Identity(keys.public_key, keys.state_key, host)
    others = [identity for identity in identities if identity != current]
    if identities[-1:] != [current]:
        log = _IdentityLog(1, [*others, current])
        write_file_atomically(data_directory.path / _FILE, documents.encode_document(log), 0o600)
    return keys, others[::-1]


def _describe_host(data_directory: DataDirectory) -> str:
    """Returns what differs between a card and its clone: the board's serial number, or the directory's path."""
    serial_number = SERIAL_NUMBER_FILE.read_bytes() if SERIAL_NUMBER_FILE.exists() else b""
    return derive_secret(serial_number, str(data_directory.path.resolve())).hex()[:16]
