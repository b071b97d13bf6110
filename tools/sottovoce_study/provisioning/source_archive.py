"""Packs this installation as the source tree that systemd/install.sh installs from, with or without a clone."""

import io
import tarfile
from pathlib import Path

import sottovoce
import sottovoce_study
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY

ARCHIVE_NAME = "sottovoce.tar.gz"
_STUDY_PACKAGE = Path(sottovoce_study.__file__).parent
# In a wheel, pyproject.toml puts the clone's top-level files inside the package.
SOURCE_DIRECTORY = _STUDY_PACKAGE / "source" if (_STUDY_PACKAGE / "source").is_dir() else _STUDY_PACKAGE.parents[1]
_CONTENTS = {
    "edge/sottovoce": Path(sottovoce.__file__).parent,
    "tools/sottovoce_study": _STUDY_PACKAGE,
    "tools/sottovoce_lab": _STUDY_PACKAGE.with_name("sottovoce_lab"),
    "models": BUILT_IN_DIRECTORY,
    **{
        name: SOURCE_DIRECTORY / name
        for name in (".python-version", "README.md", "config.toml", "pyproject.toml", "systemd", "uv.lock")
    },
}


def build_source_archive() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for name, path in _CONTENTS.items():
            archive.add(path, name, filter=_normalise_entry)
    return buffer.getvalue()


def _normalise_entry(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Omits what a wheel has in another place than a clone, and this user's ownership and umask."""
    if entry.name in ("edge/sottovoce/models", "tools/sottovoce_study/source") or entry.name.endswith("__pycache__"):
        return None
    mode = 0o755 if entry.isdir() or entry.name.endswith(".sh") else 0o644
    return entry.replace(mode=mode, uid=0, gid=0, uname="root", gname="root", deep=False)
