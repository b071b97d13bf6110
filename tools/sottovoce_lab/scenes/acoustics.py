"""The scenes' room and levels. A change to these, or to the order of random draws, changes every scene."""

from pathlib import Path

import numpy as np
import pyroomacoustics
import soundfile
import soxr
from scipy.signal import fftconvolve

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture.presets import PRESETS

SPEECH_DBFS, FLOOR_DBFS = -34, -58
_ROOM_SIZE_M = np.array([6.5, 6.2, 2.6])
_ARRAY_CENTRE_M = np.array([3.2, 3.1, 0.8])
_MICROPHONE_OFFSETS_M = np.pad(PRESETS["matrix-creator"].positions_mm, [(0, 0), (0, 1)]) / 1000
_SOURCE_HEIGHT_M = 0.4  # above the array
_ROW_DISTANCE_M = 2.5
_ENERGY_WINDOW_SAMPLES = 400


def simulate_responses(
    source_count: int, rt60_s: float, random: np.random.Generator, spacing_m: float = 0
) -> list[FloatArray]:
    """Returns an impulse response of shape (taps, 8) from each of `source_count` positions to a MATRIX Creator.

    The positions are random and 1 to 3 m away or, with `spacing_m`, that far apart in a row.
    """
    absorption, order = pyroomacoustics.inverse_sabine(rt60_s, _ROOM_SIZE_M)
    material = pyroomacoustics.Material(absorption)
    room = pyroomacoustics.ShoeBox(_ROOM_SIZE_M, SAMPLE_RATE, materials=material, max_order=order)
    room.add_microphone_array((_ARRAY_CENTRE_M + _MICROPHONE_OFFSETS_M).T)
    angles, distances_m = random.uniform(0, 2 * np.pi, source_count), random.uniform(1, 3, source_count)
    if spacing_m:
        angles = angles[0] + np.arange(source_count) * spacing_m / _ROW_DISTANCE_M
        distances_m[:] = _ROW_DISTANCE_M
    for angle, distance_m in zip(angles, distances_m, strict=True):
        offset_m = np.array([distance_m * np.cos(angle), distance_m * np.sin(angle), _SOURCE_HEIGHT_M])
        room.add_source(_ARRAY_CENTRE_M + offset_m)
    room.compute_rir()
    tap_count = int(0.8 * rt60_s * SAMPLE_RATE)
    responses = np.array([[response[:tap_count] for response in microphone] for microphone in room.rir])
    return list(responses.transpose(1, 2, 0))


def read_samples(path: Path) -> FloatArray:
    """Returns the mean of the file's channels at 16 kHz. Unlike `Clip.read`, it keeps any DC offset."""
    channels, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    return np.asarray(soxr.resample(channels.mean(axis=1), rate_hz, SAMPLE_RATE))


def find_loud_span(samples: FloatArray, min_energy_share: float) -> tuple[int, int]:
    """Returns the first and the last sample whose short-term energy is at least that share of the maximum."""
    energy = fftconvolve(samples**2, np.ones(_ENERGY_WINDOW_SAMPLES), "same")
    first, last = np.flatnonzero(energy >= energy.max() * min_energy_share)[[0, -1]]
    return int(first), int(last)


def reverberate(samples: FloatArray, response: FloatArray) -> FloatArray:
    """Returns the shape (samples and the reverberant tail, microphones), with an RMS of 1 before that tail."""
    channels = fftconvolve(samples[:, None], response, axes=0)
    return np.asarray(channels / (channels[: len(samples)].std() + 1e-9))


def to_amplitude(level_dbfs: float) -> float:
    return float(10 ** (level_dbfs / 20))


def sample_noise_floor(shape: tuple[int, ...], random: np.random.Generator) -> FloatArray:
    return random.standard_normal(shape, np.float32) * to_amplitude(FLOOR_DBFS)
