"""The half of the emotion model that models an utterance over time: convolutions, pooled by attention."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from sottovoce.audio.samples import FloatArray
from sottovoce.inference.network import LAYER_WIDTH
from sottovoce_lab.export.tflite_builder import Array, Graph, Tensor
from sottovoce_lab.train import loop
from sottovoce_lab.train.emotion_data import (
    OUTPUT_COUNT,
    Example,
    View,
    average_statistics,
    compute_sampling_weights,
    group_neutral_examples,
)
from sottovoce_lab.train.head import Head, dequantise_frames

INPUT_WIDTH, HIDDEN_WIDTH, POOLED_WIDTH = 4 * LAYER_WIDTH, 96, 160
BATCH_SIZE, CROP_STEPS = 48, 32
PLAIN_SHARE = 0.3
BASELINE_SHARE = 0.8  # of a baseline's offset from the average voice is the speaker; the rest is words and room
SWAP_PROBABILITY, TRANSFER_PROBABILITY = 0.7, 0.55
DIMENSIONS_WEIGHT, ROOM_WEIGHT = 1.0, 0.4
_VARIANCE_FLOOR = 1e-3


class Network(torch.nn.Module):
    """Has one set of outputs for an unknown speaker, then one for a speaker whose baseline was subtracted."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Head(INPUT_WIDTH, HIDDEN_WIDTH, [1, 2], 1 + POOLED_WIDTH, dropout=0.2)
        self.last = torch.nn.Linear(2 * POOLED_WIDTH, 2 * OUTPUT_COUNT)

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        attention, hidden = self.trunk(steps).split([1, POOLED_WIDTH], dim=2)
        attention = attention.softmax(dim=1)
        hidden = torch.nn.functional.gelu(hidden)
        mean = (attention * hidden).sum(dim=1)
        deviation = ((attention * (hidden - mean[:, None]) ** 2).sum(dim=1) + _VARIANCE_FLOOR).sqrt()
        return self.last(torch.nn.functional.dropout(torch.cat([mean, deviation], 1), 0.2, self.training)).float()

    def build(self, graph: Graph, steps: Tensor, baseline_offset: Tensor) -> Tensor:
        """`baseline_offset` is the baseline less the average voice, and zero for an unknown speaker."""
        offset = graph.multiply(graph.slice_columns(baseline_offset, 0, INPUT_WIDTH), np.array([-BASELINE_SHARE]))
        trunk = self.trunk.build(graph, graph.add(steps, offset))
        attention = graph.reshape(graph.softmax(graph.reshape(graph.slice_columns(trunk, 0, 1), 1, -1)), -1, 1)
        hidden = graph.gelu(graph.slice_columns(trunk, 1, POOLED_WIDTH))
        mean = graph.reduce_sum(graph.multiply(hidden, attention), axis=0)
        centred = graph.subtract(hidden, mean)
        variance = graph.reduce_sum(graph.multiply(graph.multiply(centred, centred), attention), axis=0)
        deviation = graph.add_operator("SQRT", graph.add(variance, np.array([_VARIANCE_FLOOR])))
        return graph.dense(graph.concatenate(mean, deviation), *loop.get_layer_weights(self.last))


