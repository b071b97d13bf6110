"""What a command may ask of the process that holds the store. Each request is a tagged struct."""

from datetime import date
from typing import Any, ClassVar

from msgspec import Struct

from sottovoce.errors import ConflictError, DropCause
from sottovoce.records import Outcome, SampleRequest, StoredSpeakerModel, Utterance, VoiceprintAdaptation, VoiceSample
from sottovoce.storage import damage, database, maintenance, participants
from sottovoce.storage.erasure import Erasure, Selection
from sottovoce.storage.store import Store, StoredUtterance
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.voiceprints import Loudspeaker, Resident


class Request[Reply](Struct, tag=True, frozen=True):
    reply: ClassVar[Any] = None  # the type that the answer is decoded to

    def apply(self, store: Store) -> Reply:
        """Executes the request under the store's lock. One that takes long overrides this, and locks step by step."""
        return store.run_exclusively(lambda: self.execute(store))

    def execute(self, store: Store) -> Reply:
        raise NotImplementedError


class AddUtterance(Request[StoredUtterance | None], frozen=True):
    reply = StoredUtterance | None
    utterance: Utterance
    provenance: Outcome
    capture: CaptureInterval
    digest: str

    def execute(self, store: Store) -> StoredUtterance | None:
        return store.add_utterance(self.utterance, self.provenance, self.capture, self.digest)


class CountDrop(Request[None], frozen=True):
    cause: DropCause
    time: float | None = None  # it counts on this day, or else today

    def execute(self, store: Store) -> None:
        store.count_drop(self.cause, self.time)


class SetPause(Request[None], frozen=True):
    """For when `pause` cannot write its file. The daemon then keeps the pause in memory."""

    until: float

    def apply(self, store: Store) -> None:
        store.set_pause(self.until)


class EraseSelection(Request[int], frozen=True):
    reply = int
    selection: Selection

    def execute(self, store: Store) -> int:
        return store.erase(self.selection)


class EnrolResident(Request[None], frozen=True):
    resident: Resident
    model: StoredSpeakerModel | None
    replace: bool = False  # the voiceprint starts again, so what it had learned goes
    participant: str = ""  # the study's id, if one is given now

    def execute(self, store: Store) -> None:
        store.enrol_resident(self.resident, self.model, replace=self.replace, participant=self.participant)


class SetLoudspeaker(Request[None], frozen=True):
    """Stores `loudspeaker` under `name`, or deletes that entry if it is None."""

    name: str
    loudspeaker: Loudspeaker | None

    def execute(self, store: Store) -> None:
        with database.translate_errors(), store.begin() as transaction:
            transaction.put_document("loudspeaker", self.name, self.loudspeaker)
            transaction.advance_revision()


class ApplyDeviceState(Request[list[str]], frozen=True):
    """Applies the state that the study wants, which can be repeated. The answer is the pseudonyms that were erased."""

    reply = list[str]
    entries: participants.ParticipantEntries
    flagged: frozenset[int]
    time: float
    erasures: tuple[Erasure, ...] = ()

    def execute(self, store: Store) -> list[str]:
        known = store.policy.entries
        for erasure in self.erasures:
            store.apply_erasure(erasure)
        store.merge_register({pseudonym: entry for pseudonym, entry in self.entries.items() if pseudonym in known})
        store.flag_clips(self.flagged, self.time)
        return [name for name, entry in known.items() if store.policy.entries[name].forgotten and not entry.forgotten]


class SaveLearnedVoice(Request[bool], frozen=True):
    reply = bool
    adaptation: VoiceprintAdaptation
    capture: CaptureInterval
    revision: int

    def execute(self, store: Store) -> bool:
        return store.save_learned(self.adaptation, self.capture, self.revision)


class AcknowledgeItems(Request[None], frozen=True):
    first: int
    last: int
    release_clips: bool = False

    def execute(self, store: Store) -> None:
        store.acknowledge_items(self.first, self.last, release_clips=self.release_clips)


class IndexNextDay(Request[int], frozen=True):
    """Indexes one day of ARFF files that the database does not list. The answer is how many days are left."""

    reply = int

    def execute(self, store: Store) -> int:
        return store.index_next_day()


class RepairDay(Request[None], frozen=True):
    day: date

    def execute(self, store: Store) -> None:
        store.repair_day(self.day)


class SealNextDay(Request[int], frozen=True):
    """Seals one day that was stored before the device had the study's key. The answer is how many days are left."""

    reply = int
    public_key: str

    def apply(self, store: Store) -> int:
        store.seal_to(self.public_key)
        for day in maintenance.list_unsealed_days(store)[:1]:
            list(maintenance.seal_day(store, day))
        return len(maintenance.list_unsealed_days(store))


class RepairStore(Request[list[damage.DamageReport]], frozen=True):
    """Repairs the whole data directory. The answer is all the damage that no earlier answer has shown."""

    reply = list[damage.DamageReport]

    def apply(self, store: Store) -> list[damage.DamageReport]:
        store.repair()
        return store.run_exclusively(lambda: damage.acknowledge_reports(store.data_directory))


class GetSamples(Request[list[VoiceSample]], frozen=True):
    """Borrows the daemon's microphone. None gives it back."""

    reply = list[VoiceSample]
    sample_request: SampleRequest | None

    def apply(self, store: Store) -> list[VoiceSample]:
        raise ConflictError("the daemon has stopped")


class GetLiveStatus(Request[Any], frozen=True):
    """Asks for what only a running daemon knows. Any other holder of the store answers None."""

    reply = Any

    def apply(self, store: Store) -> None:
        return None
