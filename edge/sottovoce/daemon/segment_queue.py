"""A blocking queue of segments, bounded by their total duration."""

import math
import threading
import time
from collections import deque
from itertools import islice

from sottovoce.capture.segment import Segment


class SegmentQueue:
    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._segments: deque[Segment] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        self._idle_at = math.inf
        self.queued_s = 0.0

    @property
    def is_idle(self) -> bool:
        """Whether the queue is empty, the consumer is blocked in `get`, and its cooldown has passed."""
        return not self._segments and time.monotonic() > self._idle_at

    @property
    def is_drained(self) -> bool:
        return self._is_closed and not self._segments

    def put(self, segment: Segment, timeout_s: float) -> bool:
        """Appends `segment`. Returns False if the queue stayed full for `timeout_s`."""
        with self._condition:
            if not self._condition.wait_for(lambda: self.queued_s < self._limit_s, timeout_s):
                return False
            self._segments.append(segment)
            self._update_queued_duration()
            return True

    def get(self, cooldown_s: float = 0, timeout_s: float | None = None) -> Segment | None:
        """Returns the oldest segment, or None once drained or after `timeout_s`. `cooldown_s` delays `is_idle`."""
        with self._condition:
            self._idle_at = time.monotonic() + cooldown_s
            self._condition.wait_for(lambda: self._segments or self._is_closed, timeout_s)
            self._idle_at = math.inf
            segment = self._segments.popleft() if self._segments else None
            self._update_queued_duration()
            return segment

    def peek(self, segment_count: int) -> list[Segment]:
        """Returns up to `segment_count` of the oldest segments, and leaves them queued."""
        with self._condition:
            return list(islice(self._segments, segment_count))

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _update_queued_duration(self) -> None:
        self.queued_s = sum(segment.duration_s for segment in self._segments)
        self._condition.notify_all()
