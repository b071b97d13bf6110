"""The Python API for audio, which `sottovoce` exports. It stores nothing. docs/api.md describes it."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.features.functionals import add_features
from sottovoce.audio.samples import FloatArray, RawAudio, to_floats
from sottovoce.capture import sources
from sottovoce.capture.arrays import convert_array
from sottovoce.capture.recording import DamagedRecordingError
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import AnalysisSettings, Config, Method, override_config
from sottovoce.errors import NotFoundError, SegmentDropped
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, Bundle
from sottovoce.inference.network import Encoder
from sottovoce.pipeline.file_emotion import FileEmotionRecogniser
from sottovoce.pipeline.pipeline import Pipeline
from sottovoce.recordings.file_audio import Downmixer
from sottovoce.records import Emotion, Outcome, Utterance
from sottovoce.storage import installed_models, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.prefetch import prefetch
from sottovoce.voiceprints import Resident, VoiceprintSet

_PREFETCH_OUTCOME_COUNT = 8
_default_analysers = threading.local()


@dataclass(frozen=True)
class AnalysedUtterance:
    """What `sottovoce process` would store of one utterance."""

    start_s: float  # from the start of the file
    end_s: float
    speaker: str | None  # a resident's name or "visitor"; None if nobody is enrolled
    emotion: Emotion
    direction_deg: float | None  # None without a known microphone array
    voice: dict[str, float | None]  # a resident's voice measures, by name
    features: dict[str, dict[str, float]] = field(repr=False)  # openSMILE functionals, by set and then by name
    clip: bytes | None = field(repr=False)  # the disguised audio as FLAC, if settings and consent allow a clip


class Analyser:
    """Analyses audio with the models, residents and settings of `config`. Use one instance per thread.

    Without `config` it uses the built-in models and the default settings, and knows no resident.
    """

    def __init__(self, config: Config | None = None) -> None:
        self._config = config or Config(analysis=AnalysisSettings(models=str(BUILT_IN_DIRECTORY)))
        self._downmix = Downmixer(self._config)
        self._disguisers: dict[Method, Disguiser] = {}

    @cached_property
    def bundle(self) -> Bundle:
        return installed_models.load_active_bundle(self._config)

    def analyse_file(self, path: str | PathLike[str]) -> Iterator[AnalysedUtterance]:
        """Yields each utterance of the audio file at `path` as soon as its speaker is decided.

        A damaged file raises InvalidInputError after its last readable utterance.
        """
        voiceprints = residents.load_voiceprint_set(self._data_directory) if self._config.data else VoiceprintSet()
        names = {resident.pseudonym: resident.name for resident in voiceprints.residents}
        # The pipeline runs ahead in a thread of its own, while this one runs openSMILE and the caller's code.
        for outcome in prefetch(self._run_pipeline(Path(path), voiceprints), _PREFETCH_OUTCOME_COUNT):
            for utterance in outcome.utterances:
                if utterance.emotion:  # a doubtful turn has only a score
                    completed = add_features(utterance, self._config.features.sets)
                    yield _convert_utterance(completed, utterance.emotion, names)
            for drop in outcome.drops:
                if drop.cause.is_fault:
                    raise SegmentDropped(drop.cause, drop.detail)

    def disguise_audio(
        self, samples: ArrayLike, rate_hz: float, *, method: Method | None = None, resident: str | None = None
    ) -> FloatArray:
        """Returns `samples`, (samples,) or (samples, channels), in the synthetic voice: mono float32 at 16 kHz.

        `method` overrides the setting of that name. `resident` names the enrolled speaker, if known.
        """
        method = override_config(self._config, method=method).method
        if method not in self._disguisers:
            self._disguisers[method] = Disguiser(method, self.bundle)
        audio = self._prepare_audio(samples, rate_hz)
        usual_voice = {} if resident is None else self.get_resident(resident).usual_voice
        return to_floats(self._disguisers[method](audio, self._encoder(audio.samples), usual_voice=usual_voice).pcm)

    def recognise_emotion(self, samples: ArrayLike, rate_hz: float, *, resident: str | None = None) -> Emotion:
        """Returns the emotion of `samples` as one utterance, relative to the enrolment of `resident` if named."""
        speaker = None if resident is None else self.get_resident(resident)
        return self._emotion_recogniser(self._prepare_audio(samples, rate_hz), speaker)

    def get_resident(self, name: str) -> Resident:
        if not self._config.data:
            raise NotFoundError(f"resident {name!r} needs a config with a data directory; see load_config")
        return residents.require_resident(self._data_directory, name)

    def _run_pipeline(self, path: Path, voiceprints: VoiceprintSet) -> Iterator[Outcome]:
        pipeline = Pipeline(self._config, self.bundle)
        pipeline.set_voiceprints(voiceprints)
        damage: list[DamagedRecordingError] = []

        def read_blocks() -> Iterator[sources.Block]:
            try:
                yield from sources.read_file(path, self._config.capture.preset)
            except DamagedRecordingError as error:
                damage.append(error)

        yield from map(pipeline.process_segment, Segmenter(self._config.segments).split_blocks(read_blocks()))
        yield pipeline.flush_pending_turns()
        if damage:
            raise damage[0]

    def _prepare_audio(self, samples: ArrayLike, rate_hz: float) -> RawAudio:
        return self._downmix(convert_array(samples, rate_hz))

    @property
    def _data_directory(self) -> DataDirectory:
        return DataDirectory(self._config.data)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.bundle.get_model_path("encoder"))

    @cached_property
    def _emotion_recogniser(self) -> FileEmotionRecogniser:
        return FileEmotionRecogniser(self.bundle, self._config.method)


def analyse_file(path: str | PathLike[str]) -> Iterator[AnalysedUtterance]:
    """Yields every utterance of the audio file at `path`, using the built-in models and the default settings."""
    return _get_default_analyser().analyse_file(path)


def disguise_audio(samples: ArrayLike, rate_hz: float, *, method: Method | None = None) -> FloatArray:
    """Returns `samples`, (samples,) or (samples, channels), in the synthetic voice: mono float32 at 16 kHz."""
    return _get_default_analyser().disguise_audio(samples, rate_hz, method=method)


def recognise_emotion(samples: ArrayLike, rate_hz: float) -> Emotion:
    """Returns the emotion of `samples`, (samples,) or (samples, channels), as one utterance of an unknown speaker."""
    return _get_default_analyser().recognise_emotion(samples, rate_hz)


def _get_default_analyser() -> Analyser:
    """Returns this thread's analyser, since a LiteRT interpreter is not thread-safe."""
    if not hasattr(_default_analysers, "analyser"):
        _default_analysers.analyser = Analyser()
    analyser: Analyser = _default_analysers.analyser
    return analyser


def _convert_utterance(utterance: Utterance, emotion: Emotion, names: dict[str, str]) -> AnalysedUtterance:
    return AnalysedUtterance(
        utterance.start_s,
        utterance.end_s,
        utterance.speaker and names.get(utterance.speaker, utterance.speaker),
        emotion,
        utterance.direction_deg,
        utterance.voice,
        {row.set: dict(zip(row.names.split(","), row.values, strict=True)) for row in utterance.features},
        utterance.clip.flac if utterance.clip else None,
    )
