"""Sends each queued segment to the analysis child, and stores each outcome once it has its features."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from sottovoce.capture.segment import MIN_SEGMENT_S, Segment
from sottovoce.daemon.fault_tracker import FaultTracker
from sottovoce.daemon.latency_policy import LatencyPolicy
from sottovoce.daemon.microphone_lease import MicrophoneLease
from sottovoce.daemon.segment_queue import SegmentQueue
from sottovoce.errors import DropCause
from sottovoce.records import ConversationTotals, Outcome, Utterance
from sottovoce.storage import recordings
from sottovoce.storage.store import Store, StoredUtterance
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.system import heap
from sottovoce.worker.feature_pool import FeaturePool
from sottovoce.worker.learning_window import LearningWindow
from sottovoce.worker.outcome_writer import OutcomeWriter
from sottovoce.worker.supervisor import LOOKAHEAD_SEGMENT_COUNT, Worker

DRAIN_TIMEOUT_S = 15  # after a stop request, queued segments are still analysed for this long
FEATURES_DRAIN_TIMEOUT_S = 70  # and disguised speech gets its features for this long, within systemd's TimeoutStopSec
OPEN_SEGMENT_TIME_SHARE = 0.1  # the maximum share of time spent on segments that have not ended
FLUSH_AFTER_SILENCE_S = 60  # then the gate decides its pending turns without further evidence
TOTALS_INTERVAL_S = 120  # writing the hour's totals after every turn would wear the card
StoredCallback = Callable[[Utterance, StoredUtterance], None]


class _Stream(NamedTuple):
    number: int
    origin_s: float  # the monotonic time of the stream's first sample, as of its latest segment
    analysed_at: float  # the monotonic time at which that segment was analysed


class SegmentProcessor:
    """`recording_digest` is empty unless the source is a file. Nothing is stored while `is_blocked()` is true."""

    def __init__(
        self,
        store: Store,
        faults: FaultTracker,
        on_stored: StoredCallback,
        is_blocked: Callable[[], bool],
        recording_digest: str,
    ) -> None:
        self._store, self._faults, self._on_stored = store, faults, on_stored
        self._is_blocked, self._recording_digest = is_blocked, recording_digest
        self._processed_until_s: dict[int, float] = {}  # by stream, if its open segment is partly stored
        self._delays_s: deque[float] = deque(maxlen=50)
        self.worker = Worker(store.config)
        self._feature_pool = FeaturePool(store.config)
        self.writer = OutcomeWriter(self._feature_pool, store.config.analysis.queue_s)
        self.lease = MicrophoneLease()
        self._latency_policy = LatencyPolicy(store.config.segments.max_segment_s)
        self._pending_stream: _Stream | None = None  # the stream whose turns may be pending in the gate
        self._unsaved_totals: list[ConversationTotals] = []  # with monotonic times
        self._totals_saved_at = time.monotonic()
        self._learning = self._create_learning_window()
        self.latest_emotion: str | None = None
        self.busy_since: float | None = None
        self.stopped_at: float | None = None

    def start(self) -> None:
        """Starts both children. Raises ModelError if either fails to."""
        feature_child = self._feature_pool.start()
        self.worker.start()
        feature_child.result()

    def stop(self) -> None:
        """Limits the time for which `run` goes on with the audio that has been captured."""
        self.stopped_at = self.stopped_at or time.monotonic()
        self._feature_pool.deadline = self.stopped_at + FEATURES_DRAIN_TIMEOUT_S

    def close(self) -> None:
        self.worker.close()
        self.writer.close()
        self._feature_pool.close()

    def is_urgent(self) -> bool:
        """Returns whether current audio should be analysed with minimum latency."""
        return self.lease.is_active or not self._latency_policy.is_relaxed

    @property
    def delay_s(self) -> float | None:
        """The 95th percentile of the recent delays from the end of an utterance to its commit."""
        delays_s = sorted(self._delays_s)
        return round(delays_s[int(0.95 * len(delays_s))], 2) if delays_s else None

    def run(self, queue: SegmentQueue) -> None:
        """Processes segments until `queue` is closed and empty."""
        cooldown_s = 0.0
        while not queue.is_drained:
            segment = queue.get(cooldown_s, timeout_s=None if self.writer.is_idle and not self._pending_stream else 0.5)
            self.writer.raise_failure()
            self.busy_since = start_time = time.monotonic()
            if self._should_flush(segment) or self._learning.is_tainted:
                self._flush_pending_turns()
            if self._learning.is_tainted:
                self.worker.close()
                self._learning = self._create_learning_window()
            if segment and (not self.stopped_at or start_time < self.stopped_at + DRAIN_TIMEOUT_S):
                remainder = segment.trim_before(self._processed_until_s.get(segment.stream, 0))
                self._process_segment(remainder, queue.peek(LOOKAHEAD_SEGMENT_COUNT))
            elif segment and not segment.is_open:
                self._faults.record_drop(DropCause.STOPPED)
            cooldown_s = (
                (time.monotonic() - start_time) * (1 / OPEN_SEGMENT_TIME_SHARE - 1)
                if segment and segment.is_open
                else 0
            )
            self.busy_since = None
            if segment and not queue.queued_s:
                heap.trim_heap()
        self._flush_pending_turns()
        self.writer.flush()

    def _should_flush(self, next_segment: Segment | None) -> bool:
        """Pending turns do not outlast a pause, a long silence, their stream or a model update."""
        if not (stream := self._pending_stream):
            return False
        if next_segment:
            return next_segment.stream != stream.number or self.worker.is_outdated
        return bool(self._store.get_pause_end()) or time.monotonic() > stream.analysed_at + FLUSH_AFTER_SILENCE_S

    def _flush_pending_turns(self) -> None:
        stream, self._pending_stream = self._pending_stream, None
        if stream:
            self._submit_outcome(self.worker.flush_pending_turns(), stream.origin_s)
            self._save_totals()

    def _process_segment(self, segment: Segment, upcoming: list[Segment]) -> None:
        request = self.lease.get_request(segment.start_monotonic_s, segment.start_monotonic_s + segment.duration_s)
        if segment.duration_s < MIN_SEGMENT_S or (segment.is_open and request):
            return
        capture = self._create_capture(
            segment.start_monotonic_s - segment.start_s, segment.start_s, segment.start_s + segment.duration_s
        )
        if self._store.policy.is_erased(None, capture):  # before the gate can learn anything from it
            return None if segment.is_open else self._faults.record_drop(DropCause.FORGOTTEN)
        self._learning.add_segment(capture)
        outcome = self.worker.analyse(segment, request, upcoming=upcoming)
        self._pending_stream = _Stream(segment.stream, segment.start_monotonic_s - segment.start_s, time.monotonic())
        if segment.is_open and outcome.processed_until_s:
            self._processed_until_s = {segment.stream: outcome.processed_until_s}
        elif segment.is_open:  # the whole segment will be analysed again
            drops = [drop for drop in outcome.drops if drop.cause != DropCause.NOT_SPEECH]
            outcome = msgspec.structs.replace(outcome, drops=drops)
        self._latency_policy.record_segment(
            segment, is_stored=bool(request) or any(utterance.emotion for utterance in outcome.utterances)
        )
        self.lease.deliver_samples(outcome.samples)
        self._submit_outcome(outcome, self._pending_stream.origin_s, segment.start_s)

    def _submit_outcome(self, outcome: Outcome, stream_origin_s: float, segment_start_s: float = float("inf")) -> None:
        """Queues the utterances and drops of `outcome` for the writer, and saves the rest, which needs no features."""
        self.writer.submit(outcome, partial(self._store_outcome, stream_origin_s, segment_start_s))
        if not self._recording_digest:  # `process` counts a recording's totals, exactly once
            self._unsaved_totals += [
                msgspec.structs.replace(turn, time_s=stream_origin_s + turn.time_s)
                for turn in outcome.conversation_totals
            ]
        if time.monotonic() > self._totals_saved_at + TOTALS_INTERVAL_S:
            self._save_totals()
        with suppress(OSError):  # the next utterance hits the same fault, and reports it
            self._learning.save(outcome.adaptations)

    def _store_outcome(self, stream_origin_s: float, segment_start_s: float, outcome: Outcome) -> None:
        """Runs in the writer's thread. `delay_s` omits pending turns, which end before `segment_start_s`."""
        for drop in outcome.drops:
            self._faults.record_drop(drop.cause, drop.detail)
        provenance = msgspec.structs.replace(outcome, utterances=[], conversation_totals=[], adaptations=[])
        for utterance in outcome.utterances:
            self._store_utterance(
                utterance, provenance, self._create_capture(stream_origin_s, utterance.start_s, utterance.end_s)
            )
            if utterance.end_s > segment_start_s:
                self._delays_s.append(max(0, time.monotonic() - stream_origin_s - utterance.end_s))

    def _save_totals(self) -> None:
        totals, self._unsaved_totals, self._totals_saved_at = self._unsaved_totals, [], time.monotonic()
        with suppress(OSError):  # the next utterance hits the same fault, and reports it
            self._store.add_conversation_totals(totals, CaptureInterval.from_monotonic(0, 0))

    def _create_learning_window(self) -> LearningWindow:
        return LearningWindow(self._store.data_directory, lambda request: request.apply(self._store))

    def _create_capture(self, stream_origin_s: float, start_s: float, end_s: float) -> CaptureInterval:
        """`start_s` and `end_s` count from the stream's first sample, whose monotonic time is `stream_origin_s`."""
        origin = CaptureInterval.from_monotonic(stream_origin_s, 0)
        if self._recording_digest:
            return recordings.create_capture(self._recording_digest, origin.start, start_s, end_s)
        return origin.crop(start_s, end_s)

    def _store_utterance(self, utterance: Utterance, provenance: Outcome, capture: CaptureInterval) -> None:
        with self._store.lock:
            if self._is_blocked():
                return self._faults.record_drop(DropCause.VISITOR)
            try:
                stored = self._store.add_utterance(utterance, provenance, capture, self._recording_digest)
            except OSError as error:
                self._faults.storage_fault = f"cannot write: {error.strerror}"
                return self._faults.record_drop(DropCause.STORAGE_FAULT, error.strerror or "")
        if stored and utterance.emotion:
            self.latest_emotion = utterance.emotion.label
            self._on_stored(utterance, stored)
