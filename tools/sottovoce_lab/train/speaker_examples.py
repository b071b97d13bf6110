"""Augmented training examples for the speaker networks.

A speed change makes a new speaker, since it scales the vocal tract. A pitch change does not, since emotion does that.
Reverberation and clipping act on samples and are computed once. Early reflections, noise, a second voice, microphone
response and band limiting act on mel power, which is cheap enough to redo at every step.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import parselmouth
from rich.progress import track

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, to_decibels
from sottovoce.audio.spectrum import HOP_LENGTH, MEL_BAND_COUNT, compute_mel_power, get_mel_edges_hz
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.scale import scale_count

# Recordings per speaker and speed. Actors get many, since only they vary in emotion.
RECORDING_COUNTS = {
    "commonvoice": 3,
    "commands": 2,
    "accents": 8,
    "librispeech": 6,
    "readers": 24,
    "speechocean": 24,
    "an4": 16,
}
RECORDING_COUNTS |= {"arabic-digits": 16, "fsdd": 12, "crema-d": 90, "ravdess": 80, "nemo": 90}
SPEEDS = 0.86, 0.93, 1.0, 1.075, 1.16
RECORDING_FRAMES, NOISE_COUNT = 400, 2000
_STEPS_PER_DB, _FLOOR_DB = 2.5, -95
_POWERS = (10 ** ((np.arange(256) / _STEPS_PER_DB + _FLOOR_DB) / 10)).astype(np.float32)


def _quantise_mel_power(samples: FloatArray) -> Array:
    """Returns mel power relative to the mean frame, as one byte per cell."""
    power = compute_mel_power(samples)[:RECORDING_FRAMES]
    level_db = to_decibels(power / (power.sum(axis=1).mean() + 1e-12))
    return np.asarray(np.rint((level_db - _FLOOR_DB) * _STEPS_PER_DB).clip(0, 255), np.uint8)


def _trim_silence(samples: FloatArray) -> FloatArray:
    energy = np.square(samples[: len(samples) // HOP_LENGTH * HOP_LENGTH]).reshape(-1, HOP_LENGTH).sum(axis=1)
    first, last = np.flatnonzero(energy >= energy.max() / 300)[[0, -1]]
    return samples[max(0, first - 5) * HOP_LENGTH : (last + 10) * HOP_LENGTH]


def _create_pitch_variants(samples: FloatArray, random: np.random.Generator) -> list[FloatArray]:
    call = parselmouth.praat.call
    sound = parselmouth.Sound(samples.astype(np.float64), SAMPLE_RATE)
    manipulation = call(sound, "To Manipulation", 0.01, 65, 600)
    variants = []
    for low, high in ((0.8, 1.25), (1.2, 1.8)):
        tier = call(manipulation, "Extract pitch tier")
        call(tier, "Multiply frequencies", 0, sound.xmax, random.uniform(low, high))
        call([tier, copy := manipulation.copy()], "Replace pitch tier")
        variants.append(call(copy, "Get resynthesis (overlap-add)").values[0].astype(np.float32))
    return variants


def _augment_recording(voice: FloatArray, speed: float, rooms: RoomSimulator, random: np.random.Generator) -> Array:
    indices = random.integers(len(voice)) + np.arange(int(RECORDING_FRAMES * HOP_LENGTH * speed) + HOP_LENGTH)
    samples = change_speed(voice.take(indices, mode="wrap"), speed)
    if random.random() < 0.65:
        samples = rooms.reverberate(samples, random)
    if random.random() < 0.06:
        limit = np.abs(samples).max() * random.uniform(0.05, 0.4)
        samples = samples.clip(-limit, limit)
    return _quantise_mel_power(samples)


@cached
def _create_recordings(speakers: list[list[FloatArray]], rooms: RoomSimulator, count: int, seed: int) -> Array:
    """Returns (speakers, speeds, count, frames, bands)."""
    random = np.random.default_rng(seed)
    all_recordings = np.empty((len(speakers), len(SPEEDS), count, RECORDING_FRAMES, MEL_BAND_COUNT), np.uint8)
    for recordings, clips in zip(all_recordings, track(speakers, "Altering"), strict=True):
        speech = np.concatenate([_trim_silence(clips[i]) for i in random.permutation(len(clips))])
        voices = [
            speech,
            speech,
            speech,
            speech,
            *_create_pitch_variants(speech[: max(4, count // 2) * SAMPLE_RATE], random),
        ]
        for speed_index, recording_index in np.ndindex(recordings.shape[:2]):
            recordings[speed_index, recording_index] = _augment_recording(
                voices[random.integers(len(voices))], SPEEDS[speed_index], rooms, random
            )
    return all_recordings


@cached
def _create_noises(rooms: RoomSimulator, count: int, seed: int) -> Array:
    """Returns `count` household noises and `count` stationary noises, as (2, count, frames, bands)."""
    random = np.random.default_rng(seed)
    length = RECORDING_FRAMES * HOP_LENGTH
    return np.array(
        [
            [_quantise_mel_power(sample_noise(length, random)) for _ in range(count)]
            for sample_noise in (rooms.sample_noise, rooms.sample_stationary_noise)
        ]
    )


def simulate_early_reflections(count: int, random: np.random.Generator) -> FloatArray:
    """Returns (count, bands): the spectral ripple of reflections from a floor, a table and a wall.

    Most speakers were recorded in one position. Without this the model identifies them by its ripple, and rejects a
    resident who sits elsewhere.
    """
    edges_hz = get_mel_edges_hz()
    centres_hz, widths_hz = edges_hz[1:-1], (edges_hz[2:] - edges_hz[:-2]) / 2
    delays_s = np.exp(random.uniform(np.log(0.0005), np.log(0.012), (count, 4, 1)))
    sample_gains = random.uniform(0, 1, (count, 4, 1)) * random.uniform(0.1, 0.8, (count, 1, 1))
    ripples = sample_gains * np.cos(2 * np.pi * delays_s * centres_hz) * np.sinc(delays_s * widths_hz) ** 2
    return np.asarray(np.exp(1.2 * ripples.sum(axis=1)), np.float32)


@dataclass(frozen=True)
class SpeakerExamples:
    recordings: Array  # (recordings, frames, bands), sorted by speaker
    speaker_ids: Array
    noises: Array
    lengths: ClassVar = 112, 160, 208  # crop lengths in frames

    @classmethod
    def load(cls, corpora: Path, counts_by_corpus: dict[str, int], seed: int) -> Self:
        rooms = RoomSimulator(corpora)
        speakers = list[Array]()
        for name, count in counts_by_corpus.items():
            recordings = _create_recordings(
                corpus.load_training_voices(corpora / name), rooms, scale_count(count, minimum=2), seed
            )
            speakers += list(recordings.reshape(-1, recordings.shape[2], RECORDING_FRAMES, MEL_BAND_COUNT))
        speaker_ids = np.repeat(np.arange(len(speakers)), [len(recordings) for recordings in speakers])
        return cls(
            np.concatenate(speakers), speaker_ids, _create_noises(rooms, scale_count(NOISE_COUNT, minimum=8), seed)
        )

    def sample_batch(
        self, first: Array, frames: int, random: np.random.Generator, *, echoes: bool = True
    ) -> tuple[FloatArray, Array]:
        """Returns log-mel crops of the recordings `first`, then of another by each speaker, and their speaker ids."""
        speaker_ids = self.speaker_ids[first]
        second = random.integers(
            np.searchsorted(self.speaker_ids, speaker_ids), np.searchsorted(self.speaker_ids, speaker_ids, "right")
        )
        count = 2 * len(first)

        def sample_crops(source: Array, indices: Array) -> FloatArray:
            starts = random.integers(RECORDING_FRAMES - frames, size=len(indices))
            packed = np.array(
                [source[index, start : start + frames] for index, start in zip(indices, starts, strict=True)]
            )
            return np.asarray(_POWERS[packed])

        def sample_gains(low_db: float, high_db: float, size: int) -> FloatArray:
            return np.asarray(10 ** (random.uniform(low_db, high_db, (size, 1, 1)).astype(np.float32) / 10))

        power = sample_crops(self.recordings, np.concatenate([first, second]))
        if echoes:
            power *= simulate_early_reflections(count, random)[:, None]
        interferers = (self.recordings, 0.2, -16, -5), (self.noises[0], 0.3, -25, -4), (self.noises[1], 0.85, -45, -15)
        for source, share, low_db, high_db in interferers:
            size = int(share * count)
            added = sample_crops(source, random.integers(len(source), size=size)) * sample_gains(low_db, high_db, size)
            power[random.permutation(count)[:size]] += added
        shapes = np.cos(np.arange(1, 7)[:, None] * np.linspace(0, np.pi, MEL_BAND_COUNT))
        response_db = (
            random.normal(size=(count, 6)) * [2.5, 2, 1.5, 1, 1, 1] * random.random((count, 1)) * 1.5
        ) @ shapes
        response_db[np.ix_(random.random(count) < 0.08, get_mel_edges_hz()[1:-1] > 3900)] = -70  # a recording at 8 kHz
        power *= 10 ** (response_db[:, None].astype(np.float32) / 10)
        # Scaled as in `compute_log_mel`; a quiet speaker beside a loud one is lower.
        power *= sample_gains(-9, 2, count) / (np.percentile(power.sum(axis=2), 95, axis=1)[:, None, None] + 1e-10)
        return (np.log10(np.maximum(power, 1e-8)) + 4.7) / 4, np.tile(speaker_ids, 2)
