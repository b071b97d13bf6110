"""The writing connection to a data directory: transactions, recovery from a crash, and rebuilding the database."""

import functools
import operator
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from sottovoce.errors import CorruptDataError
from sottovoce.storage import catalogue, damage, database, projection
from sottovoce.storage.catalogue import TableFile
from sottovoce.storage.data_directory import STAGING_DIRECTORY, DataDirectory, create_parent_directories
from sottovoce.storage.database import BACKUP_FILE, DATABASE_ERRORS, ChecksumError, Documents
from sottovoce.storage.migrations import legacy_documents
from sottovoce.storage.state import StoreState, select_state, write_state
from sottovoce.storage.transaction import Transaction

_SEQUENCES_PER_GENERATION = 2**40  # each rebuild starts a new range, so no outbox number is ever used twice


class Writer:
    """For the one process that holds the data directory's lock, and one thread at a time."""

    def __init__(self, data_directory: DataDirectory) -> None:
        self.data_directory, self._path = data_directory, data_directory.path / database.FILE
        self.needs_recovery = True  # the files may not match the database
        self._projected: dict[int, int] = {}  # new lengths by file, which the next transaction records
        self._has_backup = False
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        try:
            self.connection = database.connect_for_writing(self._path)
            verify_documents(self.connection)
        except DATABASE_ERRORS as error:
            if database.get_errno(error):
                raise
            self.rebuild()

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def begin(self) -> Iterator[Transaction]:
        """Yields a transaction, and commits it at the end of the block. If that raises, nothing has changed."""
        transaction, needed_recovery = None, self.needs_recovery
        try:
            with database.run_transaction(self.connection):
                query = "UPDATE files SET length = ?, is_stale = false WHERE id = ?"
                self.connection.executemany(query, [(length, file_id) for file_id, length in self._projected.items()])
                yield (transaction := Transaction(self.connection, self.data_directory))
                self.needs_recovery = True
                transaction.prepare()
        except DATABASE_ERRORS as error:
            if transaction and not database.get_errno(error):  # after an I/O error, the commit may still have held
                with suppress(OSError):
                    transaction.undo_prepare()
            raise
        self._projected.clear()
        if transaction.changed_documents:
            self._has_backup = self._has_backup and database.update_backup(
                self._path.parent, transaction.changed_documents
            )
            if not self._has_backup:
                self.synchronise_backup()
        with suppress(OSError):  # the change stands, and the next recovery completes it
            transaction.publish()
            for file in transaction.stale_files.values():
                self._project(file)
            self.needs_recovery = needed_recovery

    def flush(self) -> None:
        """Records which stale files have been written again."""
        if self._projected:
            with self.begin():
                pass

    def wipe_deleted_bytes(self) -> None:
        """Removes the last traces of deleted rows from the database and its backup."""
        database.wipe_unused_space(self.connection, self._path)
        self.synchronise_backup()
        if (backup_path := self._path.with_name(BACKUP_FILE)).exists():
            with closing(database.connect(backup_path)) as connection:
                database.wipe_unused_space(connection, backup_path)

    def recover(self) -> None:
        """Makes the files match the database after a crash or a failed write. It can be interrupted and repeated."""
        (staging := self.data_directory.path / STAGING_DIRECTORY).mkdir(0o700, exist_ok=True)
        for path in staging.iterdir():
            day, _, name = path.stem.partition("+")
            if self._is_committed(path, day, name := name.replace("+", "/")):
                create_parent_directories(self.data_directory.path, name)
                path.replace(self.data_directory.path / name)
            else:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for file in catalogue.select_files(self.connection):
            path, length = self.data_directory.path / file.name, self._projected.get(file.id)
            size = path.stat().st_size if path.exists() else 0
            if length is None and not file.is_stale:
                length = file.length
            if size != length:
                if size < (length or 0):
                    damage.add_report(self.data_directory, file.name, "cut short or missing")
                self._project(file)
        self.synchronise_backup()
        self.needs_recovery = False

    def _is_committed(self, staged_path: Path, day: str, name: str) -> bool:
        if name.startswith("clips/"):
            query = "SELECT clip_crc32 FROM items WHERE day = ? AND id = ? AND clip_kind IS NOT NULL"
            committed = self.connection.execute(query, (day, Path(name).stem)).fetchone()
            return bool(committed == (zlib.crc32(staged_path.read_bytes()),))
        is_listed = self.connection.execute("SELECT 1 FROM files WHERE name = ?", (name,)).fetchone()
        return bool(is_listed) and not (self.data_directory.path / name).exists()

    def _project(self, file: TableFile) -> None:
        if (length := projection.write_table(self.connection, self.data_directory, file)) is not None:
            self._projected[file.id] = length

    def synchronise_backup(self) -> None:
        """Makes the backup equal to the database's documents."""
        root, documents = self._path.parent, verify_documents(self.connection)
        try:
            backup = database.read_documents(root, files=[BACKUP_FILE]) or {}
        except CorruptDataError:
            damage.add_report(self.data_directory, BACKUP_FILE, "damaged; it was made again")
            database.delete_database(root / BACKUP_FILE)
            backup = {}
        changes = {key: documents.get(key) for key in documents | backup if documents.get(key) != backup.get(key)}
        self._has_backup = not changes or database.update_backup(root, changes)

    def rebuild(self) -> None:
        """Replaces the database by one that has only the documents. The tables are then indexed from the ARFF files.

        With no database and no backup, this creates the first one, from an older release's files if there are any.
        """
        root, documents = self._path.parent, self._salvage_documents()
        self.connection.close()
        is_damaged = documents is not None or (self._path.exists() and self._path.stat().st_size > 0)
        if is_damaged:
            outcome = "it was rebuilt" if documents else "so is its backup, and all residents must enrol again"
            damage.add_report(self.data_directory, database.FILE, f"damaged; {outcome}")
        if documents and documents != self._read_backup():
            database.delete_database(root / BACKUP_FILE)
            database.update_backup(root, documents)
        database.delete_database(self._path)
        self.connection = database.connect_for_writing(self._path)
        self._projected, self._has_backup, self.needs_recovery = {}, False, True
        with database.run_transaction(self.connection):
            for statement in database.SCHEMA:
                self.connection.execute(statement)
            write_state(self.connection, StoreState())
            transaction = Transaction(self.connection, self.data_directory)
            if documents:
                for (kind, key), content in documents.items():
                    transaction.put_document(kind, key, msgspec.Raw(content))
                transaction.state.clip_bytes = self.data_directory.sum_clip_bytes()
            else:
                legacy_documents.fill_database(transaction, self.data_directory)
            generation = (transaction.read_document("meta", int, "generation") or 0) + 1
            transaction.put_document("meta", "generation", generation)
            transaction.state.sequence = (generation - 1) * _SEQUENCES_PER_GENERATION
            transaction.prepare()

    def _salvage_documents(self) -> Documents | None:
        """The database's own documents come first, since a crash can leave the backup one change behind."""
        with suppress(*DATABASE_ERRORS), closing(database.connect(self._path)) as connection:
            return verify_documents(connection)
        return self._read_backup()

    def _read_backup(self) -> Documents | None:
        with suppress(CorruptDataError):
            return database.read_documents(self._path.parent, files=[BACKUP_FILE])
        return None


def verify_documents(connection: sqlite3.Connection) -> Documents:
    """Returns all documents. Raises DatabaseError if the schema or the state is corrupt, or a document is."""
    if not database.has_schema(connection):
        raise ChecksumError("the schema is missing or corrupt")
    # The checksums do not cover the index, and a corrupt one would hide a document from its erasure.
    if (problem := connection.execute("PRAGMA integrity_check(documents)").fetchone()[0]) != "ok":
        raise ChecksumError(f"the table documents is corrupt: {problem}")
    documents = database.select_documents(connection)
    checksums = (database.compute_document_crc32(key, content) for key, content in documents.items())
    if functools.reduce(operator.xor, checksums, 0) != select_state(connection).documents_crc32:
        raise ChecksumError("a document is missing")
    return documents
