"""Reads a table as users save it: CSV with any common delimiter, or an Excel workbook."""

import csv
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path

from sottovoce.errors import InvalidInputError

MAX_FILE_BYTES = 200 << 20  # for a workbook, once unpacked
MAX_ROW_COUNT, MAX_COLUMN_COUNT = 1 << 20, 1 << 14  # Excel's own limits
MAX_CELL_COUNT = 20_000_000
HEADER_SEARCH_ROW_COUNT = 100
_DELIMITERS = ",;\t|"
_UNSUPPORTED_SUFFIXES = ".zip", ".xls", ".ods", ".numbers", ".sav", ".textgrid"
_LABEL_SYNONYMS = {
    "angry": "anger", "bored": "boredom", "disgusted": "disgust", "fearful": "fear", "happy": "happiness",
    "sad": "sadness", "surprised": "surprise", "can't_tell": "cannot_tell", "can\u2019t_tell": "cannot_tell",
}  # fmt: skip
_NumberedRow = tuple[int, list[str]]
# Takes a row's cells, and returns the index of the column that marks the row as the header, or None.
KeyFinder = Callable[[list[str]], int | None]


@dataclass(frozen=True)
class Table:
    """Cells are stripped of outer whitespace. Each row has one cell for each heading, and headings may repeat."""

    header_line: int
    headings: list[str]
    rows: dict[int, list[str]]  # by line number, from 1


def normalise_label(text: str) -> str:
    """Returns an emotion label's canonical spelling: "Angry " becomes `anger`, and "Not speech" `not_speech`."""
    label = re.sub(r"[\s_-]+", "_", text.strip().lower())
    return _LABEL_SYNONYMS.get(label, label)


def read_table(path: Path, key_column: str, aliases: str | Sequence[str] = ()) -> dict[int, dict[str, str]]:
    """Returns rows by line number, with lower-case column names as keys.

    The header is the first row that has `key_column` or, failing that, one of its `aliases`. That column is returned
    under the name `key_column`.
    """
    key_names = [key_column, aliases] if isinstance(aliases, str) else [key_column, *aliases]

    def find_key(cells: list[str]) -> int | None:
        names = _normalise_headings(cells)
        return next((names.index(name) for name in key_names if name in names), None)

    if not (table := load_table(path, find_key)):
        raise InvalidInputError(f"{path}: no header with the column {key_column!r}")
    key_index = find_key(table.headings)
    names = [key_column if index == key_index else name.lower() for index, name in enumerate(table.headings)]
    named = sorted(filter(None, names))
    for name, next_name in itertools.pairwise(named):
        if name == next_name:
            raise InvalidInputError(f"{path}, line {table.header_line}: duplicate column {name!r}")
    return {line: dict(zip(names, cells, strict=True)) for line, cells in table.rows.items()}


def load_table(path: Path, find_key: KeyFinder) -> Table | None:
    """Returns the table under the first row that `find_key` accepts, or None if it accepts none.

    Title rows, empty rows and repeats of the header are skipped.
    """
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InvalidInputError(f"{path}: cannot read a {path.suffix} file; expected CSV or xlsx")
    if not path.is_file():
        raise InvalidInputError(f"{path}: no such file")
    _check_limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes")
    read_rows = _read_workbook if path.suffix.lower() == ".xlsx" else _read_csv
    numbered_rows = read_rows(path, find_key)
    header_line, header_cells = next(numbered_rows, (0, []))
    if not (headings := [cell.strip() for cell in header_cells]):
        return None
    column_count = len(headings)
    header_names = _normalise_headings(headings)
    _check_limit(path, column_count, MAX_COLUMN_COUNT, "columns")
    rows: dict[int, list[str]] = {}
    for line, raw_cells in numbered_rows:
        _check_limit(path, line, MAX_ROW_COUNT, "rows")
        cells = [cell.strip() for cell in raw_cells]
        if any(cells[column_count:]):
            raise InvalidInputError(f"{path}, line {line}: {len(cells)} values under {column_count} columns")
        if any(cells) and _normalise_headings(cells) != header_names:
            rows[line] = cells[:column_count] + [""] * (column_count - len(cells))
            _check_limit(path, len(rows) * column_count, MAX_CELL_COUNT, "cells")
    return Table(header_line, headings, rows)


