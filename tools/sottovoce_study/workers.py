"""Runs jobs in parallel, on this machine's cores or on a Dask cluster."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import joblib

from sottovoce.commands.terminal import show_progress
from sottovoce.errors import NotFoundError, TransferError

_is_on_cluster = ContextVar("on_cluster", default=False)


@contextmanager
def use_scheduler(scheduler: str | None) -> Iterator[None]:
    """Runs jobs on the Dask `scheduler` at that address, or on local processes if it is None."""
    if not scheduler:
        with joblib.parallel_config("loky", n_jobs=-1):
            yield
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise TransferError(f"no Dask scheduler answers at {scheduler}") from error
    token = _is_on_cluster.set(True)
    try:
        with client, joblib.parallel_config("dask", n_jobs=-1):
            yield
    finally:
        _is_on_cluster.reset(token)


def run_jobs[T](
    job: Callable[..., T],
    arguments: Iterable[tuple[Any, ...]],
    description: str,
    total: int = 0,
    *,
    prefer_in_process: bool = False,
) -> Iterator[T]:
    """Yields `job`'s results in order, with a progress bar. Lazy `arguments` need their `total`, for that bar.

    A single job, or any with `prefer_in_process`, runs in this process unless a cluster is in use.
    """
    total = len(arguments) if isinstance(arguments, Sized) else total
    if not total:
        return
    if (prefer_in_process or total == 1) and not _is_on_cluster.get():
        results = itertools.starmap(job, arguments)
    else:
        results = joblib.Parallel(return_as="generator")(
            joblib.delayed(job)(*job_arguments) for job_arguments in arguments
        )
    with show_progress() as add_bar, add_bar(description, total) as advance:
        for result in results:
            advance(1)
            yield result


def map_jobs[T](job: Callable[..., T], arguments: Sequence[tuple[Any, ...]], description: str) -> list[T]:
    """Returns `job`'s results. Pass data and not paths, so that a cluster needs no shared disk."""
    return list(run_jobs(job, arguments, description))


def require_visible_path(path: Path) -> None:
    """Raises NotFoundError if this worker cannot see `path`."""
    if not path.exists():
        raise NotFoundError(
            f"{path}: a worker cannot see it; with --scheduler, all workers need the directories at these paths"
        )


def split_chunks[T](items: Sequence[T], size: int = 32) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
