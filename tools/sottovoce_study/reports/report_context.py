"""What all pages of one report share."""

from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sottovoce import clock
from sottovoce.errors import InvalidInputError
from sottovoce_study.questionnaires.reader import ScoreSeries
from sottovoce_study.reports import codebook, colours, rendering, table_export
from sottovoce_study.reports.daily_table import DailyTable
from sottovoce_study.reports.output_paths import OutputPaths
from sottovoce_study.reports.summary_database import SummaryDatabase

MAX_REPORT_DAYS = 3660


class ReportContext:
    """`first`, `last` and `baseline_from` are as the user gave them. The attributes `first` and `last` are resolved."""

    def __init__(
        self,
        summaries: SummaryDatabase,
        paths: OutputPaths,
        scores: list[ScoreSeries],
        first: date | None = None,
        last: date | None = None,
        baseline_from: date | None = None,
    ) -> None:
        self.summaries = summaries
        self.paths = paths
        self.scores = scores
        self.baseline_from = baseline_from
        self.labels, self.model, self.is_synthetic = summaries.labels, summaries.model, summaries.is_synthetic
        self.requested_period = first, last
        self.first, self.last = summaries.resolve_period(first, last)
        if (self.last - self.first).days >= MAX_REPORT_DAYS:
            raise InvalidInputError(f"a report covers at most {MAX_REPORT_DAYS} days: got {self.first} to {self.last}")
        self.table = DailyTable(summaries)
        self.time = clock.get_time()
        self.written = f"{clock.to_local_datetime(self.time):%Y-%m-%d %H:%M %Z}"

    def overlaps_request(self, first: date, last: date) -> bool:
        """Whether some day from `first` to `last` is within the limits that the user gave."""
        requested_first, requested_last = self.requested_period
        return last >= (requested_first or date.min) and first <= (requested_last or date.max)

    def write_answers(self) -> None:
        """Writes the table of questionnaire answers, if there are any."""
        if self.scores:
            answers = table_export.build_answer_table(
                self.table.query_days(), self.labels, self.scores, *self.requested_period
            )
            table_export.write_table_files(*answers, self.paths.answers)

    def write_page(self, path: Path, template: str, **values: Any) -> None:
        links = {
            name: quote(getattr(self.paths, name).name) for name in ("page", "methods", "csv", "parquet", "codebook")
        }
        text = rendering.render_template(
            "sottovoce_study",
            f"report/{template}",
            report=self,
            links=links,
            caveat=codebook.CAVEAT,
            min_days_per_week=codebook.MIN_DAYS_PER_WEEK,
            min_segments_per_day=codebook.MIN_SEGMENTS_PER_DAY,
            hour_colours=colours.HOUR_COLOURS,
            get_emotion_colour=colours.get_emotion_colour,
            **values,
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
