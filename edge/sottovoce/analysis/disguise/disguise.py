"""The only conversion from `RawAudio` to `DisguisedAudio`."""

from collections.abc import Mapping
from functools import cached_property

from sottovoce.analysis.disguise.praat import PraatPitchShifter
from sottovoce.analysis.disguise.revoice import Revoicer
from sottovoce.analysis.phonation import WhisperDetector, track_unwhispered_pitch
from sottovoce.analysis.pitch import PitchTrack
from sottovoce.audio.samples import SAMPLE_RATE, DisguisedAudio, FloatArray, RawAudio, to_pcm
from sottovoce.config import Method
from sottovoce.errors import DropCause, SegmentDropped
from sottovoce.inference.bundle import Bundle

MIN_DURATION_S = 0.1


class Disguiser:
    def __init__(self, method: Method, bundle: Bundle) -> None:
        self._backend = PraatPitchShifter() if method == "pitch" else Revoicer(bundle, is_wordless=method == "wordless")
        self._bundle = bundle

    @cached_property
    def _whisper_detector(self) -> WhisperDetector:
        """Loaded on first use, since the pipeline supplies its own pitch track."""
        return WhisperDetector(self._bundle)

    def __call__(
        self,
        audio: RawAudio,
        frames: FloatArray,
        pitch: PitchTrack | None = None,
        usual_voice: Mapping[str, float] | None = None,
    ) -> DisguisedAudio:
        """Returns disguised audio of the same length, or raises SegmentDropped.

        `frames` is the encoder's output for `audio`. `pitch` is its pitch track, computed here if omitted.
        `usual_voice` has the speaker's mean traits, if they are an enrolled resident.
        """
        if (duration_s := len(audio.samples) / SAMPLE_RATE) < MIN_DURATION_S:
            raise SegmentDropped(DropCause.TOO_SHORT, f"{duration_s:.3f} s; expected at least {MIN_DURATION_S} s")
        if isinstance(self._backend, PraatPitchShifter):
            return DisguisedAudio(to_pcm(self._backend.double_pitch(audio)))
        pitch = pitch or track_unwhispered_pitch(audio, self._whisper_detector(frames))
        samples = self._backend(audio, frames, pitch, usual_voice or {})
        return DisguisedAudio(to_pcm(samples[: len(audio.samples)]), self._backend.is_wordless)
