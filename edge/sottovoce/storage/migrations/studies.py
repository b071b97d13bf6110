"""The directory of a study that release 0.2.0 or 0.3.0 collected. It has no marker until the next collection."""

from pathlib import Path


def is_unmarked_study(path: Path, *, is_named: bool) -> bool:
    """`is_named` if the user gave `path` itself. A parent's name is no proof: a device may store in `homes/elm`."""
    return (path / "homes").is_dir() and (is_named or (path / "annotation").is_dir())
