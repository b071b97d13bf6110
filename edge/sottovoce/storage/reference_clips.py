"""Disguised clips of known emotion from a corpus, which are mixed into annotators' work to measure their recall."""

import shutil
from pathlib import Path

from sottovoce.storage.data_directory import generate_id
from sottovoce.storage.label_database import NAMES_SOMEONE, LabelStore
from sottovoce.system.files import write_file_atomically

REFERENCE_CLIPS_PATH = "annotation/reference"  # relative to the data directory or study
DEFAULT_REFERENCE_SHARE = 0.1


class ReferenceClips:
    """Their ids and files look like any other clip's. They have no row in the results table."""

    def __init__(self, store: LabelStore) -> None:
        self._connection, self._directory = store.connection, store.root / REFERENCE_CLIPS_PATH

    def get_share(self) -> float:
        """Returns the share of an annotator's clips that are to be reference clips, from 0 to 0.5."""
        row = self._connection.execute("SELECT value FROM settings WHERE name = 'reference_share'").fetchone()
        return float(row[0]) if row else DEFAULT_REFERENCE_SHARE

    def set_share(self, share: float) -> None:
        with self._connection:
            self._connection.execute("REPLACE INTO settings VALUES ('reference_share', ?)", (share,))

    def compute_quota(self, study_clip_count: int) -> int:
        """Returns how many reference clips make up the share beside `study_clip_count` other clips, at least one."""
        share = self.get_share()
        return max(1, round(study_clip_count * share / (1 - share))) if share and study_clip_count else 0

    def get_path(self, clip: int) -> Path:
        return self._directory / f"{clip}.flac"

    def get_methods(self) -> dict[int, str]:
        """Returns every reference clip's disguise method, or "" if it was removed or came in a parcel."""
        rows = self._connection.execute("SELECT clip, coalesce(source, '') FROM reference_clips")
        return {clip: source.partition(":")[0] for clip, source in rows}

    def get_available_clips(self) -> dict[int, str]:
        """Returns the emotion of each reference clip that is stored here and not flagged, by id."""
        query = """SELECT clip, emotion FROM reference_clips WHERE source IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM answers WHERE answers.clip = reference_clips.clip AND +label = ?)
            ORDER BY clip"""
        return dict(self._connection.execute(query, (NAMES_SOMEONE,)))

    def select_paths(self, study_clip_count: int) -> list[Path]:
        """Returns the reference clips for an archive of `study_clip_count` other clips, with emotions in turn."""
        emotions = self.get_available_clips()
        ranks = {}
        counts = dict.fromkeys(emotions.values(), 0)
        for clip, emotion in emotions.items():
            ranks[clip] = counts[emotion] = counts[emotion] + 1
        paths = filter(Path.is_file, map(self.get_path, sorted(ranks, key=ranks.__getitem__)))
        return list(paths)[: self.compute_quota(study_clip_count)]

    def has_source(self, source: str) -> bool:
        return bool(self._connection.execute("SELECT 1 FROM reference_clips WHERE source = ?", (source,)).fetchone())

    def add_clip(self, flac: bytes, emotion: str, source: str) -> None:
        """Stores the disguised clip `flac`. `source` is "METHOD:HASH" of its original, which is added once."""
        if not self._directory.exists():
            self._directory.mkdir()
            self._directory.chmod(0o770)  # the web server runs as another user of the group
        write_file_atomically(path := self.get_path(clip := generate_id()), flac)
        path.chmod(0o640)
        with self._connection:
            self._connection.execute("INSERT INTO reference_clips VALUES (?, ?, ?)", (clip, emotion, source))

    def remove_all(self) -> None:
        """Deletes the clips and their answers. The ids remain, so that a late answer is not taken for a study's."""
        with self._connection:
            self._connection.execute("DELETE FROM answers WHERE clip IN (SELECT clip FROM reference_clips)")
            self._connection.execute("UPDATE reference_clips SET emotion = NULL, source = NULL")
        if self._directory.exists():
            shutil.rmtree(self._directory)
