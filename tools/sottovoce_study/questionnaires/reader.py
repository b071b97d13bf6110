"""Reads each participant's dated scores from a sheet."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from sottovoce.commands.terminal import format_count
from sottovoce.errors import InvalidInputError
from sottovoce_study.questionnaires import columns, identity, scales
from sottovoce_study.questionnaires.layouts import Sheet, SheetColumn, load_sheet
from sottovoce_study.sheets.cell_parser import parse_dates, parse_number

MAX_RECALL_DAYS = 366
_MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class QuestionnaireOptions:
    """How to read a sheet. The fields correspond to the command line's options."""

    id_column: str | None = None
    date_columns: Sequence[str] = ()
    score_columns: Sequence[str] = ()  # beside the known scales; "HEADING=NAME" renames one
    recall_days: Mapping[str, int] = field(default_factory=dict)  # by the start of a score's name
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    missing_codes: Collection[str] = ()


@dataclass(frozen=True)
class ScoreSeries:
    """All answers to one questionnaire."""

    name: str  # of its column in the table of days
    title: str  # the scale's name, or else `name`
    range: tuple[int, int] | None  # the scale's minimum and maximum, if it is known
    recall_days: int  # the period ends with the date of the answer
    values: dict[str, dict[date, float]] = field(default_factory=dict)  # by participant and date

    def list_recall_period(self, answer_date: date) -> list[date]:
        return [answer_date - timedelta(offset) for offset in reversed(range(self.recall_days))]


@dataclass(frozen=True)
class Questionnaires:
    series: list[ScoreSeries]
    summary: list[str]  # lines for the user: what was joined, by which columns, and what was left out
    warnings: list[str]


def read_questionnaires(path: Path, participants: Collection[str], options: QuestionnaireOptions) -> Questionnaires:
    """Reads the scores of `participants`. Raises InvalidInputError if a value is invalid or the sheet is ambiguous."""
    sheet = load_sheet(path, options.id_column, options.missing_codes)
    recall_days = {scales.normalise_column_name(prefix): days for prefix, days in options.recall_days.items()}
    chosen = columns.choose_score_columns(sheet, options.score_columns, recall_days)
    score_columns = [column for group in chosen.values() for column in group]
    _check_recall_days(path, recall_days, score_columns)
    if not score_columns:
        raise InvalidInputError(f"{path}: no column is the total of a known scale; name one with --score-column")
    reader = _ScoreReader(sheet, participants, options, [column for column in score_columns if column.cells])
    all_series = {column.name: _create_series(column.name, recall_days) for column in score_columns}
    for column in reader.date_groups:
        reader.read_scores(column, all_series[column.name])
    if not (joined := [series for series in all_series.values() if series.values]):
        raise InvalidInputError(
            f"{path}: no score belongs to a participant, such as {', '.join(sorted(participants)[:3])}; "
            f"ids were read from {reader.id_column.heading!r}, and --id-column names another column"
        )
    unused = [column for column in sheet.columns if column not in chosen]
    warnings = (
        [f"{path}: no days are stored of {_format_names(sorted(reader.unknown_ids))}"] if reader.unknown_ids else []
    )
    return Questionnaires(joined, list(reader.summarise(joined, unused, recall_days)), warnings)


def _check_recall_days(path: Path, recall_days: Mapping[str, int], score_columns: list[SheetColumn]) -> None:
    for prefix, days in recall_days.items():
        if not 1 <= days <= MAX_RECALL_DAYS:
            raise InvalidInputError(f"--recall {prefix}={days}: expected 1 to {MAX_RECALL_DAYS} days")
        if not any(_has_prefix(column.name, prefix) for column in score_columns):
            raise InvalidInputError(f"{path}: no score's name starts with {prefix!r}, which --recall names")


def _has_prefix(name: str, prefix: str) -> bool:
    return name.replace("_", "").startswith(prefix.replace("_", ""))


def _find_recall_days(name: str, recall_days: Mapping[str, int]) -> int | None:
    """The longest matching prefix in `recall_days` applies, or else the scale's own period."""
    if prefixes := [prefix for prefix in recall_days if _has_prefix(name, prefix)]:
        return recall_days[max(prefixes, key=len)]
    return scale.recall_days if (scale := scales.find_mentioned_scale(name)) else None


def _create_series(name: str, recall_days: Mapping[str, int]) -> ScoreSeries:
    days = _find_recall_days(name, recall_days) or scales.DEFAULT_RECALL_DAYS
    if scale := scales.find_total_scale(name):
        return ScoreSeries(name, scale.title, (scale.minimum, scale.maximum), days)
    scale = scales.find_total_scale(re.sub(r"(?<=total)_.*", "", name))  # one wave's total, as in `phq9_total_week2`
    return ScoreSeries(name, name, (scale.minimum, scale.maximum) if scale else None, days)


