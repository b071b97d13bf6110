"""The marker by which a directory declares itself a study's. Commands look it up once, and pass the role on."""

from pathlib import Path

from sottovoce.storage.migrations import studies
from sottovoce.system.files import write_file_atomically

MARKER_FILE = "study.json"


def mark_study_directory(path: Path) -> None:
    if not (path / MARKER_FILE).exists():
        write_file_atomically(path / MARKER_FILE, b'{"format": 1}\n')


def find_study_directory(path: Path) -> Path | None:
    """Returns the study's directory if `path` is that or one of its homes, and None for a device's directory."""
    home_path = path.resolve()
    for candidate in (path, *(root for root in home_path.parents[1:2] if home_path.parent == root / "homes")):
        if (candidate / MARKER_FILE).exists() or studies.is_unmarked_study(candidate, is_named=candidate == path):
            return candidate
    return None
