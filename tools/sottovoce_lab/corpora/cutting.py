"""Reads a source file, and cuts it as the built-in models' copy was cut."""

from pathlib import Path

import numpy as np
import soxr
from scipy.io import loadmat
from scipy.ndimage import uniform_filter1d

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture import recording

_ENERGY_WINDOW_SAMPLES = 400
_SILENCE_SHARE = 1e-3  # of the highest energy
_AIR_RATE_HZ = 48000
_RESPONSE_PEAK = 0.9


def read_channels(path: Path) -> FloatArray:
    return np.concatenate(list(recording.read_blocks(path)))


def read_mono(path: Path, start_s: float = 0, length_s: float | None = None) -> FloatArray:
    samples = read_channels(path).mean(axis=1)[round(start_s * SAMPLE_RATE) :]
    return np.asarray(samples[: length_s and round(length_s * SAMPLE_RATE)])


def read_trimmed(path: Path, margin_s: float, max_length_s: float) -> FloatArray:
    """Keeps `margin_s` of the silence at each end, and at most the first `max_length_s`."""
    energy = uniform_filter1d((samples := read_mono(path)) ** 2, _ENERGY_WINDOW_SAMPLES)
    first, last = np.flatnonzero(energy >= _SILENCE_SHARE * energy.max())[[0, -1]]
    margin = round(margin_s * SAMPLE_RATE)
    return samples[max(0, first - margin) : last + margin][: round(max_length_s * SAMPLE_RATE)]


def read_piece(path: Path, index: int, count: int, max_total_s: float) -> FloatArray:
    """Returns one of `count` pieces of about equal length, which are cut at the quietest nearby points."""
    samples = read_trimmed(path, 0.2, max_total_s)
    energy, length = uniform_filter1d(samples**2, 4 * _ENERGY_WINDOW_SAMPLES), len(samples) // count
    starts = (boundary * length - length // 5 for boundary in range(1, count))
    return np.split(samples, [start + energy[start:][: 2 * (length // 5)].argmin() for start in starts])[index]


def read_impulse_response(path: Path) -> FloatArray:
    """Returns one second of shape (samples, channels), from an audio file or a MATLAB file of the AIR database."""
    if path.suffix == ".mat":
        channels = soxr.resample(loadmat(path)["h_air"].reshape(-1, 1), _AIR_RATE_HZ, SAMPLE_RATE)
    else:
        channels = read_channels(path)
    channels = np.pad(channels, [(0, SAMPLE_RATE), (0, 0)])[:SAMPLE_RATE]
    return np.asarray(channels * _RESPONSE_PEAK / np.abs(channels).max(), np.float32)
