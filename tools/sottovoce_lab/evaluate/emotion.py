"""Evaluates the emotion recipe on held-out speakers and corpora. Every fold trains and quantises its own model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from sottovoce.analysis.emotion import UNCERTAIN, EmotionModel
from sottovoce.inference.network import Encoder
from sottovoce.records import Emotion
from sottovoce_lab.data.rooms import RoomSimulator
from sottovoce_lab.evaluate import emotion_rooms, metrics
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train import emotion, emotion_compensation, emotion_data
from sottovoce_lab.train.emotion_data import ACTED_CORPORA, READ_CORPORA, Example, build_trials

FOLD_COUNT = 5
PLAIN_SHARE = 0.8  # of the mix on which calibration is measured
Finding = dict[str, Any]
Pairs = Sequence[emotion_compensation.PairedExample]


@dataclass(frozen=True)
class Prediction:
    example: Example
    emotion: Emotion

    @property
    def top_label(self) -> str:
        """An abstention gives `uncertain`, which counts as an error."""
        return (
            UNCERTAIN if self.emotion.arousal is None else max(self.emotion.scores, key=self.emotion.scores.__getitem__)
        )


def predict_trials(
    model: EmotionModel, examples: Sequence[Example], *, is_far: bool, is_enrolled: bool
) -> list[Prediction]:
    trials = build_trials(examples, is_far=is_far, is_enrolled=is_enrolled)
    return [Prediction(trial[0], model.predict_from_input(emotion.build_trial_input(trial))) for trial in trials]


def _compute_percent(flags: Iterable[bool]) -> float:
    return round(100 * float(np.mean(list(flags))), 1)


def _get_true_labels(predictions: Sequence[Prediction]) -> Array:
    return np.array([prediction.example.label for prediction in predictions])


def summarise_recall(predictions: Sequence[Prediction]) -> Finding:
    """Returns the UAR over the corpus's own emotions. The model may still predict any of its seven."""
    truth = _get_true_labels(predictions)
    top_labels = np.array([prediction.top_label for prediction in predictions])
    return {
        **metrics.compute_uar_interval(
            truth, top_labels, np.array([prediction.example.clip.person for prediction in predictions])
        ),
        "uncertain": _compute_percent(prediction.emotion.label == UNCERTAIN for prediction in predictions),
        "recall": {
            str(label): round(_compute_percent(top_labels[truth == label] == label)) for label in np.unique(truth)
        },
    }


def _compute_auc(predictions: Sequence[Prediction], high: str, low: str, values: Sequence[float | None]) -> float:
    is_compared = np.isin(truth := _get_true_labels(predictions), [high, low])
    scores = np.array([value or 0 for value in values])
    return round(float(roc_auc_score(truth[is_compared] == high, scores[is_compared])), 3)


def summarise_dimensions(predictions: Sequence[Prediction]) -> Finding:
    emotions = [prediction.emotion for prediction in predictions]
    return {
        "arousal_auc": _compute_auc(predictions, "anger", "sadness", [output.arousal for output in emotions]),
        "valence_auc": _compute_auc(predictions, "happiness", "sadness", [output.valence for output in emotions]),
    }


def compute_sadness_auc(predictions: Sequence[Prediction]) -> float:
    """Returns the mean over actors of the AUC of sad against neutral clips, scored by the probability of sadness."""
    grouped = defaultdict(list)
    for prediction in predictions:
        grouped[prediction.example.clip.person].append(prediction)
    aucs = [
        _compute_auc(group, "sadness", "neutral", [prediction.emotion.scores["sadness"] for prediction in group])
        for group in grouped.values()
    ]
    return round(float(np.mean(aucs)), 3)


def _compute_mixture_calibration(plain: Sequence[Prediction], acted: Sequence[Prediction]) -> float:
    count = round(len(plain) * (1 - PLAIN_SHARE) / PLAIN_SHARE)
    mix = [*plain, *(acted[i] for i in np.random.default_rng(0).permutation(len(acted))[:count].tolist())]
    confidence = np.array([max(prediction.emotion.scores.values()) for prediction in mix])
    return metrics.compute_calibration_error(
        confidence, np.array([prediction.top_label for prediction in mix]) == _get_true_labels(mix)
    )


