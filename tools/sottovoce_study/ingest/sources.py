"""Finds the parcels and the copied data directories among the paths given to `lab collect`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sottovoce.errors import NotFoundError
from sottovoce.storage.data_directory import HOME_FILE
from sottovoce.sync import parcel

_LARGE_DIRECTORIES = "clips", "results", "voice", "features", "rescored", "listening", "company", "checksums", "counts"


@dataclass
class Sources:
    inboxes: dict[Path, dict[str, bool]] = field(default_factory=dict)  # by parcel's name, whether it has a receipt
    copies: list[Path] = field(default_factory=list)


def find_sources(paths: list[Path]) -> Sources:
    """Searches each of `paths` to any depth."""
    sources = Sources()
    for path in paths:
        if not path.exists():
            raise NotFoundError(f"{path}: no such folder")
        if (path := path.resolve()).is_file():
            sources.inboxes.setdefault(path.parent, {})[path.name] = False
        for directory, subdirectories, file_names in os.walk(path):
            if HOME_FILE in (names := set(file_names)):
                sources.copies.append(Path(directory))
                subdirectories[:] = (name for name in subdirectories if name not in _LARGE_DIRECTORIES)
            parcels = {
                name: name + parcel.RECEIPT_SUFFIX in names for name in file_names if name.endswith(parcel.SUFFIX)
            }
            if parcels:
                sources.inboxes.setdefault(Path(directory), {}).update(parcels)
    return sources
