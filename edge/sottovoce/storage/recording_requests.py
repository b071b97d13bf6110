"""What `process` asks of the store about a recording as a whole."""

import math

from sottovoce import clock
from sottovoce.errors import DropCause
from sottovoce.records import ConversationTotals, ListeningState
from sottovoce.storage import eraser, erasure, recordings
from sottovoce.storage.data_directory import generate_id
from sottovoce.storage.erasure import Erasure, Selection
from sottovoce.storage.migrations import recording_progress
from sottovoce.storage.recordings import RecordingProgress, StoredSpan
from sottovoce.storage.requests import Request
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CaptureInterval, Span
from sottovoce.storage.transaction import Transaction


class BeginRecording(Request[RecordingProgress], frozen=True):
    """Opens a recording's progress. The start time that it was first given stays, unless it is processed `again`."""

    reply = RecordingProgress
    digest: str
    original: str  # the digest of the file that it grew from, or else its own
    fingerprint: str
    start: float
    length_s: float
    modified_at: float  # the file's time
    again: bool

    def execute(self, store: Store) -> RecordingProgress:
        recording_progress.upgrade_progress(
            store.writer, self.original, self.modified_at, self.length_s, is_required=self.again
        )
        if self.again:
            _remove_utterances(store, self.original, (0, math.inf), resets_progress=True)
        with store.begin() as transaction:
            progress = recordings.read_progress(transaction, self.original)
            self._save_links(transaction, progress)
            if self.length_s > progress.length_s:
                progress.grew_at_s, progress.length_s = progress.length_s, self.length_s
            progress.format, progress.complete, progress.latest = 2, False, self.digest
            progress.start = self.start if progress.start is None else progress.start
            progress.number = generate_id() if progress.number is None else progress.number
            transaction.put_document("recording", self.original, progress)
        return progress

    def _save_links(self, transaction: Transaction, progress: RecordingProgress) -> None:
        """Lets the file be recognised again, as it is now and when it has grown."""
        link = RecordingProgress(2, same_as=self.original)
        if self.digest != self.original:
            transaction.put_document("recording", self.digest, link)
        if self.fingerprint and self.length_s >= progress.length_s and self.fingerprint != progress.fingerprint:
            if progress.fingerprint:
                transaction.put_document("recording", progress.fingerprint, None)
            transaction.put_document("recording", self.fingerprint, link)
            progress.fingerprint = self.fingerprint


class AdvanceRecording(Request[None], frozen=True):
    """Every turn in `span` is decided. Its totals and drops are counted in the same transaction, and so only once."""

    digest: str
    span: Span
    totals: list[ConversationTotals]
    drops: list[tuple[float, DropCause]]  # each with its time in the recording

    def execute(self, store: Store) -> None:
        progress = recordings.read_progress(store.data_directory, self.digest)
        assert progress.start is not None
        origin = CaptureInterval(progress.start, progress.start, recording=progress.number)
        totals = [turn for turn in self.totals if not progress.is_processed(turn.time_s, turn.time_s)]
        with store.begin(progress.start + turn.time_s for turn in totals) as transaction:
            store.put_conversation_totals(transaction, totals, origin)
            for time_s, cause in self.drops:
                if not progress.is_processed(time_s, time_s):
                    day = clock.to_local_datetime(progress.start + time_s).date()
                    transaction.add_count(day, "dropped", cause)
                    counts = progress.dropped.setdefault(day, {})
                    counts[cause] = counts.get(cause, 0) + 1
            progress.heard = recordings.merge_spans([*progress.heard, self.span])
            transaction.put_document("recording", self.digest, progress)


class EndRecording(Request[None], frozen=True):
    """A recording has been read to its end. It is complete if the file is intact and no part of it failed."""

    digest: str
    length_s: float
    is_intact: bool

    def execute(self, store: Store) -> None:
        progress = recordings.read_progress(store.data_directory, self.digest)
        assert progress.start is not None
        start, end = progress.start + progress.listened_s, progress.start + self.length_s
        with store.begin([start]) as transaction:
            if self.length_s > progress.listened_s:
                store.put_listening_span(transaction, start, end, ListeningState.LISTENING, progress.number)
                progress.listened_s = self.length_s
            progress.complete = self.is_intact and progress.is_processed(0, self.length_s)
            transaction.put_document("recording", self.digest, progress)


class SupersedeUtterance(Request[None], frozen=True):
    """Makes way for an utterance of which only the beginning was stored, because the file then ended."""

    digest: str
    span: Span

    def execute(self, store: Store) -> None:
        _remove_utterances(store, self.digest, self.span, resets_progress=False)


def _remove_utterances(store: Store, digest: str, span: Span, *, resets_progress: bool) -> None:
    """Removes the utterances in `span` that end before it does, to be stored anew. Erased ones stay barred."""
    erased, segments = erasure.read_erased_selection(store.data_directory).segments, set[int]()
    with store.begin() as transaction:
        progress = recordings.read_progress(transaction, digest)
        for key, page in transaction.read_documents("recording_page", list[StoredSpan]).items():
            inside = (stored for stored in page if stored.overlaps(*span) and stored.end_s < span[1])
            if key.startswith(digest) and (removed := {stored.segment for stored in inside} - erased - {0}):
                transaction.put_document(
                    "recording_page", key, [stored for stored in page if stored.segment not in removed]
                )
                segments |= removed
        numbers = frozenset([progress.number] if resets_progress and progress.number is not None else [])
        if not (segments or numbers):
            return
        if resets_progress:
            for day, counts in progress.dropped.items():
                for cause, count in counts.items():
                    transaction.add_count(day, "dropped", cause, -count)
            transaction.put_document("recording", digest, RecordingProgress(2, fingerprint=progress.fingerprint))
        selection = Selection(segments=frozenset(segments), recordings=numbers)
        eraser.record_erasure(transaction, Erasure(generate_id(), clock.get_time(), selection, is_replacement=True))
    store.complete_erasures()
