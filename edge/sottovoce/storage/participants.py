"""The register: the study's id and the consents of each pseudonym. It holds no name, and is sent to the study."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, get_args

import msgspec
from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import ConflictError, InvalidInputError
from sottovoce.storage import catalogue, documents
from sottovoce.storage.data_directory import DataDirectory, DocumentSource
from sottovoce.storage.items import DataKind, ItemRecord
from sottovoce.voiceprints import VISITOR, Consent, ConsentScope

WITHHELD = "clips/withheld.json"  # beside the clips, since the web page's user can read no register and no results
PSEUDONYM_PATTERN = r"r-[0-9a-f]{8}"
_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"
_REQUIRED_SCOPES: dict[DataKind, ConsentScope] = {"clip": "clips", "wordless_clip": "wordless"}  # otherwise "features"


class ParticipantEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Times are Unix seconds. An entry stays after an erasure, as the record of it."""

    participant: Annotated[str, msgspec.Meta(pattern=rf"^({_ID_PATTERN})?\Z")] = ""
    named: float = 0  # when it was given that id
    consents: list[Consent] = []  # oldest first
    enrolled: list[float] = []  # when its voiceprint was made, and each time that it was started again
    forgotten: float = 0
    is_ordered: bool = False  # the study itself asked for the erasure, so devices are told to carry it out

    @property
    def scope(self) -> ConsentScope | None:
        """The present scope, or None if no consent has reached this directory."""
        return self.consents[-1].scope if self.consents else None

    def get_withdrawn_intervals(self) -> list[tuple[float, float]]:
        """Returns the spans in which the scope was "none". One that still lasts ends at infinity."""
        ends = [*(consent.time for consent in self.consents), math.inf][1:]
        spans = zip(self.consents, ends, strict=True)
        return [(consent.time, end) for consent, end in spans if consent.scope == "none"]

    def merge_with(self, other: ParticipantEntry) -> ParticipantEntry:
        """Returns the union of both entries, whichever comes first. The id that was given last stands."""
        named, participant = max((self.named, self.participant), (other.named, other.participant))
        consents = sorted(
            {*self.consents, *other.consents}, key=lambda consent: (consent.time, -get_scope_rank(consent.scope))
        )
        forgotten = min(filter(None, (self.forgotten, other.forgotten)), default=0)
        enrolled = sorted({*self.enrolled, *other.enrolled})
        return ParticipantEntry(participant, named, consents, enrolled, forgotten, self.is_ordered or other.is_ordered)

    def with_consent(self, consent: Consent) -> ParticipantEntry:
        """Returns the entry with `consent` as its last, even if the clock has gone back."""
        time = max(consent.time, self.consents[-1].time + 0.001) if self.consents else consent.time
        return replace(self, consents=[*self.consents, replace(consent, time=time)])

    def with_id(self, participant: str) -> ParticipantEntry:
        if participant == self.participant:
            return self
        return replace(self, participant=participant, named=max(clock.get_time(), self.named + 0.001))


ParticipantEntries = dict[Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,40}\Z")], ParticipantEntry]


class Register(msgspec.Struct, frozen=True):
    format: Literal[1] = 1
    entries: ParticipantEntries = {}
    flagged: frozenset[int] = frozenset()  # on a device: the clips in which the study's annotators heard a name
    flagged_at: float = 0  # by the study's clock
    # At a study, by pseudonym: a narrower scope that another home has reported for its id. It only withholds clips.
    unconfirmed_scopes: dict[str, ConsentScope] = {}

    @property
    def restricted_scopes(self) -> dict[str, ConsentScope]:
        """The present scope of each pseudonym that does not allow every kind of clip."""
        scopes = ((pseudonym, entry.scope) for pseudonym, entry in self.entries.items() if not entry.forgotten)
        return {pseudonym: scope for pseudonym, scope in scopes if scope and scope != "clips"} | self.unconfirmed_scopes

    def withholds(self, record: ItemRecord) -> bool:
        """Returns whether the segment has a clip that no annotator may have."""
        if not record.clip_kind:
            return False
        speaker = record.speaker or ""
        scope = self.unconfirmed_scopes.get(speaker) or (entry.scope if (entry := self.entries.get(speaker)) else None)
        return record.id in self.flagged or bool(scope and not allows(scope, record.clip_kind))


