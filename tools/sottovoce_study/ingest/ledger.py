"""What a study has collected, so that the next collection can skip it. Losing this file costs only time."""

import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec

from sottovoce.storage.data_directory import DataDirectory
from sottovoce_study.dataset import fingerprints

FILE = "collected.sqlite"
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS parcels (
        inbox TEXT, name TEXT, home TEXT, first TEXT, last TEXT, has_labels INT, PRIMARY KEY (inbox, name)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS folders (path TEXT PRIMARY KEY, home TEXT, state BLOB);
    CREATE TABLE IF NOT EXISTS undecrypted (inbox TEXT, name TEXT, keys TEXT);
    BEGIN"""


class Snapshot(msgspec.Struct, frozen=True):
    """Enough of a data directory to tell what has changed in it."""

    format: Literal[1] = 1
    days: fingerprints.DayFingerprints = {}
    tombstones: frozenset[str] = frozenset()
    others: str = ""

    @classmethod
    def take(cls, data_directory: DataDirectory, other_files: Iterable[str] = ()) -> Self:
        tombstones = frozenset(path.stem for path in data_directory.path.glob("tombstones/*.json"))
        others = "".join(fingerprints.get_file_fingerprint(data_directory.path / name) for name in other_files)
        return cls(1, fingerprints.scan_home(data_directory), tombstones, others)

    def find_changed_days(self, previous: Snapshot) -> set[str]:
        """Rescored results are the study's own, and do not count."""
        days = fingerprints.find_changed_days(previous.days, self.days)
        return {day for day in days if previous._get_sent_tables(day) != self._get_sent_tables(day)}

    def _get_sent_tables(self, day: str) -> dict[str, str]:
        return {table: value for table, value in self.days.get(day, {}).items() if not table.startswith("rescored/")}


@dataclass(frozen=True)
class ParcelRecord:
    inbox: str
    name: str
    home: str
    first_day: str  # of its items, in UTC; empty if it has none
    last_day: str
    has_labels: bool


class Ledger:
    """Nothing is kept before `commit`, so a collection that is interrupted is simply done again."""

    def __init__(self, study_directory: Path) -> None:
        path = study_directory / FILE
        try:
            self._connection = _connect(path)
        except sqlite3.DatabaseError:
            path.unlink()
            self._connection = _connect(path)

    def commit(self) -> None:
        self._connection.commit()

    def close(self) -> None:
        self._connection.close()

    def list_parcels(self, inbox: Path) -> set[str]:
        return {name for (name,) in self._connection.execute("SELECT name FROM parcels WHERE inbox = ?", (str(inbox),))}

    def add_parcels(self, records: Iterable[ParcelRecord]) -> None:
        self._connection.executemany("REPLACE INTO parcels VALUES (?, ?, ?, ?, ?, ?)", map(astuple, records))

    def add_undecrypted(self, path: Path, public_keys: str) -> None:
        """Records that part of the parcel at `path` is sealed to none of `public_keys`."""
        self._connection.execute("INSERT INTO undecrypted VALUES (?, ?, ?)", (str(path.parent), path.name, public_keys))

    def invalidate_undecrypted(self, public_keys: str) -> None:
        """The parcels that other keys than `public_keys` could not decrypt are to be read again."""
        query = "DELETE FROM parcels WHERE (inbox, name) IN (SELECT inbox, name FROM undecrypted WHERE keys != ?)"
        self._connection.execute(query, (public_keys,))
        self._connection.execute("DELETE FROM undecrypted WHERE keys != ?", (public_keys,))

    def get_snapshot(self, name: str) -> Snapshot:
        """`name` is a copy's absolute path, or the path of one of the study's own directories within the study."""
        row = self._connection.execute("SELECT state FROM folders WHERE path = ?", (name,)).fetchone()
        try:
            return msgspec.msgpack.decode(row[0], type=Snapshot) if row else Snapshot()
        except msgspec.DecodeError, UnicodeDecodeError:
            return Snapshot()

    def set_snapshot(self, name: str, snapshot: Snapshot, home: str = "") -> None:
        """`home` is given for a copy: the one that it was imported into."""
        self._connection.execute(
            "REPLACE INTO folders VALUES (?, ?, ?)", (name, home, msgspec.msgpack.encode(snapshot))
        )

    def invalidate_imports(self, home: str, days: Collection[str] | None = None) -> int:
        """What came for `home`, on those UTC `days` or on any, is to be read again. Returns the number of parcels."""
        for (path,) in self._connection.execute("SELECT path FROM folders WHERE home = ?", (home,)).fetchall():
            unchanged = {
                day: tables for day, tables in self.get_snapshot(path).days.items() if days and day not in days
            }
            self.set_snapshot(path, Snapshot(days=unchanged), home)
        has_day = "? OR EXISTS (SELECT 1 FROM json_each(?) WHERE value BETWEEN first AND last)"
        parameters = home, days is None, msgspec.json.encode(list(days or ())).decode()
        return self._connection.execute(f"DELETE FROM parcels WHERE home = ? AND ({has_day})", parameters).rowcount

    def invalidate_labels(self) -> int:
        return self._connection.execute("DELETE FROM parcels WHERE has_labels").rowcount

    def list_homes(self) -> set[str]:
        rows = self._connection.execute("SELECT path FROM folders WHERE path LIKE 'homes/%'")
        return {path.removeprefix("homes/") for (path,) in rows}

    def remove_home(self, home: str) -> int:
        """Returns the number of parcels that are to be read again."""
        self._connection.execute("DELETE FROM folders WHERE path = ?", (f"homes/{home}",))
        return self.invalidate_imports(home)


def _connect(path: Path) -> sqlite3.Connection:
    path.touch(0o600)
    (connection := sqlite3.connect(path)).executescript(_SCHEMA)
    if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        connection.close()
        raise sqlite3.DatabaseError(f"{path} fails its integrity check")
    return connection
