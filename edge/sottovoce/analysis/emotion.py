"""Predicts the emotion of an utterance: calibrated probabilities of each label, arousal and valence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from sottovoce.analysis.features import smile
from sottovoce.audio.samples import DisguisedAudio, FloatArray, to_floats
from sottovoce.config import FeatureSet, Label, Method
from sottovoce.errors import ModelError
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import FRAME_S, Encoder, Network, pool_statistics
from sottovoce.records import Emotion
from sottovoce.voiceprints import Resident

UNCERTAIN = "uncertain"
BASE_MODEL_NAME = "emotion_base"  # in a study's bundle, the model that the study's own model corrects
MIN_SPEECH_S = 0.45  # the model abstains on less
MIN_EMOTIONAL_SPEECH_S = 0.8  # less, such as one word, is labelled neutral or uncertain
STEP_FRAMES = 4
HEADER_ROWS = 5
_MIN_SCORE = 1e-4  # scores are stored with four decimals

# "frames" is `build_network_input` of the real voice, and "disguised" the encoder's statistics of the clip. A feature
# set is that set's functionals of the clip.
InputKind = Literal["frames", "disguised"] | FeatureSet


class EmotionSettings(msgspec.Struct, frozen=True):
    """An emotion model's settings in the bundle's manifest."""

    labels: list[Label]
    threshold: float  # the label is `uncertain` if the highest probability is below this
    hears: InputKind = "frames"
    method: Method = "revoice"  # the disguise method of the training clips, if the input is the clip
    base_weight: float | None = None  # if set, the outputs are added to the base model's, whose logits it scales
    has_dimensions: bool = True  # whether arousal and valence follow the logits

    @property
    def uses_disguised_audio(self) -> bool:
        return self.hears != "frames"


@dataclass(frozen=True, repr=False)
class EmotionInput:
    """Everything that an emotion model may need of one utterance."""

    frames: FloatArray  # the encoder's, of the real voice
    speech: FloatArray  # the probability of speech in each frame; 0 where it is whispered, which no model has learned
    baseline: FloatArray | None  # the speaker's statistics at enrolment; fixed, so that a lasting change shows
    get_disguised: Callable[[], DisguisedAudio]


def get_baseline(resident: Resident | None, bundle: Bundle) -> FloatArray | None:
    """Returns the baseline of `resident`, or None if an encoder other than the bundle's computed it."""
    if resident and resident.encoder == bundle.models["encoder"].sha256:
        return np.array(resident.baseline, np.float32)
    return None


def softmax(logits: FloatArray) -> FloatArray:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: FloatArray = exponentials / exponentials.sum(axis=-1, keepdims=True)
    return probabilities


def pool_frames(frames: FloatArray) -> FloatArray:
    """Maps (frames, width) to (steps, width), the mean of every STEP_FRAMES frames. The last step may be shorter."""
    full_length = len(frames) - len(frames) % STEP_FRAMES
    steps = frames[:full_length].reshape(-1, STEP_FRAMES, frames.shape[1]).mean(axis=1)
    return np.vstack([steps, frames[full_length:].mean(axis=0)]) if full_length < len(frames) else np.asarray(steps)


def build_network_input(statistics: FloatArray, steps: FloatArray, baseline: FloatArray | None) -> FloatArray:
    """Returns (HEADER_ROWS + steps, width).

    Row 0 is all ones if there is a `baseline`. Rows 1 and 2 hold it, and rows 3 and 4 the utterance's `statistics`.
    """
    has_baseline = np.full(width := steps.shape[1], baseline is not None)
    header = [has_baseline, np.zeros_like(statistics) if baseline is None else baseline, statistics]
    return np.concatenate([np.concatenate(header, dtype=np.float32).reshape(HEADER_ROWS, width), steps])


def encode_emotion(emotion: Emotion, labels: list[str]) -> FloatArray:
    """Returns a logit for each of `labels`, then arousal and valence. A label that `emotion` lacks gets 1 / labels."""
    scores = np.maximum([emotion.scores.get(label, 1 / len(labels)) for label in labels], _MIN_SCORE)
    return np.array([*np.log(scores), emotion.arousal, emotion.valence], np.float32)


