"""Which device a data directory belongs to. Its home can be renamed, and it stays the same device."""

import re
import secrets

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.storage import sealing
from sottovoce.storage.data_directory import FORMAT, DataDirectory, HomeIdentity


def resolve_identity(data_directory: DataDirectory, name: str = "") -> HomeIdentity:
    """Returns the directory's identity under `name`, or else under the name that it has. What it lacks is random."""
    identity = data_directory.read_identity() or HomeIdentity(FORMAT, "")
    name = name or identity.id or f"home-{secrets.token_hex(4)}"
    names = dict.fromkeys([*(identity.former if identity.box else data_directory.list_home_names()), identity.id])
    former = [other for other in names if other not in ("", name)]
    return replace(identity, format=FORMAT, id=name, box=identity.box or secrets.token_hex(8), former=former)


def add_public_key(data_directory: DataDirectory, identity: HomeIdentity, public_key: str) -> HomeIdentity:
    """Returns `identity` with the study's `public_key`, if any. The first key makes all stored days due for sealing."""
    if not public_key:
        return identity
    sealed = replace(identity, sealed_to=str(sealing.parse_recipient(public_key)))
    if not identity.sealed_to:  # clips that have lost their rows are sealed with the last day
        has_clips = any(data_directory.path.glob("clips/*/*"))
        sealed.unsealed = data_directory.list_days() or [clock.get_local_date()] * has_clips
    return sealed


def is_generated_name(name: str) -> bool:
    """Returns whether a device generated `name` for itself, so that no other device has had it."""
    return bool(re.fullmatch(r"home-[0-9a-f]{8}", name))
