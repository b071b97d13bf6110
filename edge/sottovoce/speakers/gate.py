"""Decides whose voice each window is, before anything of it is stored: diarisation first, then identification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.errors import CorruptDataError
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import sigmoid
from sottovoce.records import ConversationTotals, PrecedingWindow, StoredSpeakerModel, Turn, VoiceprintAdaptation
from sottovoce.speakers.adaptation import Voiceprint
from sottovoce.speakers.cluster_means import ClusterMeans
from sottovoce.speakers.conversation import Exchanges
from sottovoce.speakers.diarisation import diarise
from sottovoce.speakers.evidence import gather_evidence
from sottovoce.speakers.identification import identify_windows
from sottovoce.speakers.loudspeakers import StationarySourceTracker, match_enrolled_loudspeakers
from sottovoce.speakers.models import Embedder, SpeakerModel, read_joint_model
from sottovoce.speakers.overlap import find_overlapped_windows
from sottovoce.speakers.parameters import Array, GateModel, load_gate_model
from sottovoce.speakers.scoring import Calibration, Scorer, normalise_l2
from sottovoce.speakers.windows import Window, WindowHistory
from sottovoce.voiceprints import Resident, VoiceprintSet

ACCEPT_PROBABILITY = 0.8  # storing a visitor is the worse error
BORDERLINE_PROBABILITY = 0.2  # from this probability up, speech that is not stored leaves a row with its score
# An utterance's probability is the mean over its windows, but one window under this probability rejects it.
MIN_WINDOW_PROBABILITY = 0.3
EXCHANGE_PROBABILITY = 0.3  # it is low because an exchange also needs handovers between different speakers
EARLY_ACCEPT_PROBABILITY = 0.995  # above this, an utterance is stored without waiting for more speech
# It is dropped without waiting under a probability that rises over this range as its cluster grows to `SETTLED_S`.
EARLY_REJECT_PROBABILITY_RANGE, SETTLED_S = (0.02, 0.2), 20
# A voiceprint adapts to a long window of high probability that has no other speaker near it.
MIN_ADAPTATION_PROBABILITY, MIN_ADAPTATION_S, ADAPTATION_ISOLATION_S = 0.97, 1.5, 10
PRECEDING_WINDOW_COUNT = 6


@dataclass(frozen=True)
class Verdict:
    best_match: Resident | None
    scores: dict[str, float]  # by name: the probability that the voice is that resident's

    @property
    def score(self) -> float | None:
        return max(self.scores.values(), default=None)

    @property
    def resident(self) -> Resident | None:
        return self.best_match if (self.score or 0) > ACCEPT_PROBABILITY else None

    @property
    def is_borderline(self) -> bool:
        return not self.resident and (self.score or 0) >= BORDERLINE_PROBABILITY


def _create_verdict(residents: list[Resident], probabilities: Array) -> Verdict:
    scores = {resident.name: round(float(score), 9) for resident, score in zip(residents, probabilities, strict=True)}
    return Verdict(residents[probabilities.argmax()], scores)


@dataclass(frozen=True)
class Assessment:
    """What the gate knows of one utterance, from all the speech so far."""

    verdict: Verdict
    is_final: bool = True  # more speech is unlikely to change the verdict
    is_overlapped: bool = False
    is_loudspeaker: bool = False
    is_near_other_person: bool = False


@dataclass(frozen=True)
class _LoadedModel:
    """A speaker model without the serialised copy of its weights."""

    version: str
    calibration: Calibration
    embed: Embedder

    @classmethod
    def load(cls, stored: StoredSpeakerModel) -> _LoadedModel:
        model = SpeakerModel(stored)
        return cls(model.version, model.calibration, model.embed)


class Gate:
    """Each resident is scored with the speaker model that they enrolled with, whatever the bundle holds now."""

    def __init__(self, voiceprints: VoiceprintSet, model: GateModel | None = None) -> None:
        self._model = model or load_gate_model()
        self._speaker_models = {
            version: _LoadedModel.load(stored) for version, stored in sorted(voiceprints.models.items())
        }
        self._voiceprints = [
            Voiceprint(resident, voiceprints.adaptations.get(resident.pseudonym), speaker_model.calibration)
            for version, speaker_model in self._speaker_models.items()
            for resident in voiceprints.residents
            if resident.model == version
        ]
        self._loudspeakers = voiceprints.loudspeakers
        self.residents = [voiceprint.resident for voiceprint in self._voiceprints]
        self.has_enrolment, self.knows_everyone = voiceprints.has_enrolment, voiceprints.is_complete
        self.versions = {
            "speaker_model": "_".join(self._speaker_models) or "none",
            "gate_model": self._model.version if self.residents else "none",
        }
        self.start_stream()

    @property
    def adaptation_count(self) -> int:
        return sum(voiceprint.adaptation_count for voiceprint in self._voiceprints)

    @cached_property
    def _diarisation_model(self) -> _LoadedModel:
        """Always the built-in speaker model, since the gate's parameters are fitted to its embeddings."""
        stored = read_joint_model(Bundle())
        return self._speaker_models.get(stored.compute_version()) or _LoadedModel.load(stored)

    def verify_recording(self, samples: FloatArray) -> Verdict:
        """Scores one channel's `samples` as a single utterance, without context."""
        if not self.residents:
            return Verdict(None, {})
        log_odds = [
            self._score_utterance(model, model.embed(samples), len(samples) / SAMPLE_RATE)
            for model in self._speaker_models.values()
        ]
        return _create_verdict(self.residents, sigmoid(np.concatenate(log_odds)))

    def verify_embedding(self, version: str, embedding: FloatArray, length_s: float) -> Verdict:
        """Scores an utterance's `embedding` among the residents who enrolled with the speaker model `version`."""
        if version not in self._speaker_models:
            raise CorruptDataError(f"speaker model {version} is damaged; its residents must enrol anew, with --replace")
        log_odds = self._score_utterance(self._speaker_models[version], normalise_l2(embedding), length_s)
        return _create_verdict(
            [resident for resident in self.residents if resident.model == version], sigmoid(log_odds)
        )

    def _score_utterance(self, model: _LoadedModel, embedding: FloatArray, length_s: float) -> Array:
        references = [
            voiceprint.embeddings for voiceprint in self._voiceprints if voiceprint.resident.model == model.version
        ]
        return Scorer(model.calibration, references)(embedding, length_s).astype(float)

    def start_stream(self) -> None:
        """Discards all recent windows."""
        self._history, self._stationary_sources = WindowHistory(), StationarySourceTracker()

    def create_window(
        self, turn: Turn, samples: FloatArray, signature: FloatArray | None, overlap_features: Mapping[str, float]
    ) -> Window:
        """Embeds one microphone's `samples` of `turn`."""
        models = {self._diarisation_model.version: self._diarisation_model} | self._speaker_models
        embeddings = {version: model.embed(samples) for version, model in models.items()}
        embedding = embeddings[self._diarisation_model.version]
        return Window(turn, len(samples) / SAMPLE_RATE, embedding, embeddings, signature, overlap_features)

    def add_windows(self, windows: Sequence[Window]) -> None:
        """Appends a segment's `windows`, and diarises and identifies all recent windows again."""
        if not (windows and self.residents):
            return
        history = self._history
        history.extend(windows)
        self._indices = {window.turn: index for index, window in enumerate(history.windows)}
        evidence = gather_evidence(self._history.arrays)
        clusters = diarise(self._model, evidence)
        self._clusters = ClusterMeans(history, clusters)
        attribution, cluster_scores = identify_windows(self._model, history, self._voiceprints, evidence, clusters)
        self._is_loudspeaker = self._find_loudspeakers(cluster_scores, attribution.resident.max(axis=1))
        self._probabilities = attribution.resident * ~self._is_loudspeaker[:, None]
        self._is_overlapped = find_overlapped_windows(history.arrays, attribution.overlap)
        self._exchanges = Exchanges(
            self._history.arrays,
            is_same_speaker=clusters.same_speaker > 0.5,
            takes_turns=(attribution.exchange > EXCHANGE_PROBABILITY) & ~self._is_loudspeaker,
            is_resident=self._probabilities.max(axis=1) >= BORDERLINE_PROBABILITY,
        )

    def _find_loudspeakers(self, resident_scores: Array, resident_probabilities: Array) -> Array:
        """Returns whether each window is a loudspeaker's. The arguments are those of its best matching resident."""
        model = self._diarisation_model
        is_enrolled = match_enrolled_loudspeakers(
            self._clusters, self._loudspeakers, model.version, model.calibration, resident_scores
        )
        is_non_resident = resident_probabilities < BORDERLINE_PROBABILITY
        return np.asarray(is_enrolled | is_non_resident & self._stationary_sources.match_clusters(self._clusters))

    def can_merge(self, first: Turn, second: Turn) -> bool:
        """Returns whether two consecutive recent windows may be stored, or dropped, as one utterance."""
        if not self.residents:
            return False
        indices = [self._indices[first], self._indices[second]]
        is_accepted = self._probabilities[indices] > ACCEPT_PROBABILITY
        is_same_speaker = is_accepted.any() or self._exchanges.is_same_speaker[*indices]
        states = np.column_stack([is_accepted, self._is_overlapped[indices]])
        return bool(is_same_speaker and np.array_equal(*states))

    def assess_turn(self, turns: Sequence[Turn]) -> Assessment:
        """Assesses consecutive recent windows as one utterance. With no residents, it is final and has no scores."""
        if not self.residents:
            return Assessment(Verdict(None, {}))
        indices = [self._indices[turn] for turn in turns]
        probabilities = self._probabilities[indices]
        scores = np.average(probabilities, axis=0, weights=self._history.arrays.durations_s[indices])
        is_uniform = probabilities.min(axis=0) > MIN_WINDOW_PROBABILITY
        scores = np.where(is_uniform, scores, scores.clip(max=ACCEPT_PROBABILITY))
        thresholds = np.interp(self._clusters.durations_s[indices], [0, SETTLED_S], EARLY_REJECT_PROBABILITY_RANGE)
        return Assessment(
            _create_verdict(self.residents, scores),
            is_final=bool(scores.max() > EARLY_ACCEPT_PROBABILITY or (probabilities.max(axis=1) < thresholds).all()),
            is_overlapped=bool(self._is_overlapped[indices].any()),
            is_loudspeaker=bool(self._is_loudspeaker[indices].any()),
            is_near_other_person=any(map(self._exchanges.is_near_other_person, indices)),
        )

    def get_preceding_windows(self, turn: Turn, resident: Resident) -> list[PrecedingWindow]:
        """Returns the last windows before `resident`'s window `turn`, in time order and without loudspeakers."""
        index, exchanges = self._indices[turn], self._exchanges
        return [
            PrecedingWindow(
                self._history.windows[earlier].turn,
                float(self._probabilities[earlier, self.residents.index(resident)]),
                bool(exchanges.is_same_speaker[index, earlier]),
                bool(exchanges.is_other_person[index, earlier]),
            )
            for earlier in range(max(0, index - PRECEDING_WINDOW_COUNT), index)
            if not self._is_loudspeaker[earlier]
        ]

    def close_window(self, turn: Turn) -> ConversationTotals:
        """Returns what the window adds to its hour, and may adapt a voiceprint to it.

        Call it once for each window, after the speech that follows has been added.
        """
        if not self.residents:
            return ConversationTotals(turn.time_s)
        index = self._indices[turn]
        if self._probabilities[index].max() < BORDERLINE_PROBABILITY:
            self._stationary_sources.add_window(self._clusters, index)
        else:
            self._adapt_voiceprint(index)
        return ConversationTotals(turn.time_s, *self._exchanges.contributions.get(index, ()))

    def _adapt_voiceprint(self, index: int) -> None:
        """With no other speaker nearby, the window can hold no word of a visitor's."""
        windows, best = self._history.arrays, int(self._probabilities[index].argmax())
        is_nearby = windows.gaps_s[index] < ADAPTATION_ISOLATION_S
        if (
            self._probabilities[index, best] > MIN_ADAPTATION_PROBABILITY
            and windows.durations_s[index] >= MIN_ADAPTATION_S
            and (self._probabilities[is_nearby, best] > 0.5).all()
            and not self._is_overlapped[is_nearby].any()
        ):
            voiceprint = self._voiceprints[best]
            embeddings = self._history.get_embeddings(voiceprint.resident.model)
            cluster_embedding = self._clusters.pool_embeddings(embeddings)[index]
            voiceprint.adapt(embeddings[index], cluster_embedding, self._history.windows[index].signature)

    def pop_unsaved_adaptations(self) -> list[VoiceprintAdaptation]:
        return list(filter(None, (voiceprint.pop_unsaved_adaptation() for voiceprint in self._voiceprints)))