def _check_limit(path: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InvalidInputError(f"{path}: more than {limit:,} {unit}; keep only what is needed, or split the file")


def _normalise_headings(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _read_csv(path: Path, find_key: KeyFinder) -> Iterator[_NumberedRow]:
    """Yields the header and then the rows below it. The delimiter is the one that makes a header of a line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from error
    _check_limit(path, text.count("\n"), MAX_ROW_COUNT, "rows")
    lines = io.StringIO(text.rstrip("\n") + "\n").readlines()
    for start in range(min(len(lines), HEADER_SEARCH_ROW_COUNT)):
        for delimiter in sorted(_DELIMITERS, key=lines[start].count, reverse=True):
            with suppress(csv.Error):  # a title's unbalanced quote has exceeded the field size limit
                cells = next(csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True))
                _check_limit(path, len(cells), MAX_COLUMN_COUNT, "columns")
                if (key_index := find_key(cells)) is not None:
                    return _parse_csv(path, lines, start, delimiter, key_index)
    return iter(())


def _parse_csv(path: Path, lines: list[str], start: int, delimiter: str, key_index: int) -> Iterator[_NumberedRow]:
    """A quoted cell may span lines. It is an error if those lines look like rows, which a stray quote has swallowed."""

    def get_key_pattern(line: str) -> str:
        """The keys "a12.flac" and "B7.wav" give one pattern, and words of free text give another."""
        cells = line.split(delimiter)
        key = cells[key_index].strip(' "\n') if len(cells) > max(1, key_index) else ""
        pattern = re.sub(r"\w+", lambda word: "a" if word[0].isalpha() else "0", key)
        return pattern if "0" in pattern or len(cells) >= header_cell_count else ""

    def create_quote_error() -> InvalidInputError:
        return InvalidInputError(f'{path}, line {row_start + 1}: a quote (") is not closed in this row; remove it')

    header_cell_count = lines[start].count(delimiter) + 1
    row_start = start
    # The appended empty line joins a row only if a quote is still open at the end of the file.
    reader = csv.reader([*lines[start:], "\n"], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row_end = start + reader.line_num
            continuation_patterns = set(map(get_key_pattern, lines[row_start + 1 : row_end])) - {""}
            has_swallowed_rows = continuation_patterns and get_key_pattern(lines[row_start]) in continuation_patterns
            if has_swallowed_rows or (cells and row_end > len(lines)):
                raise create_quote_error()
            yield row_start + 1, cells
            row_start = row_end
    except csv.Error as error:  # the cell has exceeded the field size limit
        raise create_quote_error() from error


def _read_workbook(path: Path, find_key: KeyFinder) -> Iterator[_NumberedRow]:
    """Yields the header and then the rows below it, from the one worksheet that has a header."""
    tables, key_heading = {}, ""
    for title, rows in _load_worksheets(path).items():
        for index, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROW_COUNT]):
            if (key_index := find_key(cells)) is not None:
                tables[title], key_heading = rows[index:], cells[key_index].strip().lower()
                break
    if len(tables) > 1:
        titles = ", ".join(map(repr, tables))
        raise InvalidInputError(f"{path}: the sheets {titles} all have a column {key_heading!r}; keep one")
    return itertools.chain(*tables.values())


def _load_worksheets(path: Path) -> dict[str, list[_NumberedRow]]:
    """Returns the non-empty rows of each worksheet, by its title."""
    import openpyxl

    row_count = cell_count = 0

    def read_rows(rows: Iterable[Sequence[object]]) -> Iterator[_NumberedRow]:
        """openpyxl fills in the rows and cells that a file leaves out, so a tiny file can yield any number of them."""
        nonlocal row_count, cell_count
        for line, values in enumerate(rows, 1):
            row_count = row_count + 1
            cell_count = cell_count + len(values)
            _check_limit(path, row_count, MAX_ROW_COUNT, "rows")
            if values:
                _check_limit(path, cell_count, MAX_CELL_COUNT, "cells")
                yield line, ["" if value is None else _format_cell(value) for value in values]

    worksheets = {}
    try:
        with zipfile.ZipFile(path) as archive:
            _check_limit(path, sum(entry.file_size for entry in archive.infolist()), MAX_FILE_BYTES, "unpacked bytes")
        # The warnings concern styles and data validation, which are not read.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
        ):
            for worksheet in workbook.worksheets:
                worksheet.reset_dimensions()  # some programs understate them
                worksheets[worksheet.title] = list(read_rows(worksheet.iter_rows(values_only=True)))
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{path}: not an Excel workbook, or a corrupt or encrypted one ({error})") from error
    return worksheets


def _format_cell(value: object) -> str:
    """Returns `value` as CSV would hold it, with integers in full and dates in ISO order."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return str(value)
