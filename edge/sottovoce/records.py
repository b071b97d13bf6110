"""The values that analysis passes to the store. None of them can hold a real voice."""

import hashlib
from enum import StrEnum, auto
from typing import Any, Literal

from msgspec import Struct

from sottovoce.errors import DropCause

Language = Literal["ar", "en"]
WORDLESS = "wordless"  # the name of a disguise method, a consent scope, a feature source, and the tag of its clips


def is_wordless(disguise_version: str) -> bool:
    """Returns whether a results row's column `disguise` marks its clip and features as wordless."""
    return disguise_version.startswith(WORDLESS)


class ListeningState(StrEnum):
    """Whether the device is listening, or why not. The order is that of the listening table's header."""

    LISTENING = auto()
    STOPPED = auto()
    CRASHED = auto()
    PAUSED = auto()
    QUIET_HOURS = auto()
    STARTING = auto()
    NO_DEVICE = auto()
    STALLED = auto()
    SILENT = auto()
    SOURCE_ENDED = auto()
    STORAGE_FAULT = auto()
    NO_RESIDENT = auto()
    ON_REQUEST = auto()  # a command holds the microphone, for an enrolment or a voice check
    CLOCK_JUMP = auto()

    @property
    def description(self) -> str:
        return self.replace("_", " ")

    @property
    def is_microphone_closed(self) -> bool:
        """Whether the microphone is closed on purpose."""
        return self in (self.PAUSED, self.QUIET_HOURS, self.NO_RESIDENT)

    @property
    def is_healthy(self) -> bool:
        """False if the state needs a technician."""
        return self in (self.LISTENING, self.ON_REQUEST, self.PAUSED, self.QUIET_HOURS, self.STARTING)


def compute_angular_distance(first_deg: Any, second_deg: Any) -> Any:
    """Returns the angle in degrees, from 0 to 180, between two bearings or arrays of bearings."""
    return abs((first_deg - second_deg + 180) % 360 - 180)


class Turn(Struct, frozen=True):
    """One speaker's stretch of speech: its time in the stream and its direction of arrival."""

    stream: int
    time_s: float
    length_s: float
    direction_deg: float | None
    speech_span_s: tuple[float, float] = (0, 0)  # first word to last word, while this speaker dominates
    noise_dbfs: float | None = None

    @property
    def span_s(self) -> tuple[float, float]:
        return round(self.time_s, 3), round(self.time_s + self.length_s, 3)


class PrecedingWindow(Struct, frozen=True):
    """Speech before a resident's utterance, stored or not, as the gate attributes it."""

    turn: Turn
    probability: float  # that it is by that resident
    is_same_speaker: bool = False  # diarisation gives it the utterance's speaker
    is_other_person: bool = False  # its speaker is another resident, or takes turns with one


class Clip(Struct, frozen=True):
    """A disguised utterance as a FLAC file. On a device, only disguised audio can be encoded into one."""

    flac: bytes


class Functionals(Struct, frozen=True):
    set: str
    source: str
    names: str  # joined by commas
    values: list[float]


class FeatureInput(Struct, frozen=True):
    """A disguised utterance whose functionals have yet to be extracted."""

    pcm: bytes  # mono int16 at 16 kHz
    source: str  # as in `Functionals`


class Emotion(Struct, frozen=True):
    label: str
    scores: dict[str, float]
    arousal: float | None = None  # from -1 to 1, as is valence
    valence: float | None = None


class Utterance(Struct, frozen=True):
    start_s: float  # from the start of the recording or stream
    end_s: float
    clip: Clip | None = None
    features: list[Functionals] = []
    emotion: Emotion | None = None
    speaker: str | None = None  # a pseudonym
    speaker_score: float | None = None
    direction_deg: float | None = None
    voice: dict[str, float | None] = {}  # a resident's voice measures, by name
    noise_dbfs: float | None = None  # the steady background, at the microphone
    disguise: str = ""  # the version of its disguise; if empty, that in the outcome's `versions`
    candidate: str | None = None  # on a borderline row: the pseudonym of the resident whose speech it may have been
    feature_input: FeatureInput | None = None  # `add_features` replaces it with `features`, before it is stored


class DropRecord(Struct, frozen=True):
    cause: DropCause
    detail: str = ""


class StoredSpeakerModel(Struct, frozen=True):
    """A serialised speaker model. It is stored with its voiceprints, since no audio remains to recompute them."""

    kind: Literal["litert", "pair", "onnx"]  # a pair packs two embedding networks and their whitening
    weights: bytes
    settings: dict[str, Any]

    def compute_version(self) -> str:
        return hashlib.sha256(self.weights).hexdigest()[:12]


class SampleRequest(Struct, frozen=True):
    """Requests voice samples from a segment instead of utterances to store."""

    model: StoredSpeakerModel
    language: Language | None = None  # if set, spoken digits are recognised too


class VoiceSample(Struct, frozen=True):
    length_s: float
    embedding: list[float]
    statistics: list[float]
    digits: str = ""
    traits: dict[str, float] = {}  # voice measures, from which the enrolment baseline is computed
    spatial_signature: list[float] = []  # empty without a microphone array


class ConversationTotals(Struct, frozen=True):
    """One turn's contribution to its hour's totals. It holds no content and no identity."""

    time_s: float  # from the start of the recording or stream
    other_speech_s: float = 0
    conversation_s: float = 0
    turns: int = 0
    doubtful_s: float = 0


class VoiceprintAdaptation(Struct, frozen=True):
    """The embeddings added to a voiceprint since enrolment, from confidently identified speech."""

    format: Literal[1]
    pseudonym: str
    model: str  # the version of the speaker model that computed `pieces`
    pieces: list[list[float]]
    seat: list[float] = []  # the spatial signature of the resident's most frequent recent position


class Outcome(Struct, frozen=True):
    """The results of analysing one segment, with the versions of the models that produced them."""

    utterances: list[Utterance] = []
    drops: list[DropRecord] = []
    conversation_totals: list[ConversationTotals] = []
    adaptations: list[VoiceprintAdaptation] = []
    samples: list[VoiceSample] = []
    labels: list[str] = []
    versions: dict[str, str] = {}
    processed_until_s: float = 0  # the stream time at which the last analysed utterance ends
