"""Validates a caller's array of samples, and converts it to the pipeline's rate and sample type."""

import numpy as np
import soxr
from numpy.typing import ArrayLike

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture.recording import MAX_CHANNELS, MAX_IN_MEMORY_S, MAX_RATE_HZ, MIN_RATE_HZ
from sottovoce.errors import InvalidInputError


def convert_array(samples: ArrayLike, rate_hz: float) -> FloatArray:
    """Returns float32 (samples, channels) at 16 kHz, from floats in [-1, 1] or from int16 or int32 PCM."""
    array = np.asarray(samples)
    if array.ndim not in (1, 2) or not array.size or array[0].size > MAX_CHANNELS:
        expected = f"(samples,) or (samples, channels), not empty and with at most {MAX_CHANNELS} channels"
        raise InvalidInputError(f"samples has shape {array.shape}; expected {expected}")
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InvalidInputError(f"rate_hz is {rate_hz}; expected {MIN_RATE_HZ} to {MAX_RATE_HZ}")
    if (duration_s := len(array) / rate_hz) > MAX_IN_MEMORY_S:
        raise InvalidInputError(f"samples lasts {duration_s:.1f} s; the limit is {MAX_IN_MEMORY_S} s")
    if array.dtype in (np.int16, np.int32):
        array = array / np.float32(2 ** (8 * array.itemsize - 1))
    elif array.dtype.kind != "f":
        raise InvalidInputError(f"samples has dtype {array.dtype}; expected floats, int16 or int32")
    if not np.isfinite(array).all():
        raise InvalidInputError("samples holds NaN or infinity")
    channels = np.asarray(array.reshape(len(array), -1), np.float32)
    return channels if rate_hz == SAMPLE_RATE else np.asarray(soxr.resample(channels, rate_hz, SAMPLE_RATE))
