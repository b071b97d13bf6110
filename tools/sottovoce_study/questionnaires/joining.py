"""Joins scores to the table of days, and summarises each answer's recall period."""

from collections.abc import Iterable
from datetime import date, timedelta
from statistics import fmean
from typing import Any

import pyarrow as pa

from sottovoce_study.questionnaires.reader import ScoreSeries
from sottovoce_study.reports import codebook
from sottovoce_study.reports.codebook import Column

_THURSDAY = 3
_RowKey = tuple[str, date]  # participant, and the day or the week's Monday
_ANSWER_COLUMNS = (
    (Column("participant", "", "As in the table of days."), pa.string()),
    (Column("questionnaire", "", "The name of the score's column in the table of days."), pa.string()),
    (Column("date", "date", "When it was answered: the last day of the recall period."), pa.date32()),
    (Column("score", "score", "As in the sheet."), pa.float64()),
    (Column("recall_days", "days", "The length of the recall period."), pa.int64()),
    (Column("days_listened", "days", "The period's days on which the box listened."), pa.int64()),
    (Column("days_usable", "days", "The period's days without too_little_data."), pa.int64()),
)


def join_scores(
    days: pa.Table, all_series: list[ScoreSeries], first: date | None, last: date | None, *, weeks: bool
) -> tuple[pa.Table, list[Column]]:
    """Returns `days` with a score and a date column for each series, and the codebook's entries for those.

    An answer from `first` to `last` that covers none of the rows gets a row of its own, without measures.
    """
    answer_dates = {series.name: _map_rows_to_answers(series, weeks=weeks) for series in all_series}
    stored_keys = set(_list_keys(days))
    extra_keys = set[_RowKey]()
    for series in all_series:
        dates = answer_dates[series.name]
        shown = {(key[0], day) for key, day in dates.items() if key in stored_keys}
        last_keys = {(key[0], day): key for key, day in sorted(dates.items())}
        extra_keys |= {
            key for answer, key in last_keys.items() if answer not in shown and _is_within(answer[1], first, last)
        }
    if extra_keys:
        rows = [{"participant": participant, "day": day, "too_little_data": True} for participant, day in extra_keys]
        days = pa.concat_tables([days, pa.Table.from_pylist(rows, days.schema)])
        days = days.sort_by([("participant", "ascending"), ("day", "ascending")])
    keys = _list_keys(days)
    entries = []
    for series in all_series:
        name = _get_column_name(series, days.column_names)
        row_dates = [answer_dates[series.name].get(key) for key in keys]
        scores = [series.values[key[0]][day] if day else None for key, day in zip(keys, row_dates, strict=True)]
        days = days.append_column(name, pa.array(scores, pa.float64()))
        days = days.append_column(f"{name}_date", pa.array(row_dates, pa.date32()))
        unit = "{} to {}".format(*series.range) if series.range else "score"
        meaning = f"{series.title}, from the questionnaires. It stands on the {series.recall_days} days up to its date."
        entries += [Column(name, unit, meaning), Column(f"{name}_date", "date", f"When {name} was answered.")]
    return days, entries


def _list_keys(days: pa.Table) -> list[_RowKey]:
    return list(zip(days["participant"].to_pylist(), days["day"].to_pylist(), strict=True))


def _is_within(day: date, first: date | None, last: date | None) -> bool:
    return (first or date.min) <= day <= (last or date.max)


def _get_column_name(series: ScoreSeries, taken_names: list[str]) -> str:
    return f"questionnaire_{series.name}" if series.name in taken_names else series.name


def _map_rows_to_answers(series: ScoreSeries, *, weeks: bool) -> dict[_RowKey, date]:
    """Returns the date of the earliest answer that covers each day, or each week's Thursday.

    An answer that gets no Thursday in this way takes the week of its own date, if that is free.
    """
    answer_dates: dict[_RowKey, date] = {}
    for participant, scores in series.values.items():
        for answer_date in sorted(scores):
            period = series.list_recall_period(answer_date)
            row_days = [day - timedelta(_THURSDAY) for day in period if day.weekday() == _THURSDAY] if weeks else period
            free_days = [day for day in row_days if (participant, day) not in answer_dates]
            for day in free_days or [answer_date - timedelta(answer_date.weekday())]:
                answer_dates.setdefault((participant, day), answer_date)
    return answer_dates


def summarise_answers(
    days: pa.Table,
    all_series: list[ScoreSeries],
    measures: list[codebook.Measure],
    first: date | None,
    last: date | None,
) -> tuple[pa.Table, list[Column]]:
    """Returns a row for each answer from `first` to `last`, with the means of its recall period, and the codebook.

    `days` is the daily table, and must reach back to the start of the earliest recall period.
    """
    row_indices = {key: index for index, key in enumerate(_list_keys(days))}
    values = days.select(
        ["speech_s", "too_little_data", *{measure.name for measure in measures} - {"speech_s"}]
    ).to_pydict()
    rows = []
    for series in all_series:
        for participant, scores in series.values.items():
            for answer_date in (day for day in scores if _is_within(day, first, last)):
                period = [
                    row_indices[key]
                    for day in series.list_recall_period(answer_date)
                    if (key := (participant, day)) in row_indices
                ]
                listened = [index for index in period if values["speech_s"][index] is not None]
                usable = [index for index in listened if not values["too_little_data"][index]]
                means = [
                    _compute_mean(values[measure.name], listened if measure.scale == "amount" else usable)
                    for measure in measures
                ]
                answer = participant, series.name, answer_date, scores[answer_date], series.recall_days
                rows.append((*answer, len(listened), len(usable), *means))
    columns = [*_ANSWER_COLUMNS, *((_describe_mean(measure), pa.float64()) for measure in measures)]
    schema = pa.schema({column.name: data_type for column, data_type in columns})
    table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in sorted(rows)], schema)
    return table, [column for column, _ in columns]


def _compute_mean(values: list[Any], indices: Iterable[int]) -> float | None:
    present = [values[index] for index in indices if values[index] is not None]
    return round(fmean(present), 4) if present else None


def _describe_mean(measure: codebook.Measure) -> Column:
    days = "days listened" if measure.scale == "amount" else "usable days"
    return Column(measure.name, measure.unit, f"The mean of the recall period's {days}. {measure.meaning}")
