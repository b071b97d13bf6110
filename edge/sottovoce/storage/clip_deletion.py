"""Deletes clip files. A resident's year has half a million, which take longer than the rest of an erasure."""

import itertools
import os
import subprocess
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import fsync_path

BATCH_SIZE = 5000  # file names for one `rm`


def delete_clips(data_directory: DataDirectory, segments: Collection[int]) -> None:
    """Deletes those clips of `segments` that exist, durably."""
    with delete_clips_in_background(data_directory, segments):
        pass


@contextmanager
def delete_clips_in_background(data_directory: DataDirectory, segments: Collection[int]) -> Iterator[None]:
    """Like `delete_clips`. Over BATCH_SIZE clips are deleted while the block runs, and fewer before it."""
    root, names = data_directory.path, [data_directory.get_clip_name(segment) for segment in sorted(segments)]
    if len(names) <= BATCH_SIZE:
        for name in names:
            (root / name).unlink(missing_ok=True)
        yield
    else:
        spare_core_count = max(1, (os.process_cpu_count() or 1) - 1)
        with ThreadPoolExecutor(spare_core_count) as executor:
            results = executor.map(partial(_run_rm, root), itertools.batched(names, BATCH_SIZE, strict=False))
            yield
            list(results)
    for shard in {name.rpartition("/")[0] for name in names}:
        fsync_path(root / shard)


def _run_rm(root: Path, names: tuple[str, ...]) -> None:
    """Threads that unlinked the files themselves would contend with the caller for the interpreter's lock."""
    process = subprocess.run(["rm", "-f", *names], cwd=root, capture_output=True, text=True)
    if process.returncode:
        raise OSError(f"{root}: {process.stderr.partition('\n')[0]}")
