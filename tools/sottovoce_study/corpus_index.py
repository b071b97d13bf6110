"""Lists a corpus: a directory with an index CSV, or EmoDB or RAVDESS in their published layouts."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from sottovoce.capture import recording
from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce_study.sheets.table_reader import normalise_label, read_table

_EMODB = re.compile(r"(\d\d)([ab]\d\d)([WLEAFTN])[a-z]")
_EMODB_MEN = {"03", "10", "11", "12", "15"}
_EMODB_EMOTIONS = dict(W="anger", L="boredom", E="disgust", A="fear", F="happiness", T="sadness", N="neutral")  # noqa: C408
_RAVDESS = re.compile(r"03-01-0([1-8])-0[12]-0([12])-0[12]-(\d\d)")
_RAVDESS_EMOTIONS = "neutral", "calm", "happiness", "sadness", "anger", "fear", "disgust", "surprise"

_CASELESS_COLUMNS = "speaker", "emotion", "sentence", "digits", "part", "split", "age", "votes"
CorpusIndex = dict[Path, dict[str, str]]  # each audio file's columns; one that the corpus lacks may be absent


def read_corpus_index(
    directory: Path, *, splits: Collection[str] = (), required_columns: Collection[str] = (), sort: bool = True
) -> CorpusIndex:
    """Returns the files of `splits` (all by default), by path. Each must have a value in `required_columns`.

    Without `sort`, they are in the order of the index.
    """
    if not directory.is_dir():
        raise NotFoundError(f"{directory}: no such directory")
    if index_path := next((path for path in directory.iterdir() if path.name.lower() == "index.csv"), None):
        rows = _read_index_file(index_path, required_columns)
    else:
        rows = _parse_file_names(directory, [*required_columns, *(["split"] if splits else [])])
    if not (paths := [path for path, row in rows.items() if not splits or row["split"] in splits]):
        in_splits = f" in the split {' or '.join(sorted(splits))}" if splits else ""
        raise InvalidInputError(f"{directory}: no clips{in_splits}")
    return {path: rows[path] for path in (sorted(paths) if sort else paths)}


def _read_index_file(index_path: Path, required_columns: Collection[str]) -> CorpusIndex:
    rows: CorpusIndex = {}
    name = Path(os.path.abspath(index_path.parent)).name  # noqa: PTH100  (a link to a corpus gives it its own name)
    for line, cells in read_table(index_path, "file").items():
        location = f"{index_path}, line {line}"
        for column in ("file", *required_columns):
            if not cells.get(column):
                raise InvalidInputError(f"{location}: no value in the column '{column}'")
        path = index_path.parent / cells["file"].replace("\\", "/")
        if not path.is_file():
            raise InvalidInputError(f"{location}: no file '{cells['file']}'")
        row = {column: cells.get(column, "").lower() for column in _CASELESS_COLUMNS}
        row |= {"corpus": name, "sex": cells.get("sex", "")[:1].lower(), "text": cells.get("text", "")}
        row["emotion"] = normalise_label(row["emotion"])
        if row["speaker"].isdecimal():  # a spreadsheet turns 03 into 3
            row["speaker"] = str(int(row["speaker"]))
        if rows.setdefault(path, row) != row:
            raise InvalidInputError(f"{location}: '{cells['file']}' is listed twice, with different values")
    return rows


def _parse_file_names(directory: Path, required_columns: Collection[str]) -> CorpusIndex:
    paths_by_stem = {path.stem: path for path in recording.find_recordings([directory])}  # RAVDESS may hold each twice
    rows = {path: row for stem, path in paths_by_stem.items() if (row := parse_file_stem(stem))}
    if not rows:
        raise InvalidInputError(f"{directory}: no index.csv, and no file is named as in EmoDB or RAVDESS")
    if len({row["corpus"] for row in rows.values()}) > 1:
        raise InvalidInputError(f"{directory}: holds both EmoDB and RAVDESS; name one corpus")
    for column in required_columns:
        if not all(column in row for row in rows.values()):
            raise InvalidInputError(f"{directory}: needs an index.csv, since the names of its files give no '{column}'")
    return rows


def parse_file_stem(stem: str) -> dict[str, str] | None:
    """Returns the columns that the name of an EmoDB or RAVDESS file gives; None for any other name."""
    if match := _EMODB.fullmatch(stem):
        values = (
            "emodb",
            str(int(match[1])),
            "m" if match[1] in _EMODB_MEN else "f",
            _EMODB_EMOTIONS[match[3]],
            match[2],
        )
    elif match := _RAVDESS.fullmatch(stem):
        actor = int(match[3])
        values = "ravdess", str(actor), "fm"[actor % 2], _RAVDESS_EMOTIONS[int(match[1]) - 1], match[2]
    else:
        return None
    return dict(zip(("corpus", "speaker", "sex", "emotion", "sentence"), values, strict=True))
