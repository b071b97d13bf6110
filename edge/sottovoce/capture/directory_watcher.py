"""Watches a directory for files whose writing has finished."""

import fcntl
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.polling import PollingObserver

DEBOUNCE_S = 2.0


class _ChangeQueue(FileSystemEventHandler):
    def __init__(self) -> None:
        self.changes: queue.SimpleQueue[Path] = queue.SimpleQueue()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if not event.is_directory and event.event_type in ("created", "modified", "moved", "closed"):
            self.changes.put(Path(os.fsdecode(event.dest_path or event.src_path)))


def _is_open_for_writing(path: Path) -> bool:
    """Detects a stalled copy: the kernel grants a read lease only on a file that no process has open for writing."""
    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO, the default, would end this process
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def watch_completed_files(
    directory: Path, is_selected: Callable[[Path], bool], stop_event: threading.Event
) -> Iterator[Path]:
    """Yields existing and new files once they are closed and unchanged for `DEBOUNCE_S`."""
    events, observer = _ChangeQueue(), Observer()
    observer.schedule(events, str(directory), recursive=True)
    observer.start()
    changed_at = {path: time.monotonic() for path in sorted(directory.rglob("*"))}
    try:
        while not stop_event.wait(0.2):
            while not events.changes.empty():
                changed_at[events.changes.get()] = time.monotonic()
            for path in [
                path for path, change_time_s in changed_at.items() if time.monotonic() - change_time_s > DEBOUNCE_S
            ]:
                if not events.changes.empty() or stop_event.is_set():
                    break
                del changed_at[path]
                if is_selected(path) and path.is_file():
                    if _is_open_for_writing(path):
                        changed_at[path] = time.monotonic()
                    else:
                        yield path
    finally:
        observer.stop()
        observer.join()


def watch_directory_changes(directory: Path, stop_event: threading.Event) -> Iterator[None]:
    """Yields at the start and after each burst of changes. It polls, since a mount raises no inotify event."""
    events, observer = _ChangeQueue(), PollingObserver(timeout=DEBOUNCE_S / 2)
    observer.schedule(events, str(directory), recursive=True)
    observer.start()
    try:
        changed = True
        while not stop_event.wait(DEBOUNCE_S):
            if changed and events.changes.empty():
                changed = False
                yield
            while not events.changes.empty():
                changed = bool(events.changes.get())
    finally:
        observer.stop()
        observer.join()
