"""The SQLite database of a data directory, and the backup of its documents.

A *document* is a small JSON value, such as a voiceprint or an erasure. Documents are copied to a second database,
because nothing else could restore them. All other tables can be rebuilt from the ARFF files.

`secure_delete` and `wipe_unused_space` remove erased bytes from both, and from their journals. SQLite has no
page checksums, so every stored value has a CRC-32.
"""

import errno
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from sottovoce.errors import CorruptDataError
from sottovoce.system.files import fsync_path

FILE, BACKUP_FILE = "store.sqlite", "backup.sqlite"
BUSY_TIMEOUT_S = 60
# A journal that persists is overwritten in place, which spares the card the file system's own journalling of it.
_PRAGMAS = (
    "secure_delete = ON",
    "auto_vacuum = NONE",
    "temp_store = MEMORY",
    "journal_mode = PERSIST",
    "journal_size_limit = 1048576",
)
_PAGE_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # of B-tree pages, by their first byte

DocumentKind = Literal[
    "meta", "register", "resident", "learned", "loudspeaker", "erasure", "pause", "recording", "recording_page"
]
DocumentKey = tuple[DocumentKind, str]
Documents = dict[DocumentKey, bytes]

_DOCUMENTS_TABLE = "CREATE TABLE documents (kind TEXT, key TEXT, content BLOB, crc32 INT, PRIMARY KEY (kind, key))"
SCHEMA = (
    _DOCUMENTS_TABLE,
    # One row: `StoreState`.
    "CREATE TABLE state (content BLOB, crc32 INT)",
    # One row per segment, hour of company or listening span: see `ItemRecord`. The key starts with the UTC
    # day, so that storing, erasing or expiring a day touches few pages.
    """CREATE TABLE items (
        day TEXT, id INT, kind TEXT, start_time REAL, end_time REAL, boot TEXT, start_uptime_s REAL, recording INT,
        offset_s REAL, stored_at REAL, source TEXT, speaker TEXT, emotion TEXT, certainty REAL, local_day TEXT,
        total_bytes INT, clip_kind TEXT, clip_bytes INT, clip_crc32 INT, crc32 INT, sequence INT,
        PRIMARY KEY (day, id)) WITHOUT ROWID""",
    # An item is in the outbox while it has a sequence number.
    "CREATE INDEX outbox ON items (sequence) WHERE sequence IS NOT NULL",
    # One row per ARFF row. `line` is NULL for feature rows, which are too large and are only in their file.
    """CREATE TABLE rows (
        day TEXT, item INT, file INT, position INT, size INT, crc32 INT, line BLOB,
        PRIMARY KEY (day, item, file)) WITHOUT ROWID""",
    # One row per ARFF file: see `TableFile`.
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, name TEXT UNIQUE, day TEXT, header INT, length INT, is_stale INT)""",
    "CREATE TABLE headers (id INTEGER PRIMARY KEY, content BLOB)",
    # What was not stored, by local day. It has no item to be counted from.
    """CREATE TABLE counters (
        day TEXT, kind TEXT, cause TEXT, count INT, PRIMARY KEY (day, kind, cause)) WITHOUT ROWID""",
)


class ChecksumError(sqlite3.DatabaseError):
    """A value in the database does not match its checksum."""


# Python's sqlite3 decodes error messages and column names, which a flipped bit can make invalid UTF-8.
DATABASE_ERRORS = sqlite3.DatabaseError, UnicodeDecodeError
_ERRNO_BY_CODE = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_BUSY: errno.EBUSY,
    sqlite3.SQLITE_IOERR: errno.EIO,
}


def get_errno(error: BaseException) -> int | None:
    """Returns the errno that corresponds to an SQLite `error`, or None if the error may be due to corruption."""
    return _ERRNO_BY_CODE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raises OSError in place of an SQLite error that has an errno, so that callers handle one kind of failure."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if not (code := get_errno(error)):
            raise
        raise OSError(code, os.strerror(code)) from error


def connect(path: Path) -> sqlite3.Connection:
    """Opens the existing database at `path`, read-only if the file is. Transactions are explicit."""
    uri = f"file://{quote(bytes(path.absolute()))}?mode=rw"  # `as_uri` imports urllib.request, which takes 0.1 s
    return sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True, isolation_level=None, check_same_thread=False)


def connect_for_writing(path: Path) -> sqlite3.Connection:
    """Opens the database at `path`, and creates an empty file that only its owner can read if there is none."""
    if not path.exists():
        path.touch(0o600)
    connection = connect(path)
    try:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
    except BaseException:
        connection.close()
        raise
    return connection


def delete_database(path: Path) -> None:
    for suffix in ("-journal", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


@contextmanager
def run_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Commits at the end of the block, or rolls back if the block or the commit fails."""
    connection.execute("BEGIN")
    with connection:
        yield


