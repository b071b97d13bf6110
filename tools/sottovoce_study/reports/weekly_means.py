"""A measure's weekly means, with the day as the sampling unit."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sottovoce_study.reports.change_points import Values
from sottovoce_study.reports.codebook import MIN_DAYS_PER_WEEK
from sottovoce_study.reports.daily_series import Dates
from sottovoce_study.reports.trends import Trend


@dataclass(frozen=True)
class Period:
    """The days from `first` to `last`, inclusive. Its weeks begin on Mondays."""

    first: date
    last: date

    @property
    def day_count(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def mondays(self) -> Dates:
        monday = self.first - timedelta(self.first.weekday())
        return np.arange(np.datetime64(monday), np.datetime64(self.last + timedelta(1)), np.timedelta64(7, "D"))

    def contains(self, days: Dates) -> NDArray[np.bool_]:
        return (days >= np.datetime64(self.first)) & (days <= np.datetime64(self.last))

    def sum_by_week(self, days: Dates, values: Values) -> Values:
        """Returns one sum for each of `mondays`, over the `days` inside the period."""
        is_inside = self.contains(days)
        mondays = self.mondays
        weeks = (days[is_inside] - mondays[0]).astype(int) // 7
        return np.asarray(np.bincount(weeks, values[is_inside], len(mondays)), float)

    def count_by_week(self, days: Dates) -> Values:
        """Returns the number of `days` in each week, or NaN if that is below MIN_DAYS_PER_WEEK."""
        counts = self.sum_by_week(days, np.ones(len(days)))
        return np.where(counts < MIN_DAYS_PER_WEEK, np.nan, counts)


class WeeklyMeans:
    """Each array has a value for every week of the period, which is NaN where too few days have enough data."""

    def __init__(self, trend: Trend, period: Period) -> None:
        counts = period.count_by_week(trend.days)
        self.means = period.sum_by_week(trend.days, trend.values) / counts
        mean_squares = period.sum_by_week(trend.days, trend.values**2) / counts
        variances = np.maximum(mean_squares - self.means**2, 0) / (counts - 1)
        self.margins = special.stdtrit(counts - 1, 0.975) * np.sqrt(variances)  # of the 95 % interval
        self.baselines = period.sum_by_week(trend.days, trend.baselines) / counts
