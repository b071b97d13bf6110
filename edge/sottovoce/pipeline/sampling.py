"""Reduces speech to voice samples, for an enrolment or a voice check. Nothing of it is stored."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import structs

from sottovoce.analysis.digits import DigitRecogniser
from sottovoce.analysis.speech.utterances import RawTurn, UtteranceExtractor
from sottovoce.audio.samples import RawAudio
from sottovoce.capture.segment import Segment
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.pipeline.describe import Describer
from sottovoce.records import Language, SampleRequest, VoiceSample
from sottovoce.speakers.models import SpeakerModel

MAX_SAMPLE_S = 4


class VoiceSampler:
    def __init__(self, bundle: Bundle, encoder: Encoder, extractor: UtteranceExtractor, describer: Describer) -> None:
        self._bundle, self._encoder, self._extractor, self._describer = bundle, encoder, extractor, describer
        self._model: SpeakerModel | None = None  # that of the last request

    @cached_property
    def _digit_recogniser(self) -> DigitRecogniser:
        """Loaded on the first request, since the daemon may never get one."""
        return DigitRecogniser(self._bundle.get_model_path("digits"))

    def extract_samples(self, segment: Segment, request: SampleRequest) -> list[VoiceSample]:
        """Returns a sample for every `MAX_SAMPLE_S` of speech or, if `request` names a language, one with digits."""
        if not self._model or self._model.serialised != request.model:
            self._model = SpeakerModel(request.model)
        if request.language:
            return [self._sample_digits(segment, self._model, request.language)]
        raw_turns = self._extractor.find_turns(segment, split_speakers=False)
        return [sample for raw_turn in raw_turns for sample in self._sample_turn(raw_turn, self._model)]

    def _sample_digits(self, segment: Segment, model: SpeakerModel, language: Language) -> VoiceSample:
        """Takes the whole segment: speech detection can miss a lone "six", and the digit model rejects noise itself."""
        voice = self._extractor.beamform_segment(segment)
        frames = self._encoder(voice.samples)
        sample = self._describer.create_sample(voice, frames, model(segment.get_samples()[0]))
        return structs.replace(sample, digits=self._digit_recogniser(frames, language))

    def _sample_turn(self, raw_turn: RawTurn, model: SpeakerModel) -> Iterator[VoiceSample]:
        count, signature = math.ceil(raw_turn.turn.length_s / MAX_SAMPLE_S), raw_turn.spatial_signature
        voices = np.array_split(raw_turn.voice.samples, count)
        for voice, reference in zip(voices, np.array_split(raw_turn.reference_audio.samples, count), strict=True):
            if utterance := self._extractor.confirm_speech(RawAudio(voice), raw_turn.turn):
                sample = self._describer.create_sample(utterance.voice, utterance.frames, model(reference))
                yield structs.replace(sample, spatial_signature=[] if signature is None else signature.tolist())
