"""Turns a Sottovoce wheel into a software release."""

import hashlib
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from sottovoce.errors import InvalidInputError
from sottovoce.updates.rollout import get_manifest_target
from sottovoce.updates.software_environment import (
    MAX_WHEEL_BYTES,
    PROJECT_DIRECTORY,
    PROJECT_FILES,
    SoftwareManifest,
    get_wheel_target,
)
from sottovoce_study.publishing.repository import Repository


class LockedWheel(NamedTuple):
    manifest: SoftwareManifest
    content: bytes


def read_wheel(wheel_file: Path, *, is_one_way: bool) -> LockedWheel:
    if (size := wheel_file.stat().st_size) > MAX_WHEEL_BYTES:
        raise InvalidInputError(f"{wheel_file} has {size} bytes; boxes accept {MAX_WHEEL_BYTES}")
    if not re.fullmatch(r"sottovoce-[\w.+!]+-py3-none-any\.whl", wheel_file.name):
        raise InvalidInputError(f"{wheel_file}: expected sottovoce-VERSION-py3-none-any.whl, from `uv build --wheel`")
    try:
        with zipfile.ZipFile(wheel_file) as wheel:
            for name in PROJECT_FILES:
                wheel.read(f"{PROJECT_DIRECTORY}/{name}")
    except (zipfile.BadZipFile, KeyError) as error:
        raise InvalidInputError(f"{wheel_file} is corrupt or has no lock file ({error})") from error
    return LockedWheel(SoftwareManifest(1, wheel_file.name, is_one_way), wheel_file.read_bytes())


def add_wheel(repository: Repository, wheel: LockedWheel) -> str:
    """Adds a new release to `repository`, and returns its name."""
    release = repository.create_release_name(hashlib.sha256(wheel.content).hexdigest())
    repository.write_target(get_wheel_target(release), wheel.content)
    repository.write_target(get_manifest_target(release), msgspec.json.encode(wheel.manifest))
    return release