class WithheldClips(msgspec.Struct, frozen=True):
    format: Literal[1] = 1
    segments: frozenset[int] = frozenset()


def get_scope_rank(scope: ConsentScope) -> int:
    """Returns 0 for the narrowest scope."""
    return get_args(ConsentScope).index(scope)


def allows(scope: ConsentScope, data_kind: DataKind) -> bool:
    return get_scope_rank(scope) >= get_scope_rank(_REQUIRED_SCOPES.get(data_kind, "features"))


def merge_entries(ours: Mapping[str, ParticipantEntry], theirs: Mapping[str, ParticipantEntry]) -> ParticipantEntries:
    return {**ours, **{pseudonym: ours.get(pseudonym, entry).merge_with(entry) for pseudonym, entry in theirs.items()}}


def read_register(source: DocumentSource) -> Register:
    return source.read_document("register", Register) or Register()


def validate_participant_id(text: str) -> str:
    """Returns `text` without surrounding spaces, or raises InvalidInputError."""
    text = text.strip()
    if not re.fullmatch(_ID_PATTERN, text) or re.fullmatch(f"{PSEUDONYM_PATTERN}|{VISITOR}", text.lower()):
        raise InvalidInputError(
            f"{text!r} cannot be a participant's id: use up to 40 letters, digits, '.', '-' and '_', as P017"
        )
    return text


def find_pseudonyms(entries: Mapping[str, ParticipantEntry], participant: str) -> list[str]:
    """Returns the pseudonyms that have the id `participant`, ignoring case."""
    participant = participant.lower()
    return [
        pseudonym for pseudonym, entry in entries.items() if participant and entry.participant.lower() == participant
    ]


def require_available_id(
    data_directory: DataDirectory, participant: str, pseudonym: str, *, may_change: bool = False
) -> None:
    """Raises ConflictError if another resident has the id, or if `pseudonym` has another and not `may_change`."""
    entries = read_register(data_directory).entries
    for other in find_pseudonyms(entries, participant):
        if other != pseudonym and (resident := data_directory.read_document("resident", dict[str, object], other)):
            raise ConflictError(f"{participant} is already the id of {resident['name']}; nothing was changed")
    present_id = entries.get(pseudonym, ParticipantEntry()).participant
    if present_id.lower() not in ("", participant.lower()) and not may_change:
        raise ConflictError(
            f"they are {present_id} already; correct that with `residents participant NAME {participant} --replace`"
        )


def find_withheld_clips(data_directory: DataDirectory, register: Register) -> frozenset[int]:
    """Computes the list of withheld clips from the stored segments."""
    records = catalogue.read_segments(data_directory) if register.restricted_scopes else ()
    return register.flagged | {record.id for record in records if register.withholds(record)}


def update_withheld_clips(data_directory: DataDirectory, new_register: Register | None = None) -> None:
    """Writes the list for `new_register`, which is about to be saved, if that changes it; or for the stored one."""
    stored = read_register(data_directory)
    register = new_register or stored
    if not new_register or (register.restricted_scopes, register.flagged) != (stored.restricted_scopes, stored.flagged):
        write_withheld_clips(data_directory, find_withheld_clips(data_directory, register))


def read_withheld_clips(homes: Iterable[DataDirectory]) -> set[int]:
    """Returns the clips that no annotator may have. A corrupt list raises CorruptFileError, so none is handed out."""
    lists = (home.load_document(WITHHELD, WithheldClips) or WithheldClips() for home in homes)
    return {segment for withheld in lists for segment in withheld.segments}


def write_withheld_clips(data_directory: DataDirectory, segments: Iterable[int]) -> None:
    """For the process that holds the store."""
    if (withheld := WithheldClips(1, frozenset(segments))).segments or (data_directory.path / WITHHELD).exists():
        data_directory.write_file(WITHHELD, documents.encode_document(withheld))
