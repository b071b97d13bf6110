"""Trains the `talker` model, whose input keeps the frequency response of the microphone and room position."""

from pathlib import Path

from sottovoce_lab.train import embedder
from sottovoce_lab.train.speaker_examples import RECORDING_COUNTS, SpeakerExamples

WARM_UP_FRACTION, HARD_NEGATIVE_FRACTION = 4300 / 6000, 0.7  # of the steps


def train(corpora: Path, seed: int, steps: int = 6000) -> embedder.Embedder:
    examples = SpeakerExamples.load(corpora, RECORDING_COUNTS, seed)
    network = embedder.warm_up(examples, seed, steps, stop_step=round(WARM_UP_FRACTION * steps))
    embedder.train_hard_negatives(network, examples, seed, round(HARD_NEGATIVE_FRACTION * steps))
    embedder.normalise_early_reflections(network, examples, seed)
    return network
