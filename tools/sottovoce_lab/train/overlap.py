"""Trains the overlap detector on mixtures of one or two reverberant voices with household noise."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import track
from scipy.ndimage import binary_closing

from sottovoce.analysis.speech.activity import build_spotter_input
from sottovoce.analysis.speech.beamformer import HOP_SAMPLES
from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import compute_log_mel
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator, apply_random_filter, change_speed, compute_rms
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.head import FrameSet, dequantise_frames, get_weight_matrices, quantise_frames
from sottovoce_lab.train.loop import Losses, train_network
from sottovoce_lab.train.scale import scale_count
from sottovoce_lab.train.speech import Spotter

CLIP_COUNTS = {
    "commonvoice": 900, "accents": 450, "readers": 250, "librispeech": 120, "crema-d": 500, "nemo": 150,
    "speechocean": 200,
}  # fmt: skip
EXAMPLE_COUNT, EXAMPLE_FRAMES, BATCH_SIZE = 16000, 128, 24
_NOISE_COUNT = 400
_MAX_PAUSE_FRAMES, _DECAY_FRAMES = 12, 10


class _Voice(NamedTuple):
    frames: FloatArray  # (frames, HOP_SAMPLES) samples at unit level
    is_active: Array  # (frames,)

    def crop(self, start_frame: int) -> tuple[FloatArray, Array]:
        """Returns the samples and activity of `EXAMPLE_FRAMES` frames, which are silent outside the utterance."""
        indices = start_frame + np.arange(EXAMPLE_FRAMES)
        is_inside = (indices >= 0) & (indices < len(self.frames))
        samples = self.frames.take(indices, axis=0, mode="clip") * is_inside[:, None]
        return samples.ravel(), self.is_active.take(indices, mode="clip") & is_inside


def _prepare_voice(samples: FloatArray, rooms: RoomSimulator, random: np.random.Generator) -> _Voice:
    samples = change_speed(samples, random.uniform(0.88, 1.14))
    frames = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
    energies = np.square(frames).sum(axis=1)
    is_loud = np.pad(energies > energies.max() / 300, _MAX_PAUSE_FRAMES)
    is_active = binary_closing(is_loud, np.ones(_MAX_PAUSE_FRAMES))[_MAX_PAUSE_FRAMES:-_MAX_PAUSE_FRAMES]
    first, last = np.flatnonzero(is_active)[[0, -1]]
    samples = np.pad(frames[first : last + 1].ravel(), (0, _DECAY_FRAMES * HOP_SAMPLES))
    samples = apply_random_filter(rooms.reverberate(samples, random) if random.random() < 0.7 else samples, random, 3)
    frames = (samples / compute_rms(samples)).reshape(-1, HOP_SAMPLES)
    return _Voice(frames, np.pad(is_active[first : last + 1], (0, _DECAY_FRAMES)))


def _create_frame_set(corpora: Path, seed: int) -> FrameSet:
    random, rooms = np.random.default_rng(seed), RoomSimulator(corpora)
    voices = []
    for name, count in track(CLIP_COUNTS.items(), "Reading"):
        clips = corpus.load_corpus(corpora / name, splits=["train"])
        indices = random.permutation(len(clips))[: scale_count(count)]
        voices += [_prepare_voice(clips[index].read(), rooms, random) for index in indices]
    noises, floors = (
        [sample(EXAMPLE_FRAMES * HOP_SAMPLES, random) for _ in range(scale_count(_NOISE_COUNT))]
        for sample in (rooms.sample_noise, rooms.sample_stationary_noise)
    )

    def draw_gain(min_attenuation_db: float, max_attenuation_db: float) -> float:
        return float(10 ** (-random.uniform(min_attenuation_db, max_attenuation_db) / 20))

    def create_example() -> tuple[Array, Array]:
        first, second = (voices[index] for index in random.choice(len(voices), 2, replace=False))
        samples, is_first_active = first.crop(int(random.integers(-20, max(1, len(first.frames) - 80))))
        is_overlap = np.zeros(EXAMPLE_FRAMES, bool)
        if random.random() < 0.6:
            other_samples, is_second_active = second.crop(int(random.integers(-70, max(1, len(second.frames) - 60))))
            samples, is_overlap = samples + other_samples * draw_gain(0, 9), is_first_active & is_second_active
        samples += floors[random.integers(len(floors))] * draw_gain(14, 45)
        if random.random() < 0.3:
            samples += noises[random.integers(len(noises))] * draw_gain(4, 22)
        return quantise_frames(build_spotter_input(compute_log_mel(samples))), is_overlap

    return FrameSet.from_examples([create_example() for _ in track(range(scale_count(EXAMPLE_COUNT, 4)), "Mixing")])


def train_overlap_detector(corpora: Path, seed: int, steps: int = 2500) -> Spotter:
    """Returns a network from the spotter's input to one logit for each frame."""
    frame_set = _create_frame_set(corpora, seed)
    examples = np.arange(len(frame_set.frames)).reshape(-1, EXAMPLE_FRAMES)
    torch.manual_seed(seed)
    network = Spotter(1, filters=12, width=64)

    def compute_losses(random: np.random.Generator) -> Losses:
        rows = examples[random.integers(len(examples), size=BATCH_SIZE)]
        logits = network(dequantise_frames(frame_set.frames[rows]))[..., 0]
        targets = torch.from_numpy(frame_set.targets[rows]).float()
        return {"overlap": torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)}

    train_network(
        network,
        compute_losses,
        steps=steps,
        learning_rate=4e-3,
        seed=seed,
        name="overlap",
        data=frame_set,
        muon_parameters=get_weight_matrices(network.head),
    )
    return network
