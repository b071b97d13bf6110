"""Trains the built-in emotion model: a small network and a ridge regression, summed in one int8 graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from sottovoce.analysis.emotion import HEADER_ROWS, EmotionModel, EmotionSettings, build_network_input, softmax
from sottovoce.audio.samples import FloatArray
from sottovoce.config import EMOTIONS
from sottovoce_lab.export.tflite_builder import Graph, Tensor
from sottovoce_lab.train import emotion_network, emotion_ridge
from sottovoce_lab.train.emotion_compensation import PairedExample, add_compensation
from sottovoce_lab.train.emotion_data import (
    CIRCUMPLEX,
    NEUTRAL_INDEX,
    OUTPUT_COUNT,
    READ_CORPORA,
    Example,
    Trial,
    build_trials,
)
from sottovoce_lab.train.head import dequantise_frames

SETTINGS = EmotionSettings(list(EMOTIONS), threshold=0.35, hears="frames")
TRAINING_STEPS = 1200
# The factors for the network's and the ridge's outputs: the logits, then arousal and valence.
NETWORK_WEIGHTS = np.array([1.2] * len(EMOTIONS) + [0.5] * 2)
RIDGE_WEIGHTS = np.array([3.7] * len(EMOTIONS) + [0.8] * 2)
EXPECTATION_WEIGHT = 0.6  # of arousal is the expectation under the label probabilities
# The share of new speakers' plain speech that must be neutral. With a baseline, a higher share costs little recall.
UNKNOWN_NEUTRAL_SHARE, ENROLLED_NEUTRAL_SHARE = 0.945, 0.96
# The model abstains beyond this multiple of that percentile of the training clips' distances from the average voice.
# With no margin, it abstained on a fifth of the clips from a new studio.
OUTLIER_MARGIN, OUTLIER_PERCENTILE = 1.3, 99.9


@dataclass(frozen=True)
class Ensemble:
    network: emotion_network.Network
    ridge: emotion_ridge.Ridge
    outlier_distance: float  # the mean squared z-score of the statistics, at OUTLIER_PERCENTILE

    def export(self, neutral_biases: Sequence[float] = (0, 0)) -> bytes:
        """The input is that of `build_network_input`. `neutral_biases` are for an unknown and an enrolled speaker."""
        graph = Graph(emotion_network.INPUT_WIDTH, rows=HEADER_ROWS + 3)
        has_baseline = graph.slice_columns(graph.slice_rows(graph.input, 0, 1), 0, 1)
        baseline, statistics = (graph.reshape(graph.slice_rows(graph.input, start, 2), 1, -1) for start in (1, 3))
        baseline_offset = graph.multiply(graph.add(baseline, -self.ridge.average), has_baseline)
        z_scores = self.ridge.standardise(graph, statistics)
        network_outputs = self.network.build(graph, graph.slice_rows(graph.input, HEADER_ROWS), baseline_offset)
        both_heads = graph.add(
            graph.multiply(network_outputs, np.tile(NETWORK_WEIGHTS, 2)),
            graph.multiply(self.ridge.build(graph, z_scores, baseline_offset), np.tile(RIDGE_WEIGHTS, 2)),
        )
        both_heads = graph.add(
            both_heads, np.outer(neutral_biases, np.arange(OUTPUT_COUNT) == NEUTRAL_INDEX).ravel().astype(np.float32)
        )
        unknown, enrolled = (graph.slice_columns(both_heads, start, OUTPUT_COUNT) for start in (0, OUTPUT_COUNT))
        outputs = graph.add(unknown, graph.multiply(graph.subtract(enrolled, unknown), has_baseline))
        logits, arousal, valence = (
            graph.slice_columns(outputs, *span)
            for span in ((0, OUTPUT_COUNT - 2), (OUTPUT_COUNT - 2, 1), (OUTPUT_COUNT - 1, 1))
        )
        distance = graph.reduce_mean(graph.multiply(z_scores, z_scores), axis=1)
        outlier_score = graph.add(distance, np.array([-OUTLIER_MARGIN * self.outlier_distance]))
        return graph.serialise(
            graph.concatenate(logits, _stabilise_arousal(graph, arousal, logits), valence, outlier_score)
        )


def _stabilise_arousal(graph: Graph, arousal: Tensor, logits: Tensor) -> Tensor:
    """Mixes `arousal` with its expectation under the label probabilities, which rooms and noise affect less."""
    label_arousals = EXPECTATION_WEIGHT * np.array([CIRCUMPLEX[label][0] for label in EMOTIONS])
    expected = graph.reduce_sum(graph.multiply(graph.softmax(logits), label_arousals), axis=1)
    return graph.add(graph.multiply(arousal, np.array([1 - EXPECTATION_WEIGHT])), expected)


def build_trial_input(trial: Trial) -> FloatArray:
    _, view, baseline = trial
    return build_network_input(view.statistics, dequantise_frames(view.steps).numpy(), baseline)


def _find_neutral_bias(model: EmotionModel, plain: Sequence[Example], *, is_enrolled: bool) -> float:
    """Returns the smallest bias that makes enough of each corpus neutral, both close and far."""
    groups = []
    for corpus_name, is_far in product(READ_CORPORA, (False, True)):
        examples = [example for example in plain if example.clip.corpus == corpus_name]
        if trials := build_trials(examples, is_far=is_far, is_enrolled=is_enrolled):
            groups.append(np.array([model.network(build_trial_input(trial))[0, : len(EMOTIONS)] for trial in trials]))

    def compute_neutral_share(logits: FloatArray, bias: float) -> float:
        scores = softmax(logits + bias * (np.arange(len(EMOTIONS)) == NEUTRAL_INDEX))
        return float(
            np.mean((scores.argmax(axis=1) == NEUTRAL_INDEX) & (scores[:, NEUTRAL_INDEX] >= SETTINGS.threshold))
        )

    biases = np.arange(-5, 20, 0.05).tolist()
    target_share = ENROLLED_NEUTRAL_SHARE if is_enrolled else UNKNOWN_NEUTRAL_SHARE
    return float(
        next(bias for bias in biases if min(compute_neutral_share(logits, bias) for logits in groups) >= target_share)
    )


def fit_ensemble(examples: Iterable[Example], seed: int, steps: int = TRAINING_STEPS) -> Ensemble:
    """Trains on all acted `examples`, and on the plain speech of the training split."""
    training = [example for example in examples if example.is_acted or example.clip.split == "train"]
    ridge = emotion_ridge.train(training)
    view_statistics = (
        view.statistics for example in training if example.clip.corpus != "commands" for view in example.views
    )
    distances = [np.mean(np.square((statistics - ridge.average) / ridge.deviation)) for statistics in view_statistics]
    network = emotion_network.train(training, ridge.average, seed, steps)
    return Ensemble(network, ridge, float(np.percentile(distances, OUTLIER_PERCENTILE)))


def calibrate(ensemble: Ensemble, examples: Iterable[Example]) -> bytes:
    """Exports the model, with its neutral biases set on the plain speech of the dev split."""
    model = EmotionModel(ensemble.export(), SETTINGS)
    plain = [example for example in examples if not example.is_acted and example.clip.split == "dev"]
    return ensemble.export([_find_neutral_bias(model, plain, is_enrolled=is_enrolled) for is_enrolled in (False, True)])


def train(examples: Sequence[Example], pairs: Sequence[PairedExample], seed: int) -> bytes:
    """Uses only the `pairs` of speakers who are in `examples`, so that a held-out speaker stays held out."""
    people = {example.clip.person for example in examples}
    model = calibrate(fit_ensemble(examples, seed), examples)
    return add_compensation(model, [pair for pair in pairs if pair.clip.person in people])
