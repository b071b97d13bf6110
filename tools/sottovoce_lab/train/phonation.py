"""Trains the network that tells whispered from voiced speech."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.inference.network import LAYER_WIDTH, Encoder
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus
from sottovoce_lab.data.augmentation import CHANNELS, IRREGULAR_PHONATIONS, apply_any, simulate_whisper
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.data.syllables import detect_speech_frames
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.head import FrameSet, Head, quantise_frames
from sottovoce_lab.train.loop import Losses, train_network
from sottovoce_lab.train.scale import scale_count
from sottovoce_study import workers

# The acted corpora supply soft, breathy and very high voices, which are the likeliest to be taken for whispers.
CLIP_COUNTS = {"readers": 150, "accents": 200, "commonvoice": 400, "crema-d": 600, "ravdess": 150, "nemo": 100}
MAX_CLIP_S = 2.5
WHISPER_PROBABILITY, IRREGULAR_PROBABILITY = 0.35, 0.25
BATCH_SIZE, CROP_FRAMES = 16, 96


def _create_example(
    samples: FloatArray, encoder: Encoder, rooms: RoomSimulator, random: np.random.Generator
) -> tuple[Array, Array]:
    """Returns quantised frames, and for each whether it is whispered speech and whether it is other speech."""
    length = round(MAX_CLIP_S * SAMPLE_RATE)
    samples = samples[random.integers(max(1, len(samples) - length)) :][:length]
    original = altered = change_speed(samples, random.uniform(0.85, 1.18))
    if is_whisper := (draw := random.random()) < WHISPER_PROBABILITY:
        altered = simulate_whisper(original, random)
    elif draw < WHISPER_PROBABILITY + IRREGULAR_PROBABILITY:
        altered = apply_any(IRREGULAR_PHONATIONS, original, random)
    margins = random.integers(SAMPLE_RATE // 3, size=2)
    original, altered = np.pad(original, margins), np.pad(altered, margins)
    if random.random() < 0.8:
        altered = rooms.simulate_far_field(altered, random, (3, 25))
    if random.random() < 0.2:
        altered = apply_any(CHANNELS, altered, random)
    return quantise_frames(encoder(altered)), np.outer(detect_speech_frames(original), [is_whisper, not is_whisper])


@cached
def _create_examples(
    utterances: Sequence[FloatArray], encoder_model: bytes, rooms: RoomSimulator, seed: int
) -> list[tuple[Array, Array]]:
    encoder, random = Encoder(encoder_model), np.random.default_rng([seed, *map(len, utterances)])
    return [_create_example(samples, encoder, rooms, random) for samples in utterances]


def train(corpora: Path, encoder_model: bytes, seed: int, steps: int = 600) -> Head:
    random, rooms, utterances = np.random.default_rng(seed), RoomSimulator(corpora), []
    for corpus_name, clip_count in CLIP_COUNTS.items():
        clips = corpus.load_corpus(corpora / corpus_name, splits=["train"])
        utterances += [clips[i].read() for i in np.resize(random.permutation(len(clips)), scale_count(clip_count))]
    jobs = [(chunk, encoder_model, rooms, seed) for chunk in workers.split_chunks(utterances, 400)]
    examples = [example for chunk in workers.map_jobs(_create_examples, jobs, "Encoding") for example in chunk]
    frame_set = FrameSet.from_examples(examples)
    torch.manual_seed(seed)
    network = Head(4 * LAYER_WIDTH, 32, [2, 4, 8], 2, dropout=0.3)

    def compute_losses(random: np.random.Generator) -> Losses:
        frames, targets = frame_set.sample_crops(BATCH_SIZE, CROP_FRAMES, random)
        return {"phonation": torch.nn.functional.binary_cross_entropy_with_logits(network(frames), targets)}

    train_network(network, compute_losses, steps=steps, learning_rate=2e-3, seed=seed, name="phonation", data=frame_set)
    return network
