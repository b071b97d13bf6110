"""The same sentences in a measured room: spoken plainly, hesitantly, in a whisper, and while a visitor talks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.errors import InvalidInputError
from sottovoce_lab.data.annotations import Annotation
from sottovoce_lab.data.corpus import read_index_rows
from sottovoce_lab.evaluate.conditions import synthesise_lpc_whisper
from sottovoce_lab.scenes import acoustics
from sottovoce_lab.scenes.scene import Scene

_SPEECH_DBFS, _WHISPER_DBFS, _FLOOR_DBFS = -30, -42, -65
_SENTENCE_COUNT, _GAP_S, _HESITATION_S = 7, 2, 1.2
_VISITOR_INDEX = 9  # arbitrary: one visitor for all residents
_RESPONSE_SAMPLES, _TAIL_SAMPLES = 8000, 3000


def _reverberate(samples: FloatArray, response: FloatArray, level_dbfs: float = _SPEECH_DBFS) -> FloatArray:
    channels = fftconvolve(samples[:, None], response[:_RESPONSE_SAMPLES], axes=0)[: len(samples) + _TAIL_SAMPLES]
    return np.asarray(channels * acoustics.to_amplitude(level_dbfs) / channels.std())


def _insert_hesitations(samples: FloatArray) -> FloatArray:
    """Inserts `_HESITATION_S` of silence at the quietest points near one third and two thirds of `samples`."""
    energy, radius = fftconvolve(samples**2, np.ones(800), "same"), len(samples) // 10
    starts = (third * len(samples) // 3 - radius for third in (1, 2))
    cuts = [start + energy[start:][: 2 * radius].argmin() for start in starts]
    return np.insert(samples, np.repeat(cuts, int(_HESITATION_S * SAMPLE_RATE)), 0)


def _join_sentences(sentences: list[FloatArray]) -> FloatArray:
    gap = np.zeros((_GAP_S * SAMPLE_RATE, sentences[0].shape[1]))
    channels = np.concatenate([gap, *(part for sentence in sentences for part in (sentence, gap))])
    return np.asarray(
        channels + np.random.default_rng(0).normal(0, acoustics.to_amplitude(_FLOOR_DBFS), channels.shape)
    )


def _annotate_sentences(sentences: list[FloatArray], speakers: list[str]) -> Iterator[Annotation]:
    end_s = 0.0
    for sentence in sentences:
        start_s, end_s = end_s + _GAP_S, end_s + _GAP_S + len(sentence) / SAMPLE_RATE
        yield from (Annotation(speaker, start_s, end_s) for speaker in speakers)


def create_case_scenes(corpora: Path, split: str, seed: int) -> Iterator[Scene]:
    """The seed selects the resident, taking the split's readers in turn."""
    rows = read_index_rows(corpora / "readers", split, ["speaker", "part"])
    readers = sorted({row["speaker"] for row in rows})
    resident, visitor = (readers[index % len(readers)] for index in (seed, _VISITOR_INDEX))
    visitor = readers[(seed + 1) % len(readers)] if visitor == resident else visitor
    if len(response_paths := sorted((corpora / "rooms").glob("reverb*-near-*"))) < 2:
        raise InvalidInputError(f"{corpora / 'rooms'}: expected two impulse responses named reverb*-near-*")
    seat, visitor_seat = (soundfile.read(path, always_2d=True)[0] for path in response_paths[:2])

    def read_clips(speaker: str, part: str) -> list[FloatArray]:
        paths = (Path(row["file"]) for row in rows if (row["speaker"], row["part"]) == (speaker, part))
        return list(map(acoustics.read_samples, paths))

    clips, random = read_clips(resident, "test")[:_SENTENCE_COUNT], np.random.default_rng(seed)
    cases = {
        "alone": [_reverberate(clip, seat) for clip in clips],
        "hesitant": [_reverberate(_insert_hesitations(clip), seat) for clip in clips],
        "whisper": [_reverberate(synthesise_lpc_whisper(clip, random), seat, _WHISPER_DBFS) for clip in clips],
        "overlap": [
            _reverberate(clip, seat) + _reverberate(np.resize(visitor_clip, len(clip)), visitor_seat)
            for clip, visitor_clip in zip(clips, read_clips(visitor, "test"), strict=False)
        ],
    }
    enrolment = _join_sentences([_reverberate(clip, seat) for clip in read_clips(resident, "enrol")])
    for case, sentences in cases.items():
        annotations = _annotate_sentences(sentences, [resident, visitor] if case == "overlap" else [resident])
        yield Scene(f"{resident}-{case}", _join_sentences(sentences), list(annotations), {resident: enrolment})
