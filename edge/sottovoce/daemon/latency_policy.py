"""Chooses between low latency, for a resident's speech, and low CPU cost, for long sound such as a television's."""

import math
import time

from sottovoce.capture.segment import Segment

MAX_UNSTORED_S, RESET_AFTER_SILENCE_S = 15, 5


class LatencyPolicy:
    """Low latency (short blocks, and analysis of open segments) doubles the CPU cost.

    It is suspended after MAX_UNSTORED_S of sound of which nothing was stored, until something is stored or the room
    is quiet for RESET_AFTER_SILENCE_S. No audio is lost: a resident's first words are only stored later.
    """

    def __init__(self, max_segment_s: float) -> None:
        self._max_segment_s = max_segment_s
        self._unstored_s, self._last_end_s = 0.0, -math.inf

    @property
    def is_relaxed(self) -> bool:
        is_sound_ongoing = time.monotonic() < self._last_end_s + RESET_AFTER_SILENCE_S + self._max_segment_s
        return self._unstored_s > MAX_UNSTORED_S and is_sound_ongoing

    def record_segment(self, segment: Segment, *, is_stored: bool) -> None:
        """Records an analysed `segment`. An open one recurs as it grows, and each second of it counts once."""
        if segment.start_monotonic_s > self._last_end_s + RESET_AFTER_SILENCE_S:
            self._unstored_s = 0
        end_s = segment.start_monotonic_s + segment.duration_s
        self._unstored_s = 0 if is_stored else self._unstored_s + min(segment.duration_s, end_s - self._last_end_s)
        self._last_end_s = end_s