def _format_names(names: Collection[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(map(repr, list(names)[:_MAX_LISTED_NAMES])) + more


class _ScoreReader:
    """Resolves the participant and the date of each score, and records which columns it used."""

    def __init__(
        self, sheet: Sheet, participants: Collection[str], options: QuestionnaireOptions, scores: list[SheetColumn]
    ) -> None:
        self._sheet = sheet
        self._matcher = identity.ParticipantMatcher(participants)
        if options.id_column:
            self.id_column = columns.find_named_columns(sheet, options.id_column, "--id-column")[0]
        else:
            self.id_column = identity.choose_id_column(sheet, self._matcher)
        self._ids = identity.read_ids(sheet, self.id_column)
        named_dates = [
            column
            for heading in options.date_columns
            for column in columns.find_named_columns(sheet, heading, "--date-column")
        ]
        self.date_groups = {score: columns.choose_date_columns(sheet, score, named_dates) for score in scores}
        self._date_columns = {
            column: None for groups in self.date_groups.values() for group in groups for column in group
        }
        locations = {
            text: f"{sheet.path}, line {line}"
            for column in self._date_columns
            for line, text in sheet.get_answered_cells(column).items()
        }
        self._dates = parse_dates(locations, options.date_order)
        self._used_date_headings = defaultdict[str, set[str]](set)
        self.unknown_ids: set[str] = set()
        self._skipped_count = 0

    def read_scores(self, column: SheetColumn, series: ScoreSeries) -> None:
        """Adds the scores in `column` to `series`."""
        answered_cells = self._sheet.get_answered_cells(column)
        cells = {line: text for line, text in answered_cells.items() if not self._is_unused_form(column, line)}
        self._skipped_count += len(column.cells) - len(cells)
        for line, text in cells.items():
            location = f"{self._sheet.path}, line {line}"
            if (score := parse_number(text)) is None:
                raise InvalidInputError(
                    f"{location}: {text!r} under {column.heading!r} is not a plain number; "
                    "if it stands for a missing value, give --missing-code"
                )
            if series.range and not series.range[0] <= score <= series.range[1]:
                raise InvalidInputError(
                    f"{location}: {text} under {column.heading!r} is outside the range of {series.title}, "
                    f"{series.range[0]} to {series.range[1]}; if it stands for a missing value, give --missing-code"
                )
            answer_date = self._get_date(column, line, location)
            if participant := self._get_participant(line, location):
                earlier_score = series.values.setdefault(participant, {}).setdefault(answer_date, score)
                if earlier_score != score:
                    raise InvalidInputError(
                        f"{location}: {participant} has another score under {column.heading!r} for {answer_date}"
                    )

    def _is_unused_form(self, score: SheetColumn, line: int) -> bool:
        """REDCap calculates a total on an empty form too. A filled one may be marked incomplete, but has a date."""
        is_dated = any(line in column.cells for group in self.date_groups[score] for column in group)
        return (score.form, line) in self._sheet.incomplete and not is_dated

    def _get_date(self, score: SheetColumn, line: int, location: str) -> date:
        for group in self.date_groups[score]:
            filled = [column for column in group if column.cells.get(line) in self._dates]
            headings = {self._dates[column.cells[line]]: column.heading for column in filled}
            if len(headings) > 1:
                readings = " or ".join(f"{day} ({heading!r})" for day, heading in headings.items())
                raise InvalidInputError(f"{location}: {score.heading!r} could be of {readings}; give --date-column")
            for day, heading in headings.items():
                self._used_date_headings[score.name].add(heading)
                return day
        heading = self.date_groups[score][0][0].heading
        raise InvalidInputError(
            f"{location}: {score.heading!r} has a score, but {heading!r} has no date; fill it in, or give --date-column"
        )

    def _get_participant(self, line: int, location: str) -> str | None:
        if line not in self._ids:
            raise InvalidInputError(f"{location}: the participant is not given under {self.id_column.heading!r}")
        matches = self._matcher.find_matches(self._ids[line])
        if len(matches) > 1:
            raise InvalidInputError(f"{location}: the participant {self._ids[line]!r} could be {' or '.join(matches)}")
        if not matches:
            self.unknown_ids.add(self._ids[line])
        return matches[0] if matches else None

    def summarise(
        self, joined: list[ScoreSeries], unused: list[SheetColumn], recall_days: Mapping[str, int]
    ) -> Iterator[str]:
        """Yields lines that describe `joined`, and what was left out."""
        yield f"{self._sheet.path} ({self._sheet.layout}): participants from {self.id_column.heading!r}"
        for series in joined:
            dates = [day for scores in series.values.values() for day in scores]
            scale = f" ({series.title}, {series.range[0]} to {series.range[1]})" if series.range else ""
            assumed = "" if _find_recall_days(series.name, recall_days) else " (assumed; see --recall)"
            yield (
                f"  joined {series.name}{scale}: {format_count(len(dates), 'score')} of "
                f"{format_count(len(series.values), 'participant')}, {min(dates)} to {max(dates)}, dated by "
                f"{_format_names(sorted(self._used_date_headings[series.name]))}, "
                f"each covering {format_count(series.recall_days, 'day')}{assumed}"
            )
        if self._skipped_count:
            yield f"  skipped {format_count(self._skipped_count, 'score')} of unfinished or test responses"
        not_scores = {self.id_column, self._sheet.record_column, *self._date_columns}
        candidates = (column for column in unused if not column.is_metadata and column not in not_scores)
        if left_out := [column.heading for column in candidates if columns.is_numeric(column)]:
            yield f"  left out {_format_names(left_out)}; --score-column adds one"
