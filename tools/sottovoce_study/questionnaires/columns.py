"""Decides which columns of a sheet hold scores, and which hold the dates on which they were answered."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from sottovoce.errors import InvalidInputError
from sottovoce_study.questionnaires import scales
from sottovoce_study.questionnaires.layouts import Sheet, SheetColumn
from sottovoce_study.questionnaires.scales import normalise_column_name
from sottovoce_study.sheets.cell_parser import parse_number

_DATE_NAME = re.compile(r"(^|_)date(_|$)|(date|timestamp|datetime)$")
_OCCASION = (
    "(completed|completion|answered|assessment|administered|interview|questionnaire|survey|visit|today_s|todays)"
)
# Names that mean the day of answering. An enrolment date or a date of birth does not.
_ANSWER_DATE_NAME = re.compile(rf"date|day|datetime|completed(_on)?|{_OCCASION}_?date|date_(of_)?{_OCCASION}")
_VISIT_DATE_NAME = re.compile("visit|assessment")  # in REDCap, such a date holds for an event's other instruments


def find_named_columns(sheet: Sheet, heading: str, option: str) -> list[SheetColumn]:
    """Returns the columns called `heading`. Raises InvalidInputError, naming `option`, if there is none."""
    name = normalise_column_name(heading)
    columns = [column for column in sheet.columns if name in (column.name, normalise_column_name(column.heading))]
    if not columns:
        raise InvalidInputError(f"{sheet.path}: no column {heading!r}, which {option} names")
    return columns


def is_numeric(column: SheetColumn) -> bool:
    """Returns whether most cells of `column` are numbers."""
    counts = Counter(column.cells.values())
    return 2 * sum(count for text, count in counts.items() if parse_number(text) is not None) > len(column.cells)


def choose_score_columns(
    sheet: Sheet, score_options: Collection[str], name_prefixes: Collection[str]
) -> dict[SheetColumn, list[SheetColumn]]:
    """Maps each column that holds scores to its series: itself or, in a long sheet, one column a questionnaire.

    `score_options` are "HEADING" or "HEADING=NAME". Numeric columns that begin with one of `name_prefixes` count too.
    """
    chosen = {column: [column] for column in _find_known_totals(sheet)}
    for prefix in name_prefixes:
        matching = (column for column in sheet.columns if column.name.startswith(prefix) and not column.is_metadata)
        is_scale = scales.find_mentioned_scale(prefix)  # then the prefix sets a period, and adds no items
        chosen |= {column: [column] for column in matching if not is_scale and is_numeric(column)}
    name_column = sheet.find_column("questionnaire", "instrument", "scale")
    if name_column and (value_column := sheet.find_column("score", "total", "value")):
        chosen[value_column] = _split_long_column(sheet, name_column, value_column)
    for option in score_options:
        heading, _, new_name = option.rpartition("=") if "=" in option else (option, "", "")
        column, *namesakes = find_named_columns(sheet, heading, "--score-column")
        if namesakes:
            raise InvalidInputError(f"{sheet.path}: several columns are called {heading!r}; export variable names")
        if new_name or column not in chosen:
            chosen[column] = [replace(column, name=normalise_column_name(new_name) or column.name)]
    return {column: chosen[column] for column in sheet.columns if column in chosen}


def _find_known_totals(sheet: Sheet) -> list[SheetColumn]:
    """`phq9` is the total, unless `phq1` shows it to be the ninth item, or it holds words such as "mild"."""
    item_series = {re.sub(r"(?<!\d)0?1(?!\d)", "#", column.name) for column in sheet.columns}
    return [
        column
        for column in sheet.columns
        if scales.find_total_scale(column.name)
        and not (re.search(r"\d", column.name) and re.sub(r"\d+", "#", column.name) in item_series)
        and (not column.cells or any(parse_number(text) is not None for text in column.cells.values()))
    ]


def _split_long_column(sheet: Sheet, name_column: SheetColumn, value_column: SheetColumn) -> list[SheetColumn]:
    cells_by_name = defaultdict[str, dict[int, str]](dict)
    for line, text in value_column.cells.items():
        if not (name := normalise_column_name(name_column.cells.get(line, ""))):
            raise InvalidInputError(f"{sheet.path}, line {line}: a score, but no name under {name_column.heading!r}")
        cells_by_name[name][line] = text
    return [replace(value_column, name=name, cells=cells) for name, cells in cells_by_name.items()]


def choose_date_columns(sheet: Sheet, score: SheetColumn, named: list[SheetColumn]) -> list[list[SheetColumn]]:
    """Returns groups of columns that can date `score`. On each line, the first group with a value applies.

    `named` are the columns that --date-column names, if any. Columns of one group have an equal claim, and must agree.
    A typed date comes before a timestamp, since a paper form may be entered days later.
    """
    usable = named or [column for column in sheet.columns if column.is_timestamp or not column.is_metadata]
    in_form = [column for column in usable if column.form == score.form]
    own = [column for column in in_form if _DATE_NAME.search(column.name) and _is_own_date(column, score)]
    if named:
        return [own or in_form or named]
    general = [column for column in usable if _ANSWER_DATE_NAME.fullmatch(column.name)]
    # Without status columns, the instruments of a REDCap report can be told apart only by their names.
    has_forms = any(column.form for column in sheet.columns)
    timestamps = [column for column in in_form if _is_timestamp(column)]
    groups = [
        [column for column in own if not _is_timestamp(column)],
        [column for column in general if column.form == score.form],
        [column for column in own if _is_timestamp(column)]
        or [column for column in timestamps if has_forms or not scales.find_mentioned_scale(column.name)],
        [column for column in general if column.form != score.form and _VISIT_DATE_NAME.search(column.name)],
    ]
    if not any(groups):
        raise InvalidInputError(
            f"{sheet.path}: no column was recognised as the date of {score.heading!r}; give --date-column"
        )
    return [group for group in groups if group]


def _is_timestamp(column: SheetColumn) -> bool:
    return column.is_timestamp or column.name.endswith("timestamp")


def _is_own_date(column: SheetColumn, score: SheetColumn) -> bool:
    """`phq9_date` and `date_of_phq` belong to `phq9_total`, and `ucla_timestamp` to `ucla_total`."""
    if scale := scales.find_mentioned_scale(score.name):
        return scales.is_same_instrument(scale, scales.find_mentioned_scale(column.name))
    return score.name.split("_")[0] in column.name.split("_")
