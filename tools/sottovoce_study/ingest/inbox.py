"""Reads parcels from an inbox, and leaves receipts there."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sottovoce.errors import InvalidInputError, SottovoceError
from sottovoce.storage.sealing import StudyKey
from sottovoce.sync import parcel
from sottovoce.sync.destinations import DirectoryDestination
from sottovoce.sync.parcel import Parcel
from sottovoce_study import workers


def read_arrival_times(paths: Iterable[Path]) -> dict[Path, float]:
    """Returns when each file was last written, if it still exists: a device can withdraw a parcel at any time."""
    times = {}
    for path in paths:
        with suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime
    return times


def read_parcel(path: Path, study_key: StudyKey) -> Parcel:
    if (size := path.stat().st_size) > parcel.MAX_BYTES:
        raise InvalidInputError(f"the parcel has {size >> 20} MB, expected at most {parcel.MAX_BYTES >> 20}")
    return parcel.unpack_parcel(path.read_bytes(), study_key)


def inspect_parcels(paths: Sequence[Path], secret_keys: str) -> dict[Path, Parcel | SottovoceError | OSError]:
    """Returns each parcel without its items, or why it cannot be read. Only the inside of a parcel tells its home."""
    workers.require_visible_path(paths[0].parent)
    outcomes = dict[Path, Parcel | SottovoceError | OSError]()
    study_key = StudyKey(secret_keys)
    for path in paths:
        try:
            outcomes[path] = replace(read_parcel(path, study_key), entries=())
        except FileNotFoundError:  # its device has just withdrawn it
            continue
        except (SottovoceError, OSError) as error:
            outcomes[path] = error
    return outcomes


def get_receipt_path(path: Path) -> Path:
    return path.with_name(path.name + parcel.RECEIPT_SUFFIX)


def write_receipt(path: Path, content: bytes) -> None:
    """Writes the receipt of the parcel at `path`."""
    if not ((receipt_path := get_receipt_path(path)).exists() and receipt_path.read_bytes() == content):
        DirectoryDestination(path.parent).write_file(receipt_path.name, content, f".{receipt_path.name}.part")


def reject_parcel(path: Path) -> None:
    """Removes a damaged parcel, which may hold erased data, and tells its device to send the content again."""
    if not get_receipt_path(path).exists():
        write_receipt(path, parcel.REJECTED)
    path.unlink(missing_ok=True)


def remove_partial_parcels(inbox: Path, before: float) -> None:
    """Removes those last written `before` that time. They may hold erased data, and do not count as sent."""
    names = os.listdir(inbox)  # noqa: PTH208  (an inbox can hold a million files)
    for path in (
        inbox / name for name in names if name.startswith(".parcel-") and name.endswith(parcel.PARTIAL_SUFFIX)
    ):
        with suppress(FileNotFoundError):  # it has just been completed
            if path.stat().st_mtime <= before:
                path.unlink()
