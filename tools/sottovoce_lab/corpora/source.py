"""Finds and reads the files of a corpus as its makers distribute it."""

import csv
import glob
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sottovoce.audio.samples import FloatArray
from sottovoce.errors import InvalidInputError, NotFoundError

Row = dict[str, str]


class MissingSourceError(NotFoundError):
    """Its message names the file or the row that is missing."""


@dataclass(frozen=True)
class SourceClip:
    read_audio: Callable[[], FloatArray]  # at 16 kHz, as (samples,) or (samples, channels)
    columns: Row


class SourceTree:
    """A directory that holds one or more downloads, at any depth. Links to directories are followed."""

    def __init__(self, root: Path, clip_names: Collection[str]) -> None:
        if not root.is_dir():
            raise NotFoundError(f"{root}: not a directory; unpack the download, and name its directory")
        self.clip_names = clip_names
        self._directories = defaultdict[str, list[Path]](list)  # by name
        self._cache: dict[Hashable, Any] = {}
        visited = set[Path]()
        for directory, children, _ in root.resolve().walk(follow_symlinks=True):
            children[:] = [] if directory.resolve() in visited else sorted(name for name in children if name[0] != ".")
            visited.add(directory.resolve())
            self._directories[directory.name].append(directory)

    def load_once[T](self, key: Hashable, load: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = load()
        value: T = self._cache[key]
        return value

    def find_all(self, pattern: str) -> list[Path]:
        """Returns the files whose paths end in the glob `pattern`. It raises MissingSourceError if there is none."""

        def search_directories() -> list[Path]:
            first, _, rest = pattern.partition("/")
            if rest and not glob.has_magic(first):
                return [path for directory in self._directories.get(first, []) for path in sorted(directory.glob(rest))]
            directories = (directory for namesakes in self._directories.values() for directory in namesakes)
            return [path for directory in directories for path in sorted(directory.glob(pattern))]

        if not (paths := self.load_once(pattern, search_directories)):
            raise MissingSourceError(pattern)
        return paths

    def find_file(self, pattern: str) -> Path:
        return self.find_all(pattern)[0]

    def find_row(self, pattern: str, key: str, parse: Callable[[Path], dict[str, Row]]) -> Row:
        """Returns the row `key` of the tables that match `pattern`. `parse` returns one table's rows by key."""
        for path in self.find_all(pattern):
            if key in (rows := self.load_once(path, partial(_parse_table, path, parse))):
                return rows[key]
        raise MissingSourceError(f"the row {key} of {pattern}")


def _parse_table(path: Path, parse: Callable[[Path], dict[str, Row]]) -> dict[str, Row]:
    try:
        return parse(path)
    except (KeyError, ValueError, csv.Error) as error:
        raise InvalidInputError(f"{path}: not in its makers' format ({type(error).__name__}: {error})") from error


def iter_csv_rows(path: Path) -> Iterator[Row]:
    """A .tsv file has no quoting."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        options: dict[str, Any] = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if path.suffix == ".tsv" else {}
        yield from csv.DictReader(file, restval="", **options)


def create_csv_parser(key_column: str, *columns: str) -> Callable[[Path], dict[str, Row]]:
    """The parser keeps only `columns`, and of the rows with one key the first."""

    def parse(path: Path) -> dict[str, Row]:
        rows = reversed(list(iter_csv_rows(path)))
        return {row[key_column]: {column: row[column] for column in columns} for row in rows}

    return parse


def parse_kaldi_table(path: Path) -> dict[str, Row]:
    """Each line has a key and then a text, which is returned in lower case as the column `text`."""
    lines = (line.split() for line in path.read_text(encoding="utf-8").splitlines())
    return {words[0]: {"text": " ".join(words[1:]).lower()} for words in lines if words}
