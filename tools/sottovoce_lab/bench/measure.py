"""Measures the time and memory of a command and its child processes."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from sottovoce.config import Config
from sottovoce.errors import SottovoceError
from sottovoce.health.client import query_status

SOTTOVOCE = sys.executable, "-m", "sottovoce"
Finding = dict[str, Any]


def list_process_tree(pid: int) -> list[Any]:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    return []


def measure_pss_mb(pid: int, field: str = "Pss_Anon") -> float:
    """Returns the process tree's memory. Anonymous PSS excludes library and model pages, which the kernel can evict."""
    total_kb = 0
    for process in list_process_tree(pid):
        with suppress(OSError):  # the process has exited
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total_kb += sum(map(int, re.findall(rf"(?m)^{field}: +(\d+)", rollup)))
    return round(total_kb * 1024 / 1e6, 1)


@contextmanager
def sample_periodically(measure: Callable[[], float], interval_s: float) -> Iterator[list[float]]:
    """Yields a list to which a thread appends `measure()` every `interval_s`."""
    values = [0.0]
    stop_event = threading.Event()

    def sample_until_stopped() -> None:
        while not stop_event.wait(interval_s):
            values.append(measure())

    threading.Thread(target=sample_until_stopped, daemon=True).start()
    try:
        yield values
    finally:
        stop_event.set()


def copy_data_directory(data: Path) -> Path:
    """Copies `data` to a sibling directory, replacing the previous copy."""
    shutil.rmtree(copy := data.with_name("copy"), ignore_errors=True)
    return shutil.copytree(data, copy)


def measure_cpu_s(pid: int) -> float:
    """Returns the process tree's CPU time from schedstat, since tick counters hide an idle process's cost."""
    threads = (
        path for process in list_process_tree(pid) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    )
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def time_command(*command: object, may_fail: bool = False, **options: Any) -> Finding:
    start_s = time.monotonic()
    options = {"stdout": subprocess.DEVNULL} | options
    with (
        subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, **options) as process,
        sample_periodically(lambda: measure_pss_mb(process.pid), 0.1) as peaks,
    ):
        stderr_text = process.stderr.read().decode() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status and not may_fail:
        raise SottovoceError(f"{' '.join(map(str, command))} failed: {stderr_text.strip()[-300:]}")
    return {
        "wall_s": round(time.monotonic() - start_s, 2),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
        "pss_mb": max(peaks),
    }


@contextmanager
def run_daemon(data: Path, *arguments: object, **options: Any) -> Iterator[Any]:
    """Starts `sottovoce run`, and yields its process once it answers a status request."""
    command = [*SOTTOVOCE, "run", "--json", "--data", str(data), *map(str, arguments)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(command, **options) as process:
        try:
            while not query_status(Config(data=str(data))).running:
                if process.poll() is not None:
                    raise SottovoceError(f"{' '.join(command)} did not start")
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()
