"""The audit log: what was done with participants' data, by whom and when. Lines are only ever appended.

Each line holds the hash of the one before, so a line that is changed or taken out shows. Downloads have a log of
their own under `annotation/`, since the web page's user must write there and must not read the rest.
"""

import hashlib
import os
import pwd
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce import clock
from sottovoce.system.files import fsync_path, lock_directory, write_file_atomically

DIRECTORY, DOWNLOADS_DIRECTORY, _LOG_FILE = "audit", "annotation/audit", "log.jsonl"
DEVICE_ACTOR = "a box"  # who did it, if it came in a parcel
_TAIL_BYTES = 1 << 20
Action = Literal[
    "export", "download", "copy", "erasure", "expiry", "consent", "id", "release", "device", "fleet", "settings"
]


class Receipt(msgspec.Struct, frozen=True):
    """Someone has had clips of one pseudonym."""

    pseudonym: str
    name: str
    how: str
    clips: int | None  # None if it is not known which clips they had
    last: float


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    format: Literal[1]
    time: float
    action: Action
    who: str
    what: str
    pseudonyms: list[str] = []
    to: str = ""  # who was given the clips
    clips: str = ""  # the name of the list of them
    receipts: list[Receipt] = []  # who had had the clips that are now gone, which no row can tell any more
    after: str = ""  # the hash of the line before


def get_current_user() -> str:
    """Returns the person behind this process: the installed command runs through sudo."""
    with suppress(KeyError):
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return f"user {os.getuid()}"


def _compute_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _get_log_directory(root: Path, action: Action) -> Path:
    return root / (DOWNLOADS_DIRECTORY if action == "download" else DIRECTORY)


def append_event(
    root: Path,
    action: Action,
    what: str,
    *,
    who: str = "",
    pseudonyms: Collection[str] = (),
    to: str = "",
    clips: Collection[int] = (),
    receipts: Collection[Receipt] = (),
) -> None:
    """Call it before the action. The event is on the disk when this returns, so that nothing happens unrecorded."""
    directory, mode = _get_log_directory(root, action), 0o770 if action == "download" else 0o700
    clip_list = b"".join(b"%d\n" % clip for clip in sorted(clips))
    name, path = _compute_hash(clip_list) if clip_list else "", directory / _LOG_FILE
    with lock_directory(directory):
        if not path.exists():
            directory.chmod(mode)
            path.touch()
            path.chmod(mode & 0o666)
            fsync_path(directory)
        if name and not (directory / name).exists():
            write_file_atomically(directory / name, clip_list)
        with path.open("a+b") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            tail = file.read()
            after = _compute_hash(tail.splitlines()[-1]) if tail else ""
            event = Event(
                1,
                clock.get_time(),
                action,
                who or get_current_user(),
                what,
                sorted(pseudonyms),
                to,
                name,
                [*receipts],
                after,
            )
            file.write(b"\n" * (tail[-1:] not in b"\n") + msgspec.json.encode(event) + b"\n")
        fsync_path(path)


def read_clip_list(root: Path, event: Event) -> set[int] | None:
    """Returns the clips of `event`, or None if their list is missing or has changed."""
    path = _get_log_directory(root, event.action) / event.clips
    clip_list = path.read_bytes() if event.clips.isalnum() and path.is_file() else b""
    return set(map(int, clip_list.split())) if _compute_hash(clip_list) == event.clips else None


def _read_lines(root: Path) -> Iterator[tuple[Event | None, str]]:
    """Yields each line's event if it can be read, and what is wrong with the line, if anything."""
    for path in (
        path for directory in (DIRECTORY, DOWNLOADS_DIRECTORY) if (path := root / directory / _LOG_FILE).exists()
    ):
        previous_hash = ""
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            try:
                event = msgspec.json.decode(line, type=Event)
            except msgspec.DecodeError, UnicodeDecodeError:
                yield None, f"{path}, line {number}: it cannot be read"
            else:
                yield (
                    event,
                    "" if event.after == previous_hash else f"{path}, line {number}: what came before it has changed",
                )
            previous_hash = _compute_hash(line)


def read_events(root: Path) -> list[Event]:
    """Returns all events, oldest first."""
    return sorted((event for event, _ in _read_lines(root) if event), key=lambda event: event.time)


def verify_log(root: Path) -> list[str]:
    """Returns a message for each line or list of clips that is corrupt or has been changed."""
    lists = {event.clips: event for event in read_events(root) if event.clips}
    lost = [
        f"the list of clips {name} is damaged" for name, event in lists.items() if read_clip_list(root, event) is None
    ]
    return [problem for _, problem in _read_lines(root) if problem] + lost
