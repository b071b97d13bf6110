"""Predicts one emotion for a whole file."""

from functools import cached_property

import numpy as np

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.emotion import EmotionInput, EmotionModel, get_baseline
from sottovoce.analysis.phonation import WhisperDetector
from sottovoce.analysis.speech.activity import VoiceActivityDetector, has_confident_speech
from sottovoce.audio.samples import SAMPLE_RATE, RawAudio
from sottovoce.audio.spectrum import compute_log_mel
from sottovoce.config import Method
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.records import Emotion
from sottovoce.voiceprints import Resident


class FileEmotionRecogniser:
    def __init__(self, bundle: Bundle, method: Method) -> None:
        self._bundle, self._method = bundle, method
        self._encoder = Encoder(bundle.get_model_path("encoder"))
        self._model = EmotionModel.from_bundle(bundle, method)
        self._whisper_detector = WhisperDetector(bundle)
        self._detector = VoiceActivityDetector(
            self._encoder, bundle.get_model_path("spotter"), bundle.get_model_path("speech")
        )

    def __call__(self, audio: RawAudio, resident: Resident | None = None) -> Emotion:
        """Uses only the speech in `audio`, with the pipeline's margins, so that silence around it changes nothing."""
        if not (spans_s := self._detector(audio.samples).find_spans(0)):
            return self._model.abstain()
        parts = [audio.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)] for start_s, end_s in spans_s]
        voice = RawAudio(np.concatenate(parts))
        frames = self._encoder.encode_mels(mels := compute_log_mel(voice.samples))
        if not has_confident_speech(speech := self._detector.compute_speech_probabilities(frames, mels)):
            return self._model.abstain()
        voiced_speech = speech * ~self._whisper_detector(frames)
        baseline = get_baseline(resident, self._bundle)
        emotion_input = EmotionInput(frames, voiced_speech, baseline, lambda: self._disguiser(voice, frames))
        return self._model(emotion_input, self._encoder)

    @cached_property
    def _disguiser(self) -> Disguiser:
        """Loaded on first use, since only a study's own model takes the clip."""
        return Disguiser(self._method, self._bundle)
