"""Makes a process and its children run as if each had a core of its own that is many times slower."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from sottovoce_lab.bench.measure import list_process_tree

TICK_S = 0.01
_TICKS_PER_SCAN = 100


def _read_cpu_s(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) names


def throttle_process_tree(pid: int, slowdown: float, should_continue: Callable[[], object]) -> None:
    """Stops each process until `slowdown` seconds have passed per second of CPU that it used.

    Throttling by CPU time instead of a fixed duty cycle gives the same result on a busy machine.
    """
    used_s: dict[int, float] = {}
    resume_at_s: dict[int, float] = {}  # when a slow core would have finished what the process has done
    try:
        while should_continue():
            pids = [process.pid for process in list_process_tree(pid)]
            for _ in range(_TICKS_PER_SCAN):
                tick_start_s = time.monotonic()
                time.sleep(TICK_S)
                for child_pid in pids:
                    with suppress(OSError):  # the process has exited
                        work_s = (total_s := _read_cpu_s(child_pid)) - used_s.get(child_pid, total_s)
                        used_s[child_pid], resume_at_s[child_pid] = (
                            total_s,
                            max(resume_at_s.get(child_pid, 0), tick_start_s) + slowdown * work_s,
                        )
                        os.kill(
                            child_pid,
                            signal.SIGSTOP if resume_at_s[child_pid] > time.monotonic() + TICK_S else signal.SIGCONT,
                        )
    finally:
        for process in list_process_tree(pid):
            with suppress(OSError):
                os.kill(process.pid, signal.SIGCONT)
