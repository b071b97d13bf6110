"""Scores speaker embeddings against voiceprints."""

from collections.abc import Sequence

import msgspec
import numpy as np

from sottovoce.audio.samples import FloatArray, compute_percentile

ATTENTION_SCALE = 10  # the inverse temperature of the softmax over a voiceprint's embeddings
MAX_SCORED_DURATION_S = 8  # a longer utterance gives no more reliable score
LOG_ODDS_PER_SCORE_UNIT = 7.4


class Calibration(msgspec.Struct, frozen=True):
    """Log-odds are slope x (similarity - threshold + allowance / seconds).

    The defaults were fitted to CAM++, and are a guess for any other ONNX model. The built-in model has its own.
    """

    slope: float = 40
    threshold: float = 0.63
    allowance: float = 0
    two_voices: float = 0.53  # an enrolment with a lower `compute_split_similarity` is rejected

    def calibrate_score(self, similarity: FloatArray) -> FloatArray:
        """Returns the log ratio of the threshold's cosine distance to that of `similarity`.

        It is scaled so that one unit is the same amount of evidence with any model.
        """
        threshold_distance = 1 - self.threshold
        scale = self.slope * threshold_distance / LOG_ODDS_PER_SCORE_UNIT
        return np.asarray(scale * np.log(threshold_distance / np.clip(1 - similarity, 1e-3, None)))


def normalise_l2(rows: FloatArray) -> FloatArray:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-9))


def compute_similarity(references: FloatArray, embeddings: FloatArray) -> FloatArray:
    """Returns the cosine similarity of each of `embeddings` to an attention-weighted mean of the rows of `references`.

    This conditions on emotion without a label: an angry utterance is compared with the angriest references.
    """
    targets = normalise_l2(np.exp(ATTENTION_SCALE * embeddings @ references.T) @ references)
    return np.asarray(np.sum(targets * embeddings, axis=-1))


class Scorer:
    """Scores one utterance by itself. Each of `voiceprints` is one resident's (count, dimensions) embeddings."""

    def __init__(self, calibration: Calibration, voiceprints: Sequence[FloatArray]) -> None:
        self._calibration, self._voiceprints = calibration, voiceprints

    def score_independently(self, embedding: FloatArray, length_s: float) -> FloatArray:
        """Returns each resident's log-odds against an unknown speaker."""
        calibration = self._calibration
        similarities = np.array([compute_similarity(references, embedding) for references in self._voiceprints])
        allowance = calibration.allowance / np.clip(length_s, 1, MAX_SCORED_DURATION_S)
        return np.asarray(calibration.slope * (similarities - calibration.threshold + allowance))

    def __call__(self, embedding: FloatArray, length_s: float) -> FloatArray:
        return normalise_log_odds(self.score_independently(embedding, length_s))


def normalise_log_odds(log_odds: FloatArray) -> FloatArray:
    """Converts residents' log-odds against an unknown speaker, on the last axis, to log-odds against anyone else."""
    alternatives = np.where(np.eye(log_odds.shape[-1]), 0, log_odds[..., None, :])
    return np.asarray(log_odds - np.logaddexp.reduce(alternatives, axis=-1))


def compute_split_similarity(embeddings: FloatArray) -> float:
    """Returns the lowest similarity between the two sides of any split of `embeddings` along their principal axis."""
    centred = embeddings - embeddings.mean(axis=0)
    ordered = embeddings[np.argsort(centred @ np.linalg.svd(centred, full_matrices=False)[2][0])]
    min_size = max(2, round(0.2 * len(embeddings)))  # a cough or one shout is no second speaker

    def compare_sides(first: FloatArray, second: FloatArray) -> float:
        """Takes an upper percentile, since one speaker's moods form a continuum and two speakers leave a gap."""
        similarities = np.concatenate([compute_similarity(first, second), compute_similarity(second, first)])
        return float(compute_percentile(similarities, 75))

    split_indices = range(min_size, len(embeddings) - min_size + 1)
    return min((compare_sides(ordered[:index], ordered[index:]) for index in split_indices), default=1.0)
