"""Lasting changes of one measure against a participant's own baseline: steps and slopes.

Nothing is compared across a break, such as a new model: the level after it is assumed to continue the level before.
"""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Literal

import numpy as np

from sottovoce_study.reports import change_points, slopes
from sottovoce_study.reports.change_points import MIN_SEGMENT_DAYS, LevelSegment, Values, compute_critical_value
from sottovoce_study.reports.codebook import Kind, Measure
from sottovoce_study.reports.daily_series import DailySeries

MIN_TREND_DAYS = change_points.BASELINE_DAYS + MIN_SEGMENT_DAYS
MAX_DATA_AGE = timedelta(14)  # with no usable day for longer, a change is not known to go on
# The significance level of one comparison. It is so small because the day of the step is searched for, in many
# measures, and again each day. Most of the false-alarm budget goes to the two changes that a study looks for most.
STEP_SIGNIFICANCE = 1e-9
PRIMARY_SIGNIFICANCE = {("share_sadness", 1): 1e-4, ("conversation_s", -1): 2e-3}  # by measure and sign
_MIN_HALF_RATIO = 0.4  # of a step, in each half of its segment
MIN_SLOPE_RATIO = 0.6  # of `Measure.min_change`: a slope rests on months of days, and a room does not drift
# Over steps, by whether the rows have a direction. Without one, a moved chair is a small step that no break marks.
_MIN_SLOPE_ADVANTAGE = {True: 0, False: 8}
_MIN_AMOUNT_S = 60  # the floor of the baseline of which an amount's `min_change` is a fraction
_DAYS_PER_YEAR = 365.25


@dataclass(frozen=True)
class Change:
    """One line of `trends`; the fields are its JSON keys. Sizes are in the measure's unit, for an amount per day."""

    participant: str
    kind: Kind
    measure: str
    shape: Literal["step", "slope"]
    since: date
    until: date | None  # None unless it was seen to end
    status: Literal["ongoing", "ended", "data_stopped"]
    last_day: date  # the measure's last day with enough data
    baseline: float
    change: float  # for a slope, from `since` to `last_day`
    low: float  # the 95 % interval of `change`
    high: float
    per_year: float | None  # `change` for each year of a slope
    days: int  # with enough data, since it began


@dataclass(frozen=True)
class _Shift:
    """A difference from the baseline: on the test scale, with its variance there, and in the measure's unit."""

    effect: float = 0
    variance: float = 0
    size: float = 0


class _TestScale:
    """Shares and amounts vary in proportion to their level, so they are tested as logarithms."""

    def __init__(self, measure: Measure, values: Values) -> None:
        self._is_linear = measure.scale == "level"
        self._offset = 0.02 if measure.scale == "share" else 0.15 * values.mean() + 1

    def transform(self, values: Values) -> Values:
        return values if self._is_linear else np.log(values + self._offset)

    def shift(self, values: Values | float, effects: Values) -> Values:
        """Returns `values`, in the measure's unit, moved by `effects` on the test scale."""
        return np.asarray(
            values + effects if self._is_linear else (values + self._offset) * np.exp(effects) - self._offset
        )


