"""Trains the expression model, which estimates the offsets of an utterance's traits from its speaker's neutral means.

The disguise discards the mean pitch, range, timbre, breathiness and level, since they identify the speaker. Their
offsets carry emotion, and can be estimated without knowing the speaker.
"""

import numpy as np
from sklearn.linear_model import Ridge

from sottovoce.analysis.disguise.expression import TraitOffsets, estimate_trait_offsets
from sottovoce.inference.network import Network
from sottovoce_lab.export import tflite_builder
from sottovoce_lab.train.real_speech import EncodedAudio, SpeechExample, group_neutral_speech

RIDGE_ALPHA = 5000


def train_expression_model(examples: list[SpeechExample]) -> bytes:
    """Returns a LiteRT model. Targets are measured in the near field, and inputs are near-field and far-field."""
    measurable = [example for example in examples if np.isfinite(example.near_field.traits).all()]
    mean_traits = {
        speaker: np.mean([encoding.traits for encoding in speech], axis=0)
        for speaker, speech in group_neutral_speech(measurable).items()
    }
    pairs = [
        (encoding.statistics, example.near_field.traits - mean_traits[example.speaker])
        for example in measurable
        if example.speaker in mean_traits
        for encoding in example.encodings
    ]
    inputs, offsets = map(np.array, zip(*pairs, strict=True))
    mean, deviation = inputs.mean(axis=0), inputs.std(axis=0)
    ridge = Ridge(RIDGE_ALPHA).fit((inputs - mean) / deviation, offsets.clip(-20, 20))
    return tflite_builder.build_linear_model(mean, deviation, ridge.coef_, ridge.intercept_)


def predict_trait_offsets(expression_model: Network, encodings: list[EncodedAudio]) -> list[TraitOffsets]:
    """Returns the offsets that the disguise applies for an unknown speaker, before random perturbation."""
    outputs = expression_model(np.stack([encoding.statistics for encoding in encodings]))
    return [
        TraitOffsets.from_vector(estimate_trait_offsets(output, encoding.pitch))
        for output, encoding in zip(outputs, encodings, strict=True)
    ]
