"""Detects which days of a home have changed, from the sizes and modification times of its files alone."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import groupby
from pathlib import Path

from sottovoce.storage.data_directory import DataDirectory

DayFingerprints = dict[str, dict[str, str]]  # by UTC day, then by table


def _format_fingerprint(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns};"


def scan_home(home: DataDirectory) -> DayFingerprints:
    nested_tables = map(home.get_relative_name, (*home.path.glob("features/*"), *home.path.glob("rescored/*")))
    fingerprints = defaultdict[str, dict[str, str]](dict)
    for table in ("results", "voice", "listening", "company", *nested_tables):
        if (home.path / table).is_dir():
            for entry in sorted(os.scandir(home.path / table), key=lambda entry: entry.name):
                if entry.name.endswith(".arff") and entry.name[0].isdigit():
                    tables = fingerprints[entry.name[:10]]
                    tables[table] = tables.get(table, "") + _format_fingerprint(entry.stat())
    return dict(fingerprints)


def get_file_fingerprint(path: Path) -> str:
    """Returns "" if `path` does not exist."""
    return _format_fingerprint(path.stat()) if path.exists() else ""


def find_changed_days(previous: DayFingerprints, current: DayFingerprints) -> set[str]:
    """Returns the days that were added, modified or deleted."""
    return {day for day in previous.keys() | current.keys() if previous.get(day) != current.get(day)}


def group_by_month(days: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Groups ISO dates by their "YYYY-MM", in ascending order."""
    return [(month, list(group)) for month, group in groupby(sorted(days), lambda day: day[:7])]


def list_table_files(home: DataDirectory, table: str, days: Collection[str]) -> list[Path]:
    directory = home.path / table
    names = os.listdir(directory) if directory.is_dir() else []  # noqa: PTH208  (a Path for each takes ten times as long)
    return [directory / name for name in sorted(names) if name[:10] in days and name.endswith(".arff")]
