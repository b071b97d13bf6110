"""Repairs the annotators' database: every row that can still be read goes into a new one."""

import sqlite3
import tempfile
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sottovoce.errors import SottovoceError
from sottovoce.storage import damage
from sottovoce.storage.damage import DamageReport
from sottovoce.storage.data_directory import STAGING_DIRECTORY, DataDirectory
from sottovoce.storage.database import DATABASE_ERRORS
from sottovoce.storage.label_database import LABELS_PATH, LabelStore
from sottovoce.system.files import fsync_path

_MISTYPED_ANSWERS = """SELECT rowid FROM answers
    WHERE typeof(clip) || typeof(annotator) || typeof(time) != 'integertextreal'
    OR typeof(label) NOT IN ('text', 'null')
    OR typeof(valence) NOT IN ('integer', 'null') OR typeof(arousal) NOT IN ('integer', 'null')"""
_ACCESS_ERRORS = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY
_REPORT = DamageReport(LABELS_PATH, "damaged; labels and annotators' tokens may be lost")


def find_label_damage(data_directory: DataDirectory) -> list[DamageReport]:
    """Returns a report if the labels of a device's or a study's directory are corrupt. It changes nothing."""
    path = data_directory.path / LABELS_PATH
    return [_REPORT] if path.exists() and not (path.stat().st_size and _is_intact(data_directory.path)) else []


def repair_labels(data_directory: DataDirectory) -> list[DamageReport]:
    """Rebuilds the labels if they are corrupt, and then returns a report."""
    if reports := find_label_damage(data_directory):
        _rebuild(data_directory)
    return reports


def erase_labels(data_directory: DataDirectory, clips: Collection[int]) -> None:
    """Erases the labels of `clips`. No damage to the labels may stop that."""
    if (data_directory.path / LABELS_PATH).exists():
        repair_labels(data_directory)
        with suppress(SottovoceError), LabelStore(data_directory.path) as labels:
            return labels.erase_clips(clips)
        _rebuild(data_directory)  # its format cannot be told
        with LabelStore(data_directory.path) as labels:
            labels.erase_clips(clips)


def _is_intact(root: Path) -> bool:
    """A flipped bit in a column's name, a type or a text passes SQLite's own check."""
    try:
        with LabelStore(root, in_memory=True) as labels:
            connection = labels.connection
            for table in _list_tables(connection):
                deque(connection.execute(f'SELECT * FROM "{table}"'), 0)
            labels.dump_json()
            is_typed = not connection.execute(_MISTYPED_ANSWERS).fetchone()
            return is_typed and connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    except DATABASE_ERRORS as error:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _ACCESS_ERRORS
    except SottovoceError:  # it is from a later release, and is left as it is
        return True


def _list_tables(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


def _rebuild(data_directory: DataDirectory) -> None:
    path, staging = data_directory.path / LABELS_PATH, data_directory.path / STAGING_DIRECTORY
    damage.add_report(data_directory, _REPORT.file, _REPORT.problem)
    damage.quarantine(data_directory, LABELS_PATH, path.read_bytes())
    staging.mkdir(0o700, exist_ok=True)  # the store empties it after a crash
    with tempfile.TemporaryDirectory(dir=staging) as scratch:
        with (
            LabelStore(Path(scratch)) as labels,
            labels.connection as new,
            closing(sqlite3.connect(path, timeout=30)) as old,
        ):
            with suppress(*DATABASE_ERRORS):
                old.execute("PRAGMA writable_schema = ON")  # lets SQLite read a file that is cut short
            for table in _list_tables(new):
                for row in _salvage_rows(old, table):
                    with suppress(*DATABASE_ERRORS):
                        names, placeholders = '", "'.join(row), ", ".join("?" * len(row))
                        new.execute(f'INSERT INTO "{table}" ("{names}") VALUES ({placeholders})', [*row.values()])
            new.execute(f"DELETE FROM answers WHERE rowid IN ({_MISTYPED_ANSWERS})")
        fsync_path(rebuilt := Path(scratch, LABELS_PATH))
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
        rebuilt.replace(path)
    fsync_path(path.parent)


def _salvage_rows(connection: sqlite3.Connection, table: str) -> Iterator[dict[str, Any]]:
    """Reads from both ends up to the damage, row by row, since a cursor reads ahead. Some rows come twice."""
    for comparison, order, rowid in ((">", "ASC", -(2**63)), ("<", "DESC", 2**63 - 1)):
        query = f'SELECT rowid, * FROM "{table}" WHERE rowid {comparison} ? ORDER BY rowid {order} LIMIT 1'
        with suppress(*DATABASE_ERRORS):
            while row := (cursor := connection.execute(query, (rowid,))).fetchone():
                if not (row[0] > rowid if order == "ASC" else row[0] < rowid):
                    break
                rowid = row[0]
                names = (column[0] for column in cursor.description[1:])
                yield {"rowid": rowid} | dict(zip(names, row[1:], strict=True))