class BatchSampler:
    """Samples each clip in two conditions, and breaks the link between a corpus and its labels.

    With plain speech as neutral, the easy rule is "not one of the studios, so neutral". So an actor's features are
    often shifted to a plain speaker's mean, and plain speech is often shifted by an actor's emotion and labelled so.
    """

    def __init__(self, examples: Sequence[Example], average: FloatArray) -> None:
        self._examples, self._average = examples, average[:INPUT_WIDTH]
        self._acted_weights = compute_sampling_weights(examples, is_acted=True)
        self._plain_weights = compute_sampling_weights(examples, is_acted=False)
        self._neutral = group_neutral_examples(examples)
        views_by_key = defaultdict[tuple[str, str], list[View]](list)
        for example in examples:
            views_by_key[example.clip.person, example.label] += example.views
        self._means = {key: average_statistics(views)[:INPUT_WIDTH] for key, views in views_by_key.items()}
        self._plain_voices = [
            self._means[person, "neutral"]
            for person, neutral in self._neutral.items()
            if len(neutral) > 1 and not neutral[0].is_acted and neutral[0].clip.corpus != "commands"
        ]

    def sample_batch(self, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Returns steps, whether each row has a baseline, and targets. Rows 2i and 2i + 1 are the same clip."""
        count = len(self._examples)
        weights = (1 - PLAIN_SHARE) * self._acted_weights + PLAIN_SHARE * self._plain_weights
        indices = random.choice(count, BATCH_SIZE, p=weights).tolist()
        donor_indices = random.choice(count, BATCH_SIZE, p=self._acted_weights).tolist()
        crops = []
        shifts = []
        baseline_flags = []
        targets = []
        for index, donor_index in zip(indices, donor_indices, strict=True):
            example = labelled = self._examples[index]
            transfer = np.zeros(INPUT_WIDTH, np.float32)
            if not example.is_acted and random.random() < TRANSFER_PROBABILITY:
                person = (labelled := self._examples[donor_index]).clip.person
                transfer = self._means[person, labelled.label] - self._means[person, "neutral"]
            enrolment = [other for other in self._neutral[example.clip.person] if other is not example]
            has_baseline = len(enrolment) > 1 and random.random() < 0.5
            for view in random.permutation(len(example.views))[:2]:
                crops.append(_sample_crop(example.views[view].steps, random))
                if has_baseline:
                    shifts.append(transfer + self._sample_baseline_shift(enrolment, random))
                else:
                    shifts.append(transfer + self._sample_speaker_shift(example, random))
                baseline_flags.append(has_baseline)
                targets.append(labelled.target)
        steps = dequantise_frames(np.stack(crops)).add_(torch.from_numpy(np.stack(shifts))[:, None])
        return steps, torch.tensor(baseline_flags), torch.from_numpy(np.stack(targets))

    def _sample_baseline_shift(self, enrolment: list[Example], random: np.random.Generator) -> FloatArray:
        view = random.integers(len(enrolment[0].views))
        order = random.permutation(len(enrolment))
        baseline = average_statistics(enrolment[i].views[view] for i in order[: random.integers(2, 7)])
        return np.asarray(BASELINE_SHARE * (self._average - baseline[:INPUT_WIDTH]))

    def _sample_speaker_shift(self, example: Example, random: np.random.Generator) -> FloatArray | float:
        if not example.is_acted or random.random() > SWAP_PROBABILITY:
            return 0
        other: FloatArray = self._plain_voices[random.integers(len(self._plain_voices))]
        return other - self._means[example.clip.person, "neutral"]


def _sample_crop(steps: Array, random: np.random.Generator) -> Array:
    """A clip that is too short wraps around."""
    excess_length = len(steps) - CROP_STEPS
    start = random.integers(excess_length + 1 if excess_length >= 0 else len(steps))
    return steps.take(start + np.arange(CROP_STEPS), axis=0, mode="wrap")


def train(examples: Sequence[Example], average: FloatArray, seed: int, steps: int) -> Network:
    torch.manual_seed(seed)
    network = Network()
    sampler = BatchSampler(examples, average)

    def compute_losses(random: np.random.Generator) -> loop.Losses:
        inputs, baseline_flags, targets = sampler.sample_batch(random)
        unknown, enrolled = network(inputs).split(OUTPUT_COUNT, dim=1)
        outputs = torch.where(baseline_flags[:, None], enrolled, unknown)
        functional = torch.nn.functional
        view_differences = outputs[::2] - outputs[1::2]
        return {
            "label": functional.cross_entropy(outputs[:, :-2], targets[:, :-2], label_smoothing=0.03),
            "dimensions": DIMENSIONS_WEIGHT * functional.mse_loss(outputs[:, -2:], targets[:, -2:]),
            "room": ROOM_WEIGHT
            * (view_differences[:, :-2].var(dim=1).mean() + view_differences[:, -2:].square().mean()),
        }

    data = [str(example.clip.path) for example in examples], average
    loop.train_network(network, compute_losses, steps=steps, learning_rate=2e-3, seed=seed, name="emotion", data=data)
    return network
