"""The one rule for what may be stored. Its data are the consents, the pauses and the erasures.

The store applies it inside every transaction that adds something: on the device, and again when a study imports.
Every answer depends on when the audio was captured, and none on how late it arrives.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import date

from msgspec import Struct

from sottovoce import clock
from sottovoce.storage import pause
from sottovoce.storage.data_directory import DataDirectory, DocumentSource
from sottovoce.storage.erasure import Erasure
from sottovoce.storage.items import DataKind, ItemKind, ItemRecord, create_record, get_data_kind
from sottovoce.storage.participants import ParticipantEntries, ParticipantEntry, allows, read_register
from sottovoce.storage.pause import Pause
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.voiceprints import ConsentScope, Resident


class ConsentArrival(Struct, frozen=True, array_like=True):
    """When the device learned of a consent. Uptime orders it against live audio even if the clock steps."""

    pseudonym: str
    time: float  # as in the consent
    boot: str
    uptime_s: float


@dataclass
class Policy:
    data_directory: DataDirectory
    entries: ParticipantEntries = field(default_factory=dict)
    arrivals: list[ConsentArrival] = field(default_factory=list)
    erasures: list[Erasure] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)  # beside those in files, which other processes change
    names: dict[str, str] = field(default_factory=dict)  # of the enrolled residents, by pseudonym

    def load(self, source: DocumentSource, kinds: Container[str] | None = None) -> None:
        """Reads again what depends on the documents of `kinds`, or everything."""
        if kinds is None or "register" in kinds:
            self.entries = read_register(source).entries
            self.arrivals = source.read_document("meta", list[ConsentArrival], "consent_arrivals") or []
        if kinds is None or "resident" in kinds:
            self.names = {key: resident.name for key, resident in source.read_documents("resident", Resident).items()}
        if kinds is None or "erasure" in kinds:
            self.erasures = list(source.read_documents("erasure", Erasure).values())
        if kinds is None or "pause" in kinds:
            stored = source.read_documents("pause", Pause).values()
            self.pauses = list(
                {*self.pauses, *(interval for interval in stored if interval.boot == clock.get_boot_id())}
            )

    def is_permitted(self, speaker: str | None, capture: CaptureInterval, data_kind: DataKind) -> bool:
        """Returns whether data of `data_kind` from the audio of `capture` may be stored now.

        `speaker` is a pseudonym, or anything else for a voice that has no consent record.
        """
        is_paused = data_kind != "voiceprint" and self.is_paused_during(capture)
        return not is_paused and self.permits_record(_describe_unstored(speaker, capture, data_kind), data_kind)

    def is_erased(self, speaker: str | None, capture: CaptureInterval) -> bool:
        return self._is_record_erased(_describe_unstored(speaker, capture, "features"))

    def permits_record(
        self, record: ItemRecord, data_kind: DataKind | None = None, applied_entries: ParticipantEntries | None = None
    ) -> bool:
        """Returns whether an item's rows may be held, or its clip of `data_kind`.

        For undated audio, give the register that its device has applied to it: any other consent may precede it.
        """
        if entry := self.entries.get(speaker := record.speaker or ""):
            if applied_entries is None:
                scopes = self._list_scopes(speaker, entry, record.capture, record.stored_at)
            else:
                applied_consents = applied_entries.get(speaker, ParticipantEntry()).consents
                scopes = [consent.scope for consent in entry.consents if consent not in applied_consents]
            if entry.forgotten or not all(allows(scope, data_kind or get_data_kind(record)) for scope in scopes):
                return False
        return not self._is_record_erased(record)

    def _is_record_erased(self, record: ItemRecord) -> bool:
        return any(erasure.covers(record) for erasure in self.erasures)

    def is_paused_during(self, capture: CaptureInterval) -> bool:
        """A pause closes the microphone, and does not apply to recordings. This takes no lock."""
        return capture.boot == clock.get_boot_id() and any(
            interval.overlaps(capture) for interval in self.list_pauses()
        )

    def list_pauses(self) -> list[Pause]:
        # Files first: the store adds a finished pause to `pauses` before it deletes the file.
        return [*pause.read_pause_files(self.data_directory).values(), *self.pauses]

    def _list_scopes(
        self, pseudonym: str, entry: ParticipantEntry, capture: CaptureInterval, stored_at: float
    ) -> list[ConsentScope]:
        """Returns the scopes in force from the start of `capture` until `stored_at`.

        The first consent also covers all time before it, such as recordings from before the enrolment.
        """
        consents = [consent for consent in entry.consents if consent.time <= stored_at]
        if stored_at == math.inf and capture.boot == clock.get_boot_id():
            later_times = {
                arrival.time
                for arrival in self.arrivals
                if (arrival.pseudonym, arrival.boot) == (pseudonym, capture.boot)
                and arrival.uptime_s > capture.start_uptime_s
            }
            is_prior = [consent.time not in later_times for consent in consents]
        else:
            # A consent that is dated in the future, by a clock that is ahead of this one, holds already.
            end = min(stored_at, clock.get_time()) if stored_at == math.inf else stored_at
            consents = [consent for consent in consents if consent.time <= end or consent is consents[-1]]
            start = min(capture.start, end)
            is_prior = [min(consent.time, end) <= start for consent in consents]
        first = max((index for index, is_before in enumerate(is_prior) if is_before), default=0)
        return [consent.scope for consent in consents[first:]]


def _describe_unstored(speaker: str | None, capture: CaptureInterval, data_kind: DataKind) -> ItemRecord:
    kind: ItemKind = data_kind if data_kind in ("listening", "company", "borderline") else "segment"
    record = create_record(date.min, 0, kind, capture, math.inf)
    record.speaker = speaker
    return record
