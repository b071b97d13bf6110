"""Extracts openSMILE's functionals. The values equal those of the `opensmile` package's public API."""

import threading
from array import array
from collections.abc import Buffer
from contextlib import closing
from functools import cache
from itertools import accumulate, batched, pairwise
from pathlib import Path

from sottovoce.analysis.features.smile_engine import Engine, EngineError, get_core_directory
from sottovoce.analysis.features.smile_graph import Component, ComponentGraph
from sottovoce.errors import DropCause, SegmentDropped
from sottovoce.system.memory import AnonymousFile

FEATURE_SET_CONFIGS = {
    "eGeMAPSv02": "egemaps/v02/eGeMAPSv02.conf",
    "ComParE_2016": "compare/ComParE_2016.conf",
    "emobase": "emobase/emobase.conf",
    "IS13": "is09-13/IS13_ComParE.conf",
}
_HARMONIC_LIMIT = 48
_LOCK = threading.Lock()  # openSMILE is not thread-safe


def _build_graph(feature_sets: tuple[str, ...]) -> ComponentGraph:
    return ComponentGraph(get_core_directory() / "config" / FEATURE_SET_CONFIGS[name] for name in feature_sets)


def _create_file_sink(file: AnonymousFile) -> Component:
    """Faster than a callback sink, which looks up the name of every value at each reset."""
    return {"type": "cDatadumpSink", "filename": file.path, "append": "1"}


def _read_sink_file(file: AnonymousFile) -> array[float]:
    """A cDatadumpSink ends its file with two counts."""
    return array("f", Path(file.path).read_bytes())[:-2]


@cache
def get_feature_names(feature_set: str) -> tuple[str, ...]:
    """Returns the column names of `feature_set`, a key of FEATURE_SET_CONFIGS."""
    config_text = _build_graph((feature_set,)).render_config({"type": "cExternalSink"})
    with _LOCK, closing(Engine(config_text)) as engine:
        return engine.get_output_names()


class _Extractor:
    """An openSMILE engine that can be reused across utterances.

    eGeMAPS searches for 100 harmonics in each frame. Half of them lie beyond the Nyquist frequency, and searching for
    those takes a tenth of the total time. Only harmonics up to 1.2 times the third formant are used. So with
    `limit_harmonics` the engine searches for _HARMONIC_LIMIT, and detects the rare input that needs more.
    """

    def __init__(self, feature_sets: tuple[str, ...], *, limit_harmonics: bool) -> None:
        self._functionals_file, self._formants_file = AnonymousFile("functionals"), AnonymousFile("formants")
        graph = _build_graph(feature_sets)
        if limit_harmonics:
            graph.limit_harmonics(_HARMONIC_LIMIT, _create_file_sink(self._formants_file))
        self._engine = Engine(graph.render_config(_create_file_sink(self._functionals_file)))

    def __call__(self, pcm: Buffer) -> array[float] | None:
        """Returns the concatenated functionals, or None if the harmonic limit could have changed them."""
        files = self._functionals_file, self._formants_file
        try:
            self._engine.process_audio(bytes(pcm))
            functionals, frames = map(_read_sink_file, files)
        except EngineError as error:
            _get_cached_extractor.cache_clear()
            raise SegmentDropped(DropCause.FEATURES_FAILED, str(error)) from error
        finally:
            for file in files:
                file.truncate(0)
        exceeds_limit = any(
            pitch_hz > 0 and 1.2 * max(formants_hz) > _HARMONIC_LIMIT * pitch_hz
            for pitch_hz, *formants_hz in batched(frames, 4, strict=True)
        )
        return None if exceeds_limit else functionals

    def close(self) -> None:
        self._engine.close()
        self._functionals_file.close()
        self._formants_file.close()


@cache
def _get_cached_extractor(feature_sets: tuple[str, ...]) -> _Extractor:
    return _Extractor(feature_sets, limit_harmonics=True)


def extract_features(pcm: Buffer, *feature_sets: str) -> list[array[float]]:
    """Returns one vector of functionals for each of `feature_sets`. The sets of one call share their common work.

    `pcm` holds int16 samples. Raises SegmentDropped if openSMILE fails or they are too few.
    """
    if not feature_sets:
        return []
    offsets = [0, *accumulate(len(get_feature_names(name)) for name in feature_sets)]
    with _LOCK:
        if (values := _get_cached_extractor(feature_sets)(pcm)) is None:
            with closing(_Extractor(feature_sets, limit_harmonics=False)) as extractor:
                values = extractor(pcm)
    if values is None or len(values) < offsets[-1]:
        raise SegmentDropped(
            DropCause.FEATURES_FAILED, f"{memoryview(pcm).nbytes // 2} samples are too short for openSMILE"
        )
    return [values[start:end] for start, end in pairwise(offsets)]
