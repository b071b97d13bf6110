"""Leases clips to annotators, so that each clip gets a set number of answers. It never reads the results table."""

import random
from collections import Counter
from datetime import date
from enum import StrEnum, auto
from operator import itemgetter
from pathlib import Path

from sottovoce import clock
from sottovoce.storage import erasure, participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import ANSWER_COLUMNS, LEASE_TIMEOUT_S, NAMES_SOMEONE, SKIPPED, Answer, LabelStore
from sottovoce.storage.migrations import legacy_documents
from sottovoce.storage.reference_clips import ReferenceClips
from sottovoce_study.annotation.clip_index import WITHDRAWN, ClipIndex

_IS_LEASE = "label IS NULL AND NOT lapsed"
# An ended lease is kept, so that a late answer or flag is still accepted. An undone answer is restored, not lost.
_END_LEASES = f"UPDATE answers SET label = undone_label, lapsed = undone_label IS NULL WHERE {_IS_LEASE}"
_IS_OWN_ROW = "clip = :clip AND annotator = :annotator"


class UndoOutcome(StrEnum):
    REOPENED = auto()  # the clip is leased to the annotator again
    FLAGGED = auto()  # nothing changed: only `lift_flag` takes back a flag
    UNAVAILABLE = auto()  # nothing changed: the clip could not be heard and answered again
    NOT_FOUND = auto()  # the clip is erased, or the answer was replaced