class Trend:
    """The changes in one measure of one participant, as known on the day `as_of`.

    `days` and `values` are the days with enough data. For each of them, `baselines` has the level to expect had
    nothing changed, and `slope_line` the fitted slope. Both are NaN where there is none.
    """

    def __init__(self, series: DailySeries, measure: Measure, as_of: date) -> None:
        self.measure, self._series, self._as_of = measure, series, as_of
        self.days, self.values = series.get_usable_days(measure)
        self.breaks = [item for item in series.breaks if item.affects(measure)]
        self.changes = list[Change]()
        self.baselines, self.slope_line = np.full((2, len(self.days)), np.nan)
        if len(self.days) >= MIN_SEGMENT_DAYS:
            self._find_changes()

    def _find_changes(self) -> None:
        """Steps are sought in what a slope leaves unexplained."""
        break_indices = np.searchsorted(self.days, np.array([item.day for item in self.breaks], "datetime64[D]"))
        boundaries = sorted({0, *break_indices.tolist(), len(self.days)})
        scale = _TestScale(self.measure, self.values)
        day_numbers = self.days.astype(np.int64)
        transformed = change_points.remove_weekday_effects(scale.transform(self.values), day_numbers % 7)
        slope = slopes.find_slope(
            day_numbers, transformed, boundaries, _MIN_SLOPE_ADVANTAGE[self._series.has_direction]
        )
        if slope:
            self._track_steps(transformed - slope.offsets, scale.shift(self.values, -slope.offsets), boundaries)
            if self._add_slope(slope, scale):
                return
        self._track_steps(transformed, self.values, boundaries)

    def _add_slope(self, slope: slopes.Slope, scale: _TestScale) -> bool:
        """Lists `slope` if it is large enough, and returns whether it was."""
        baseline = float(self.baselines[-1])
        span_days = float(slope.elapsed_days[-1])
        effects = (slope.per_day + np.array([0, -1, 1]) * slope.margin) * span_days
        size, low, high = (scale.shift(baseline, effects) - baseline).tolist()
        min_size = self._scale_min_change(MIN_SLOPE_RATIO * self.measure.min_change, baseline)
        # Where a room can move the measure by any amount, no slope is listed either.
        if abs(size) < min_size or np.isinf(self._series.get_min_change(self.measure, self.days[1:], is_rise=False)):
            return False
        onset = slope.onset_index
        self.slope_line[onset:] = scale.shift(self.baselines, slope.offsets)[onset:]
        change = self._create_change(self._get_day(onset), len(self.days) - onset, baseline, size, low, high)
        self.changes.insert(0, replace(change, shape="slope", per_year=round(size * _DAYS_PER_YEAR / span_days, 4)))
        return True

    def _track_steps(self, transformed: Values, values: Values, boundaries: list[int]) -> None:
        """Sets `changes` and `baselines` from the segments of `transformed`, with sizes from `values`."""
        self.changes = []
        current = _Shift()
        for first, *later in change_points.fit_segments(transformed, boundaries):
            baseline = float(values[first.indices].mean()) - current.size
            self.baselines[first.indices.start :] = baseline
            if current.size:
                self._extend_step(first)
            inherited = current
            for segment in later:
                shift = _Shift(
                    inherited.effect + segment.level - first.level,
                    inherited.variance + segment.variance + first.variance,
                    float(values[segment.indices].mean()) - baseline,
                )
                is_step = self._is_step(segment, shift, baseline, current)
                if current.size and not (is_step and shift.size * current.size > 0):
                    until = self._get_day(segment.indices.start - 1)
                    self.changes[-1] = replace(self.changes[-1], until=until, status="ended")
                current = shift if is_step else _Shift()
                if is_step:
                    self._add_step(segment, shift, baseline)

    def _is_step(self, segment: LevelSegment, shift: _Shift, baseline: float, previous: _Shift) -> bool:
        """A step that has begun continues at half the thresholds. Without that hysteresis it would come and go."""
        significance = PRIMARY_SIGNIFICANCE.get((self.measure.name, int(np.sign(shift.size))), STEP_SIGNIFICANCE)
        min_effect = compute_critical_value(significance, len(self.days)) * shift.variance**0.5
        min_change = self._series.get_min_change(self.measure, self.days[segment.indices], is_rise=shift.size > 0)
        min_size = self._scale_min_change(min_change, baseline)
        if previous.size * shift.size > 0:
            min_effect, min_size = min_effect / 2, min_size / 2
        if abs(shift.effect) <= min_effect or abs(shift.size) < min_size:
            return False
        half_ratios = 1 + np.subtract(segment.half_medians, segment.level) / shift.effect
        return shift.size * shift.effect > 0 and bool(np.all(half_ratios >= _MIN_HALF_RATIO))

    def _scale_min_change(self, min_change: float, baseline: float) -> float:
        return min_change * (max(baseline, _MIN_AMOUNT_S) if self.measure.scale == "amount" else 1)

    def _add_step(self, segment: LevelSegment, shift: _Shift, baseline: float) -> None:
        """A step that continues in the same direction keeps its first day, and takes its latest size."""
        since = self._get_day(segment.indices.start)
        day_count = 0
        if self.changes and not self.changes[-1].until:
            continued = self.changes.pop()
            since, day_count = continued.since, continued.days
        margin = abs(shift.size / shift.effect) * compute_critical_value(0.05, len(self.days)) * shift.variance**0.5
        size = shift.size
        self.changes.append(self._create_change(since, day_count, baseline, size, size - margin, size + margin))
        self._extend_step(segment)

    def _extend_step(self, segment: LevelSegment) -> None:
        self.changes[-1] = replace(self.changes[-1], days=self.changes[-1].days + len(self.days[segment.indices]))

    def _create_change(
        self, since: date, day_count: int, baseline: float, size: float, low: float, high: float
    ) -> Change:
        last_day = self._get_day(-1)
        return Change(
            participant=self._series.participant,
            kind=self.measure.kind,
            measure=self.measure.name,
            shape="step",
            since=since,
            until=None,
            status="data_stopped" if self._as_of - last_day > MAX_DATA_AGE else "ongoing",
            last_day=last_day,
            baseline=round(baseline, 4),
            change=round(size, 4),
            low=round(low, 4),
            high=round(high, 4),
            per_year=None,
            days=day_count,
        )

    def _get_day(self, index: int) -> date:
        day: date = self.days[index].item()
        return day
