"""What may still be stored, given the free space and the study's limits, and the reserve for a full disk."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

from sottovoce.config import Config

CLIP_RESERVE_FACTOR = 5  # clips stop while this many times `storage.reserve_mb` is still free
RESERVE_FILE, _MAX_RESERVE_FILE_BYTES = "reserve", 4e6


def find_existing_ancestor(path: Path) -> Path:
    """Returns `path` if it exists, or else its nearest parent that does."""
    return next(candidate for candidate in (path, *path.parents) if candidate.exists())


def get_free_bytes(path: Path) -> int:
    file_system = os.statvfs(find_existing_ancestor(path))
    return file_system.f_bavail * file_system.f_frsize


def is_full(config: Config) -> bool:
    return get_free_bytes(Path(config.data)) < config.storage.reserve_mb * 1e6


def get_no_clip_reason(config: Config, clip_bytes: int, day: date) -> str | None:
    """Returns why no clip is kept on the local `day` when `clip_bytes` are stored, or None if clips are kept."""
    if not config.keep_clips:
        return "features_only"
    if day > config.storage.clips_until:
        return "clips_ended"
    if clip_bytes >= config.storage.quota_gb * 1e9:
        return "quota"
    if get_free_bytes(Path(config.data)) < CLIP_RESERVE_FACTOR * config.storage.reserve_mb * 1e6:
        return "disk_low"
    return None


def select_excess_clips(clips: Iterable[tuple[int, float]], max_minutes: float) -> set[int]:
    """Returns the ids of `clips`, as (id, seconds), beyond the cap. Ids are random, so the lowest are a fair sample."""
    total_s = 0.0
    return {segment for segment, duration_s in sorted(clips) if (total_s := total_s + duration_s) > 60 * max_minutes}


def allocate_reserve(config: Config) -> None:
    """Allocates a file whose space an erasure can use if something else has filled the disk.

    It is first made only while there is plenty of space. Once it has been used, it takes back whatever is free.
    """
    path = Path(config.data, RESERVE_FILE)
    size, free_bytes = int(min(_MAX_RESERVE_FILE_BYTES, config.storage.reserve_mb * 1e6 / 4)), get_free_bytes(path)
    if path.exists():
        allocated_bytes = path.stat().st_size
        size = min(size, allocated_bytes + free_bytes)
    else:
        allocated_bytes = 0 if free_bytes > 2 * size else size
    if size > allocated_bytes:
        with suppress_disk_full():
            path.touch(0o600)
            with path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, size)


def retry_with_reserve[T](root: Path, operation: Callable[[], T]) -> T:
    """Runs `operation`. If the disk is full, empties the reserve of the data directory `root` and runs it again."""
    with suppress_disk_full():
        return operation()
    with suppress(FileNotFoundError):
        os.truncate(root / RESERVE_FILE, 0)
    return operation()


@contextmanager
def suppress_disk_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
