"""A participant's diary: events that can explain a change, such as a stay in hospital.

Each of their homes has the events in `diary/PSEUDONYM.json`, so erasures and personal copies reach them there.
"""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Literal, get_args

import msgspec

from sottovoce.errors import InvalidInputError
from sottovoce.storage import documents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import write_file_atomically

EventKind = Literal["absence", "hospital", "illness", "bereavement", "medication"]
MAX_NOTE_LENGTH = 1000
MAX_EVENT_DAYS = 3660
_DIRECTORY = "diary"


class Event(msgspec.Struct, frozen=True, order=True):
    """`first` and `last` are the home's local days, and both are included."""

    first: date
    last: date
    kind: EventKind
    note: str = ""

    def __post_init__(self) -> None:
        if not 0 <= (self.last - self.first).days < MAX_EVENT_DAYS:
            raise InvalidInputError(f"an event must run forwards, for at most {MAX_EVENT_DAYS} days: got {self.period}")
        if len(self.note) > MAX_NOTE_LENGTH:
            raise InvalidInputError(f"the note has {len(self.note)} characters; the limit is {MAX_NOTE_LENGTH}")

    @property
    def is_absence(self) -> bool:
        """Whether the participant was not at home."""
        return self.kind in ("absence", "hospital")

    @property
    def period(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


class _Diary(msgspec.Struct):
    format: Literal[1] = 1
    events: list[Event] = []


def parse_kind(text: str) -> EventKind:
    """Returns the kind that `text` names, in any letter case."""
    kinds: dict[str, EventKind] = {kind: kind for kind in get_args(EventKind)}
    kinds |= {"absent": "absence", "change of medication": "medication", "medication change": "medication"}
    if not (kind := kinds.get(" ".join(text.lower().replace("_", " ").replace("-", " ").split()))):
        raise InvalidInputError(f"the kind {text!r} is unknown; expected one of {', '.join(get_args(EventKind))}")
    return kind


def _get_path(home: DataDirectory, pseudonym: str) -> Path:
    return home.path / _DIRECTORY / f"{pseudonym}.json"


def load_events(enrolments: Iterable[tuple[DataDirectory, str]]) -> list[Event]:
    """Returns one person's events, the oldest first. Each of `enrolments` is a home and their pseudonym there."""
    diaries = (home.load_document(home.get_relative_name(_get_path(home, name)), _Diary) for home, name in enrolments)
    return sorted({event for diary in diaries if diary for event in diary.events})


def save_events(enrolments: Iterable[tuple[DataDirectory, str]], events: Iterable[Event]) -> None:
    """Replaces one person's events in each of their homes."""
    diary = _Diary(1, sorted(events))
    for home, pseudonym in enrolments:
        (path := _get_path(home, pseudonym)).parent.mkdir(0o700, exist_ok=True)
        write_file_atomically(path, documents.encode_document(diary), 0o600)


def delete_expired_events(home: DataDirectory, first_kept_day: date) -> int:
    """Deletes the events in `home` that ended before `first_kept_day`, and returns their number."""
    deleted_count = 0
    for path in sorted(home.path.glob(f"{_DIRECTORY}/*.json")):
        events = load_events(enrolments := [(home, path.stem)])
        if (kept := [event for event in events if event.last >= first_kept_day]) != events:
            save_events(enrolments, kept)
            deleted_count += len(events) - len(kept)
    return deleted_count