class ClipAssigner:
    """Not thread-safe. A row of `answers` without a label is a lease."""

    def __init__(self, homes: list[DataDirectory], store: LabelStore, answers_per_clip: int) -> None:
        self._homes, self._store, self._connection = homes, store, store.connection
        self._answers_per_clip = answers_per_clip
        self._references = ReferenceClips(store)
        self._applied_tombstones: set[Path] = set()
        self._scan_date: date | None = None
        self._unlisted_clips = legacy_documents.read_unlisted_withheld_clips(homes)
        self._withheld_file_stats: list[tuple[int, int]] | None = None if self._unlisted_clips else []
        self.index = ClipIndex(self._connection, homes)

    def refresh_index(self) -> bool:
        """Applies erasures, consents and draws at once, but new clips daily, or they would tell when someone spoke.

        Returns whether a scan began, after which the index may have more batches to read.
        """
        for home in self._homes:
            for path, tombstone in erasure.read_tombstones(home, self._applied_tombstones).items():
                self._store.erase_clips(tombstone.selection.segments)
                self.index.erased_clips |= tombstone.selection.segments
                self._applied_tombstones.add(path)
        withheld_paths = (home.path / participants.WITHHELD for home in self._homes)
        file_stats = [((stat := path.stat()).st_ino, stat.st_mtime_ns) for path in withheld_paths if path.exists()]
        if file_stats != self._withheld_file_stats:
            self.index.set_withheld_clips(participants.read_withheld_clips(self._homes) | self._unlisted_clips)
            self._withheld_file_stats = file_stats
        today = clock.get_local_date()
        draw_id = self._store.get_active_draw_id()
        if is_scan_due := (today, draw_id) != (self._scan_date, self.index.draw_id):
            self.index.find_stale_shards(draw_id)
            self.index.index_next_batch()
            self._scan_date = today
        return is_scan_due

    def get_clip_path(self, clip: int, annotator: str) -> Path | None:
        """Returns None unless `clip` was assigned to `annotator`, so that listening is no way to download them all."""
        return self._find_file(clip) if self._has_row(clip, annotator) and not self._is_flagged(clip) else None

    def _has_row(self, clip: int, annotator: str, condition: str = "true") -> bool:
        query = f"SELECT 1 FROM answers WHERE {_IS_OWN_ROW} AND {condition}"
        return bool(self._connection.execute(query, {"clip": clip, "annotator": annotator}).fetchone())

    def _is_flagged(self, clip: int) -> bool:
        query = "SELECT 1 FROM answers WHERE clip = ? AND +label = ?"  # the plus keeps SQLite off the index by_label
        return bool(self._connection.execute(query, (clip, NAMES_SOMEONE)).fetchone())

    def _find_file(self, clip: int) -> Path | None:
        """Returns None if `clip` is erased, withheld or not drawn."""
        if (reference_path := self._references.get_path(clip)).is_file():
            return reference_path
        query = "SELECT path FROM clips JOIN shards USING (shard) WHERE clip = ?"
        while not (row := self._connection.execute(query, (clip,)).fetchone()) and self.index.index_next_batch():
            pass
        return path if row and (path := Path(row[0], f"{clip}.flac")).is_file() else None

    def list_download_clips(self) -> list[tuple[str, int, int]]:
        """Returns the available clips and their share of reference clips, by id."""
        clips = self.list_available_clips()
        paths = self._references.select_paths(len(clips))
        return sorted(
            clips + [(str(path.parent), int(path.stem), path.stat().st_size) for path in paths], key=itemgetter(1)
        )

    def list_available_clips(self) -> list[tuple[str, int, int]]:
        """Returns the directory, id and size in bytes of each indexed clip that is not flagged, by id."""
        query = f"SELECT path, clip, bytes FROM clips JOIN shards USING (shard) WHERE taken < {WITHDRAWN} ORDER BY clip"
        return self._connection.execute(query).fetchall()

    def assign_clip(self, annotator: str) -> int | None:
        """Returns the clip that is leased to `annotator`, leasing a new one if need be, or None if none is left."""
        lease = """INSERT INTO answers (clip, annotator, time) VALUES (?, ?, ?)
            ON CONFLICT DO UPDATE SET lapsed = 0, time = excluded.time WHERE lapsed"""
        with self._connection as connection:
            expiry_time = clock.get_time() - LEASE_TIMEOUT_S
            connection.execute(f"{_END_LEASES} AND time < ? AND annotator != ?", (expiry_time, annotator))
            while clip := self._find_leased_clip(annotator) or self._choose_clip(annotator):
                connection.execute(lease, (clip, annotator, clock.get_time()))
                if self.get_clip_path(clip, annotator):
                    return clip
                connection.execute(f"{_END_LEASES} AND clip = ?", (clip,))
                connection.execute(f"DELETE FROM clips WHERE clip = ? AND taken < {WITHDRAWN}", (clip,))
        return None

    def _find_leased_clip(self, annotator: str) -> int | None:
        query = f"SELECT clip FROM answers WHERE {_IS_LEASE} AND annotator = ? ORDER BY time DESC"
        row = self._connection.execute(query, (annotator,)).fetchone()
        return row[0] if row else None

    def _choose_clip(self, annotator: str) -> int | None:
        """Interleaves reference clips at random, so that the last of them comes no later than the end of the queue."""
        study_clip = self._choose_study_clip(annotator)
        if not self._references.get_available_clips():
            return study_clip
        study_seen_count, study_left_count = self._count_study_clips(annotator)
        if not (references := self._list_due_references(annotator, study_seen_count + study_left_count)):
            return study_clip
        probability = max(self._references.get_share(), len(references) / (len(references) + study_left_count))
        return study_clip if study_clip and random.random() >= probability else references[0]

    def _list_due_references(self, annotator: str, study_clip_count: int) -> list[int]:
        """Returns the reference clips that `annotator` is yet to get, the emotion that they have had least first."""
        emotions = self._references.get_available_clips()
        query = "SELECT clip FROM reference_clips CROSS JOIN answers USING (clip) WHERE annotator = ? AND NOT lapsed"
        seen_clips = {clip for (clip,) in self._connection.execute(query, (annotator,))}
        seen_counts = Counter(emotions[clip] for clip in seen_clips & emotions.keys())
        unseen_clips = [clip for clip in emotions.keys() - seen_clips if self._references.get_path(clip).is_file()]
        unseen_clips.sort(key=lambda clip: (seen_counts[emotions[clip]], random.random()))
        due_count = self._references.compute_quota(study_clip_count) - len(seen_clips)
        return unseen_clips[: max(0, due_count)]

    def _choose_study_clip(self, annotator: str) -> int | None:
        """Returns the clip that lacks the fewest answers, among those that `annotator` has not had."""
        query = """SELECT clip FROM clips WHERE taken < ?
            AND NOT EXISTS (SELECT 1 FROM answers WHERE answers.clip = clips.clip AND annotator = ? AND NOT lapsed)
            ORDER BY taken DESC, clip LIMIT 1"""
        parameters = self._answers_per_clip, annotator
        while not (row := self._connection.execute(query, parameters).fetchone()) and self.index.index_next_batch():
            pass
        return row[0] if row else None

    def submit_answer(self, answer: Answer) -> Answer | None:
        """Returns the answer that is now stored, or None if the clip was never this annotator's or has been erased.

        An earlier answer is replaced only by a flag or after an undo, so a repeated request or a stale tab is harmless.
        """
        key = answer.clip, answer.annotator
        if not self._has_row(*key):
            return None
        is_open = not self._store.get_answer(*key) or self._has_row(*key, "undone_label IS NOT NULL")
        if is_open or answer.label == NAMES_SOMEONE:
            self._store.record_answers([answer], on_page=True)
        return self._store.get_answer(*key) or answer

    def get_latest_answer(self, annotator: str, before_time: float | None = None) -> Answer | None:
        """Returns the last answer that `annotator` gave on the page, before the Unix time `before_time` if given."""
        query = f"""SELECT {ANSWER_COLUMNS} FROM answers INDEXED BY by_annotator
            WHERE annotator = ? AND time < ? AND on_page AND label IS NOT NULL ORDER BY time DESC LIMIT 1"""
        row = self._connection.execute(query, (annotator, before_time or float("inf"))).fetchone()
        return Answer.from_row(row) if row else None

    def has_wordless_answer(self, annotator: str) -> bool:
        query = "SELECT 1 FROM answers WHERE annotator = ? AND is_wordless"
        return bool(self._connection.execute(query, (annotator,)).fetchone())

    def get_undone_answer(self, clip: int | None, annotator: str) -> Answer | None:
        """Returns the answer to `clip` that `annotator` has undone and not yet replaced."""
        query = f"""SELECT clip, annotator, undone_label, valence, arousal, time, is_wordless FROM answers
            WHERE {_IS_OWN_ROW} AND undone_label IS NOT NULL"""
        row = self._connection.execute(query, {"clip": clip, "annotator": annotator}).fetchone()
        return Answer.from_row(row) if row else None

    def undo_answer(self, annotator: str, clip: int, time: float | None) -> UndoOutcome:
        """Reopens `clip`, whose answer stops counting until it is replaced or the lease ends. Idempotent.

        `time` identifies the answer. It is None if the browser does not know whether its answer was stored.
        """
        query = f"SELECT label, time, on_page, undone_label FROM answers WHERE {_IS_OWN_ROW}"
        if not (row := self._connection.execute(query, {"clip": clip, "annotator": annotator}).fetchone()):
            return UndoOutcome.NOT_FOUND
        label, stored_time, is_from_page, undone_label = row
        if label and not (is_from_page and (undone_label or time in (None, stored_time))):
            return UndoOutcome.NOT_FOUND
        if label == NAMES_SOMEONE:
            return UndoOutcome.FLAGGED
        if not self.get_clip_path(clip, annotator):
            return UndoOutcome.UNAVAILABLE
        return self._reopen_clip(clip, annotator)

    def lift_flag(self, annotator: str, clip: int) -> UndoOutcome:
        """Deletes the flag that `annotator` set on the page, if they can hear `clip` again. Idempotent."""
        if not self._has_row(clip, annotator, f"on_page AND (label IS NULL OR label = '{NAMES_SOMEONE}')"):
            return UndoOutcome.NOT_FOUND
        return self._reopen_clip(clip, annotator) if self._find_file(clip) else UndoOutcome.UNAVAILABLE

    def _reopen_clip(self, clip: int, annotator: str) -> UndoOutcome:
        statement = f"""UPDATE answers SET undone_label = nullif(coalesce(label, undone_label), '{NAMES_SOMEONE}'),
            label = NULL, lapsed = 0, time = :now WHERE {_IS_OWN_ROW}"""
        with self._connection:
            self._connection.execute(statement, {"clip": clip, "annotator": annotator, "now": clock.get_time()})
        return UndoOutcome.REOPENED

    def get_progress(self, annotator: str) -> tuple[int, int]:
        """Returns how many clips `annotator` has answered, and how many are left. Reference clips count alike."""
        done_count = self._count_rows(f"answers WHERE annotator = :annotator AND label != '{SKIPPED}'", annotator)
        leased_count = self._count_rows(f"answers WHERE annotator = :annotator AND {_IS_LEASE}", annotator)
        study_seen_count, study_left_count = self._count_study_clips(annotator)
        references = self._list_due_references(annotator, study_seen_count + study_left_count)
        return done_count, leased_count + study_left_count + len(references)

    def _count_study_clips(self, annotator: str) -> tuple[int, int]:
        """Returns how many of the indexed clips `annotator` has had, and how many others still need an answer."""
        own_rows = "answers JOIN clips USING (clip) WHERE annotator = :annotator AND NOT lapsed"
        total_count, complete_count, own_count, own_incomplete_count = (
            self._count_rows(source, annotator)
            for source in ("clips", "clips WHERE taken >= :limit", own_rows, f"{own_rows} AND taken < :limit")
        )
        return own_count, total_count - complete_count - own_incomplete_count

    def _count_rows(self, source: str, annotator: str) -> int:
        parameters = {"annotator": annotator, "limit": self._answers_per_clip}
        return int(self._connection.execute(f"SELECT count(*) FROM {source}", parameters).fetchone()[0])
