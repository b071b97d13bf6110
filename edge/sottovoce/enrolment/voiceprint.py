"""Builds a voiceprint from voice samples, and validates it."""

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.enrolment.baseline import add_baseline
from sottovoce.errors import InvalidInputError
from sottovoce.records import VoiceSample
from sottovoce.speakers.loudspeakers import MIN_POSITION_COSINE
from sottovoce.speakers.models import SpeakerModel
from sottovoce.speakers.scoring import compute_similarity, compute_split_similarity, normalise_l2
from sottovoce.speakers.windows import compare_signatures
from sottovoce.voiceprints import Consent, Loudspeaker, Resident

MIN_SPEECH_S, TARGET_SPEECH_S = 10, 30
MIN_EMBEDDING_S = 2.0
MAX_EMBEDDINGS = 200
# Scales `Calibration.two_voices` for added speech, since users add to a voiceprint when the voice has changed.
ADDITION_THRESHOLD_FACTOR = 0.85
DUPLICATE_SCORE = 0.8  # a calibrated score that two different speakers rarely reach with the built-in model


def _subsample_embeddings(embeddings: FloatArray) -> list[list[float]]:
    """Returns at most `MAX_EMBEDDINGS` evenly spaced rows, rounded for storage."""
    indices = np.unique(np.linspace(0, len(embeddings) - 1, MAX_EMBEDDINGS).round().astype(int))
    return list(embeddings[indices].round(5).tolist())


class Enrolment:
    """Accumulates one speaker's samples. With a `previous` enrolment, they are added to that voiceprint."""

    def __init__(self, model: SpeakerModel, encoder_sha256: str, previous: Resident | None) -> None:
        self._model, self._encoder_sha256, self._previous = model, encoder_sha256, previous
        self._samples: list[VoiceSample] = []

    @property
    def speech_s(self) -> float:
        return sum(sample.length_s for sample in self._samples)

    def add_samples(self, samples: list[VoiceSample]) -> None:
        """Skips duplicates, as from a recording that is given twice."""
        self._samples += [sample for sample in samples if sample not in self._samples]

    def compute_embeddings(self) -> FloatArray:
        """Returns (count, dimensions) unit vectors. Short consecutive samples are pooled up to `MIN_EMBEDDING_S`."""
        groups: list[list[VoiceSample]] = [[]]
        for sample in self._samples:
            if sum(member.length_s for member in groups[-1]) >= MIN_EMBEDDING_S:
                groups.append([])
            groups[-1].append(sample)
        sums = [sum(sample.length_s * np.array(sample.embedding) for sample in group) for group in groups]
        return normalise_l2(np.array(sums))

    def _compute_mean_signature(self) -> list[float]:
        """Averages the spatial signatures of the samples that had all the microphones. Empty without an array."""
        size = max(len(sample.spatial_signature) for sample in self._samples)
        signatures = [sample.spatial_signature for sample in self._samples if len(sample.spatial_signature) == size]
        return list(np.mean(signatures, axis=0).round(4).tolist())

    def validate(self, name: str, other_residents: list[Resident], *, is_sure: bool) -> None:
        """Raises InvalidInputError for too little speech or, unless `is_sure`, for speech that is not only `name`'s."""
        self._require_enough_speech()
        if not is_sure and (problem := self._find_identity_problem(name, other_residents)):
            raise InvalidInputError(f"{problem}; if you know that it is all {name}'s voice, add --sure")

    def _require_enough_speech(self) -> None:
        if self.speech_s < MIN_SPEECH_S:
            raise InvalidInputError(
                f"only {self.speech_s:.1f} s of speech was heard; "
                f"enrolment needs {MIN_SPEECH_S} s, and {TARGET_SPEECH_S} is better"
            )

    def _find_identity_problem(self, name: str, other_residents: list[Resident]) -> str | None:
        embeddings, calibration = self.compute_embeddings(), self._model.calibration

        def compare_with(resident: Resident) -> float:
            return float(compute_similarity(np.array(resident.pieces), embeddings).mean())

        if compute_split_similarity(embeddings) < calibration.two_voices:
            return "this sounds like two voices: enrol one person alone, in one mood, with the television off"
        comparable = (resident for resident in other_residents if resident.model == self._model.version)
        nearest = max(comparable, key=compare_with, default=None)
        if self._previous:
            if nearest and compare_with(nearest) > compare_with(self._previous):
                return f"this is another voice than {name}'s: it is more like {nearest.name}'s"
            if compare_with(self._previous) < ADDITION_THRESHOLD_FACTOR * calibration.two_voices:
                return f"this is another voice than {name}'s (--replace starts their voiceprint again)"
        elif (
            nearest
            and self._model.serialised.kind != "onnx"
            and calibration.calibrate_score(np.array(compare_with(nearest))) > DUPLICATE_SCORE
        ):
            return f"this voice is enrolled already, as {nearest.name}"
        return None

    def build_resident(self, name: str, pseudonym: str, consents: list[Consent]) -> Resident:
        embeddings, speech_s = self.compute_embeddings(), self.speech_s
        if previous := self._previous:
            embeddings, speech_s = np.concatenate([previous.pieces, embeddings]), speech_s + previous.speech_s
        resident = Resident(
            format=2,
            name=name,
            pseudonym=pseudonym,
            consents=consents,
            model=self._model.version,
            pieces=_subsample_embeddings(embeddings),
            speech_s=round(speech_s, 1),
            encoder=self._encoder_sha256,
            baseline=[],
            seat=self._compute_mean_signature() or (previous.seat if previous else []),
        )
        return add_baseline(resident, self._samples, previous)

    def build_loudspeaker(self, name: str, residents: list[Resident], *, is_sure: bool) -> Loudspeaker:
        """Raises InvalidInputError for too little speech or, unless `is_sure`, at a resident's usual position."""
        self._require_enough_speech()
        signature = self._compute_mean_signature()
        for resident in () if is_sure else residents:
            positions = (normalise_l2(np.array(values, np.float32)) for values in (signature, resident.seat))
            if compare_signatures(*positions) > MIN_POSITION_COSINE:
                raise InvalidInputError(
                    f"the sound came from where {resident.name} enrolled, and no speech from there would be stored; "
                    "if the loudspeaker does stand there, add --sure"
                )
        return Loudspeaker(name, self._model.version, _subsample_embeddings(self.compute_embeddings()), signature)
