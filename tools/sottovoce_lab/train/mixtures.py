"""Simulated mixtures of speech and household noise, for training the speech detectors."""

import numpy as np
from scipy.ndimage import binary_closing, uniform_filter1d

from sottovoce.analysis.speech import activity
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import HOP_LENGTH, compute_mel_power
from sottovoce_lab.data.rooms import RoomSimulator, apply_random_filter, change_speed, compute_rms
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.encoder import SpeechSampler


def _simulate_speech(
    sample_count: int, sampler: SpeechSampler, rooms: RoomSimulator, rng: np.random.Generator
) -> tuple[FloatArray, Array]:
    """Returns turns of one or more speakers, near and far, and a speech label for each 20 ms frame."""
    samples, is_speech = np.zeros(sample_count, np.float32), np.zeros(sample_count, bool)
    start = int(rng.uniform(-0.3, 0.6) * sample_count) if rng.random() < 0.5 else int(0.3 * SAMPLE_RATE)
    gain = 1.0
    while start < sample_count - SAMPLE_RATE // 4:
        start = max(start, 0)
        dry = change_speed(sampler.sample_utterance(rng), rng.uniform(0.85, 1.15))
        dry = dry[rng.integers(max(1, len(dry) - 4 * SAMPLE_RATE)) :][: 8 * SAMPLE_RATE] / compute_rms(dry)
        energy = uniform_filter1d(dry**2, 400)
        wet = np.pad(apply_random_filter(dry, rng, 3), (0, SAMPLE_RATE // 2))
        wet = rooms.reverberate(wet, rng) if rng.random() < 0.8 else wet
        samples[start : start + len(wet)] += gain * wet[: sample_count - start]
        is_speech[start : start + len(dry)] |= (energy > energy.max() / 500)[: sample_count - start]
        start += len(dry) + int((rng.exponential(2.0) - 0.2) * SAMPLE_RATE)
        gain = 10 ** (-rng.uniform(0, 18) / 20)
    frame_labels = np.pad(is_speech[HOP_LENGTH :: 2 * HOP_LENGTH], 20)
    return samples, binary_closing(frame_labels, np.ones(18))[20:-20]


def simulate_mixture(
    sampler: SpeechSampler, rooms: RoomSimulator, rng: np.random.Generator
) -> tuple[FloatArray, Array]:
    """Returns samples with speech, noise, both or neither, and their targets.

    The targets have a row for each 20 ms frame: a speech label, then the ideal ratio mask of each band.
    """
    frame_count = int(rng.triangular(45, 200, 500))
    sample_count = frame_count * 2 * HOP_LENGTH
    speech, is_speech = np.zeros(sample_count, np.float32), np.zeros(frame_count, bool)
    if rng.random() < 0.62:
        speech, is_speech = _simulate_speech(sample_count, sampler, rooms, rng)
    noise = rooms.sample_stationary_noise(sample_count, rng) * 10 ** (-rng.uniform(8, 50) / 20)
    for _ in range(rng.choice(3, p=[0.3, 0.6, 0.1] if is_speech.any() else [0.06, 0.8, 0.14])):
        noise += rooms.sample_noise(sample_count, rng) * 10 ** (-rng.uniform(-6, 16) / 20)
    speech_power, noise_power = (activity.pool_to_mask_bands(compute_mel_power(signal)) for signal in (speech, noise))
    targets = np.column_stack([is_speech, speech_power / (speech_power + noise_power + 1e-12)])
    return speech + noise, targets.astype(np.float16)
