"""Cuts a stream into segments of sound above the noise floor.

`LevelMeter` tracks the floor. A window more than `margin_db` above it is loud, and auditok's state machine joins
loud windows into segments, with a pre-roll, until a pause ends them. Continuous speech is cut at a level dip as it
nears the maximum length, since a cut in mid-word leaves a fragment too short for speaker identification.
"""

import inspect
import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from auditok import StreamTokenizer

from sottovoce.audio.samples import SAMPLE_RATE, PcmArray
from sottovoce.capture.meter import WINDOW_S, WINDOW_SAMPLES, LevelMeter
from sottovoce.capture.presets import Positions
from sottovoce.capture.segment import MIN_SEGMENT_S, Segment
from sottovoce.capture.sources import Block
from sottovoce.config import SegmentSettings

DROP_DB = 3  # the minimum level drop when a voice ends while noise continues
DIP_DB, DIP_START_FRACTION = 30, 0.7  # the required dip falls to 0 dB from this fraction of the maximum length
_STREAM_IDS = itertools.count()


class _Window(NamedTuple):
    window_index: int
    pcm: PcmArray
    start_monotonic_s: float
    excess_db: float  # above the noise floor


class Segmenter:
    """Segments one stream. Other threads may read `meter` and `is_active`."""

    def __init__(self, settings: SegmentSettings, start_s: float = 0) -> None:
        self._margin_db, self._start_s = settings.margin_db, start_s
        self._silence_windows, self._pre_roll_windows = (
            round(settings.max_silence_s / WINDOW_S),
            round(settings.pre_roll_s / WINDOW_S),
        )
        self._max_windows = int(settings.max_segment_s / WINDOW_S)
        self._open_windows: deque[_Window] = deque()  # the current segment, or the pre-roll during silence
        self._stream = next(_STREAM_IDS)
        self._positions_mm: Positions = ()
        self.meter: LevelMeter | None = None
        self.is_active = False

    def split_blocks(self, blocks: Iterable[Block]) -> Iterator[Segment]:
        windows = self._iter_windows(blocks)
        tokenizer = StreamTokenizer(
            self._is_loud,
            min_length=1,
            max_length=self._max_windows,
            max_continuous_silence=self._silence_windows,
            max_leading_silence=self._pre_roll_windows,
        )

        def read() -> _Window | None:
            """Returns the next window. None makes the tokenizer emit the current segment."""
            return None if self._is_at_dip() else next(windows, None)

        while True:
            for token, _, _ in tokenizer.tokenize(SimpleNamespace(read=read), generator=True):
                self._open_windows = deque(
                    window for window in self._open_windows if window.window_index > token[-1].window_index
                )
                if len(token) * WINDOW_S >= MIN_SEGMENT_S:
                    segment = self._create_segment(token)
                    token.clear()  # otherwise the tokenizer holds a second copy until the next segment ends
                    yield segment
            if inspect.getgeneratorstate(windows) == inspect.GEN_CLOSED:
                return
            self._open_windows.clear()

    def _is_at_dip(self) -> bool:
        remaining_fraction = (1 - len(self._open_windows) / self._max_windows) / (1 - DIP_START_FRACTION)
        if not 0 < remaining_fraction < 1:
            return False
        levels_db = [window.excess_db for window in self._open_windows][-3 * self._silence_windows :]
        return max(levels_db[-2:]) < max(levels_db) - DIP_DB * remaining_fraction

    def get_open_segment(self) -> Segment | None:
        """Returns the current segment if a voice in it may have ended while other sound keeps it open."""
        levels_db = [window.excess_db for window in self._open_windows]
        before, pause = (
            levels_db[-3 * self._silence_windows : -self._silence_windows],
            levels_db[-self._silence_windows :],
        )
        # Skips the pause's start, which holds reverberation, and its end, where a new word may be starting.
        if (
            before
            and max(before) - DROP_DB > max(pause)
            and max(pause[len(pause) // 2 : -len(pause) // 4]) > self._margin_db
        ):
            return self._create_segment(self._open_windows, is_open=True)
        return None

    def _is_loud(self, window: _Window) -> bool:
        return window.excess_db > self._margin_db

    def _iter_windows(self, blocks: Iterable[Block]) -> Generator[_Window]:
        remainder, indices, active_until_index = None, itertools.count(), -1
        for block in blocks:
            self.meter = self.meter or LevelMeter(block.pcm.shape[1])
            self._positions_mm = block.positions_mm
            pcm = block.pcm if remainder is None or not len(remainder) else np.concatenate([remainder, block.pcm])
            window_count, start_monotonic_s = len(pcm) // WINDOW_SAMPLES, block.end_monotonic_s - len(pcm) / SAMPLE_RATE
            window_pcms, remainder = (
                pcm[: window_count * WINDOW_SAMPLES].reshape(window_count, WINDOW_SAMPLES, pcm.shape[1]),
                pcm[window_count * WINDOW_SAMPLES :],
            )
            for offset, excess_db in enumerate(
                self.meter.measure_windows(window_pcms).tolist() if window_count else ()
            ):
                self._open_windows.append(
                    window := _Window(
                        next(indices), window_pcms[offset], start_monotonic_s + offset * WINDOW_S, excess_db
                    )
                )
                active_until_index = (
                    window.window_index + self._silence_windows if self._is_loud(window) else active_until_index
                )
                self.is_active = window.window_index <= active_until_index
                while len(self._open_windows) > (self._max_windows if self.is_active else self._pre_roll_windows):
                    self._open_windows.popleft()
                yield window

    def _create_segment(self, token: Sequence[_Window], *, is_open: bool = False) -> Segment:
        assert self.meter
        health = self.meter.get_channel_health()
        healthy = [channel for channel, state in enumerate(health) if state == "ok"] or list(range(len(health)))
        pcm = np.concatenate([window.pcm for window in token])
        pcm = np.ascontiguousarray(pcm if len(healthy) == len(health) else pcm[:, healthy])
        positions_mm = tuple(self._positions_mm[channel] for channel in healthy) if self._positions_mm else ()
        start_s = self._start_s + token[0].window_index * WINDOW_S
        return Segment(
            pcm.data.cast("B"), len(healthy), positions_mm, self._stream, start_s, token[0].start_monotonic_s, is_open
        )
