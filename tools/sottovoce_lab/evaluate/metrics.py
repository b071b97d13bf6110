"""Metrics for classifiers and verifiers."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import det_curve

from sottovoce_lab.export.tflite_builder import Array

BOOTSTRAP_DRAWS = 1000


def compute_uar(truth: Array, predictions: Array) -> float:
    """Returns the unweighted average recall, in percent."""
    return 100 * float(np.mean([np.mean(predictions[truth == label] == label) for label in np.unique(truth)]))


def compute_uar_interval(truth: Array, predictions: Array, speakers: Array) -> dict[str, float]:
    """Returns the UAR and its 95 % interval, from a bootstrap over whole speakers."""
    random = np.random.default_rng(0)
    groups = [np.flatnonzero(speakers == name) for name in np.unique(speakers)]
    resamples = (
        np.concatenate([groups[i] for i in random.integers(len(groups), size=len(groups))])
        for _ in range(BOOTSTRAP_DRAWS)
    )
    low, high = np.percentile([compute_uar(truth[rows], predictions[rows]) for rows in resamples], [2.5, 97.5])
    return {
        "uar": round(compute_uar(truth, predictions), 1),
        "low": round(float(low), 1),
        "high": round(float(high), 1),
    }


def compute_calibration_error(confidences: Array, is_correct: Array) -> float:
    """Returns the expected calibration error, over ten bins of equal width."""
    bins = np.minimum(confidences * 10, 9).astype(int)
    return round(float(np.abs(np.bincount(bins, is_correct - confidences)).sum() / len(is_correct)), 3)


def compute_equal_error_rate(scores: Array, is_target: Array) -> float:
    """Returns a percentage; 50 is chance."""
    false_accept_rates, miss_rates, _ = det_curve(is_target, scores)
    index = np.abs(false_accept_rates - miss_rates).argmin()
    return round(50 * float(false_accept_rates[index] + miss_rates[index]), 2)


def compute_edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """Returns the Levenshtein distance, in characters for strings and in words for lists of words."""
    row = list(range(len(hypothesis) + 1))
    for row_index, reference_token in enumerate(reference, 1):
        previous_row, row = row, [row_index]
        for index, hypothesis_token in enumerate(hypothesis):
            row.append(
                min(
                    previous_row[index] + (reference_token != hypothesis_token),
                    previous_row[index + 1] + 1,
                    row[-1] + 1,
                )
            )
    return row[-1]
