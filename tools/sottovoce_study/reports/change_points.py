"""Splits a daily series into segments of constant level, and estimates each level with its variance.

PELT (Killick, Fearnhead and Eckley, 2012) finds the change points. Days are not independent, so a level's variance
allows for the lag-1 autocorrelation. `boundaries` are the sorted indices between which no comparison is made. They
include 0 and the length of the series, and an epoch is the range between two of them.
"""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
import ruptures
from numpy.typing import NDArray
from scipy import ndimage, special

Values = NDArray[np.float64]
MIN_SEGMENT_DAYS = 10  # anything shorter is not a lasting change
BASELINE_DAYS = 14  # the minimum length of the first segment
# For each change point, in daily variances. Correlated days drift about twice as far as independent ones, and a lower
# penalty would end the baseline at such a run.
PENALTY = 18
OUTLIER_DEVIATIONS = 2.5  # from the running median
PRIOR_CORRELATION, PRIOR_DAYS = 0.3, 60  # a short series cannot estimate its own autocorrelation


@dataclass(frozen=True)
class LevelSegment:
    indices: slice
    level: float
    variance: float  # of `level`
    half_medians: tuple[float, float]  # of its first and second half


def estimate_deviation(values: Values) -> float:
    """Returns the daily standard deviation. Differences at lag 3 are nearly uncorrelated and insensitive to steps."""
    return max(float(np.mean(np.abs(values[3:] - values[:-3]))) * np.sqrt(np.pi) / 2, 1e-6)


def remove_weekday_effects(values: Values, weekdays: NDArray[np.int64]) -> Values:
    """Subtracts each weekday's effect, such as a Sunday visit's, shrunk by the part that chance explains."""
    residuals = values - ndimage.uniform_filter1d(values, 7, mode="mirror")
    counts = np.bincount(weekdays, minlength=7)
    effects = np.bincount(weekdays, residuals - residuals.mean(), 7) / np.maximum(counts, 1)
    between_variance = float(np.sum(counts * effects**2)) / 6
    within_variance = float(np.var(residuals - effects[weekdays]))
    if between_variance <= within_variance:
        return values
    return np.asarray(values - (1 - within_variance / between_variance) * effects[weekdays])


def clip_outliers(values: Values, boundaries: list[int], deviation: float) -> Values:
    """Limits each value to OUTLIER_DEVIATIONS around the 7-day running median of its epoch."""
    medians = [ndimage.median_filter(values[start:stop], 7, mode="mirror") for start, stop in pairwise(boundaries)]
    centres = np.concatenate(medians)
    limit = OUTLIER_DEVIATIONS * deviation
    return np.asarray(values.clip(centres - limit, centres + limit))


def find_change_points(values: Values, deviation: float | None = None, min_days: int = MIN_SEGMENT_DAYS) -> list[int]:
    """Returns the start of each segment, and the end of the last. `values` has the shape (days,) or (days, columns)."""
    if len(values) < 2 * min_days:
        return [0, len(values)]
    standardised = (values - values.mean(axis=0)) / (deviation or estimate_deviation(values))
    return [0, *map(int, ruptures.KernelCPD("linear", min_days).fit(standardised).predict(pen=PENALTY))]


def _postpone_past_baseline(change_points: list[int], end: int, baseline_end: int) -> list[int]:
    """Moves the change points before `baseline_end` to that index, if a whole segment still fits after it."""
    later = [index for index in change_points if index >= baseline_end]
    has_room = [*later, end][0] - baseline_end >= MIN_SEGMENT_DAYS
    return [baseline_end, *later] if len(later) < len(change_points) and has_room else later


def fit_segments(values: Values, boundaries: list[int]) -> list[list[LevelSegment]]:
    """Returns the segments of each epoch."""
    deviation = estimate_deviation(values)
    values = clip_outliers(values, boundaries, deviation)
    epochs = []
    for start, stop in pairwise(boundaries):
        _, *inner, end = find_change_points(values[start:stop], deviation)
        offsets = [0, *_postpone_past_baseline(inner, end, BASELINE_DAYS - start), end]
        epochs.append([slice(start + first, start + last) for first, last in pairwise(offsets)])
    segment_count = sum(map(len, epochs))
    residuals = np.concatenate([values[indices] - values[indices].mean() for epoch in epochs for indices in epoch])
    pooled_variance = max(float(residuals @ residuals) / max(1, len(values) - segment_count), 1e-12)
    observed = float(residuals[1:] @ residuals[:-1]) / (pooled_variance * len(values))
    observed += 2 * segment_count / len(values)  # each fitted level biases it downwards
    blended = (len(values) * observed + PRIOR_DAYS * PRIOR_CORRELATION) / (len(values) + PRIOR_DAYS)
    correlation = min(max(blended, 0), 0.9)

    def fit_segment(indices: slice) -> LevelSegment:
        sample, count = values[indices], indices.stop - indices.start
        daily_variance = (count * sample.var() + 2 * PRIOR_DAYS * pooled_variance) / (count + 2 * PRIOR_DAYS)
        long_run_variance = daily_variance * (1 + correlation) / (1 - correlation)
        half_medians = median(sample[: count // 2 or 1].tolist()), median(sample[count // 2 :].tolist())
        return LevelSegment(indices, float(sample.mean()), float(long_run_variance / count), half_medians)

    return [list(map(fit_segment, epoch)) for epoch in epochs]


def compute_critical_value(significance: float, degrees_of_freedom: int) -> float:
    """Returns the two-sided critical value of Student's t, in standard errors."""
    return float(-special.stdtrit(degrees_of_freedom, significance / 2))
