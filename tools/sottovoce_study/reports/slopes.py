"""Finds a gradual change in a daily series: a constant level, and from some onset a straight line.

The slope is a Huber regression on weekly means, with one intercept for each epoch and for each step, so that neither
a break nor a step counts towards it. Its standard error allows for the autocorrelation of the weekly residuals.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sottovoce_study.reports import change_points
from sottovoce_study.reports.change_points import PENALTY, Values, compute_critical_value

MIN_SLOPE_DAYS = 112  # from the onset to the last day
SIGNIFICANCE = 1e-5  # of one test. The onset is searched for, in many measures, and again each day.
_ONSET_INTERVAL_DAYS = 28
_MIN_DEGREES_OF_FREEDOM = 8
_HUBER_THRESHOLD, _HUBER_ITERATIONS = 1.5, 6  # the threshold is in standard deviations of a week
_MAX_CORRELATION = 0.8
_ONSET_PENALTY = PENALTY / 3  # for an onset after the first day
_MIN_GAIN = 15  # in daily variances. A line that explains less cannot be significant, so most series need no fit.
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Slope:
    onset_index: int
    elapsed_days: Values  # since the onset, for each value of the series; 0 before it
    per_day: float
    standard_error: float
    degrees_of_freedom: int

    @property
    def offsets(self) -> Values:
        """The fitted distance of each value from the level before the onset."""
        return self.per_day * self.elapsed_days

    @property
    def margin(self) -> float:
        """Half the width of the 95 % interval of `per_day`."""
        return compute_critical_value(0.05, self.degrees_of_freedom) * self.standard_error

    @property
    def is_significant(self) -> bool:
        return abs(self.per_day) > compute_critical_value(SIGNIFICANCE, self.degrees_of_freedom) * self.standard_error


def find_slope(day_numbers: Indices, values: Values, boundaries: list[int], min_advantage: float) -> Slope | None:
    """Returns the slope of `values`, or None unless it is significant and fits better than steps do.

    `day_numbers` gives the calendar day of each value, in ascending order. For `boundaries`, see `change_points`.
    `min_advantage` is by how many daily variances the slope's squared error must be lower than that of steps.
    """
    onsets = range(day_numbers[0], day_numbers[-1] - MIN_SLOPE_DAYS + 1, _ONSET_INTERVAL_DAYS)
    if not onsets:
        return None
    deviation = change_points.estimate_deviation(values)
    values = change_points.clip_outliers(values, boundaries, deviation)
    standardised = values / deviation
    gain, onset_index = _choose_onset(day_numbers, standardised, boundaries, np.searchsorted(day_numbers, onsets))
    if gain < _MIN_GAIN or not (slope := _fit_slope(day_numbers, values, boundaries, onset_index)):
        return None
    steps = _add_change_points(values - slope.offsets, boundaries, deviation)
    slope = _fit_slope(day_numbers, values, steps, onset_index)
    if not (slope and slope.is_significant):
        return None
    slope_cost = _compute_cost(standardised - slope.offsets / deviation, steps) + _ONSET_PENALTY * (onset_index > 0)
    one_step_cost = _compute_cost(standardised, steps) - _compute_best_step_gain(standardised, steps)
    many_steps_cost = _compute_cost(standardised, _add_change_points(values, boundaries, deviation))
    return slope if slope_cost + min_advantage < min(one_step_cost, many_steps_cost) else None


def _label_groups(boundaries: list[int]) -> Indices:
    return np.repeat(np.arange(len(boundaries) - 1), np.diff(boundaries))


def _centre(values: Values, groups: Indices, weights: Values | None = None) -> Values:
    """Subtracts from each value the weighted mean of its group."""
    weights = np.ones(len(values)) if weights is None else weights
    means = np.bincount(groups, weights * values) / np.maximum(np.bincount(groups, weights), 1e-12)
    return np.asarray(values - means[groups])


def _get_elapsed_days(day_numbers: Indices, onset_index: int) -> Values:
    return np.asarray(np.maximum(day_numbers - day_numbers[onset_index], 0), float)


def _choose_onset(
    day_numbers: Indices, standardised: Values, boundaries: list[int], candidates: Indices
) -> tuple[float, int]:
    """Returns the most that a least-squares line explains, less the penalty for a later onset, and that onset."""
    groups = _label_groups(boundaries)

    def compute_gain(index: int) -> float:
        elapsed = _centre(_get_elapsed_days(day_numbers, index), groups)
        explained = float(elapsed @ standardised) ** 2 / max(float(elapsed @ elapsed), 1e-12)
        return explained - _ONSET_PENALTY * (index > 0)

    early_enough = candidates[day_numbers[-1] - day_numbers[candidates] >= MIN_SLOPE_DAYS]
    return max((compute_gain(index), index) for index in early_enough.tolist())


def _fit_slope(day_numbers: Indices, values: Values, boundaries: list[int], onset_index: int) -> Slope | None:
    """Returns None if too few weeks lie after the onset."""
    elapsed_days = _get_elapsed_days(day_numbers, onset_index)
    daily_groups = _label_groups(boundaries)
    is_week_start = (np.diff(day_numbers // 7, prepend=-1) != 0) | (np.diff(daily_groups, prepend=-1) != 0)
    weeks = np.cumsum(is_week_start) - 1
    groups = daily_groups[is_week_start]
    counts = np.bincount(weeks).astype(float)
    times = np.bincount(weeks, elapsed_days) / counts
    means = np.bincount(weeks, values) / counts
    if np.count_nonzero(times) - len(boundaries) < _MIN_DEGREES_OF_FREEDOM:
        return None
    weights = counts
    for _ in range(_HUBER_ITERATIONS):
        centred_times = _centre(times, groups, weights)
        centred_means = _centre(means, groups, weights)
        per_day = float((weights * centred_times) @ centred_means / ((weights * centred_times) @ centred_times))
        residuals = (centred_means - per_day * centred_times) * np.sqrt(counts)
        limit = max(_HUBER_THRESHOLD * 1.4826 * float(np.median(np.abs(residuals))), 1e-9)
        weights = counts * limit / np.maximum(np.abs(residuals), limit)
    degrees_of_freedom = len(counts) - len(boundaries)
    clipped = residuals.clip(-limit, limit)
    sum_of_squares = max(float(clipped @ clipped), 1e-18)
    variance = sum_of_squares / degrees_of_freedom / np.mean(np.abs(residuals) <= limit) ** 2
    # Each fitted parameter biases the autocorrelation downwards.
    correlation = np.clip(
        clipped[1:] @ clipped[:-1] / sum_of_squares + len(boundaries) / len(counts), 0, _MAX_CORRELATION
    )
    standard_error = np.sqrt(variance * (1 + correlation) / (1 - correlation) / (counts @ centred_times**2))
    return Slope(onset_index, elapsed_days, per_day, float(standard_error), degrees_of_freedom)


def _add_change_points(values: Values, boundaries: list[int], deviation: float) -> list[int]:
    """Returns `boundaries` with the change points of each epoch inserted."""
    return [0] + [
        start + offset
        for start, stop in pairwise(boundaries)
        for offset in change_points.find_change_points(values[start:stop], deviation)[1:]
    ]


def _compute_best_step_gain(standardised: Values, boundaries: list[int]) -> float:
    """Returns the most by which one more boundary can lower the sum of squared residuals."""
    gains = [0.0]
    for start, stop in pairwise(boundaries):
        sums = np.cumsum(standardised[start:stop] - standardised[start:stop].mean())[:-1]
        counts = np.arange(1, stop - start)
        gains += (sums**2 * (stop - start) / (counts * counts[::-1])).tolist()
    return max(gains)


def _compute_cost(standardised: Values, boundaries: list[int]) -> float:
    """Returns PELT's objective for constant levels between `boundaries`."""
    residuals = _centre(standardised, _label_groups(boundaries))
    return float(residuals @ residuals) + PENALTY * len(boundaries)
