"""Accounts for every second in the listening table, across restarts and clock steps."""

import time
from collections import deque

from sottovoce import clock
from sottovoce.records import ListeningState
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CLOCK_STEP_THRESHOLD_S

MAX_SPAN_S = 120


class ListeningLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._state = ListeningState.STARTING
        self._span_start = time.monotonic()
        self._clock_offset_s = clock.get_time() - time.monotonic()
        self._pending_spans: deque[tuple[float, float, ListeningState]] = deque(maxlen=10_000)
        previous_run = store.data_directory.read_state()
        now = clock.get_time()
        self._pending_spans.append(
            (
                min(previous_run.accounted_until or now, now),
                now,
                ListeningState.CRASHED if previous_run.running else ListeningState.STOPPED,
            )
        )

    def record_state(self, state: ListeningState) -> None:
        """Records that the daemon is in `state`; call it at each tick. A span whose write fails is retried later."""
        now = time.monotonic()
        clock_offset_s = clock.get_time() - time.monotonic()
        has_clock_stepped = abs(clock_offset_s - self._clock_offset_s) > CLOCK_STEP_THRESHOLD_S
        if state != self._state or has_clock_stepped or now - self._span_start > MAX_SPAN_S:
            self._pending_spans.append(
                (self._span_start + self._clock_offset_s, now + self._clock_offset_s, self._state)
            )
            if has_clock_stepped:
                self._pending_spans.append(
                    (now + self._clock_offset_s, now + clock_offset_s, ListeningState.CLOCK_JUMP)
                )
                self._clock_offset_s = clock_offset_s
            self._state, self._span_start = state, now
        while self._pending_spans:
            self._store.add_listening_span(*self._pending_spans[0], running=state != ListeningState.STOPPED)
            self._pending_spans.popleft()
