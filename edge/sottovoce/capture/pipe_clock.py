"""Estimates when the audio in a pipe was captured. It has no timestamps, and waits there if the reader stalls."""

import time

_WINDOW_S = 1
_MAX_LIVE_RATE = 1.5  # seconds of audio per second; anything faster is a backlog being drained


class PipeClock:
    """Counts samples from the last moment at which the reader was known to be up to date."""

    def __init__(self) -> None:
        self.mark_empty()

    def mark_empty(self) -> None:
        """Records that the pipe is empty, so that whatever comes next is captured from now on."""
        self._end_s = self._window_start_s = time.monotonic()
        self._window_audio_s = 0.0

    def add_block(self, duration_s: float) -> float:
        """Returns the monotonic time at which a block of `duration_s` that has just been read ended."""
        now_s = time.monotonic()
        self._end_s += duration_s
        self._window_audio_s += duration_s
        if (elapsed_s := now_s - self._window_start_s) >= _WINDOW_S:
            # This catches up with a source that dropped samples during a stall, or whose clock runs slow.
            if self._window_audio_s <= _MAX_LIVE_RATE * elapsed_s:
                self._end_s = max(self._end_s, self._window_start_s + self._window_audio_s)
            self._window_start_s, self._window_audio_s = now_s, 0.0
        self._end_s = min(self._end_s, now_s)
        return self._end_s