def wipe_unused_space(connection: sqlite3.Connection, path: Path) -> None:
    """Empties the journal of the database at `path`, and zeroes the unallocated part of each B-tree page.

    `secure_delete` zeroes a deleted row, but not the stale copies that rebalancing has left there earlier. VACUUM
    would, but it needs twice the file's size in free space. The layout is in https://sqlite.org/fileformat2.html.
    """
    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    with path.open("r+b") as file:  # closing it drops this process's locks, so it outlives the transaction
        connection.execute("BEGIN EXCLUSIVE")
        try:
            for offset in range(page_size, path.stat().st_size, page_size):  # the first page holds the schema
                page = os.pread(file.fileno(), page_size, offset)
                if header_size := _PAGE_HEADER_SIZES.get(page[0]):
                    start, end = header_size + 2 * int.from_bytes(page[3:5]), min(page_size, int.from_bytes(page[5:7]))
                    if page.count(0, start, end) < end - start:
                        os.pwrite(file.fileno(), bytes(end - start), offset + start)
            os.fsync(file.fileno())
            if (journal := path.with_name(f"{path.name}-journal")).exists():  # it holds the pages as they were
                os.truncate(journal, 0)
                fsync_path(journal)
        finally:
            connection.rollback()
    connection.execute("PRAGMA shrink_memory")  # or cached pages would bring the bytes back


def has_schema(connection: sqlite3.Connection) -> bool:
    return {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_schema") if sql} == set(SCHEMA)


def compute_document_crc32(key: DocumentKey, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32("/".join(key).encode()))


def select_documents(connection: sqlite3.Connection, kind: str | None = None, key: str | None = None) -> Documents:
    """Returns the documents of `kind` with `key`. None matches any. Raises ChecksumError if one is corrupt."""
    conditions = {name: value for name, value in (("kind", kind), ("key", key)) if value is not None}
    query = " AND ".join(["SELECT * FROM documents WHERE true", *(f"{name} = :{name}" for name in conditions)])
    documents: Documents = {}
    for row_kind, row_key, content, crc32 in connection.execute(query, conditions):
        is_typed = isinstance(row_kind, str) and isinstance(row_key, str) and isinstance(content, bytes)
        if not is_typed or compute_document_crc32((row_kind, row_key), content) != crc32:
            raise ChecksumError(f"document {row_kind}/{row_key} does not match its checksum")
        documents[row_kind, row_key] = content
    return documents


def write_documents(connection: sqlite3.Connection, changes: Mapping[DocumentKey, bytes | None]) -> None:
    """Writes each document of `changes`, or deletes it if its content is None."""
    for key, content in changes.items():
        connection.execute("DELETE FROM documents WHERE kind = ? AND key = ?", key)
        if content is not None:
            values = *key, content, compute_document_crc32(key, content)
            connection.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", values)


def read_documents(
    root: Path, kind: str | None = None, key: str | None = None, files: Iterable[str] = (FILE, BACKUP_FILE)
) -> Documents | None:
    """Returns documents from the first of `files` that can be read, or None if `root` has no database yet."""
    failure: BaseException | None = None
    for path in (root / name for name in files):
        if not path.exists():
            continue
        try:
            with closing(connect(path)) as connection:
                if connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
                    return select_documents(connection, kind, key)
        except DATABASE_ERRORS as error:
            if not os.access(path, os.R_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path)) from error
            failure = error
    if failure:
        raise CorruptDataError(
            f"{root / FILE} and its backup cannot be read ({failure}); run `sottovoce check --repair`"
        )
    return None


def update_backup(root: Path, changes: Mapping[DocumentKey, bytes | None]) -> bool:
    """Applies committed `changes` to the backup. Returns False if that failed.

    The backup is then deleted, because an outdated one could restore an erased voiceprint or a withdrawn consent.
    """
    try:
        with closing(connect_for_writing(root / BACKUP_FILE)) as connection, run_transaction(connection):
            connection.execute(_DOCUMENTS_TABLE.replace("TABLE", "TABLE IF NOT EXISTS"))
            write_documents(connection, changes)
    except (*DATABASE_ERRORS, OSError):
        delete_database(root / BACKUP_FILE)
        return False
    return True
