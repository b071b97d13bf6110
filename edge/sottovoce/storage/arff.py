"""ARFF that Weka, scipy and liac-arff all read.

scipy has no string attributes and liac-arff no dates, so every column is numeric or nominal, and nominal
values are plain words. Free text goes into the first line, a comment that holds JSON.
"""

import io
import itertools
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from sottovoce.errors import InvalidInputError, UnsupportedFormatError
from sottovoce.storage.documents import CorruptFileError

log = logging.getLogger(__name__)
FORMAT = 1
MISSING = "?"
SEALED = "sealed"  # the one column of a sealed table beside `segment`: see `sealing`
NOMINAL_VALUE_PATTERN = r"[A-Za-z0-9_.-]+"
Value = str | float | None
_NUMBER = r"-?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,3})?"
_HEADER = re.compile(r"% (\{.*\})\n@relation sottovoce-[\w-]+-format(\d+)\n(.*\n)*?@data\n", re.ASCII)
_ATTRIBUTE = re.compile(
    rf"@attribute ([\w.\[\]-]+) (?:numeric|(?<= {SEALED} )string"
    rf"|\{{({NOMINAL_VALUE_PATTERN}(?:,{NOMINAL_VALUE_PATTERN})*)\}})",
    re.ASCII,
)
# The columns without which a table cannot be read.
_REQUIRED_COLUMNS = {
    "results": "segment time utc_offset_s clock_set duration_s origin clip speaker emotion",
    "listening": "start end utc_offset_s state",
    "company": "id start utc_offset_s recording",
}
_NEVER_MISSING = "time", "utc_offset_s", "duration_s", "start", "end"


def format_header(relation: str, metadata: Mapping[str, Any], attributes: str) -> bytes:
    comment = json.dumps({"format": FORMAT, **metadata})
    return f"% {comment}\n@relation sottovoce-{relation}-format{FORMAT}\n{attributes}@data\n".encode()


def format_numeric_attributes(names: Iterable[str]) -> str:
    return "".join(f"@attribute {name} numeric\n" for name in names)


def format_nominal_attribute(name: str, values: Sequence[str]) -> str:
    if invalid := [value for value in values if not re.fullmatch(NOMINAL_VALUE_PATTERN, value)]:
        raise InvalidInputError(f"{invalid[0]!r} cannot be a value of {name}: use letters, digits, '.', '-' and '_'")
    return f"@attribute {name} {{{','.join(values)}}}\n"


def format_row(values: Iterable[Value]) -> bytes:
    cells = (
        MISSING if value is None or (isinstance(value, float) and not math.isfinite(value)) else value
        for value in values
    )
    return (",".join(map(str, cells)) + "\n").encode()


def format_compact_row(segment: int, values: Sequence[float]) -> bytes:
    """Six digits and no leading zero: openSMILE computes in 32 bits, and these rows are most of what is stored."""
    text = f"{segment}{',%.6g' * len(values) % tuple(values)}\n"
    text = text.replace(",0.", ",.").replace("-0.", "-.").replace("e-0", "e-")
    if not math.isfinite(sum(values)):
        text = re.sub("-?inf|nan", MISSING, text)
    return text.encode()


def mark_value_missing(data: bytes, value: bytes) -> bytes:
    """Returns `data` with `value` missing, wherever it is not the first or the last of a row."""
    return data.replace(b",%s," % value, f",{MISSING},".encode())


@dataclass(frozen=True)
class Header:
    raw: bytes
    metadata: dict[str, Any]
    column_names: list[str]
    row_pattern: re.Pattern[bytes]  # what a whole row matches

    def parse_row(self, line: bytes) -> dict[str, str]:
        return dict(zip(self.column_names, line.decode().rstrip("\n").split(","), strict=True))


def read_header_bytes(file: IO[bytes]) -> bytes:
    """Reads up to the rows, or to the first line that no header could have."""
    lines = [file.readline()]
    while not lines[-1].startswith(b"@data") and (line := file.readline()).startswith(b"@"):
        lines.append(line)
    return b"".join(map(normalise_newline, lines))


