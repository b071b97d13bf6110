"""Audio sample types and conversions. The types enforce the privacy rule: only `DisguisedAudio` can be encoded."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from sottovoce.audio import SAMPLE_RATE as SAMPLE_RATE
from sottovoce.records import WORDLESS, Clip

FloatArray = NDArray[Any]  # float32; numpy's stubs lose the dtype too often to declare it
PcmArray = NDArray[np.int16]


def to_pcm(samples: FloatArray) -> PcmArray:
    """Converts samples in [-1, 1] to 16 bits. Saturates, since a bare cast wraps +1.0 to -32768."""
    return np.asarray(np.rint(samples * 32768).clip(-32768, 32767), np.int16)


def to_floats(pcm: PcmArray) -> FloatArray:
    return pcm.astype(np.float32) / np.float32(32768)


def compute_percentile(values: FloatArray, percent: float) -> FloatArray:
    """Equals `np.percentile(values, percent, axis=0)`, whose call overhead was 2 % of the pipeline's CPU time."""
    sorted_values = np.sort(values, axis=0)
    rank, fraction = divmod((len(values) - 1) * percent / 100, 1)
    lower = sorted_values[int(rank)]
    upper = sorted_values[int(rank) + (fraction > 0)]
    percentile: FloatArray = lower * (1 - fraction) + upper * fraction
    return percentile


def to_decibels(power: FloatArray) -> FloatArray:
    """Converts power to dB, with a floor of -120 dB."""
    return np.asarray(10 * np.log10(power + 1e-12), np.float32)


@dataclass(frozen=True, repr=False, eq=False)
class RawAudio:
    """Mono samples of a real voice, at SAMPLE_RATE. They must never leave memory."""

    samples: FloatArray


@dataclass(frozen=True)
class DisguisedAudio:
    """Mono output of a `Disguiser`, at SAMPLE_RATE."""

    pcm: PcmArray
    is_wordless: bool = False

    def encode_clip(self) -> Clip:
        """Encodes the samples as 16-bit FLAC. A wordless clip is tagged, so that every copy of it says what it is."""
        buffer = io.BytesIO()
        with soundfile.SoundFile(buffer, "w", SAMPLE_RATE, 1, "PCM_16", format="FLAC", compression_level=0.6) as file:
            if self.is_wordless:
                file.comment = WORDLESS
            file.write(self.pcm)
        return Clip(buffer.getvalue())


def is_wordless_clip(flac: bytes) -> bool:
    """Returns whether the FLAC file `flac` has the tag of a wordless clip."""
    with soundfile.SoundFile(io.BytesIO(flac)) as file:
        return bool(file.comment == WORDLESS)