def evaluate_new_speakers(model: EmotionModel, examples: Sequence[Example]) -> Iterator[Finding]:
    """`examples` are plain speech and CREMA-D, and must not be among the model's training data."""
    actors = [example for example in examples if example.clip.corpus == "crema-d"]
    readers = [example for example in examples if example.clip.corpus in READ_CORPORA]
    for is_enrolled, is_far in product((False, True), repeat=2):
        condition = {"is_far": is_far, "is_enrolled": is_enrolled}
        description = {"enrolled": is_enrolled, "across_a_room": is_far}
        plain = predict_trials(model, readers, **condition)
        acted = predict_trials(model, actors, **condition)
        groups = {
            name: [prediction for prediction in plain if prediction.example.clip.corpus == name]
            for name in READ_CORPORA
        }
        groups["over_60"] = [prediction for prediction in plain if prediction.example.clip.is_older_adult]
        neutral = {
            name: _compute_percent(prediction.emotion.label == "neutral" for prediction in grouped)
            for name, grouped in groups.items()
            if grouped
        }
        yield {
            "experiment": "plain speech",
            **description,
            "neutral": neutral,
            "ece": _compute_mixture_calibration(plain, acted),
        }
        yield {"experiment": "crema-d", **description, **summarise_recall(acted), "sad_auc": compute_sadness_auc(acted)}


def _train_without(examples: Sequence[Example], pairs: Pairs, left_out: Sequence[Example], seed: int) -> EmotionModel:
    excluded = set(left_out)
    return EmotionModel(
        emotion.train([example for example in examples if example not in excluded], pairs, seed), emotion.SETTINGS
    )


def cross_validate(
    examples: Sequence[Example], pairs: Pairs, encoder: Encoder, rooms: RoomSimulator, seed: int
) -> Iterator[Finding]:
    """Splits the small corpora's actors into folds. The first fold also holds out CREMA-D's test actors."""
    small = [example for example in examples if example.is_acted and example.clip.corpus != "crema-d"]
    people = sorted({example.clip.person for example in small})
    predictions = defaultdict(list)
    for fold in range(FOLD_COUNT):
        held_out = [example for example in small if example.clip.person in people[fold::FOLD_COUNT]]
        tests = [
            example
            for example in examples
            if example.clip.split == "test" and example.clip.corpus in ("crema-d", *READ_CORPORA)
        ]
        model = _train_without(examples, pairs, held_out + (tests if fold == 0 else []), seed)
        if fold == 0:
            yield from evaluate_new_speakers(model, tests)
            yield from emotion_rooms.evaluate_room_drift(
                model, [example.clip for example in tests if example.is_acted], encoder, rooms, seed
            )
        for is_enrolled in (False, True):
            for prediction in predict_trials(model, held_out, is_far=False, is_enrolled=is_enrolled):
                predictions[prediction.example.clip.corpus, is_enrolled].append(prediction)
    for (name, is_enrolled), grouped in sorted(predictions.items()):
        yield {"experiment": f"{name}, {FOLD_COUNT} folds", "enrolled": is_enrolled, **summarise_recall(grouped)}


def evaluate_held_out_corpora(examples: Sequence[Example], pairs: Pairs, seed: int) -> Iterator[Finding]:
    """Only EmoDB has boredom, so it is not tested. Each model is also scored without its compensation stage."""
    for name in ACTED_CORPORA:
        training = [example for example in examples if example.clip.corpus != name]
        trials = [example for example in examples if example.clip.corpus == name and example.label != "boredom"]
        base = emotion.calibrate(emotion.fit_ensemble(training, seed), training)
        compensated = emotion_compensation.add_compensation(base, [pair for pair in pairs if pair.clip.corpus != name])
        for is_enrolled in (False, True):
            grouped, uncompensated = (
                predict_trials(EmotionModel(model, emotion.SETTINGS), trials, is_far=False, is_enrolled=is_enrolled)
                for model in (compensated, base)
            )
            yield {
                "experiment": f"{name} left out",
                "enrolled": is_enrolled,
                **summarise_recall(grouped),
                **summarise_dimensions(grouped),
                "uar_without_compensation": summarise_recall(uncompensated)["uar"],
            }


def evaluate(corpora: Path, encoder_model: bytes, seed: int) -> Iterator[Finding]:
    examples = emotion_data.load_examples(corpora, encoder_model, seed)
    pairs = emotion_compensation.load_pairs(corpora, encoder_model, seed)
    yield from cross_validate(examples, pairs, Encoder(encoder_model), RoomSimulator(corpora, ["test"]), seed)
    yield from evaluate_held_out_corpora(examples, pairs, seed)