def normalise_newline(line: bytes) -> bytes:
    """Returns `line` with a Unix line ending, in case an editor has changed it."""
    return line[:-2] + b"\n" if line.endswith(b"\r\n") else line


@lru_cache(maxsize=16)
def parse_header(raw: bytes) -> Header | None:
    """Returns None if `raw` is corrupt. The format appears twice, so a flipped bit cannot pass for a later one."""
    try:
        match = _HEADER.fullmatch(text := raw.decode())
        metadata = json.loads(match[1]) if match else {}
    except ValueError:
        return None
    if not match or str(metadata.get("format")) != match[2]:
        return None
    if metadata["format"] != FORMAT:
        raise UnsupportedFormatError(f"a table is from a later release (format {metadata['format']})")
    attributes = [_ATTRIBUTE.fullmatch(line) for line in text.split("\n")[2:-2]]
    nominal_values = {attribute[1]: attribute[2] for attribute in attributes if attribute}
    required = _REQUIRED_COLUMNS.get(str(metadata.get("table")), "").split()
    if not (0 < len(nominal_values) == len(attributes) and nominal_values.keys() >= set(required)):
        return None
    runs = itertools.groupby(itertools.starmap(_get_cell_pattern, nominal_values.items()))
    pattern = "".join(f"(?:(?:{cell})(?:,(?=.)|(?=\n))){{{len(list(run))}}}+" for cell, run in runs)
    return Header(raw, metadata, list(nominal_values), re.compile(f"{pattern}\n".encode()))


def _get_cell_pattern(name: str, nominal_values: str | None) -> str:
    if name in ("segment", "id"):
        return r"\d+"
    if name == SEALED:
        return r"[A-Za-z0-9+/=]++"
    pattern = "|".join(map(re.escape, nominal_values.split(","))) if nominal_values else _NUMBER
    return pattern if name in _NEVER_MISSING else rf"{pattern}|\?"


def read_metadata(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        line = file.readline()
    try:
        metadata: dict[str, Any] = json.loads(line[2:])
    except ValueError as error:
        raise CorruptFileError(path, "its first line cannot be read") from error
    return metadata


def read_valid_rows(
    name: object, file: IO[bytes], is_selected: Callable[[int], bool] | None = None
) -> tuple[Header | None, Iterator[bytes]]:
    """Returns the header, and the valid rows whose segment `is_selected`. `name` is for warnings."""

    def generate_rows(header: Header) -> Iterator[bytes]:
        for line in map(normalise_newline, file):
            is_skipped = is_selected and line[:15].isdigit() and not is_selected(int(line[:15]))
            if is_skipped or line[:1] in b"%\n":  # a comment is a row that is still being written
                continue
            if header.row_pattern.fullmatch(line):
                yield line
            else:
                _warn_corrupt(str(name))

    try:
        header = parse_header(read_header_bytes(file))
    except UnsupportedFormatError as error:
        raise UnsupportedFormatError(f"{name}: {error}") from error
    if not header:
        _warn_corrupt(str(name))
    return header, generate_rows(header) if header else iter(())


@lru_cache(maxsize=256)
def _warn_corrupt(name: str) -> None:
    """The cache makes it warn once for each file."""
    log.warning("warning: %s is damaged, and only its valid rows are used; see `sottovoce check`", name)


def read_selected_lines(path: Path, is_selected: Callable[[int], bool]) -> Iterator[bytes]:
    """Yields the header's lines, and the rows whose segment `is_selected`."""
    with path.open("rb") as file:
        header, rows = read_valid_rows(path, file, is_selected)
        yield from itertools.chain(header.raw.splitlines(keepends=True) if header else (), rows)


def read_rows(path: Path) -> Iterator[dict[str, str]]:
    """Yields the valid rows of a table that Sottovoce wrote, as text by column."""
    with path.open("rb") as file:
        header, rows = read_valid_rows(path, file)
        yield from map(header.parse_row, rows) if header else ()


def parse_table(name: object, table: bytes) -> tuple[Header | None, list[bytes]]:
    header, rows = read_valid_rows(name, io.BytesIO(table))
    return header, list(rows)
