"""A page's table with one row for each day."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sottovoce_study.reports import colours
from sottovoce_study.reports.codebook import SHARE_PREFIX


def _format_gradient(stops: list[tuple[str, float]]) -> str:
    """Returns CSS for adjacent bands. Each stop is a colour and the percentage at which it ends."""
    merged = [stop for stop, following in zip(stops, [*stops[1:], ("", 0)], strict=True) if stop[0] != following[0]]
    return "linear-gradient(90deg," + ",".join(f"{colour} 0 {end:.4g}%" for colour, end in merged) + ")"


@dataclass(frozen=True)
class DayRow:
    columns: dict[str, Any]  # of `DailyTable.query_days`
    hour_levels: list[int]  # indices into `colours.HOUR_COLOURS`
    labels: list[str]

    @property
    def hours_gradient(self) -> str:
        stops = [(colours.HOUR_COLOURS[level], 100 * (hour + 1) / 24) for hour, level in enumerate(self.hour_levels)]
        return _format_gradient(stops)

    @cached_property
    def emotion_percentages(self) -> dict[str, float]:
        return {label: 100 * share for label in self.labels if (share := self.columns[SHARE_PREFIX + label])}

    @property
    def emotions_gradient(self) -> str:
        ends = np.cumsum([*self.emotion_percentages.values()]).tolist()
        return _format_gradient(list(zip(map(colours.get_emotion_colour, self.emotion_percentages), ends, strict=True)))

    @property
    def emotions_text(self) -> str:
        return ", ".join(f"{label} {percentage:.0f} %" for label, percentage in self.emotion_percentages.items())


def build_day_rows(days: pa.Table, hours: pa.Table | None, labels: list[str], first: date, last: date) -> list[DayRow]:
    """`days` and `hours` hold one participant's rows of `DailyTable.query_days` and `DailyTable.query_hours`."""
    levels = colours.classify_hours(hours, np.datetime64(first), (last - first).days + 1)
    rows = (row for row in days.to_pylist() if first <= row["day"] <= last)
    return [DayRow(row, levels[(row["day"] - first).days].tolist(), labels) for row in rows]
