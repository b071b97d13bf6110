"""Adaptation on simulated studies, where the right correction is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from sottovoce.analysis.emotion import EmotionSettings, softmax
from sottovoce.inference.bundle import Bundle
from sottovoce_lab.adaptation.correction import TARGETS, Decision, Examples
from sottovoce_lab.adaptation.replay import EmotionWeights, read_segments, replay_segments
from sottovoce_lab.adaptation.training import Adapter, compute_outputs
from sottovoce_lab.evaluate.metrics import compute_calibration_error
from sottovoce_lab.export.tflite_builder import build_linear_model
from support import RATE, get_demo_slots, write_audio

LABELS = ["anger", "sadness", "neutral"]
SADNESS, NEUTRAL = 1, 2
CIRCUMPLEX = np.array([[0.7, -0.7], [-0.6, -0.7], [0, 0]])
FEATURE_SHIFTS = np.random.default_rng(99).normal(0, 0.35, (3, 200))  # the effect of each emotion on a clip's features


def create_constant_weights(width, outputs, settings, version, base=None):
    model = build_linear_model(np.zeros(width), np.ones(width), np.zeros((len(outputs), width)), np.float32(outputs))
    return EmotionWeights(model, settings, version, base)


BASE = create_constant_weights(4, [0, 0, 9, 0, 0, -1], EmotionSettings(LABELS, 0.35), "base")


def simulate_study(seed, count, *, anger_bias=0.0, signal=0.0, priors=(0.2, 0.2, 0.6), is_base_from_clip=False):
    """The base model is calibrated but for `anger_bias`. `signal` scales the evidence in the clips' features."""
    random = np.random.default_rng(seed)
    one_hot = np.eye(3)[labels := random.choice(3, count, p=priors)]
    logits = 1.5 * (1.5 * one_hot + random.normal(size=(count, 3))) + np.log([0.2, 0.2, 0.6]) + [anger_bias, 0, 0]
    ratings = one_hot @ CIRCUMPLEX
    dimensions = ratings + random.normal(0, 0.2, (count, 2)) - anger_bias / 8
    features = (signal * one_hot @ FEATURE_SHIFTS + random.normal(size=(count, 200))).astype("float32")
    outputs = np.column_stack([np.log(probabilities := softmax(logits)), dimensions]).astype("float32")
    is_from_clip, homes = np.full(count, is_base_from_clip), np.arange(count) % 6
    return Examples(features, outputs, probabilities[:, SADNESS], is_from_clip, labels, ratings, homes)


def adapt(examples, alpha=0.8):
    return Adapter(BASE, LABELS, "disguised", "revoice", dict.fromkeys(TARGETS, alpha)).fit(examples)


def predict_adapted(training_examples, test_examples):
    return compute_outputs(adapt(training_examples)[0].load(), test_examples)


def compute_accuracy(outputs, examples):
    return np.mean(outputs[:, :3].argmax(axis=1) == examples.labels)


def test_a_few_hundred_labels_remove_a_bias_and_add_the_clips_evidence():
    test = simulate_study(1, 3000, anger_bias=2.5, signal=1)
    outputs = predict_adapted(simulate_study(0, 300, anger_bias=2.5, signal=1), test)
    assert compute_accuracy(outputs, test) > 0.9 > 0.7 > compute_accuracy(test.base_outputs, test)
    assert np.abs(outputs - test.base_outputs)[:, 3:].mean() > 0.2 > np.abs(outputs[:, 3:] - test.ratings).mean()
    is_correct = outputs[:, :3].argmax(axis=1) == test.labels
    assert compute_calibration_error(softmax(outputs[:, :3]).max(axis=1), is_correct) < 0.08


@pytest.mark.parametrize(("seed", "count"), [(0, 8), (0, 40), (1, 40), (1, 300)])
def test_labels_that_add_no_information_do_no_harm(seed, count):
    test = simulate_study(9, 3000)
    outputs = predict_adapted(simulate_study(seed, count), test)
    assert compute_accuracy(outputs, test) > compute_accuracy(test.base_outputs, test) - 0.01


