"""Converts the JSON files of 0.2.0 and 0.3.0 to the database's documents.

A reader converts them in memory, until the store first opens the directory, saves them and deletes the files.
"""

import hashlib
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from sottovoce.records import VoiceprintAdaptation
from sottovoce.storage import damage, documents, participants
from sottovoce.storage.data_directory import FORMAT, DataDirectory, get_file_day
from sottovoce.storage.database import DocumentKind, Documents
from sottovoce.storage.erasure import TOMBSTONE_DIRECTORY, Erasure, Selection, Tombstone
from sottovoce.storage.migrations import pauses
from sottovoce.storage.participants import ParticipantEntry, Register
from sottovoce.storage.state import DailyCounts, StoreState
from sottovoce.storage.timeline import Span
from sottovoce.voiceprints import Resident

if TYPE_CHECKING:
    from sottovoce.storage.transaction import Transaction

REGISTER_FILE = "participants.json"
_PENDING_FILE = "erasing.json"
_OBSOLETE = (
    *(REGISTER_FILE, _PENDING_FILE, "recordings", "counts", "voiceprints/*.json", "voiceprints/*.learned"),
    *(f"spare/{REGISTER_FILE}.zlib", "spare/recordings", "spare/voiceprints/*.json.zlib"),
    *(pauses.STATE_FILE, f"{pauses.PREFIX}*"),  # in this order, since the second overrides the first
)

_Converted = Iterator[tuple[str, object]]


class _RecentErasure(msgspec.Struct):
    spans: tuple[Span, ...]


class _State(msgspec.Struct):
    erased: list[_RecentErasure] = []


class _Progress(msgspec.Struct):
    withdrawn: Selection | None = None  # rows that `process --again` was about to erase


def convert_documents(data_directory: DataDirectory, kind: str | None = None) -> Documents:
    """Returns the documents of `kind`, or all."""
    converters: dict[DocumentKind, _Converted] = {
        "register": _convert_register(data_directory),
        "resident": _convert_residents(data_directory),
        "learned": _convert_adaptations(data_directory),
        "erasure": ((str(erasure.id), erasure) for erasure in _convert_erasures(data_directory)),
        "recording": _load_all(data_directory, "recordings/*.json", object),
        "recording_page": _load_all(data_directory, "recordings/*/*.json", object),
    }
    return {
        (name, key): msgspec.json.encode(value)
        for name, converted in converters.items()
        if kind in (None, name)
        for key, value in converted
    }


def _load_all[T](data_directory: DataDirectory, pattern: str, kind: type[T]) -> Iterator[tuple[str, T]]:
    """Yields each valid file that matches `pattern`, by its name without the top directory and the suffix."""
    for path in sorted(data_directory.path.glob(pattern)):
        if (
            value := data_directory.load_valid_document(name := data_directory.get_relative_name(path), kind)
        ) is not None:
            yield name.partition("/")[2].removesuffix(path.suffix), value


def _convert_register(data_directory: DataDirectory) -> _Converted:
    """Release 0.2.0 kept the consents only in the voiceprints."""
    register = data_directory.load_valid_document(REGISTER_FILE, Register) or Register()
    residents = _load_all(data_directory, "voiceprints/*.json", Resident)
    entries = {pseudonym: ParticipantEntry(consents=resident.consents) for pseudonym, resident in residents}
    if entries := participants.merge_entries(register.entries, entries):
        yield "", replace(register, entries=entries)


def _convert_residents(data_directory: DataDirectory) -> _Converted:
    erased = {speaker for erasure in _convert_pending(data_directory) for speaker in erasure.selection.speakers}
    for pseudonym, resident in _load_all(data_directory, "voiceprints/*.json", Resident):
        if pseudonym not in erased:
            yield pseudonym, replace(resident, consents=[])


def _convert_adaptations(data_directory: DataDirectory) -> _Converted:
    pseudonyms = dict(_convert_residents(data_directory))
    adaptations = _load_all(data_directory, "voiceprints/*.learned", VoiceprintAdaptation)
    yield from ((pseudonym, adaptation) for pseudonym, adaptation in adaptations if pseudonym in pseudonyms)


def _derive_id(name: str) -> int:
    return 10**14 + int.from_bytes(hashlib.blake2s(name.encode(), digest_size=8).digest()) % (9 * 10**14)


