"""Adapts a voiceprint to a resident's moods, position and ageing, without drifting to another speaker."""

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.records import VoiceprintAdaptation
from sottovoce.speakers.scoring import Calibration, compute_similarity
from sottovoce.voiceprints import Resident

MAX_ADAPTED_EMBEDDINGS = 40
# The enrolment is the anchor. In calibrated score units: a speaker must match it this well to be adapted to, and
# adaptation raises a score by at most this much.
MIN_ANCHOR_SCORE, MAX_SCORE_GAIN = 0.3, 0.6
SIGNATURE_SMOOTHING = 0.05  # the usual position is an exponential moving average over about twenty windows


class Voiceprint:
    """A resident's fixed enrolment embeddings, a bounded number of adapted ones, and their usual position."""

    def __init__(self, resident: Resident, adaptation: VoiceprintAdaptation | None, calibration: Calibration) -> None:
        self.resident, self.calibration = resident, calibration
        self._enrolled = np.array(resident.pieces, np.float32)
        is_valid = adaptation and adaptation.model == resident.model
        adapted, signature = (adaptation.pieces, adaptation.seat) if adaptation and is_valid else ([], [])
        self._adapted = np.array(adapted, np.float32).reshape(-1, self._enrolled.shape[1])
        self.signature: FloatArray = np.array(signature or resident.seat, np.float32)  # empty without an array
        self.adaptation_count = self._saved_adaptation_count = 0

    @property
    def embeddings(self) -> FloatArray:
        return np.concatenate([self._enrolled, self._adapted])

    def compute_scores(self, embeddings: FloatArray) -> FloatArray:
        """Returns the calibrated score of each unit row of `embeddings`."""
        adapted_scores, enrolled_scores = (
            self.calibration.calibrate_score(compute_similarity(references, embeddings))
            for references in (self.embeddings, self._enrolled)
        )
        return np.asarray(np.minimum(adapted_scores, enrolled_scores + MAX_SCORE_GAIN))

    def adapt(self, embedding: FloatArray, cluster_embedding: FloatArray, signature: FloatArray | None) -> None:
        """Adds a window's `embedding`, if its cluster matches the enrolment. When full, it replaces the nearest."""
        if self.calibration.calibrate_score(compute_similarity(self._enrolled, cluster_embedding)) < MIN_ANCHOR_SCORE:
            return
        if len(self._adapted) >= MAX_ADAPTED_EMBEDDINGS:
            self._adapted = np.delete(self._adapted, (self._adapted @ embedding).argmax(), axis=0)
        self._adapted = np.vstack([self._adapted, embedding])
        if signature is not None:
            average = self.signature if len(self.signature) == len(signature) else signature
            self.signature = average + SIGNATURE_SMOOTHING * (signature - average)
        self.adaptation_count += 1

    def pop_unsaved_adaptation(self) -> VoiceprintAdaptation | None:
        """Returns the whole adaptation, or None if it has not changed since the last call."""
        if self._saved_adaptation_count == self.adaptation_count:
            return None
        self._saved_adaptation_count = self.adaptation_count
        embeddings, signature = (values.astype(float).round(4).tolist() for values in (self._adapted, self.signature))
        return VoiceprintAdaptation(1, self.resident.pseudonym, self.resident.model, embeddings, signature)