@pytest.mark.parametrize("seed", range(2))
def test_random_annotations_correct_nothing_even_if_agreement_is_unknown(seed):
    random, examples = np.random.default_rng(seed), simulate_study(seed, 300, anger_bias=2.5, signal=1)
    ratings = (random.integers(1, 6, (300, 2, 3)).mean(axis=2) - 3) / 2
    weights, decisions = adapt(replace(examples, labels=random.integers(3, size=300), ratings=ratings), alpha=None)
    assert (weights, set(decisions.values())) == (BASE, {Decision.NOT_BETTER_THAN_CONSTANT})


def test_only_a_target_with_enough_agreement_is_corrected():
    examples = simulate_study(0, 300, anger_bias=2.5, signal=1)
    agreement = {"label": 0.29, "arousal": 0.6, "valence": 0.11}
    weights, decisions = Adapter(BASE, LABELS, "disguised", "revoice", agreement).fit(examples)
    assert list(decisions.values()) == [Decision.LOW_AGREEMENT, Decision.CORRECTED, Decision.LOW_AGREEMENT]
    changes = np.abs(compute_outputs(weights.load(), examples) - examples.base_outputs).max(axis=0)
    assert (changes > 1e-6).tolist() == [False, False, False, True, False]


@pytest.mark.parametrize(("missed_share", "signal"), [(0.5, 0), (0.5, 1), (0.9, 1)])
def test_annotators_who_miss_sadness_do_not_weaken_the_response_to_it(missed_share, signal):
    examples, test = simulate_study(0, 400, signal=signal), simulate_study(1, 3000, signal=signal)
    is_missed = (examples.labels == SADNESS) & (np.random.default_rng(0).random(400) < missed_share)
    labels = np.where(is_missed, NEUTRAL, examples.labels)
    outputs = predict_adapted(replace(examples, labels=labels, ratings=CIRCUMPLEX[labels]), test)

    def measure_response(outputs):
        values = np.column_stack([softmax(outputs[:, :3])[:, SADNESS], outputs[:, 3:]])
        return values[test.labels == SADNESS].mean(axis=0) - values[test.labels == NEUTRAL].mean(axis=0)

    assert min(measure_response(outputs) / measure_response(test.base_outputs)) > 0.9


def test_labelling_mostly_emotional_clips_leaves_plain_speech_neutral():
    plain = simulate_study(1, 3000, priors=(0, 0, 1))
    outputs = predict_adapted(simulate_study(0, 400, priors=(0.4, 0.4, 0.2)), plain)
    assert compute_accuracy(outputs, plain) > compute_accuracy(plain.base_outputs, plain) - 0.04


def test_bias_that_the_disguise_causes_is_not_corrected_in_the_voice():
    test = simulate_study(1, 3000)
    outputs = predict_adapted(simulate_study(0, 300, anger_bias=3, is_base_from_clip=True), test)
    assert compute_accuracy(outputs, test) > compute_accuracy(test.base_outputs, test) - 0.02


@pytest.mark.parametrize("method", ["revoice", "wordless"])
def test_replay_never_gives_a_model_the_other_kind_of_clip(tmp_path, method):
    def create_segment(key, disguise, emotion_model):
        scores = {"anger": 0.1, "sadness": 0.8, "neutral": 0.1}
        versions = {"disguise": disguise, "emotion_model": emotion_model}
        result = SimpleNamespace(
            versions=versions, duration_s=3, emotion="sadness", scores=scores, arousal=-0.5, valence=-0.5
        )
        return SimpleNamespace(segment=key, result=result, clip=clip_path)

    clip_path = write_audio(tmp_path / "clip.flac", get_demo_slots(0)[: 2 * RATE])
    settings = EmotionSettings(LABELS, 0.35, "disguised", method, base_weight=1)
    weights = create_constant_weights(3072, [30, 0, 0, 0, 0], settings, "adapted", BASE)
    segments = [
        create_segment(1, "revoice-abc", "base"),
        create_segment(2, "wordless-abc", "base"),
        create_segment(3, "wordless-abc", "adapted"),
    ]
    results = replay_segments(read_segments(segments, "disguised", method), weights, Bundle().read_model("encoder"))
    expected = ["anger", None, "sadness"] if method == "revoice" else [None, "anger", "sadness"]
    assert [result.emotion and result.emotion.label for result in results] == expected