def convert_tombstone(name: str, content: bytes) -> Erasure:
    """Returns the erasure of the tombstone file `name`. From a corrupt one it takes the ids that can still be read."""
    try:
        tombstone = documents.decode_document(name, content, Tombstone)
    except documents.CorruptFileError:
        segments, speakers = re.findall(rb"(?<![.\d])\d{15}\b", content), re.findall(rb"r-[0-9a-f]{8}", content)
        selection = Selection((), frozenset(map(int, segments)), tuple(map(bytes.decode, speakers)))
        tombstone = Tombstone(1, 0, selection, ())
    selection = tombstone.selection
    return Erasure(_derive_id(name), tombstone.time, selection, is_replacement=bool(selection.recordings))


def _convert_erasures(data_directory: DataDirectory) -> Iterator[Erasure]:
    for path in data_directory.path.glob(f"{TOMBSTONE_DIRECTORY}/*.json"):
        name = data_directory.get_relative_name(path)
        tombstone = data_directory.load_valid_document(name, Tombstone)
        yield convert_tombstone(name, documents.encode_document(tombstone) if tombstone else path.read_bytes())
    for recent in (data_directory.load_valid_document(pauses.STATE_FILE, _State) or _State()).erased:
        yield Erasure(_derive_id(str(recent.spans)), max(end for _, end in recent.spans), Selection(recent.spans))
    yield from _convert_pending(data_directory)


def _convert_pending(data_directory: DataDirectory) -> Iterator[Erasure]:
    """Yields the erasures that were interrupted."""
    if (path := data_directory.path / _PENDING_FILE).exists():
        yield convert_tombstone(f"{_PENDING_FILE} {path.stat().st_mtime_ns}", path.read_bytes())
    for digest, progress in _load_all(data_directory, "recordings/*.json", _Progress):
        if progress.withdrawn:
            yield Erasure(_derive_id(digest), 0, progress.withdrawn, is_replacement=True)


def read_state(data_directory: DataDirectory) -> StoreState:
    return data_directory.load_valid_document(pauses.STATE_FILE, StoreState) or StoreState()


def read_daily_counts(data_directory: DataDirectory, day: date) -> DailyCounts:
    return data_directory.load_valid_document(f"counts/{day}.json", DailyCounts) or DailyCounts()


def fill_database(transaction: Transaction, data_directory: DataDirectory) -> None:
    """Gives a new database its first content. For a new data directory, that is only its secret."""
    transaction.state = read_state(data_directory)
    transaction.state.clip_bytes = transaction.state.clip_bytes or data_directory.sum_clip_bytes()
    transaction.put_document("meta", "secret", secrets.token_bytes(32))
    for (kind, key), content in convert_documents(data_directory).items():
        transaction.put_document(kind, key, msgspec.Raw(content))
    if pending := [erasure.id for erasure in _convert_pending(data_directory)]:
        transaction.put_document("meta", "pending_erasures", pending)
    for day in map(get_file_day, data_directory.path.glob("counts/*.json")):
        counts = read_daily_counts(data_directory, day)
        for cause, count in counts.dropped.items():
            transaction.add_count(day, "dropped", cause, count)
        for cause, count in counts.clips_not_kept.items():
            transaction.add_count(day, "clips_not_kept", cause, count)


def delete_converted_files(data_directory: DataDirectory) -> None:
    """Call it once the database is committed. A voiceprint that could not be read stays, until it is erased."""
    for path in data_directory.path.glob("voiceprints/*.json"):
        if not data_directory.load_valid_document(name := data_directory.get_relative_name(path), Resident):
            damage.add_report(data_directory, name, "damaged")
            path.replace(path.with_suffix(".lost"))
    for path in (path for pattern in _OBSOLETE for path in sorted(data_directory.path.glob(pattern))):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def read_unlisted_withheld_clips(homes: list[DataDirectory]) -> set[int]:
    """Returns the withheld clips of homes that only 0.2.0 has written, as far as this user may read them."""
    withheld = set[int]()
    for home in homes:
        identity = home.read_identity()
        if identity and identity.format < FORMAT and not (home.path / REGISTER_FILE).exists():
            with suppress(PermissionError):
                withheld |= participants.find_withheld_clips(home, participants.read_register(home))
    return withheld