class EmotionModel:
    """A network on the real voice, or a linear model on the clip, which is added to its `base` model if it has one."""

    def __init__(self, model: bytes, settings: EmotionSettings, base: EmotionModel | None = None) -> None:
        self.network, self.settings, self.base, self.labels = Network(model), settings, base, settings.labels

    @classmethod
    def from_bundle(cls, bundle: Bundle, method: Method, name: str = "emotion") -> EmotionModel:
        """Loads the model `name`, for a device whose disguise is `method`."""
        settings = msgspec.convert(bundle.get_settings(name), EmotionSettings)
        if settings.uses_disguised_audio and settings.method != method:
            raise ModelError(
                f"the emotion model was trained on the disguise {settings.method!r}, but the method is {method!r}"
            )
        has_base = settings.base_weight is not None and name != BASE_MODEL_NAME
        base = cls.from_bundle(bundle, method, BASE_MODEL_NAME) if has_base else None
        return cls(bundle.read_model(name), settings, base)

    def __call__(self, utterance: EmotionInput, encoder: Encoder) -> Emotion:
        if (speech_s := np.sum(utterance.speech > 0.5) * FRAME_S) < MIN_SPEECH_S:
            return self.abstain()
        emotion = self._predict(utterance, encoder)
        if speech_s < MIN_EMOTIONAL_SPEECH_S and emotion.label != "neutral":
            return replace(emotion, label=UNCERTAIN)
        return emotion

    def _predict(self, utterance: EmotionInput, encoder: Encoder) -> Emotion:
        if self.settings.hears == "frames":
            return self.predict_from_frames(utterance.frames, utterance.baseline)
        pcm = utterance.get_disguised().pcm
        if self.settings.hears == "disguised":
            features = pool_statistics(encoder(to_floats(pcm)))
        else:
            features = np.nan_to_num(smile.extract_features(pcm, self.settings.hears)[0], posinf=0, neginf=0)
        if self.base:
            return self.apply_correction(self.base(utterance, encoder), features)
        return self.predict_from_features(features)

    def predict_from_frames(self, frames: FloatArray, baseline: FloatArray | None = None) -> Emotion:
        return self.predict_from_input(build_network_input(pool_statistics(frames), pool_frames(frames), baseline))

    def predict_from_input(self, rows: FloatArray) -> Emotion:
        """Abstains if the network's last output is positive, which marks input far from all of its training data."""
        outputs = self.network(rows)[0]
        return self.abstain() if outputs[-1] > 0 else self.decode_outputs(outputs[:-1])

    def predict_from_features(self, features: FloatArray) -> Emotion:
        return self.decode_outputs(self.network(features[None])[0])

    def apply_correction(self, base_emotion: Emotion, features: FloatArray) -> Emotion:
        """Adds this model's outputs for the clip's `features` to the base model's prediction, unless that abstained."""
        if base_emotion.arousal is None:
            return self.abstain()
        base_outputs = encode_emotion(base_emotion, self.labels) * self.base_weights
        return self.decode_outputs(base_outputs + self.network(features[None])[0])

    @property
    def base_weights(self) -> FloatArray:
        """The factor for each output of the base model."""
        return np.array([self.settings.base_weight] * len(self.labels) + [1, 1], np.float32)

    def decode_outputs(self, outputs: FloatArray) -> Emotion:
        """`outputs` holds a logit for each label, then arousal and valence if the model has them."""
        probabilities, dimensions = softmax(outputs[: len(self.labels)]), outputs[len(self.labels) :].clip(-1, 1)
        label = self.labels[probabilities.argmax()] if probabilities.max() >= self.settings.threshold else UNCERTAIN
        scores = {name: round(float(score), 4) for name, score in zip(self.labels, probabilities, strict=True)}
        return Emotion(label, scores, *(round(float(value), 3) for value in dimensions))

    def abstain(self) -> Emotion:
        """Returns `uncertain`, with equal scores and no arousal or valence."""
        return Emotion(UNCERTAIN, dict.fromkeys(self.labels, round(1 / len(self.labels), 4)))
