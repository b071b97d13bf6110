"""Evaluates the voice measures of single utterances: across rooms, against the text, and for the privacy attack."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sottovoce.analysis.measures.table import build_voice_row
from sottovoce.analysis.measures.timing import TIMING_MEASURES, TimingModel, UtteranceTiming
from sottovoce.analysis.measures.voice import VOICE_MEASURES, measure_voice
from sottovoce.analysis.phonation import WhisperDetector, track_unwhispered_pitch
from sottovoce.audio.samples import FloatArray, RawAudio
from sottovoce.inference.network import Encoder
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.data import corpus, syllables
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.data.rooms import RoomSimulator
from sottovoce_lab.data.seats import pad_margins, simulate_seat
from sottovoce_lab.export.tflite_builder import Array

CORPORA = "crema-d", "speechocean", "readers"
UTTERANCES_PER_SPEAKER = 30
MEASURE_NAMES = *TIMING_MEASURES, *VOICE_MEASURES
Measures = dict[str, float]


def _measure_timing(timing: UtteranceTiming | None) -> Measures:
    if not timing:
        return {"syllable_count": 0}
    totals = timing.compute_totals()
    return totals.compute_measures() | msgspec.structs.asdict(totals)


class UtteranceMeter:
    def __init__(self, bundle_directory: str) -> None:
        bundle = load_bundle(bundle_directory)
        self._encoder = Encoder(bundle.get_model_path("encoder"))
        self._timing = TimingModel(bundle.get_model_path("timing"))
        self._whisper_detector = WhisperDetector(bundle)

    def __call__(self, samples: FloatArray) -> Measures:
        voice, frames = RawAudio(samples), self._encoder(samples)
        pitch = track_unwhispered_pitch(voice, self._whisper_detector(frames))
        return _measure_timing(self._timing(frames)) | measure_voice(voice, pitch)


def _average_measures(utterances: Sequence[Measures]) -> Measures:
    """Averages each measure over the utterances that have it."""
    values = {name: [measures[name] for measures in utterances if name in measures] for name in MEASURE_NAMES}
    return {name: float(np.mean(column)) for name, column in values.items() if column}


def correlate_measures(first: Sequence[Measures], second: Sequence[Measures], names: Iterable[str]) -> Measures:
    """Returns Pearson's r for each of `names`, over the pairs in which both sides have that measure."""
    pairs = list(zip(first, second, strict=True))
    columns = {name: [(a[name], b[name]) for a, b in pairs if name in a and name in b] for name in names}
    return {name: round(float(np.corrcoef(np.transpose(rows))[0, 1]), 2) for name, rows in columns.items() if rows}


def _compare_with_text(clips: Sequence[Clip], measured: Sequence[Measures]) -> dict[str, Any]:
    """The true rate is the text's syllable count over the duration of speech in the close recording."""
    truths, estimates = [], []
    for clip, measures in zip(clips, measured, strict=True):
        if syllable_count := syllables.count_syllables(clip.text):
            is_speech = syllables.detect_speech_frames(clip.read())
            truths.append(_measure_timing(UtteranceTiming.from_frames(is_speech, syllable_count)))
            estimates.append(measures)
    ratios = np.array([a["syllable_count"] / b["syllable_count"] for a, b in zip(estimates, truths, strict=True)])
    return {
        "syllable_error_percent": round(100 * float(np.abs(ratios - 1).mean()), 1),
        "r": correlate_measures(truths, estimates, TIMING_MEASURES),
    }


def evaluate_across_rooms(corpora: Path, bundle_directory: str, split: str, seed: int) -> Iterator[dict[str, Any]]:
    """Correlates each speaker's close-microphone mean with their mean over seats that change with each utterance."""
    meter = UtteranceMeter(bundle_directory)
    rooms = RoomSimulator(corpora, [split])
    for corpus_name in CORPORA:
        speakers = []
        for speaker_clips in corpus.group_by_speaker(corpus.load_corpus(corpora / corpus_name, splits=[split])):
            person = speaker_clips[0].person
            random = np.random.default_rng([seed, zlib.crc32(person.encode())])
            clips = [speaker_clips[i] for i in random.permutation(len(speaker_clips))[:UTTERANCES_PER_SPEAKER]]
            utterances = [clip.read() for clip in clips]
            far = [meter(simulate_seat(samples, person, i, rooms, random)) for i, samples in enumerate(utterances)]
            speakers.append((clips, [meter(pad_margins(samples)) for samples in utterances], far))
        clips_by_speaker, *conditions = zip(*speakers, strict=True)
        close_means, far_means = (list(map(_average_measures, condition)) for condition in conditions)
        yield {
            "corpus": corpus_name,
            "speakers": len(speakers),
            "utterances_each": len(clips_by_speaker[0]),
            "r": correlate_measures(close_means, far_means, MEASURE_NAMES),
        }
        if corpus_name == "readers":
            for is_far, condition in zip((False, True), conditions, strict=True):
                comparison = _compare_with_text(list(chain(*clips_by_speaker)), list(chain(*condition)))
                yield {"corpus": corpus_name, "against": "text", "across_a_room": is_far, **comparison}


def compute_voice_rows(
    clips: Sequence[Clip], utterances: Sequence[FloatArray], is_enrolment: Array, bundle_directory: str
) -> FloatArray:
    """Returns the voice table as (clips, columns), with each speaker enrolled on their clips in `is_enrolment`.

    A missing value gets its column's median.
    """
    meter = UtteranceMeter(bundle_directory)
    speakers = corpus.get_column(clips, "speaker")
    measured = list(map(meter, utterances))
    usual_voices = {
        speaker: _average_measures([measured[i] for i in np.flatnonzero(is_enrolment & (speakers == speaker))])
        for speaker in set(speakers)
    }
    rows = [build_voice_row(measures, usual_voices[name]) for measures, name in zip(measured, speakers, strict=True)]
    table = np.array([list(row.values()) for row in rows], np.float32)
    table = table[:, np.isfinite(table).any(axis=0)]
    return np.where(np.isfinite(table), table, np.nanmedian(table, axis=0))
