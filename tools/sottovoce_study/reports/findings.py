"""What the data says of each participant. `trends`, the pages and the Python API all read it from here."""

from collections.abc import Iterable
from datetime import date
from typing import Literal

import numpy as np
import pyarrow as pa

from sottovoce import clock
from sottovoce_study.reports import codebook
from sottovoce_study.reports.daily_series import DailySeries
from sottovoce_study.reports.daily_table import DailyTable, split_by_participant
from sottovoce_study.reports.trends import MAX_DATA_AGE, MIN_TREND_DAYS, Change, Trend

Status = Literal["changed", "unchanged", "too_early", "data_stopped"]


class ParticipantFindings:
    """One participant's trends, as known on the day `as_of`.

    `days` holds their rows of `DailyTable.query_days`, from the first day of the baseline. `changes` leaves out those
    that were over before `first`, and has the newest first.
    """

    def __init__(self, days: pa.Table, labels: list[str], first: date, as_of: date) -> None:
        self.series = DailySeries(days)
        self._as_of = as_of
        self.participant = self.series.participant
        measures = codebook.list_trend_measures(labels)
        self.trends = {measure.name: Trend(self.series, measure, as_of) for measure in measures}
        changes = (change for trend in self.trends.values() for change in trend.changes)
        in_period = (change for change in changes if (change.until or change.last_day) >= first)
        self.changes = sorted(in_period, key=lambda change: change.since, reverse=True)
        self.breaks = sorted({(item.day, item.cause) for item in self.series.breaks if item.day >= first})
        self.cautions = self.series.list_cautions()
        self.usable_day_count = max(len(trend.days) for trend in self.trends.values())
        last_days: list[date] = [trend.days[-1].item() for trend in self.trends.values() if len(trend.days)]
        self.last_day = max(last_days, default=None)  # with enough data for any measure

    @property
    def is_too_early(self) -> bool:
        return self.usable_day_count < MIN_TREND_DAYS

    @property
    def has_too_little_speech(self) -> bool:
        """Whether mood and voice cannot be judged. Amounts can be, since a silent day counts for them."""
        return int(np.sum(self.series.has_enough_speech)) < MIN_TREND_DAYS

    @property
    def unresolved_changes(self) -> list[Change]:
        """Those that were not seen to end."""
        return [change for change in self.changes if change.status != "ended"]

    @property
    def status(self) -> Status:
        if self.last_day and self._as_of - self.last_day > MAX_DATA_AGE:
            return "data_stopped"
        if self.is_too_early:
            return "too_early"
        return "changed" if any(change.status == "ongoing" for change in self.changes) else "unchanged"


def compute_findings(
    table: DailyTable, first: date | None, last: date | None, baseline_from: date | None
) -> list[ParticipantFindings]:
    """Returns the findings of those who took part from `first` to `last`, as known on `last` or else today.

    `first` only selects what is listed. Baselines are the first weeks of all data, or of that since `baseline_from`.
    """
    start, end = table.summaries.resolve_period(first, last)
    as_of = min(last or date.max, clock.get_local_date())
    return [
        ParticipantFindings(days, table.summaries.labels, start, as_of)
        for days in split_by_participant(table.query_days(baseline_from or date.min, end)).values()
        if days["day"][-1].as_py() >= start
    ]


def list_changes(participants: Iterable[ParticipantFindings]) -> list[Change]:
    """Returns the changes of all `participants`, the newest first."""
    changes = (change for findings in participants for change in findings.changes)
    return sorted(changes, key=lambda change: change.since, reverse=True)
