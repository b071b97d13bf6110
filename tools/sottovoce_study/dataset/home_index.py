"""The data set's cache for one home: the fingerprints of the files that it was built from, and their summaries."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from sottovoce.storage import documents
from sottovoce.storage.data_directory import DATASET_DIRECTORY, DataDirectory
from sottovoce.system.files import write_file_atomically
from sottovoce_study.dataset import columnar, fingerprints
from sottovoce_study.dataset.summaries import SCHEMAS, HomeTables, Summaries

INDEX_DIRECTORY = "index"
_CONTENTS_FILE = "contents.json"


class IndexContents(msgspec.Struct):
    format: Literal[1] = 1
    made_from: fingerprints.DayFingerprints = {}
    columns: list[str] = []  # of its segments table
    lacking: dict[str, str] = {}  # the type of each column that its results have beyond `columns`
    participants: dict[str, str] = {}  # by speaker
    counts: dict[str, tuple[int, int]] = {}  # by UTC day: all segments, and those with a label
    withdrawn: dict[str, list[int]] = {}  # by UTC day: the segments left out because they reveal a name


def filter_utc_days(table: pa.Table, days: Collection[str]) -> pa.Table:
    return table.filter(pc.is_in(table["utc_day"], pa.array(map(date.fromisoformat, days), pa.date32())))


class HomeIndex:
    def __init__(self, study_directory: Path, home_id: str) -> None:
        self._path = study_directory / DATASET_DIRECTORY / INDEX_DIRECTORY / home_id

    def load_contents(self) -> IndexContents:
        return DataDirectory(self._path).load_valid_document(_CONTENTS_FILE, IndexContents) or IndexContents()

    def save_contents(self, contents: IndexContents) -> None:
        write_file_atomically(self._path / _CONTENTS_FILE, documents.encode_document(contents))

    def load_summaries(self, days: Collection[str]) -> list[Summaries]:
        """Returns the cached summaries of the UTC `days`, as a list of at most one."""
        if not days:
            return []
        return [
            {name: filter_utc_days(columnar.read_parquet(self._path / f"{name}.parquet"), days) for name in SCHEMAS}
        ]

    def save_summaries(self, parts: list[Summaries]) -> None:
        for name, table in merge_summaries(parts).items():
            columnar.write_parquet(self._path / f"{name}.parquet", table)

    def remove(self) -> None:
        if self._path.exists():
            shutil.rmtree(self._path)


def merge_summaries(parts: Iterable[Summaries]) -> Summaries:
    parts = list(parts)
    return {name: columnar.concatenate_tables((part[name] for part in parts), SCHEMAS[name]) for name in SCHEMAS}


def read_indexed_summaries(database: columnar.Database, home: DataDirectory, index: HomeIndex) -> Summaries:
    """Returns the current summaries of `home`. Only the days that differ from `index` are read from its tables."""
    current = fingerprints.scan_home(home)
    parts = list[Summaries]()
    stale_days = set(current)
    with suppress(columnar.CorruptDatasetError):
        cached_days = current.keys() - fingerprints.find_changed_days(index.load_contents().made_from, current)
        parts = index.load_summaries(cached_days)
        stale_days -= cached_days
    return merge_summaries([*parts, *_summarise_months(database, home, stale_days)])


def read_summaries(
    database: columnar.Database, home: DataDirectory, first: date | None, last: date | None
) -> Summaries:
    """Returns the summaries of `home` for at least the local days `first` to `last`, without an index."""
    tables_by_day = fingerprints.scan_home(home)
    # A local day can begin on the UTC day before. The nearest results on either side tell who was enrolled, and the
    # span of a long recording is filed under the day on which it began.
    earlier_days = [day for day in tables_by_day if first and day < str(first - timedelta(1))]
    results_day, listening_day = (
        max((day for day in earlier_days if table in tables_by_day[day]), default="")
        for table in ("results", "listening")
    )
    start = min(filter(None, (results_day, listening_day)), default="")
    later_days = (day for day, tables in tables_by_day.items() if last and day > str(last) and "results" in tables)
    end = min(later_days, default=str(date.max))
    parts = list(_summarise_months(database, home, [day for day in tables_by_day if start <= day <= end]))
    earlier_months = _summarise_months(database, home, [day for day in tables_by_day if day < start])
    while results_day and _has_unheard_resident(merge_summaries(parts), results_day):
        if not (month := next(earlier_months, None)):
            break
        parts.append(month)
    return merge_summaries(parts)


def _summarise_months(database: columnar.Database, home: DataDirectory, days: Iterable[str]) -> Iterator[Summaries]:
    """Yields the summaries of `days`, one month at a time, from the latest."""
    for _, month_days in reversed(fingerprints.group_by_month(days)):
        yield HomeTables(database, home, month_days).compute_summaries()


def _has_unheard_resident(summaries: Summaries, day: str) -> bool:
    """Whether someone enrolled on the UTC `day` has no speech up to it. Their rows begin with their first speech."""
    speech = summaries["speech"].filter(pc.field("utc_day") <= date.fromisoformat(day))
    enrolled = filter_utc_days(summaries["enrolled"], [day])
    return not {*enrolled["speaker"].to_pylist()} <= {*speech["speaker"].to_pylist()}
