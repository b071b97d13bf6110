"""One pass over a recording: selects the segments that need analysis, stores outcomes and saves progress."""

from collections import Counter
from collections.abc import Callable

import msgspec

from sottovoce.capture.segment import Segment
from sottovoce.errors import DropCause
from sottovoce.records import ConversationTotals, Outcome, Utterance
from sottovoce.storage import recording_requests, recordings, requests
from sottovoce.storage.client import StoreClient
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.recordings import RecordingProgress
from sottovoce.storage.store import StoredUtterance
from sottovoce.worker.learning_window import LearningWindow

MAX_DECISION_DELAY_S = 360  # the gate has decided every turn that is this much older than the current segment
CONTEXT_S = 600  # the gate pools a speaker's turns, so an unprocessed span is analysed with this much context
_PROGRESS_INTERVAL_S = 60  # the minimum audio between two writes of progress


class RecordingProcessor:
    """`initial_progress` is the recording's stored progress at the start of this pass."""

    def __init__(
        self,
        data_directory: DataDirectory,
        client: StoreClient,
        digest: str,
        initial_progress: RecordingProgress,
        on_stored: Callable[[Utterance, StoredUtterance], None],
        *,
        adapt_voiceprints: bool,
    ) -> None:
        assert initial_progress.start is not None
        self._client, self._digest, self._on_stored, self._adapt_voiceprints = (
            client,
            digest,
            on_stored,
            adapt_voiceprints,
        )
        self._initial_progress, self._start_time_s = initial_progress, initial_progress.start
        self._unsaved_from_s = 0.0  # stored progress does not cover the recording from this time on
        self._conversation_totals: list[ConversationTotals] = []
        self._drops: list[tuple[float, DropCause]] = []
        self.learning = LearningWindow(data_directory, client)
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []

    def needs_analysis(self, segment: Segment) -> bool:
        until_s = min(segment.start_s + segment.duration_s + CONTEXT_S, self._initial_progress.length_s)
        return not self._initial_progress.is_processed(max(0, segment.start_s - MAX_DECISION_DELAY_S), until_s)

    def begin_segment(self, start_s: float, end_s: float) -> None:
        """Call it before the segment from `start_s` to `end_s` is analysed."""
        self.learning.add_segment(recordings.create_capture(self._digest, self._start_time_s, start_s, end_s))

    def save_adaptations(self, outcome: Outcome, start_s: float, end_s: float) -> None:
        """Call it after the segment from `start_s` to `end_s` is analysed, and before the next one begins."""
        if self._adapt_voiceprints and outcome.adaptations:
            # If the segment was processed before, it has been learned from once already.
            self.learning.is_tainted |= self._initial_progress.is_processed(start_s, end_s)
            self.learning.save(outcome.adaptations)

    def store_outcome(self, outcome: Outcome, start_s: float, end_s: float) -> None:
        """Stores the outcome of the segment from `start_s` to `end_s`, which can include much earlier turns.

        One thread may call it, in the order of the segments, while another analyses later ones.
        """
        is_new = not self._initial_progress.is_processed(start_s, end_s)
        provenance = msgspec.structs.replace(outcome, utterances=[], conversation_totals=[], adaptations=[])
        for utterance in outcome.utterances:
            self._store_utterance(utterance, provenance)
        self.counts.update(drop.cause for drop in outcome.drops if is_new or drop.cause.is_fault)
        self._conversation_totals += outcome.conversation_totals
        self._drops += [(start_s, drop.cause) for drop in outcome.drops]
        if faults := [drop for drop in outcome.drops if drop.cause.is_fault]:
            for drop in faults:
                self._client(requests.CountDrop(drop.cause, self._start_time_s + start_s))
                self.faults.append(f"{drop.cause.description} at {start_s:.0f} s {drop.detail}".strip())
            # The fault may have lost pending turns, so the unsaved span stays unprocessed.
            self._unsaved_from_s = end_s
            self._drops.clear()
        elif start_s - MAX_DECISION_DELAY_S > self._unsaved_from_s + _PROGRESS_INTERVAL_S:
            self.save_progress(start_s - MAX_DECISION_DELAY_S)

    def save_progress(self, until_s: float) -> None:
        """Marks the recording as processed up to `until_s`. Every earlier turn must have been decided."""
        span = from_s, _ = self._unsaved_from_s, until_s
        conversation_totals = [totals for totals in self._conversation_totals if from_s <= totals.time_s < until_s]
        drops = [(time_s, cause) for time_s, cause in self._drops if from_s <= time_s <= until_s]
        self._client(recording_requests.AdvanceRecording(self._digest, span, conversation_totals, drops))
        self._conversation_totals = [totals for totals in self._conversation_totals if totals.time_s >= until_s]
        self._drops = [(time_s, cause) for time_s, cause in self._drops if time_s > until_s]
        self._unsaved_from_s = until_s

    def _store_utterance(self, utterance: Utterance, provenance: Outcome) -> None:
        if utterance.start_s < self._initial_progress.grew_at_s < utterance.end_s:
            self._client(recording_requests.SupersedeUtterance(self._digest, (utterance.start_s, utterance.end_s)))
        capture = recordings.create_capture(self._digest, self._start_time_s, utterance.start_s, utterance.end_s)
        stored = self._client(requests.AddUtterance(utterance, provenance, capture, self._digest))
        if stored and utterance.emotion:
            self.counts["stored"] += 1
            self._on_stored(utterance, stored)
