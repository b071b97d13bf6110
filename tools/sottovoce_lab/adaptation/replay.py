"""Runs an emotion model on stored segments, whose real voice no longer exists."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np

from sottovoce.analysis.emotion import BASE_MODEL_NAME, MIN_EMOTIONAL_SPEECH_S, EmotionModel, EmotionSettings
from sottovoce.analysis.speech.activity import LEADING_MARGIN_S
from sottovoce.audio.samples import FloatArray
from sottovoce.capture import recording
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.records import WORDLESS, Emotion
from sottovoce.storage.results import Result
from sottovoce_study.dataset import builder
from sottovoce_study.dataset.builder import LabelledSegment


@dataclass(frozen=True)
class EmotionWeights:
    """An emotion model as data, which can be sent to a worker."""

    model: bytes
    settings: EmotionSettings
    version: str
    base: EmotionWeights | None = None

    @classmethod
    def from_bundle(cls, bundle: Bundle, name: str = "emotion") -> EmotionWeights:
        settings = msgspec.convert(bundle.get_settings(name), EmotionSettings)
        base = None if settings.base_weight is None else cls.from_bundle(bundle, BASE_MODEL_NAME)
        return cls(bundle.read_model(name), settings, bundle.models[name].version, base)

    def load(self) -> EmotionModel:
        return EmotionModel(self.model, self.settings, self.base.load() if self.base else None)

    def is_source_of(self, result: Result) -> bool:
        return result.versions.get("emotion_model") == self.version


@dataclass(frozen=True)
class StoredSegment:
    """`clip` and `functionals` are None if they were not stored, or are of another disguise method than the model's."""

    result: Result
    clip: FloatArray | None
    functionals: FloatArray | None


@dataclass(frozen=True)
class ReplayResult:
    """A field is None if its input is missing."""

    emotion: Emotion | None
    features: FloatArray | None  # the input of a linear model on the clip


def has_method(result: Result, method: str) -> bool:
    """Returns whether the disguise `method` made the clip and features of `result`."""
    return result.versions["disguise"].startswith(method)


def read_segments(segments: Sequence[LabelledSegment], hears: str, method: str) -> list[StoredSegment]:
    """Reads the audio or features that a model with the settings `hears` and `method` takes.

    All clips are held in memory, so pass a few hundred at a time.
    """
    matching = [segment for segment in segments if has_method(segment.result, method)]
    clip_paths = {segment.segment: segment.clip for segment in matching}
    source = WORDLESS if method == WORDLESS else "disguised"
    tables = () if hears in ("frames", "disguised") else builder.read_functionals(matching, hears, source)
    functionals = {key: row for _, keys, rows in tables for key, row in zip(keys, rows, strict=True)}
    return [
        StoredSegment(
            segment.result,
            recording.read_loudest_channel(path).samples if (path := clip_paths.get(segment.segment)) else None,
            functionals.get(segment.segment),
        )
        for segment in segments
    ]


def get_stored_emotion(result: Result) -> Emotion:
    return Emotion(result.emotion or "", result.scores, result.arousal, result.valence)


def _has_abstained(result: Result) -> bool:
    return result.arousal is None and len(set(result.scores.values())) == 1


def replay_segments(
    segments: Sequence[StoredSegment], weights: EmotionWeights, encoder_model: bytes, hears: str = ""
) -> list[ReplayResult]:
    """Reuses what a device stored for the same model, since that had the real voice. The rest comes from the clip.

    The features are those that `hears` names, by default the model's own. Nothing is cached, because a cache would
    outlive an erasure.
    """
    encoder = Encoder(encoder_model)
    loaded_model = weights.load()
    hears = hears or weights.settings.hears

    def replay_segment(segment: StoredSegment) -> ReplayResult:
        encode_clip = cache(lambda: None if segment.clip is None else encoder(segment.clip))
        features = None if segment.functionals is None else np.nan_to_num(segment.functionals, posinf=0, neginf=0)
        if hears == "disguised" and (clip_frames := encode_clip()) is not None:
            features = pool_statistics(clip_frames)

        def predict(weights: EmotionWeights, model: EmotionModel) -> Emotion | None:
            if weights.is_source_of(segment.result):
                return get_stored_emotion(segment.result)
            if segment.result.duration_s < MIN_EMOTIONAL_SPEECH_S + LEADING_MARGIN_S or _has_abstained(segment.result):
                return model.abstain()
            if weights.settings.hears == "frames":
                return None if (frames := encode_clip()) is None else model.predict_from_frames(frames)
            if features is None:
                return None
            if not (weights.base and model.base):
                return model.predict_from_features(features)
            return (emotion := predict(weights.base, model.base)) and model.apply_correction(emotion, features)

        return ReplayResult(predict(weights, loaded_model), features)

    return list(map(replay_segment, segments))
