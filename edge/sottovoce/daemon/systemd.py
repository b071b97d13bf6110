"""systemd's notification protocol, for readiness and the watchdog."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator

PROGRESS_CHECK_INTERVAL_S = 5
_TIMEOUT_EXTENSION_S = 120


def notify(message: str) -> None:
    """Sends `message` to the service manager, if there is one."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


class ProgressMonitor:
    """Holds off the watchdog and the start timeout during long work, such as erasing or repairing a year's data.

    It does so only while the working thread's CPU time advances, so a deadlock or a hung disk still ends in a restart.
    """

    def __init__(self) -> None:
        self._cpu_clock_id: int | None = None  # of the working thread
        self._stop_event = threading.Event()
        threading.Thread(target=self._report_progress, daemon=True).start()

    def close(self) -> None:
        self._stop_event.set()

    @contextlib.contextmanager
    def track_work(self) -> Iterator[None]:
        """Monitors the calling thread until the block ends. For one thread at a time; blocks may be nested."""
        outer_clock_id, self._cpu_clock_id = self._cpu_clock_id, time.pthread_getcpuclockid(threading.get_ident())
        try:
            yield
        finally:
            self._cpu_clock_id = outer_clock_id

    def _read_cpu_time_ns(self) -> int | None:
        with contextlib.suppress(OSError):  # the thread has just ended
            return None if (clock_id := self._cpu_clock_id) is None else time.clock_gettime_ns(clock_id)
        return None

    def _report_progress(self) -> None:
        previous_ns = None
        while not self._stop_event.wait(PROGRESS_CHECK_INTERVAL_S):
            cpu_time_ns = self._read_cpu_time_ns()
            if None not in (previous_ns, cpu_time_ns) and cpu_time_ns != previous_ns:
                notify(f"WATCHDOG=1\nEXTEND_TIMEOUT_USEC={_TIMEOUT_EXTENSION_S * 10**6}")
            previous_ns = cpu_time_ns
