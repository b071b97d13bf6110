"""Writes the table of days as CSV and Parquet, with its codebook."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa

from sottovoce_study.dataset import columnar
from sottovoce_study.questionnaires.joining import join_scores, summarise_answers
from sottovoce_study.questionnaires.reader import ScoreSeries
from sottovoce_study.reports import codebook, rendering
from sottovoce_study.reports.codebook import Column
from sottovoce_study.reports.output_paths import OutputPaths


def select_public_columns(
    days: pa.Table, labels: list[str], scores: list[ScoreSeries], first: date | None, last: date | None, *, weeks: bool
) -> tuple[pa.Table, list[Column]]:
    """Returns the codebook's columns of `days`, joined with `scores`, and the definition of each.

    `first` and `last` are the limits that the user gave, if any.
    """
    columns = codebook.list_columns(labels, weeks=weeks)
    public = days.select([column.name for column in columns])
    table, score_columns = join_scores(public, scores, first, last, weeks=weeks)
    return table, columns + score_columns


def build_answer_table(
    all_days: pa.Table, labels: list[str], scores: list[ScoreSeries], first: date | None, last: date | None
) -> tuple[pa.Table, list[Column]]:
    """Returns a row for each answer from `first` to `last`, with the means of its recall period, and the codebook."""
    measures = [column for column in codebook.list_columns(labels, weeks=False) if isinstance(column, codebook.Measure)]
    return summarise_answers(all_days, scores, measures, first, last)


def iterate_rows(table: pa.Table) -> Iterator[dict[str, object]]:
    for batch in table.to_batches(1000):
        yield from batch.to_pylist()


def write_csv_file(path: Path, rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        rendering.write_csv(file, rows)


def write_table_files(table: pa.Table, columns: list[Column], paths: OutputPaths) -> None:
    columnar.write_parquet(paths.parquet, table)
    write_csv_file(paths.csv, [table.column_names, *([*row.values()] for row in iterate_rows(table))])
    definitions = ((column.name, column.unit, column.meaning) for column in columns)
    write_csv_file(paths.codebook, [("column", "unit", "meaning"), *definitions])
