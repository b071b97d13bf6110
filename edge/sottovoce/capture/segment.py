"""A span of raw audio from the healthy microphones. It is sent to the analysis child and nowhere else."""

import numpy as np
from msgspec import Struct, structs

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture.presets import Positions

MIN_SEGMENT_S = 0.2


class Segment(Struct, frozen=True):
    pcm: memoryview  # interleaved int16; a view, since a long segment is megabytes
    channels: int
    positions_mm: Positions
    stream: int  # identifies one recording, or one opening of the microphone
    start_s: float  # from the start of the stream
    start_monotonic_s: float  # on the monotonic clock
    is_open: bool = False  # the segment has not ended, and will be sent again with more audio

    def __repr__(self) -> str:
        return f"Segment({self.duration_s:.1f} s from {self.start_s:.1f} s)"

    @property
    def duration_s(self) -> float:
        return len(self.pcm) / (2 * self.channels * SAMPLE_RATE)

    def trim_before(self, time_s: float) -> Segment:
        """Returns the part of the segment from stream time `time_s` on."""
        if (skip_s := time_s - self.start_s) <= 0:
            return self
        pcm = self.pcm[round(skip_s * SAMPLE_RATE) * 2 * self.channels :]
        return structs.replace(
            self, pcm=pcm, start_s=self.start_s + skip_s, start_monotonic_s=self.start_monotonic_s + skip_s
        )

    def get_samples(self) -> FloatArray:
        """Returns (channels, samples), with each channel's DC offset removed."""
        samples = np.frombuffer(self.pcm, np.int16).reshape(-1, self.channels).T.astype(np.float32, order="C")
        samples /= 32768
        samples -= samples.mean(axis=1, keepdims=True)
        return samples
