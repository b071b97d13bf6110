"""An index of the clips that annotators may get. It is a cache in the label database, updated in small batches."""

import os
import re
import sqlite3
from contextlib import suppress
from pathlib import Path

from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import IS_COUNTED_SQL, NAMES_SOMEONE, SKIPPED

BATCH_CLIP_COUNT = 2000
# Triggers keep the column `taken` at a clip's number of answers and leases, plus this for each flag.
WITHDRAWN = 1000
_TAKEN_SQL = f"""(SELECT count(*) + {WITHDRAWN} * total(label IS '{NAMES_SOMEONE}') FROM answers
    WHERE answers.clip = clips.clip AND label IS NOT '{SKIPPED}' AND NOT lapsed AND {IS_COUNTED_SQL})"""
_ANNOTATOR_CLIPS_SQL = "SELECT clip FROM answers WHERE annotator = new.annotator"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS shards (shard INTEGER PRIMARY KEY, path TEXT UNIQUE, changed_ns INT, draw INT);
CREATE TABLE IF NOT EXISTS clips (clip INTEGER PRIMARY KEY, shard INT, bytes INT, taken INT DEFAULT 0);
CREATE INDEX IF NOT EXISTS by_need ON clips (taken DESC, clip);
CREATE INDEX IF NOT EXISTS by_shard ON clips (shard);
""" + "".join(
    f"""CREATE TRIGGER IF NOT EXISTS {table}_{event} AFTER {event} ON {table}
    BEGIN UPDATE clips SET taken = {_TAKEN_SQL} WHERE clip IN ({affected_clips}); END;"""
    for table, event, affected_clips in (
        ("answers", "insert", "new.clip"),
        ("answers", "update", "new.clip"),
        ("answers", "delete", "old.clip"),
        ("standing", "insert", _ANNOTATOR_CLIPS_SQL),
        ("standing", "update", _ANNOTATOR_CLIPS_SQL),
    )
)
_CLIP_FILE_NAME = re.compile(r"(\d{15})\.flac")


class ClipIndex:
    """A shard is one subdirectory of a home's `clips/`."""

    def __init__(self, connection: sqlite3.Connection, homes: list[DataDirectory]) -> None:
        self._connection, self._homes = connection, homes
        self._withheld_clips: set[int] = set()  # for lack of consent, or by a flag set at the study
        self._stale_shards: list[tuple[str, str, int]] = []  # name, path and mtime in ns
        self.erased_clips: set[int] = set()  # never indexed, even if their files remain
        self.draw_id = 0  # unless it is 0, only drawn clips are indexed
        connection.executescript(_SCHEMA)

    def set_withheld_clips(self, clips: set[int]) -> None:
        """Removes `clips` at once. Those no longer withheld return at the next scan, as new clips do."""
        with self._connection as connection:
            connection.executemany(
                "DELETE FROM clips WHERE clip = ?", ((clip,) for clip in clips - self._withheld_clips)
            )
            if not self._withheld_clips or self._withheld_clips - clips:  # the set may have shrunk while no server ran
                connection.execute("UPDATE shards SET changed_ns = 0")
        self._withheld_clips = clips

    def find_stale_shards(self, draw_id: int) -> None:
        """Queues the shards that have changed since they were indexed, or all of them after a new draw."""
        self.draw_id = draw_id
        directories = (directory for home in self._homes if (directory := home.path.resolve() / "clips").is_dir())
        entries = (entry for directory in directories for entry in os.scandir(directory) if entry.is_dir())
        mtimes_ns = {entry.path: entry.stat().st_mtime_ns for entry in entries}
        with self._connection as connection:
            if connection.execute("DELETE FROM shards WHERE draw != ?", (draw_id,)).rowcount:
                connection.execute("DELETE FROM clips")
            indexed_mtimes_ns = dict(connection.execute("SELECT path, changed_ns FROM shards"))
            deleted_paths = [(path,) for path in indexed_mtimes_ns.keys() - mtimes_ns.keys()]
            for table in ("clips", "shards"):
                statement = f"DELETE FROM {table} WHERE shard = (SELECT shard FROM shards WHERE path = ?)"
                connection.executemany(statement, deleted_paths)
        # Sorted by name and not by home, or the order in which clips appear would tell the homes apart.
        stale_paths = (path for path, mtime_ns in mtimes_ns.items() if indexed_mtimes_ns.get(path) != mtime_ns)
        self._stale_shards = sorted(((Path(path).name, path, mtimes_ns[path]) for path in stale_paths), reverse=True)

    def index_next_batch(self) -> bool:
        """Indexes some stale shards, the lowest ids first. Returns False if there was none."""
        clip_count, name = 0, ""
        with self._connection:
            while self._stale_shards and (clip_count < BATCH_CLIP_COUNT or self._stale_shards[-1][0] == name):
                name, path, mtime_ns = self._stale_shards.pop()
                clip_count += self._index_shard(path, mtime_ns)
        return bool(name)

    def _index_shard(self, path: str, mtime_ns: int) -> int:
        """Returns the number of clip files in `path`."""
        connection = self._connection
        connection.execute("INSERT OR IGNORE INTO shards (path, draw) VALUES (?, ?)", (path, self.draw_id))
        connection.execute("UPDATE shards SET changed_ns = ? WHERE path = ?", (mtime_ns, path))
        (shard,) = connection.execute("SELECT shard FROM shards WHERE path = ?", (path,)).fetchone()
        matches = ((_CLIP_FILE_NAME.fullmatch(entry.name), entry) for entry in os.scandir(path))
        files = {int(match[1]): entry for match, entry in matches if match and not entry.is_symlink()}
        indexed_clips = {clip for (clip,) in connection.execute("SELECT clip FROM clips WHERE shard = ?", (shard,))}
        connection.executemany("DELETE FROM clips WHERE clip = ?", ((clip,) for clip in indexed_clips - files.keys()))
        new_rows = []
        for clip in self._filter_drawn(files.keys() - indexed_clips - self.erased_clips - self._withheld_clips):
            with suppress(FileNotFoundError):  # the daemon may erase it meanwhile
                new_rows.append((clip, shard, files[clip].stat().st_size))
        connection.executemany("INSERT OR IGNORE INTO clips VALUES (?, ?, ?, 0)", new_rows)
        connection.execute(f"UPDATE clips SET taken = {_TAKEN_SQL} WHERE shard = ?", (shard,))
        return len(files)

    def _filter_drawn(self, clips: set[int]) -> set[int]:
        if not (self.draw_id and clips):
            return clips
        query = "SELECT clip FROM chances WHERE chosen AND clip BETWEEN ? AND ?"
        return clips & {clip for (clip,) in self._connection.execute(query, (min(clips), max(clips)))}
