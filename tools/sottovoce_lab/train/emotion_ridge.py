"""The linear half of the emotion model: ridge regression on a voice's offset from its own neutral speech.

The effect of each emotion is estimated within actors. Plain speech and rooms only supply nuisance directions, so an
unfamiliar corpus is not evidence of an emotion.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from sottovoce.audio.samples import FloatArray
from sottovoce_lab.export.tflite_builder import Graph, Tensor
from sottovoce_lab.train.emotion_data import (
    NEUTRAL_INDEX,
    Example,
    average_statistics,
    compute_sampling_weights,
    group_neutral_examples,
)

BASELINE_SHARE = 0.9
RIDGE_PENALTY = 0.5
# The weight of each nuisance covariance, relative to that of the acted clips.
ROOM_WEIGHT = 1.5
SENTENCE_WEIGHT = 0.5
SPEAKER_WEIGHT = 1.0
ACTOR_WEIGHT = 0.3


@dataclass(frozen=True)
class Ridge:
    average: FloatArray  # the statistics of neutral speech
    deviation: FloatArray
    unknown_weights: FloatArray  # (outputs, statistics), as is `enrolled_weights`
    enrolled_weights: FloatArray

    def standardise(self, graph: Graph, statistics: Tensor) -> Tensor:
        return graph.multiply(graph.add(statistics, -self.average), 1 / self.deviation)

    def build(self, graph: Graph, z_scores: Tensor, baseline_offset: Tensor) -> Tensor:
        """Returns the outputs for an unknown speaker, then those for an enrolled one."""
        centred = graph.clip_outliers(
            graph.add(z_scores, graph.multiply(baseline_offset, -BASELINE_SHARE / self.deviation))
        )
        weights = np.concatenate([self.unknown_weights, self.enrolled_weights])
        return graph.dense(centred, weights, np.zeros(len(weights)))


def _compute_covariance(rows: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Returns the uncentred covariance of `rows`. `weights` must sum to 1."""
    scaled = rows * np.sqrt(1 / len(rows) if weights is None else weights[:, None]).astype(np.float32)
    return np.asarray(scaled.T @ scaled)


def train(examples: Sequence[Example]) -> Ridge:
    acted = [example for example in examples if example.is_acted]
    plain = [example for example in examples if not example.is_acted and example.clip.corpus != "commands"]
    average = average_statistics(example.views[1] for example in examples if example.label == "neutral")
    deviation = np.std([example.views[1].statistics for example in examples[::3]], axis=0, dtype=np.float32) + 1e-3
    neutral = group_neutral_examples(examples)

    def standardise_views(subset: Sequence[Example]) -> FloatArray:
        """Returns (clips, views, statistics)."""
        statistics = np.array([[view.statistics for view in example.views] for example in subset])
        return np.asarray((statistics - average) / deviation)

    neutral_means = {
        person: standardise_views(neutral[person]).mean(axis=(0, 1))
        for person in sorted({example.clip.person for example in acted})
    }
    views = standardise_views(acted)
    weights = compute_sampling_weights(acted, is_acted=True).astype(np.float32)
    offsets = views.mean(axis=1) - [neutral_means[example.clip.person] for example in acted]
    targets = np.array([example.target for example in acted])
    targets[:, NEUTRAL_INDEX] -= 1
    indices = np.arange(len(acted))
    other_view_indices = 1 + indices % (views.shape[1] - 1)  # one other condition for each clip
    room_offsets = views[indices, other_view_indices] - views[:, 0]
    shared_covariance = _compute_covariance(offsets, weights) + ROOM_WEIGHT * _compute_covariance(room_offsets, weights)
    shared_covariance[np.diag_indices(len(shared_covariance))] += RIDGE_PENALTY

    readers = [standardise_views(rows) for rows in group_neutral_examples(plain).values() if len(rows) > 3]
    sentence_offsets = np.concatenate([rows - (rows.sum(axis=0) - rows)[:, ::-1] / (len(rows) - 1) for rows in readers])
    speaker_covariance = SPEAKER_WEIGHT * _compute_covariance(standardise_views(plain).reshape(-1, len(average)))
    speaker_covariance += ACTOR_WEIGHT * _compute_covariance(np.array(list(neutral_means.values())))
    sentence_covariance = SENTENCE_WEIGHT * _compute_covariance(sentence_offsets.reshape(-1, len(average)))
    cross_covariance = offsets.T @ (targets * weights[:, None])
    unknown_weights = solve(shared_covariance + speaker_covariance, cross_covariance, assume_a="pos").T
    enrolled_weights = solve(shared_covariance + sentence_covariance, cross_covariance, assume_a="pos").T
    return Ridge(average, deviation, unknown_weights, enrolled_weights)
