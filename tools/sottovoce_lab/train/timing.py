"""Trains the network that finds pauses and counts syllables, in any amount of reverberation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sottovoce.analysis.measures.timing import MAX_SYLLABLES_PER_FRAME
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.inference.network import LAYER_WIDTH, Encoder
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus, syllables
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.head import Head, dequantise_frames, quantise_frames
from sottovoce_lab.train.loop import Losses, train_network
from sottovoce_lab.train.scale import scale_count
from sottovoce_study import workers

CLIP_COUNTS = {"readers": 900, "speechocean": 400, "an4": 200, "commands": 200, "commonvoice": 400, "crema-d": 400}
BATCH_SIZE = 12


@dataclass(frozen=True)
class Example:
    frames: Array  # quantised
    is_speech: Array  # for each frame, from the close-microphone recording
    syllable_count: float  # NaN if the text is unknown


def _create_example(
    samples: FloatArray, syllable_count: int | None, encoder: Encoder, rooms: RoomSimulator, random: np.random.Generator
) -> Example:
    samples = np.pad(change_speed(samples, random.uniform(0.85, 1.18)), random.integers(SAMPLE_RATE // 2, size=2))
    frames = encoder(rooms.simulate_far_field(samples, random, (6, 25)) if random.random() < 0.75 else samples)
    return Example(quantise_frames(frames), syllables.detect_speech_frames(samples), syllable_count or np.nan)


@cached
def _create_examples(
    utterances: Sequence[tuple[FloatArray, int | None]], encoder_model: bytes, rooms: RoomSimulator, seed: int
) -> list[Example]:
    encoder = Encoder(encoder_model)
    random = np.random.default_rng([seed, *(len(samples) for samples, _ in utterances)])
    return [_create_example(samples, syllable_count, encoder, rooms, random) for samples, syllable_count in utterances]


def train(corpora: Path, encoder_model: bytes, seed: int, steps: int = 1200) -> Head:
    """Only each utterance's syllable count is supervised. The network learns where the syllables are."""
    random = np.random.default_rng(seed)
    rooms = RoomSimulator(corpora)
    utterances = []
    for name, clip_count in CLIP_COUNTS.items():
        clips = corpus.load_corpus(corpora / name, splits=["train"])
        indices = np.resize(random.permutation(len(clips)), scale_count(clip_count))
        utterances += [(clips[i].read(), syllables.count_syllables(clips[i].text)) for i in indices]
    jobs = [(chunk, encoder_model, rooms, seed) for chunk in workers.split_chunks(utterances, 512)]
    examples = [example for chunk in workers.map_jobs(_create_examples, jobs, "Encoding") for example in chunk]
    torch.manual_seed(seed)
    network = Head(4 * LAYER_WIDTH, 48, [1, 2, 4], 2, dropout=0.2)

    def compute_losses(random: np.random.Generator) -> Losses:
        batch = [examples[i] for i in random.integers(len(examples), size=BATCH_SIZE)]
        lengths = [len(example.frames) for example in batch]
        frames = np.concatenate([example.frames for example in batch])
        padding = -len(frames) % 256  # bfloat16 kernels are compiled for each new length
        logits = network(dequantise_frames(np.pad(frames, [(0, padding), (0, 0)]))[None])[0, : len(frames)]
        is_speech = torch.tensor(np.concatenate([example.is_speech for example in batch]), dtype=torch.float32)
        predicted_counts = MAX_SYLLABLES_PER_FRAME * torch.stack(
            [part.sum() for part in logits[:, 1].sigmoid().split(lengths)]
        )
        true_counts = torch.tensor([example.syllable_count for example in batch], dtype=torch.float32)
        has_text = true_counts.isfinite()
        errors = (predicted_counts[has_text] - true_counts[has_text]) / true_counts[has_text].sqrt()
        return {
            "speech": torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], is_speech),
            "syllables": torch.nn.functional.smooth_l1_loss(errors, 0 * errors, reduction="sum", beta=0.3) / BATCH_SIZE,
        }

    train_network(network, compute_losses, steps=steps, learning_rate=2e-3, seed=seed, name="timing", data=examples)
    return network
