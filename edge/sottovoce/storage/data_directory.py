"""The layout of a data directory, and read access to it. Any process may read; only `Store` writes."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Final, Literal, Protocol

import msgspec

from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.storage import arff, database, documents
from sottovoce.storage.database import DocumentKind
from sottovoce.storage.results import Result
from sottovoce.storage.state import DailyCounts, StoreState, select_daily_counts, select_state
from sottovoce.system.files import write_file_atomically

FORMAT: Final = 3
HOME_FILE, SYNC_DIRECTORY, STAGING_DIRECTORY = "home.json", "sync", "staging"
SOCKET_FILE = "control.sock"  # of the process that holds the store
DATASET_DIRECTORY = "dataset"  # in a study's directory
SOFTWARE_CHECK_DIRECTORY = "updates/work/software-check"  # holds a copy of the data while a new version is checked
# The tables with a row per segment. Results come last, so whoever reads a row there finds all that belongs to it.
SEGMENT_TABLES = "features/*", "voice", "rescored/*", "results"
# The web page's user is in the directory's group, which may reach only these.
_GROUP_READABLE = "clips", "tombstones", "annotation", HOME_FILE

__all__ = ["DailyCounts", "DataDirectory", "DocumentSource", "HomeIdentity", "StoreState"]


class HomeIdentity(msgspec.Struct):
    """`home.json`. Its `format` is that of the whole data directory."""

    format: Literal[1, 2, 3]
    id: str  # the home's name, which the settings can change
    box: str = ""  # random, and never changed
    former: list[str] = []  # earlier names
    sealed_to: str = ""  # the study's public key; it stays if the settings lose it
    unsealed: list[date] = []  # the UTC days that may still hold something from before the key


class DocumentSource(Protocol):
    """A data directory, for what is committed, or a transaction, for what it has changed too."""

    def read_documents[T](self, kind: DocumentKind, value_type: type[T], key: str | None = None) -> dict[str, T]: ...

    def read_document[T](self, kind: DocumentKind, value_type: type[T], key: str = "") -> T | None: ...


class DataDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)

    def require_initialised(self) -> DataDirectory:
        if self.read_identity():
            return self
        if homes := ", ".join(sorted(path.name for path in self.path.glob("homes/*"))):
            raise InvalidInputError(f"{self.path} is a study's folder; give --data one of its homes/: {homes}")
        raise NotFoundError(f"{self.path}: not a data folder: nothing has been stored there")

    def get_relative_name(self, path: Path) -> str:
        return str(path.relative_to(self.path))

    # JSON files

    def load_document[T](self, name: str, kind: type[T]) -> T | None:
        """Returns the JSON file `name`, or None if it is missing. A corrupt one is read from its spare copy."""
        try:
            return documents.decode_document(self.path / name, (self.path / name).read_bytes(), kind)
        except FileNotFoundError:
            return None
        except documents.CorruptFileError:
            if spare := documents.read_spare(self.path, name):
                return documents.decode_document(self.path / name, spare, kind)
            raise

    def load_valid_document[T](self, name: str, kind: type[T]) -> T | None:
        """Returns the JSON file `name`, or None if it is missing, or if it and its spare copy are corrupt."""
        try:
            return self.load_document(name, kind)
        except documents.CorruptFileError:
            return None

    def read_identity(self) -> HomeIdentity | None:
        """Returns None if nothing has been stored. If `home.json` is corrupt, the name comes from the tables."""
        try:
            return self.load_document(HOME_FILE, HomeIdentity)
        except documents.CorruptFileError:
            return HomeIdentity(FORMAT, ["", *self.list_home_names()][-1])

    def list_home_names(self) -> list[str]:
        """Returns the home's name in each table, from the oldest to the newest."""
        names = []
        for path in sorted(self.list_table_files("results") + self.list_table_files("listening"), key=get_file_day):
            with suppress(documents.CorruptFileError):
                names.append(str(arff.read_metadata(path).get("home")))
        return [name for name in names if re.fullmatch(r"[A-Za-z0-9_-]+", name)]

    def write_file(self, name: str, content: bytes | Iterable[bytes]) -> None:
        """Replaces the file `name` atomically. Only for the process that holds the store."""
        create_parent_directories(self.path, name)
        write_file_atomically(self.path / name, content, get_file_mode(name), self.path / STAGING_DIRECTORY)

    def write_file_with_spare(self, name: str, content: bytes) -> None:
        self.write_file(name, content)
        self.write_file(*documents.encode_spare(name, content))

    # The database

    def read_documents[T](self, kind: DocumentKind, value_type: type[T], key: str | None = None) -> dict[str, T]:
        """Returns the database's documents of `kind` by key: all, or the one with `key`."""
        contents = database.read_documents(self.path, kind, key)
        if contents is None:
            from sottovoce.storage.migrations import legacy_documents

            contents = legacy_documents.convert_documents(self, kind)
        return {
            name: documents.decode_document(f"{self.path / database.FILE}: {kind} {name}", content, value_type)
            for (_, name), content in contents.items()
            if key in (None, name)
        }

    def read_document[T](self, kind: DocumentKind, value_type: type[T], key: str = "") -> T | None:
        return self.read_documents(kind, value_type, key).get(key)

    def read_secret(self) -> bytes:
        """Returns 32 random bytes that were drawn when the database was created."""
        if not (secret := self.read_document("meta", bytes, "secret")):
            raise NotFoundError(f"{self.path / database.FILE}: no database; run `sottovoce check --repair`")
        return secret

    def read_state(self) -> StoreState:
        with suppress(*database.DATABASE_ERRORS), closing(database.connect(self.path / database.FILE)) as connection:
            return select_state(connection)
        from sottovoce.storage.migrations import legacy_documents

        return legacy_documents.read_state(self)

    def read_daily_counts(self, day: date) -> DailyCounts:
        """Returns the counts of the local `day`."""
        with suppress(*database.DATABASE_ERRORS), closing(database.connect(self.path / database.FILE)) as connection:
            return select_daily_counts(connection, day, day - timedelta(1), day + timedelta(1))
        from sottovoce.storage.migrations import legacy_documents

        return legacy_documents.read_daily_counts(self, day)

    # Clips

    @staticmethod
    def get_clip_name(segment: int | str) -> str:
        return f"clips/{str(segment)[:3]}/{segment}.flac"

    def get_clip_sizes(self, segments: Iterable[int | str]) -> dict[str, int]:
        """Returns the size in bytes of each clip that exists, by its file's name."""
        names = map(self.get_clip_name, segments)
        return {name: path.stat().st_size for name in names if (path := self.path / name).exists()}

    def sum_clip_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.path.glob("clips/*/*.flac"))

    # ARFF tables

    def list_table_files(self, table: str, first: date = date.min, last: date = date.max) -> list[Path]:
        """Returns the files of `table` for those UTC days, in the order of writing. `table` may be a glob pattern."""
        pattern = f"{table}/{first if first == last else '[0-9]'}*.arff"
        paths = (path for path in self.path.glob(pattern) if first <= get_file_day(path) <= last)
        return sorted(paths, key=lambda path: (path.parent, path.name[:10], len(path.name), path.name))

    def list_segment_files(self, first: date = date.min, last: date = date.max) -> list[Path]:
        """Returns the files of every table that has a row per segment, with results last."""
        return [path for table in SEGMENT_TABLES for path in self.list_table_files(table, first, last)]

    def list_all_table_files(self, first: date = date.min, last: date = date.max) -> list[Path]:
        """Returns the files of every table, with results last."""
        tables = "listening", "company", *SEGMENT_TABLES
        return [path for table in tables for path in self.list_table_files(table, first, last)]

    def list_days(self) -> list[date]:
        """Returns the UTC days that have a table."""
        return sorted(set(map(get_file_day, self.list_all_table_files())))

    def read_rows(self, table: str, first: date = date.min, last: date = date.max) -> Iterator[dict[str, str]]:
        for path in self.list_table_files(table, first, last):
            yield from arff.read_rows(path)

    def read_results(self, first: date = date.min, last: date = date.max) -> Iterator[Result]:
        return map(Result.parse, self.read_rows("results", first, last))

    def restrict_permissions(self) -> None:
        """Removes the group's and others' access to everything that the web page does not need."""
        for path in self.path.iterdir():
            with suppress(FileNotFoundError, PermissionError):  # such as lost+found
                if path.name not in _GROUP_READABLE and not path.is_symlink() and (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & 0o700)


def list_homes(path: Path) -> list[DataDirectory]:
    """Returns the homes of the study at `path`, or the device's own directory. The web page sees only `clips/`."""
    paths = sorted(home for home in path.glob("homes/*") if home.is_dir()) or [path]
    homes = map(DataDirectory, paths)
    return [home if (home.path / "clips").is_dir() else home.require_initialised() for home in homes]


def get_file_mode(name: str) -> int:
    return 0o640 if name.split("/")[0] in _GROUP_READABLE else 0o600


def create_parent_directories(root: Path, name: str) -> None:
    for parent in reversed(Path(name).parents[:-1]):
        (root / parent).mkdir(0o750 if get_file_mode(name) & 0o040 else 0o700, exist_ok=True)


def generate_id() -> int:
    """Returns a random number of 15 digits, which is exact in ARFF and in a spreadsheet."""
    return 10**14 + secrets.randbelow(9 * 10**14)


def get_file_day(table_file: Path) -> date:
    return date.fromisoformat(table_file.name[:10])
