"""Simulates, for evaluation, an utterance as the device would segment it from a person's seat."""

import zlib

import numpy as np

from sottovoce.analysis.speech.activity import LEADING_MARGIN_S, TRAILING_MARGIN_S
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data.rooms import RoomSimulator, compute_rms


def pad_margins(samples: FloatArray) -> FloatArray:
    return np.pad(samples, (int(LEADING_MARGIN_S * SAMPLE_RATE), int(TRAILING_MARGIN_S * SAMPLE_RATE)))


def simulate_seat(
    samples: FloatArray, person: str, seat: int, rooms: RoomSimulator, random: np.random.Generator
) -> FloatArray:
    """Adds a room and household noise. The same `person` and `seat` always get the same impulse response."""
    samples = pad_margins(samples)
    reverberant = rooms.reverberate(samples, np.random.default_rng([zlib.crc32(person.encode()), seat]))
    noise = rooms.sample_noise(len(samples), random) * 10 ** (-random.uniform(12, 25) / 20)
    noise_floor = rooms.sample_stationary_noise(len(samples), random) * 10 ** (-random.uniform(20, 35) / 20)
    mixture: FloatArray = reverberant + compute_rms(samples) * (noise + noise_floor)
    return mixture
