"""Upgrades the label database, and the labels in a parcel, to the current format."""

import sqlite3
from pathlib import Path

from sottovoce.errors import UnsupportedFormatError

# The statements that lead from each schema version to the next. A new database runs them all.
_MIGRATIONS = (
    (
        """CREATE TABLE IF NOT EXISTS annotators (
            name TEXT PRIMARY KEY, token_hash TEXT, expires REAL, may_download INT)""",
        """CREATE TABLE IF NOT EXISTS answers (  -- a row without a label is a lease of the clip to that annotator
            clip INT, annotator TEXT, label TEXT, valence INT, arousal INT, time REAL,
            PRIMARY KEY (clip, annotator))""",
        "CREATE INDEX IF NOT EXISTS by_annotator ON answers (annotator, time)",
        "CREATE INDEX IF NOT EXISTS by_label ON answers (label, time)",
        "CREATE TABLE IF NOT EXISTS downloads (time REAL, annotator TEXT, part INT, byte_range TEXT)",
    ),
    (
        *(f"DROP TRIGGER IF EXISTS on_{event}" for event in ("insert", "update", "delete")),
        *(f"DROP TABLE IF EXISTS {cache}" for cache in ("clips", "shards")),
        "ALTER TABLE answers ADD on_page INT NOT NULL DEFAULT 0",  # only these can be undone
        "ALTER TABLE answers ADD lapsed INT NOT NULL DEFAULT 0",  # an expired lease, which no longer reserves the clip
        "CREATE TABLE standing (annotator TEXT PRIMARY KEY, set_aside INT, time REAL)",
        "CREATE TABLE draws (draw INTEGER PRIMARY KEY, time REAL, method TEXT, chosen INT, pool INT, days TEXT)",
        "CREATE TABLE chances (clip INTEGER PRIMARY KEY, chance REAL, chosen INT)",
        "CREATE INDEX by_chosen ON chances (clip) WHERE chosen",
    ),
    (
        "ALTER TABLE answers ADD undone_label TEXT",  # restored if the annotator never answers again
        "ALTER TABLE answers ADD is_wordless INT NOT NULL DEFAULT 0",
        # `source` identifies the original and the disguise, and is null unless the clip's file is here.
        # `emotion` is null once the clip has been removed.
        "CREATE TABLE reference_clips (clip INTEGER PRIMARY KEY, emotion TEXT, source TEXT UNIQUE)",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value)",
    ),
)
SCHEMA_VERSION = len(_MIGRATIONS)


def migrate_label_database(connection: sqlite3.Connection, path: Path) -> None:
    """Runs in one transaction, so that a crash or another process finds either the old schema or the new one."""
    if _get_schema_version(connection, path) == SCHEMA_VERSION:
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for statements in _MIGRATIONS[_get_schema_version(connection, path) :]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _get_schema_version(connection: sqlite3.Connection, path: Path) -> int:
    version = int(connection.execute("PRAGMA user_version").fetchone()[0])
    if version > SCHEMA_VERSION:
        raise UnsupportedFormatError(f"{path}: format {version} is from a later release; expected {SCHEMA_VERSION}")
    return version


def upgrade_labels_json(content: bytes) -> bytes:
    """Returns a parcel's labels.json in the current format. Format 1 was a bare list of answers."""
    return b'{"format":2,"answers":%b}' % content if content.lstrip().startswith(b"[") else content
