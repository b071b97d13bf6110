"""Simulates how a microphone across a sitting room receives speech that was recorded close up."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soxr
from scipy.signal import fftconvolve

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture import recording
from sottovoce_lab.data import corpus


def compute_rms(samples: FloatArray) -> float:
    return float(np.sqrt(np.mean(np.square(samples)))) + 1e-9


def change_speed(samples: FloatArray, factor: float) -> FloatArray:
    """Scales tempo, pitch and formants by `factor`. Above 1, it resembles a shorter vocal tract."""
    resampled: FloatArray = soxr.resample(samples, SAMPLE_RATE * factor, SAMPLE_RATE, "LQ")
    return resampled


def apply_random_filter(samples: FloatArray, random: np.random.Generator, depth_db: float) -> FloatArray:
    """Applies a smooth random frequency response whose standard deviation is `depth_db`, as of another microphone."""
    gains_db = np.interp(np.sqrt(np.linspace(0, 1, 65)), np.linspace(0, 1, 7), random.normal(0, depth_db, 7))
    taps = np.roll(np.fft.irfft(10 ** (gains_db / 20)), 64) * np.hanning(129)[:-1]
    filtered: FloatArray = fftconvolve(samples, taps.astype(np.float32))[64 : 64 + len(samples)]
    return filtered


def add_white_noise(samples: FloatArray, snr_db: float, random: np.random.Generator) -> FloatArray:
    """`snr_db` is relative to the power of the whole clip."""
    noise_rms = compute_rms(samples) * 10 ** (-snr_db / 20)
    return np.asarray(samples + random.standard_normal(len(samples), np.float32) * noise_rms)


class RoomSimulator:
    """Draws from the measured impulse responses and household noises of `splits`, and from synthetic responses."""

    def __init__(self, corpora: Path, splits: Iterable[str] = ("train",)) -> None:
        noise_clips = corpus.load_corpus(corpora / "noise", splits=splits)
        self.noises = [noise for clip in noise_clips if compute_rms(noise := clip.read()) > 1e-5]
        self.responses = []
        for clip in corpus.load_corpus(corpora / "rooms", splits=splits):
            response = np.concatenate(list(recording.read_blocks(clip.path)))[:, 0]
            self.responses.append(response[np.abs(response).argmax() :][: SAMPLE_RATE // 2])

    def _sample_response(self, random: np.random.Generator) -> FloatArray:
        """The response starts at the direct path, so that frame labels stay aligned."""
        if random.random() < 0.3:
            return self.responses[random.integers(len(self.responses))]
        rt60_s = random.uniform(0.15, 0.8)
        direct_to_reverberant_db = random.uniform(-8, 10)
        time_s = np.arange(int(0.8 * rt60_s * SAMPLE_RATE)) / SAMPLE_RATE
        density = np.minimum(1, 0.01 + (time_s / 0.05) ** 2)
        reflections = random.normal(size=len(time_s)) * (random.random(len(time_s)) < density) / np.sqrt(density)
        decayed = reflections * 10 ** (-3 * time_s / rt60_s) * (time_s > 0.002)
        response = apply_random_filter(decayed.astype(np.float32), random, 2)
        response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
        response[0] = 1
        return response

    def reverberate(self, samples: FloatArray, random: np.random.Generator) -> FloatArray:
        """Keeps the length and level of `samples`."""
        reverberant: FloatArray = fftconvolve(samples, self._sample_response(random))[: len(samples)]
        return reverberant * np.float32(compute_rms(samples) / compute_rms(reverberant))

    def sample_noise(self, length: int, random: np.random.Generator) -> FloatArray:
        """Returns `length` samples of household noise at about unit RMS. It may start or stop part-way."""
        noise = change_speed(self.noises[random.integers(len(self.noises))], random.uniform(0.75, 1.3))
        noise = np.resize(np.roll(noise / compute_rms(noise), random.integers(len(noise))), length)
        if random.random() < 0.4:
            noise[slice(*np.sort(random.integers(length, size=2)))] = 0
        return self.reverberate(apply_random_filter(noise, random, 3), random)

    @staticmethod
    def sample_stationary_noise(length: int, random: np.random.Generator) -> FloatArray:
        """Returns `length` samples of white or coloured noise at unit RMS."""
        noise = apply_random_filter(random.standard_normal(length, dtype=np.float32), random, random.uniform(0, 10))
        return noise / np.float32(compute_rms(noise))

    def simulate_far_field(
        self, speech: FloatArray, random: np.random.Generator, snr_db: tuple[float, float] = (0, 22)
    ) -> FloatArray:
        """Applies a random room, noise floor and microphone. `snr_db` is the range for household noise."""
        length = len(speech)
        level = compute_rms(speech)
        mixture = self.reverberate(speech, random) if random.random() < 0.85 else speech.copy()
        if random.random() < 0.5:
            mixture += self.sample_noise(length, random) * (level * 10 ** (-random.uniform(*snr_db) / 20))
        mixture += self.sample_stationary_noise(length, random) * (level * 10 ** (-random.uniform(14, 45) / 20))
        if random.random() < 0.08:  # a recording made at 8 kHz
            mixture = np.resize(soxr.resample(soxr.resample(mixture, 2, 1), 1, 2), length)
        return apply_random_filter(mixture, random, 2)
