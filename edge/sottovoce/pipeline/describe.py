"""Derives what is stored of one utterance: its disguised clip, features, emotion and voice measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.disguise.traits import measure_traits
from sottovoce.analysis.emotion import EmotionInput, EmotionModel, get_baseline
from sottovoce.analysis.features.functionals import extract_functionals
from sottovoce.analysis.measures.table import VoiceDraft, VoiceMeasures
from sottovoce.analysis.measures.voice import measure_voice
from sottovoce.analysis.phonation import WhisperDetector, track_unwhispered_pitch
from sottovoce.analysis.speech.utterances import RawUtterance
from sottovoce.audio.samples import SAMPLE_RATE, DisguisedAudio, FloatArray, RawAudio, to_pcm
from sottovoce.config import Config
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.records import WORDLESS, FeatureInput, PrecedingWindow, Utterance, VoiceSample
from sottovoce.voiceprints import Resident


@dataclass(frozen=True)
class Draft:
    """Everything that needs the real voice, without that voice, so that it can wait for the gate's decision."""

    disguised: DisguisedAudio
    utterance: Utterance
    voice: VoiceDraft | None  # only a resident is measured


class Describer:
    def __init__(self, config: Config, bundle: Bundle, encoder: Encoder) -> None:
        self._config, self._bundle, self._encoder = config, bundle, encoder
        self._emotion_model = EmotionModel.from_bundle(bundle, config.method)
        self._disguiser = Disguiser(config.method, bundle)
        self._measures = VoiceMeasures(bundle)
        self._whisper_detector = WhisperDetector(bundle)
        self.labels = self._emotion_model.labels

    @cached_property
    def _wordless_disguiser(self) -> Disguiser:
        """Loaded on first use, since most homes never need it."""
        return Disguiser("wordless", self._bundle)

    def create_draft(
        self, raw: RawUtterance, resident: Resident | None, *, is_visitor: bool, must_be_wordless: bool = False
    ) -> Draft:
        """A visitor has not consented, so gets no voice measures, and features only of the disguised clip.

        With `must_be_wordless`, the clip and the features are wordless whatever the settings.
        """
        is_whispered = self._whisper_detector(raw.frames)
        pitch = track_unwhispered_pitch(raw.voice, is_whispered)
        usual_voice = resident.usual_voice if resident else {}
        disguiser = self._wordless_disguiser if must_be_wordless else self._disguiser
        disguised = disguiser(raw.voice, raw.frames, pitch, usual_voice)
        features = []
        if self._config.features.source == "original" and not is_visitor and not must_be_wordless:
            features = extract_functionals(to_pcm(raw.voice.samples), "original", self._config.features.sets)

        def get_emotion_clip() -> DisguisedAudio:
            """A model that reads clips was trained on the configured method. This clip is not stored."""
            return self._disguiser(raw.voice, raw.frames, pitch, usual_voice) if must_be_wordless else disguised

        baseline = get_baseline(resident, self._bundle)
        emotion_input = EmotionInput(raw.frames, raw.speech * ~is_whispered, baseline, get_emotion_clip)
        utterance = Utterance(
            *raw.turn.span_s,
            features=features,
            emotion=self._emotion_model(emotion_input, self._encoder),
            speaker=resident.pseudonym if resident else None,
            direction_deg=raw.turn.direction_deg,
            disguise=self._bundle.get_versions(WORDLESS)["disguise"] if must_be_wordless else "",
        )
        return Draft(disguised, utterance, self._measures.create_draft(raw, pitch, usual_voice) if resident else None)

    def finish_draft(self, draft: Draft, preceding: Sequence[PrecedingWindow] = (), *, with_clip: bool) -> Utterance:
        """Call it once for each draft that is stored, and for no other. The clip's features are left to the caller."""
        source = WORDLESS if draft.disguised.is_wordless else "disguised"
        needs_features = self._config.features.sets and not draft.utterance.features
        return replace(
            draft.utterance,
            clip=draft.disguised.encode_clip() if with_clip else None,
            feature_input=FeatureInput(draft.disguised.pcm.tobytes(), source) if needs_features else None,
            voice=self._measures.finish_draft(draft.voice, preceding) if draft.voice else {},
        )

    def create_sample(self, voice: RawAudio, frames: FloatArray, embedding: FloatArray) -> VoiceSample:
        """Returns what enrolment needs of a few seconds of speech."""
        pitch = track_unwhispered_pitch(voice, self._whisper_detector(frames))
        traits = measure_voice(voice, pitch) | measure_traits(voice, pitch)
        duration_s = len(voice.samples) / SAMPLE_RATE
        return VoiceSample(duration_s, embedding.tolist(), pool_statistics(frames).tolist(), traits=traits)
