"""What a page shows of one participant: their findings in words, their diary, and their plots."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from typing import get_args

import numpy as np
import pyarrow as pa

from sottovoce_study.participants.diary import Event
from sottovoce_study.questionnaires.reader import ScoreSeries
from sottovoce_study.reports import wording
from sottovoce_study.reports.codebook import Kind
from sottovoce_study.reports.findings import ParticipantFindings
from sottovoce_study.reports.plots import Plot, Plotter
from sottovoce_study.reports.report_context import ReportContext
from sottovoce_study.reports.weekly_means import Period, WeeklyMeans

# For each kind on the first page: the first of these measures that the participant has, and its adverse sign.
_OVERVIEW_MEASURES = {
    "mood": {"share_sadness": 1, "valence": -1},
    "voice": {"speaking_rate_hz": -1},
    "company": {"conversation_s": -1},
}
_MAX_EVENT_GAP = timedelta(90)  # plots are not stretched to an event further from the data
_AMOUNT_OFFSET_S = 60  # keeps the logarithm of a small amount finite


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    explanation: str
    plot: Plot
    description: str  # for a screen reader
    has_changed: bool = False
    answers: dict[date, float] = field(default_factory=dict)  # of a questionnaire


class ParticipantProfile:
    """`hours` has the participant's rows of `DailyTable.query_hours`."""

    def __init__(
        self, findings: ParticipantFindings, hours: pa.Table | None, events: list[Event], context: ReportContext
    ) -> None:
        self.findings, self._context = findings, context
        self.status_text = wording.describe_status(findings)
        self.changes = [wording.describe_change(change, findings) for change in findings.changes]
        self._answers = [(scores, answers) for scores in context.scores if (answers := self._select_answers(scores))]
        # An intake questionnaire precedes the first speech, and an event can lie outside the data too.
        self.events = [event for event in events if context.overlaps_request(event.first, event.last)]
        days = [context.first, context.last, *(day for _, answers in self._answers for day in answers)]
        event_days = (min(max(context.first, event.first), event.last) for event in self.events)
        days += [day for day in event_days if context.first - _MAX_EVENT_GAP <= day <= context.last + _MAX_EVENT_GAP]
        self._period = Period(min(days), max(days))
        self._plotter = Plotter(self._period, self.events)
        self.daily_rhythm = self._plotter.plot_daily_rhythm(hours) if hours else None

    def _select_answers(self, scores: ScoreSeries) -> dict[date, float]:
        answers = scores.values.get(self.findings.participant, {})
        return {day: answers[day] for day in sorted(answers) if self._context.overlaps_request(day, day)}

    @property
    def emotion_mix(self) -> Plot:
        return self._plotter.plot_emotion_mix(self.findings.series, self._context.labels)

    @cached_property
    def measure_panels(self) -> dict[str, Panel]:
        """By measure. An emotion other than sadness gets its own plot only if it has changed."""
        panels = {}
        for name, trend in self.findings.trends.items():
            measure = trend.measure
            changes = [item for item in self.changes if item.change.measure == name]
            is_shown = changes or measure.scale != "share" or name == "share_sadness"
            if is_shown and self._period.contains(trend.days).any():
                plot = self._plotter.plot_measure(trend, WeeklyMeans(trend, self._period))
                description = "; ".join([f"{measure.title} by week", *(f"{c.period}: {c.movement}" for c in changes)])
                unit = wording.get_display_unit(measure)[1]
                panels[name] = Panel(measure.title, unit, measure.meaning, plot, description, bool(changes))
        return panels

    @property
    def panels(self) -> dict[str, list[Panel]]:
        """By section of the page."""
        sections = (
            {"questionnaires": [self._create_score_panel(*item) for item in self._answers]} if self._answers else {}
        )
        sections = {kind: list[Panel]() for kind in get_args(Kind)} | sections
        for name, panel in self.measure_panels.items():
            sections[self.findings.trends[name].measure.kind].append(panel)
        return sections

    def _create_score_panel(self, scores: ScoreSeries, answers: dict[date, float]) -> Panel:
        title, scale_range = scores.title, scores.range
        unit = "from {:g} to {:g}".format(*scale_range) if scale_range else "range not known"
        text = ", ".join(f"{value:g} on {day}" for day, value in answers.items())
        plot = self._plotter.plot_scores(answers, scores.recall_days, scale_range)
        return Panel(title, unit, "", plot, f"{scores.name}: {text}", answers=answers)

    def compute_weekly_levels(self) -> dict[str, list[int | None]]:
        """Returns, by kind, each week's distance from the baseline, from -2 to 2. Positive is adverse."""
        period = Period(self._context.first, self._context.last)
        levels = {}
        for kind, signs in _OVERVIEW_MEASURES.items():
            steps = np.full(len(period.mondays), np.nan)
            if name := next((name for name in signs if name in self.measure_panels), None):
                measure = (trend := self.findings.trends[name]).measure
                weekly = WeeklyMeans(trend, period)
                distances, margins = weekly.means - weekly.baselines, weekly.margins
                if measure.scale == "amount":  # twice as much lies as far off as half as much
                    means, baselines = weekly.means + _AMOUNT_OFFSET_S, weekly.baselines + _AMOUNT_OFFSET_S
                    distances = np.log(means / np.maximum(baselines, 1))
                    margins = margins / means
                step = max(measure.min_change, np.nanmedian([*margins, 0]))
                steps = np.trunc(signs[name] * distances / step).clip(-2, 2)
            levels[kind] = [None if np.isnan(step) else int(step) for step in steps]
        return levels
