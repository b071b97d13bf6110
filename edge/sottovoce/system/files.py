"""Durable writes, private files and locks."""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def fsync_path(path: Path) -> None:
    """Flushes the file or directory at `path` to disk. A missing path is ignored."""
    with suppress(FileNotFoundError):
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)


def write_file_atomically(
    path: Path, data: bytes | Iterable[bytes], mode: int = 0o666, staging_directory: Path | None = None
) -> None:
    """Replaces `path` with `data`, so that a crash leaves either the old content or the new.

    The temporary file is written in `staging_directory`, by default the directory of `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = (staging_directory or path.parent) / f".{path.name}.part"
    try:
        temporary_path.touch(mode)
        with temporary_path.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        fsync_path(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    fsync_path(path.parent)


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def set_private_umask() -> None:
    """Restricts the files that this process creates to its user and group."""
    os.umask(0o027)


def create_private_file(path: Path) -> IO[bytes]:
    """Creates `path`, readable by its owner only. Raises FileExistsError if it exists."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


@contextmanager
def lock_directory(directory: Path, *, wait: bool = True) -> Iterator[None]:
    """Holds an exclusive lock on `directory`. Without `wait`, raises BlockingIOError if another process holds it."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
