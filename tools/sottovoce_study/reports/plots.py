"""The geometry of a participant's plots, which the template `report/plot.html` draws as inline SVG.

x is a percentage of the plot's width and y is in pixels from its top. So a plot fills any screen while its text keeps
its size, which an image from a plotting library cannot do.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sottovoce_study.participants.diary import Event
from sottovoce_study.reports import colours
from sottovoce_study.reports.change_points import Values
from sottovoce_study.reports.codebook import SHARE_PREFIX, Measure
from sottovoce_study.reports.daily_series import DailySeries
from sottovoce_study.reports.trends import Trend
from sottovoce_study.reports.weekly_means import Period, WeeklyMeans
from sottovoce_study.reports.wording import get_display_unit

HEIGHT_PX = 120
_MAX_DATE_TICKS = 5  # so many labels fit on a phone
_MAX_WEEKS_WITH_DAYS = 8  # a plot of more weeks has no room for single days
_MAX_VALUE_LABELS = 12


@dataclass(frozen=True)
class Band:
    x: float
    width: float
    style: str  # a CSS class
    label: str = ""


@dataclass
class Plot:
    low: float  # the range of the y axis
    high: float
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    events: list[Band]
    shading: list[Band] = field(default_factory=list)
    areas: list[tuple[str, str]] = field(default_factory=list)  # a colour and SVG path data
    lines: dict[str, str] = field(default_factory=dict)  # SVG path data by CSS class
    labels: list[tuple[float, float, str]] = field(default_factory=list)
    height: int = HEIGHT_PX

    def get_y(self, values: ArrayLike) -> Values:
        return np.asarray(np.round(HEIGHT_PX * (self.high - np.asarray(values, float)) / (self.high - self.low), 1))


def _format_polyline(x: Iterable[float], y: Iterable[float]) -> str:
    """Returns path data through the points, with a gap at each y that is NaN."""
    runs = groupby(zip(x, y, strict=True), lambda point: math.isnan(point[1]))
    return "".join("M" + " ".join(f"{a:g} {b:g}" for a, b in points) for is_gap, points in runs if not is_gap)


def _format_dots(x: Iterable[float], y: Iterable[float]) -> str:
    """Returns zero-length lines, which round caps draw as dots at any aspect ratio."""
    return "".join(f"M{a:g} {b:g}h0" for a, b in zip(x, y, strict=True) if not math.isnan(b))


def _choose_date_ticks(period: Period) -> dict[date, str]:
    """Returns days, Mondays or the firsts of months, whichever are few enough."""
    days = [period.first + timedelta(offset) for offset in range(period.day_count)]
    if len(days) > 100:
        months = next((count for count in (1, 2, 3, 6, 12) if len(days) / 30 / count <= _MAX_DATE_TICKS), 24)
        firsts = (day for day in days if day.day == 1 and (12 * day.year + day.month - 1) % months == 0)
        return {day: day.strftime("%Y" if day.month == 1 else "%b") for day in firsts}
    days = [day for day in days if day.weekday() == 0] if len(days) > 20 else days
    return {day: f"{day.day} {day:%b}" for day in days[:: math.ceil(len(days) / (_MAX_DATE_TICKS - 1))]}


def _choose_value_ticks(low: float, high: float) -> dict[float, str]:
    """Returns two to five round values from `low` to `high`."""
    magnitude = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude > (high - low) / 5)
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {value: f"{round(value, 6):zg}" for value in values}


def _choose_range(measure: Measure, low: float, high: float) -> tuple[float, float]:
    """Returns a range so wide that a change too small to be listed looks small."""
    min_change = measure.min_change * (high + 1 if measure.scale == "amount" else get_display_unit(measure)[0])
    padding = max(0.15 * (high - low), (3 * min_change - high + low) / 2)
    return low - padding if measure.scale == "level" else 0, high + padding


class Plotter:
    """Lays out plots over one `period`. Each marks the diary's `events` by their number in that list."""

    def __init__(self, period: Period, events: list[Event]) -> None:
        self._period = period
        self._x_ticks = [(float(self._get_x(day)), text) for day, text in _choose_date_ticks(period).items()]
        self._events = [
            self._create_band(event.first, event.last, "absent" if event.is_absence else "event", str(number))
            for number, event in enumerate(events, 1)
            if event.last >= period.first and event.first <= period.last
        ]

    def _get_x(self, days: ArrayLike | date, offset_days: float = 0.5) -> Values:
        """Returns the position of the middle of each day, or of `offset_days` after its start."""
        elapsed = (np.asarray(days, "datetime64[D]") - np.datetime64(self._period.first)).astype(float)
        return np.asarray(np.round(np.clip(100 * (elapsed + offset_days) / self._period.day_count, 0, 100), 2))

    def _create_band(self, first: date, last: date, style: str, label: str = "") -> Band:
        start = float(self._get_x(first, 0))
        end = float(self._get_x(last, 1))
        return Band(start, round(end - start, 2), style, label)

    def _create_plot(self, low: float, high: float, y_ticks: Mapping[float, str]) -> Plot:
        plot = Plot(low, high, self._x_ticks, [], self._events)
        plot.y_ticks = [(float(plot.get_y(value)), text) for value, text in y_ticks.items()]
        return plot

    def plot_measure(self, trend: Trend, weekly: WeeklyMeans) -> Plot:
        """Returns weekly means with their intervals, the baseline, a slope, shaded changes and breaks."""
        factor = get_display_unit(trend.measure)[0]
        is_inside = self._period.contains(trend.days)
        means, margins = weekly.means * factor, weekly.margins * factor
        days = trend.days[is_inside]
        day_x = self._get_x(trend.days[is_inside])
        shows_days = np.sum(~np.isnan(means)) <= _MAX_WEEKS_WITH_DAYS
        day_values = np.where(shows_days, trend.values[is_inside] * factor, np.nan)
        median_margin = np.nanmedian([*margins, 0])  # one week's wide interval does not stretch the axis
        extent = np.concatenate([means - median_margin, means + median_margin, weekly.baselines * factor, day_values])
        low, high = _choose_range(trend.measure, np.nanmin(extent), np.nanmax(extent))
        plot = self._create_plot(low, high, _choose_value_ticks(low, high))
        plot.shading = [
            self._create_band(change.since, change.until or change.last_day, "changed") for change in trend.changes
        ]
        break_days = np.array(sorted({item.day for item in trend.breaks}), "datetime64[D]")
        break_x = self._get_x(break_days[self._period.contains(break_days)], 0)
        epoch_starts = np.searchsorted(days, break_days)

        def format_fit(values: Values) -> str:
            y = plot.get_y(values[is_inside] * factor)
            return _format_polyline(np.insert(day_x, epoch_starts, 0), np.insert(y, epoch_starts, np.nan))

        week_x = self._get_x(self._period.mondays, 3.5)
        week_y = plot.get_y(means)
        interval_y = plot.get_y(np.column_stack([means - margins, means + margins, means * np.nan]).ravel())
        plot.lines = {
            "break": "".join(f"M{x:g} 0v{HEIGHT_PX}" for x in break_x),
            "interval": _format_polyline(week_x.repeat(3), interval_y),
            "day": _format_dots(day_x, plot.get_y(day_values)),
            "baseline": format_fit(trend.baselines),
            "mean": _format_polyline(week_x, week_y),
            "week": _format_dots(week_x, week_y),
            "slope": format_fit(trend.slope_line),
        }
        return plot

    def plot_scores(
        self, answers: Mapping[date, float], recall_days: int, scale_range: tuple[float, float] | None
    ) -> Plot:
        """Returns each answer as a labelled dot on its date, with a bar over its recall period.

        The axis is `scale_range`. If that is unknown, it runs from 0 to above the highest answer.
        """
        days = np.array(list(answers), "datetime64[D]")
        values = np.array(list(answers.values()))
        low, high = scale_range or (min(0, values.min()), max(1.2 * values.max(), 1))
        ticks = {low: f"{low:g}", high: f"{high:g}"} if scale_range else _choose_value_ticks(low, high)
        plot = self._create_plot(low, high, ticks)
        x = self._get_x(days)
        y = plot.get_y(values)
        recall_x = np.column_stack([self._get_x(days, 1 - recall_days), x, x]).ravel()
        plot.lines["recall"] = _format_polyline(recall_x, np.column_stack([y, y, y * np.nan]).ravel())
        plot.labels = [
            (a, b, f"{value:g}" * (len(values) <= _MAX_VALUE_LABELS)) for a, b, value in zip(x, y, values, strict=True)
        ]
        return plot

    def plot_emotion_mix(self, series: DailySeries, labels: list[str]) -> Plot:
        """Returns each label's share of each week's speech, stacked. Only days with enough speech count."""
        days, mondays = series.days[series.has_enough_speech], self._period.mondays
        shares = np.nan_to_num([series.get_column(SHARE_PREFIX + label) for label in labels])
        speech_s = (shares * series.get_column("speech_s"))[:, series.has_enough_speech]
        totals_s = np.cumsum([self._period.sum_by_week(days, row) for row in speech_s], axis=0)
        has_mean = ~np.isnan(self._period.count_by_week(days))
        plot = self._create_plot(0, 100, {0: "0", 50: "50", 100: "100"})
        tops = plot.get_y(100 * has_mean * totals_s / np.maximum(totals_s[-1], 1e-9))
        for label, top in reversed(list(zip(labels, tops, strict=True))):
            steps = "".join(f"V{y:g}H{x:g}" for x, y in zip(self._get_x(mondays, 7), top, strict=True))
            plot.areas.append((colours.get_emotion_colour(label), f"M0 {HEIGHT_PX}{steps}V{HEIGHT_PX}z"))
        return plot

    def plot_daily_rhythm(self, hours: pa.Table) -> Plot:
        """Returns the speech in each hour of each day. An hour in which the box mostly did not listen is blank."""
        levels = colours.classify_hours(hours, np.datetime64(self._period.first), self._period.day_count)
        plot = self._create_plot(24, 0, {hour: f"{hour:02}:00" for hour in range(0, 25, 6)})
        edges = np.round(np.linspace(0, 100, self._period.day_count + 1), 2)
        hour_px = HEIGHT_PX // 24
        for level, colour in enumerate(colours.HOUR_COLOURS[1:], 1):  # each covers a part of the one before
            rows, columns = np.nonzero(np.diff(level <= levels.T, prepend=False, append=False))
            runs = zip(rows[::2] * hour_px, edges[columns[::2]], edges[columns[1::2]], strict=True)
            plot.areas.append(
                (colour, "".join(f"M{start:g} {y}H{end:g}v{hour_px}H{start:g}z" for y, start, end in runs))
            )
        return plot
