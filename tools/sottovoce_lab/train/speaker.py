"""Trains the `speaker` model, whose input has the utterance's mean spectrum subtracted.

Most training speakers were recorded once, so a network that sees the mean spectrum learns their microphones too.
This one cannot, and so recognises a voice better on another day.
"""

from pathlib import Path

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import MEL_BAND_COUNT
from sottovoce.speakers.models import subtract_speech_mean
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train import embedder
from sottovoce_lab.train.speaker_examples import RECORDING_COUNTS, SpeakerExamples

HELD_OUT = "readers"  # the only speakers who were recorded on two days, kept for tuning the gate
WARM_UP_FRACTION, HARD_NEGATIVE_FRACTION = 0.25, 0.75  # of the steps
CONTRAST, MASKED_SHARE, MASKED_BANDS = 0.12, 0.5, 10


class NormalisedExamples(SpeakerExamples):
    """Longer crops, which a stable mean needs, with random contrast (as under a compressor) and masked bands."""

    lengths = 144, 200, 256

    def sample_batch(
        self, first: Array, frames: int, random: np.random.Generator, *, echoes: bool = True
    ) -> tuple[FloatArray, Array]:
        mels, speaker_ids = super().sample_batch(first, frames, random, echoes=False)
        size = len(mels), 1, 1
        widths = random.integers(MASKED_BANDS, size=size) * (random.random(size) < MASKED_SHARE)
        is_unmasked = np.abs(np.arange(MEL_BAND_COUNT) - random.uniform(0, MEL_BAND_COUNT, size)) >= widths / 2
        gains = is_unmasked * random.uniform(1 - CONTRAST, 1 + CONTRAST, size)
        return np.array([subtract_speech_mean(mel) for mel in mels]) * gains.astype(np.float32), speaker_ids


def train(corpora: Path, seed: int, steps: int = 8000) -> embedder.Embedder:
    examples = NormalisedExamples.load(
        corpora, {name: count for name, count in RECORDING_COUNTS.items() if name != HELD_OUT}, seed
    )
    network = embedder.warm_up(examples, seed, steps, stop_step=round(WARM_UP_FRACTION * steps))
    embedder.train_hard_negatives(network, examples, seed, round(HARD_NEGATIVE_FRACTION * steps))
    return network
