"""Score normalisation against other speakers."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from sottovoce.audio.samples import FloatArray
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.papers.verifiers import Utterances, Verifier

COHORT_SIZE, CANDIDATE_COUNT, TOP_COUNT = 8, 24, 20
SELECTION_METHODS = "closest", "maximally spread close", "close-impostor clustering"


def _standardise_scores(scores: FloatArray, impostors: FloatArray, top: int | None = None) -> FloatArray:
    """Standardises each row of `scores` by the same row of `impostors`, or by its `top` highest values."""
    impostors = np.sort(impostors, axis=1)[:, -(top or impostors.shape[1]) :]
    return np.asarray((scores - impostors.mean(axis=1, keepdims=True)) / (impostors.std(axis=1, keepdims=True) + 1e-9))


def select_cohort(method: str, to_target: FloatArray, between: FloatArray) -> Array:
    """Returns a cohort's indices, given each impostor's distance `to_target` and their distances `between` them."""
    candidates = np.argsort(to_target)[:CANDIDATE_COUNT]
    size = min(COHORT_SIZE, len(candidates))
    candidate_distances = between[np.ix_(candidates, candidates)]
    if method == "closest":
        return candidates[:size]
    if method == "maximally spread close":
        selected = [0]
        while len(selected) < size:
            selected.append(
                max(
                    set(range(len(candidates))) - set(selected),
                    key=lambda index: candidate_distances[index, selected].mean(),
                )
            )
        return candidates[selected]
    clusters = AgglomerativeClustering(size, metric="precomputed", linkage="average").fit_predict(candidate_distances)
    return candidates[np.unique(clusters, return_index=True)[1]]  # of each cluster, the one nearest the target


@dataclass(frozen=True)
class ScoreMatrices:
    """Scores of the test, target and impostor utterances against the speaker models."""

    raw: FloatArray  # (tests, targets)
    tests_on_impostors: FloatArray
    impostors_on_targets: FloatArray  # (their utterances, targets)
    distances: FloatArray  # between all speakers, targets first

    @classmethod
    def compute(
        cls, verifier: Verifier, targets: list[Utterances], impostors: list[Utterances], tests: Utterances
    ) -> ScoreMatrices:
        models = [verifier.enrol(utterances) for utterances in (*targets, *impostors)]
        target_count = len(targets)
        test_scores = verifier.score(models, tests)
        speaker_scores = [verifier.score(models, utterances[:8]) for utterances in (*targets, *impostors)]
        similarity = np.array([scores.mean(axis=0) for scores in speaker_scores])
        # How much worse each speaker's speech fits the other's model than their own, both ways.
        distances = np.add.outer(similarity.diagonal(), similarity.diagonal()) - similarity - similarity.T
        return cls(
            test_scores[:, :target_count],
            test_scores[:, target_count:],
            np.concatenate(speaker_scores[target_count:])[:, :target_count],
            distances,
        )

    def apply_t_norm(self, top: int | None = None) -> FloatArray:
        return _standardise_scores(self.raw, self.tests_on_impostors, top)

    def apply_z_norm(self, top: int | None = None) -> FloatArray:
        return _standardise_scores(self.raw.T, self.impostors_on_targets.T, top).T

    def apply_adaptive_s_norm(self) -> FloatArray:
        return np.asarray((self.apply_t_norm(TOP_COUNT) + self.apply_z_norm(3 * TOP_COUNT)) / 2)

    def apply_cohort_norm(self, method: str, pooling: str) -> FloatArray:
        target_count = self.raw.shape[1]
        cohorts = [
            select_cohort(method, row[target_count:], self.distances[target_count:, target_count:])
            for row in self.distances[:target_count]
        ]
        return np.asarray(self.raw - getattr(np, pooling)(self.tests_on_impostors[:, cohorts], axis=2))
