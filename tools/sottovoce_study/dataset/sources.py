"""The homes under a directory that the user names: a study's, or one data directory."""

from pathlib import Path

from sottovoce.storage.data_directory import DataDirectory, list_homes


def is_study_directory(path: Path) -> bool:
    return any(path.glob("homes/*/"))


def map_homes(path: Path) -> dict[str, DataDirectory]:
    """Returns the homes by id. In a study the id is the directory's name, which outlasts a corrupt `home.json`."""
    if is_study_directory(path):
        return {home.path.name: home for home in list_homes(path)}
    identity = (home := DataDirectory(path).require_initialised()).read_identity()
    return {identity.id if identity else path.name: home}
