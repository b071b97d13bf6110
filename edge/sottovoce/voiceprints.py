"""The enrolled residents, as values that the pipeline receives and the store persists."""

from typing import Literal

import msgspec

from sottovoce.records import StoredSpeakerModel, VoiceprintAdaptation

VISITOR = "visitor"  # the speaker column's value for a voice that is no resident's
ConsentScope = Literal["none", "features", "wordless", "clips"]  # each scope includes those before it


class Consent(msgspec.Struct, frozen=True):
    time: float  # Unix seconds
    scope: ConsentScope


class Resident(msgspec.Struct, frozen=True):
    format: Literal[1, 2]
    name: str
    pseudonym: str
    consents: list[Consent]
    model: str  # the version of the speaker model that computed `pieces`
    pieces: list[list[float]]  # one embedding for every few seconds of enrolment speech
    speech_s: float
    encoder: str  # the version of the encoder that computed `baseline`
    baseline: list[float] = msgspec.field(name="usual")  # encoder statistics of the neutral voice at enrolment
    usual_voice: dict[str, float] = {}  # voice measures at enrolment, such as pitch level; never updated
    seat: list[float] = []  # the spatial signature at enrolment; empty without a microphone array

    @property
    def scope(self) -> ConsentScope:
        return self.consents[-1].scope


class Loudspeaker(msgspec.Struct, frozen=True):
    """A television, radio or voice assistant, whose speech is never a resident's and never company."""

    name: str
    model: str  # the version of the speaker model that computed `embeddings`
    embeddings: list[list[float]]
    signature: list[float]  # the spatial signature; empty without a microphone array


class VoiceprintSet(msgspec.Struct, frozen=True):
    """Everything that the gate needs to identify the residents."""

    residents: list[Resident] = []  # those whose voiceprint and speaker model are intact
    models: dict[str, StoredSpeakerModel] = {}  # by version
    adaptations: dict[str, VoiceprintAdaptation] = {}  # by pseudonym
    has_enrolment: bool = False  # whether anyone has ever enrolled; erasing the last resident does not reset it
    is_complete: bool = True  # false while a voiceprint is corrupt, when an unknown voice may be a resident's
    loudspeakers: list[Loudspeaker] = []
