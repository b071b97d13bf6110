"""Keeps the source open while listening is permitted, reopens it after a fault, and queues its segments."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce.capture import recording, sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.capture.sources import Block, Blocks, SourceFault
from sottovoce.config import Config
from sottovoce.daemon.segment_queue import SegmentQueue
from sottovoce.errors import DropCause, SottovoceError
from sottovoce.records import ListeningState

log = logging.getLogger(__name__)
RETRY_DELAY_RANGE_S = 0.2, 5.0  # of the exponential backoff
SILENCE_FAULT_AFTER_S = 5


class CaptureLoop:
    """`get_closed_reason` returns the state that requires the microphone to be closed now, or None.

    `was_paused_since` tells whether there has been a pause since a monotonic time.
    """

    def __init__(
        self,
        config: Config,
        queue: SegmentQueue,
        get_closed_reason: Callable[[], ListeningState | None],
        was_paused_since: Callable[[float], bool],
        record_drop: Callable[[DropCause], None],
        is_urgent: Callable[[], bool] = lambda: True,
    ) -> None:
        self._is_urgent = is_urgent
        self._config = config
        self._queue = queue
        self._get_closed_reason = get_closed_reason
        self._was_paused_since = was_paused_since
        self._record_drop = record_drop
        self.source_kind = sources.get_source_kind(config.capture.source)
        self.state, self.detail = ListeningState.STARTING, ""
        self.segmenter = Segmenter(config.segments)
        self.stop_event = threading.Event()
        self.change_event = threading.Event()
        self.last_heartbeat = time.monotonic()
        self._captured_s = self._opened_at = self._last_block_at = 0.0
        self._is_interrupted = False
        self._recording_error: recording.DamagedRecordingError | None = None

    def run(self) -> None:
        """Blocks until `stop_event` is set, or a file or standard input ends."""
        retry_delay_s = RETRY_DELAY_RANGE_S[0]
        while self._should_continue():
            if self.source_kind == "device" and (reason := self._get_closed_reason()):
                self._set_state(reason)
                self.stop_event.wait(0.2)
                continue
            self._captured_s = 0
            self._opened_at = time.monotonic()
            with closing(self._open_source()) as blocks:
                self._queue_segments(blocks)
            if self._recording_error:
                raise self._recording_error
            if self.source_kind in ("file", "stdin"):
                return
            retry_delay_s = (
                RETRY_DELAY_RANGE_S[0]
                if self._captured_s > RETRY_DELAY_RANGE_S[1]
                else min(RETRY_DELAY_RANGE_S[1], 1.3 * retry_delay_s)
            )
            self.stop_event.wait(0 if self.source_kind == "device" and self._get_closed_reason() else retry_delay_s)

    def _open_source(self) -> Blocks:
        settings = self._config.capture
        if self.source_kind == "file":
            return sources.read_file(Path(settings.source), settings.preset)
        if self.source_kind == "device":
            return sources.read_device(settings, self._get_block_duration_s)
        return sources.read_pipe(settings, self._get_block_duration_s, self._handle_idle_pipe)

    def _get_block_duration_s(self) -> float:
        """Long blocks save wake-ups, which are most of the CPU cost of a silent room. The pre-roll is unaffected."""
        return (
            0
            if self._allows_backpressure()
            else sources.SHORT_BLOCK_S
            if self._needs_low_latency()
            else sources.LONG_BLOCK_S
        )

    def _needs_low_latency(self) -> bool:
        return self.segmenter.is_active and self._is_urgent() and not self._allows_backpressure()

    def _queue_segments(self, blocks: Blocks) -> None:
        """During a pause a device is closed. A pipe cannot be, so its blocks are read and discarded."""
        while True:
            self.segmenter = Segmenter(self._config.segments, self._captured_s)
            self._is_interrupted = False
            for segment in self.segmenter.split_blocks(self._filter_blocks(blocks)):
                while not self._queue.put(segment, 1 if self._allows_backpressure() else 0):
                    if not (self._allows_backpressure() and self._should_continue()):
                        self._record_drop(DropCause.BACKLOG_FULL)
                        break
            self.segmenter.is_active = False
            if not self._is_interrupted or self.source_kind == "device":
                return
            for block in blocks:
                self._captured_s += len(block.pcm) / SAMPLE_RATE
                if not (self._should_continue() and self._get_discard_reason(block)):
                    break
            else:
                return

    def _filter_blocks(self, blocks: Blocks) -> Iterator[Block]:
        """Yields blocks while listening is permitted. Ends normally at a fault, so that the open segment is kept."""
        try:
            for block in blocks:
                self._captured_s += len(block.pcm) / SAMPLE_RATE
                self._last_block_at = time.monotonic()
                if reason := self._get_discard_reason(block):
                    if self.source_kind == "file":
                        raise SottovoceError(f"not listening ({reason.description}); `sottovoce process` reads files")
                    self._is_interrupted = True
                    return self._set_state(reason)
                if block.overflowed:
                    self._record_drop(DropCause.CAPTURE_OVERFLOW)
                was_active = self.segmenter.is_active
                yield block
                if self.segmenter.is_active != was_active:
                    self.change_event.set()
                if (
                    self._queue.is_idle
                    and self._needs_low_latency()
                    and (open_segment := self.segmenter.get_open_segment())
                ):
                    self._queue.put(open_segment, 0)
                self._check_silence()
                if not self._should_continue():
                    return
            self._set_state(ListeningState.SOURCE_ENDED, "nothing more comes from it")
        except SourceFault as fault:
            self._set_state(fault.state, str(fault))
        except recording.DamagedRecordingError as error:
            self._recording_error = error

    def _get_discard_reason(self, block: Block) -> ListeningState | None:
        """After a stall, a block may have been captured at any time between its estimated start and now."""
        start_s = block.end_monotonic_s - len(block.pcm) / SAMPLE_RATE
        may_be_paused = self.source_kind != "file" and self._was_paused_since(start_s)
        return self._get_closed_reason() or (ListeningState.PAUSED if may_be_paused else None)

    def _check_silence(self) -> None:
        silent_s = self.segmenter.meter.silent_s if self.segmenter.meter else 0
        reopen_after_s = self._config.capture.silent_s
        if self.source_kind == "device" and silent_s > reopen_after_s:
            raise SourceFault(ListeningState.SILENT, "the microphones send only zeros")
        if silent_s > min(SILENCE_FAULT_AFTER_S, reopen_after_s) or (silent_s and self.state == ListeningState.SILENT):
            self._set_state(ListeningState.SILENT, "the microphones send only zeros")
        else:
            self._set_state(ListeningState.LISTENING)

    def _allows_backpressure(self) -> bool:
        """Blocking loses no audio from a file, or from a pipe that runs faster than real time."""
        ahead_s = 0.98 * self._captured_s - (time.monotonic() - self._opened_at)  # a sound card's clock may run fast
        return self.source_kind == "file" or (self.source_kind != "device" and ahead_s > 2)

    def _handle_idle_pipe(self) -> bool:
        """Updates the state while the pipe sends nothing. Returns whether to keep waiting."""
        if reason := self._get_closed_reason():
            self._set_state(reason)
        elif time.monotonic() - max(self._opened_at, self._last_block_at) > self._config.capture.stall_s:
            self._set_state(ListeningState.STALLED, "the pipe sends nothing")
        return self._should_continue()

    def _should_continue(self) -> bool:
        """Also records the heartbeat that systemd's watchdog depends on."""
        self.last_heartbeat = time.monotonic()
        return not self.stop_event.is_set()

    def _set_state(self, state: ListeningState, detail: str = "") -> None:
        if state == ListeningState.NO_RESIDENT:
            detail = "nothing is stored until a resident has enrolled"
        if (state, detail) != (self.state, self.detail) and not self.stop_event.is_set():
            log.log(
                logging.DEBUG if self.source_kind == "file" else logging.INFO,
                "%s%s",
                state.description,
                detail and f": {detail}",
            )
            self.state, self.detail = state, detail
            self.change_event.set()
