"""Capture intervals, and the history of the wall clock, which on a Pi starts wrong and is corrected in steps.

The time since boot (uptime) is not moved by a correction. Live audio therefore carries its boot and uptime beside
its wall-clock time, and the store records each *epoch*: a part of one boot in which the clock did not step.
"""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from sottovoce import clock

Span = tuple[float, float]  # start and end, in seconds
CLOCK_STEP_THRESHOLD_S = 5
_EPOCH_RESOLUTION_S, _MAX_EPOCHS = 60, 32


class CaptureInterval(Struct, frozen=True, omit_defaults=True):
    """When some audio was captured. `start` and `end` are Unix seconds."""

    start: float
    end: float
    boot: str = ""  # empty unless the audio is live
    start_uptime_s: float = 0
    recording: int | None = None  # identifies the recording; 0 if unknown; None for the microphone
    offset_s: float = 0  # from the start of the recording
    is_undated: bool = False  # set when a stored item is read for sending: see `is_undated`

    @classmethod
    def from_monotonic(cls, start_s: float, duration_s: float) -> Self:
        """Returns the interval of live audio that started at `start_s` on this process's monotonic clock."""
        age_s = time.monotonic() - start_s
        start = clock.get_time() - age_s
        return cls(start, start + duration_s, clock.get_boot_id(), clock.get_uptime_s() - age_s)

    @property
    def duration_s(self) -> float:
        return self.end - self.start

    def crop(self, start_s: float, end_s: float) -> Self:
        """Returns the part from `start_s` to `end_s`, both counted from this interval's start."""
        return replace(
            self,
            start=self.start + start_s,
            end=self.start + end_s,
            start_uptime_s=self.start_uptime_s + start_s if self.boot else 0,
            offset_s=0 if self.recording is None else self.offset_s + start_s,
        )


class Epoch(Struct, frozen=True):
    boot: str
    offset: float  # wall-clock time minus uptime
    until_s: float  # an uptime after which nothing was stored in this epoch
    clock_set: bool


def extend_epochs(epochs: list[Epoch]) -> list[Epoch]:
    """Returns `epochs` extended to include the present."""
    uptime_s, last = clock.get_uptime_s(), epochs[-1] if epochs else None
    offset = round(clock.get_time() - uptime_s, 2)
    if last and last.boot == clock.get_boot_id() and abs(last.offset - offset) <= CLOCK_STEP_THRESHOLD_S:
        epochs, offset = epochs[:-1], last.offset
    until_s = _EPOCH_RESOLUTION_S * (uptime_s // _EPOCH_RESOLUTION_S + 1)
    return [*epochs, Epoch(clock.get_boot_id(), offset, until_s, clock.is_synchronised())][-_MAX_EPOCHS:]


def _find_last_epoch(epochs: list[Epoch], boot: str) -> Epoch | None:
    return next((epoch for epoch in reversed(epochs) if epoch.boot == boot), None)


def get_clock_error_s(epochs: list[Epoch], capture: CaptureInterval) -> float:
    """Returns how far `capture.start` is ahead of the last clock reading of its boot, or 0 if no step is known."""
    last_epoch = _find_last_epoch(epochs, capture.boot)
    error_s = capture.start - capture.start_uptime_s - last_epoch.offset if last_epoch else 0
    return error_s if abs(error_s) > CLOCK_STEP_THRESHOLD_S else 0


def is_undated(epochs: list[Epoch], capture: CaptureInterval) -> bool:
    """Returns whether `capture` is live audio of a boot whose clock was not set, so that its time may be far out."""
    last_epoch = _find_last_epoch(epochs, capture.boot)
    return bool(capture.boot) and not (last_epoch and last_epoch.clock_set)


def find_recent_spans(epochs: list[Epoch], duration_s: float) -> tuple[Span, ...]:
    """Returns the last `duration_s` as dated in every epoch. An unknown time between two boots counts as zero."""
    now = clock.get_time()
    return (max(0, now - duration_s), now), *_convert_to_other_epochs(
        epochs, now - duration_s, math.inf, may_guess=True
    )


def find_equivalent_spans(epochs: list[Epoch], start: float, end: float) -> tuple[Span, ...]:
    """Returns the span from `start` to `end` by the present clock, and as dated in every epoch known to overlap it."""
    return (start, end), *_convert_to_other_epochs(epochs, start, end, may_guess=False)


def _convert_to_other_epochs(epochs: list[Epoch], start: float, end: float, *, may_guess: bool) -> Iterator[Span]:
    boot_time = clock.get_time() - clock.get_uptime_s()  # of the boot in hand, by the present clock
    for boot, group in itertools.groupby(reversed(epochs), lambda epoch: epoch.boot):
        boot_epochs = list(group)
        if boot != clock.get_boot_id():
            final = boot_epochs[0]
            latest_boot_time = boot_time - final.until_s + _EPOCH_RESOLUTION_S
            if final.offset <= latest_boot_time and (final.clock_set or not clock.is_synchronised()):
                boot_time = final.offset
            elif may_guess:
                boot_time = latest_boot_time
            else:
                return
        for epoch in boot_epochs:
            # No lower limit: audio is dated when it is stored, which can be any time after its capture.
            first_s, last_s = max(0, start - boot_time), min(end - boot_time, epoch.until_s)
            if abs(epoch.offset - boot_time) > CLOCK_STEP_THRESHOLD_S and first_s <= last_s:
                margin_s = CLOCK_STEP_THRESHOLD_S
                yield max(0, first_s + epoch.offset - margin_s), max(0, last_s + epoch.offset + margin_s)
