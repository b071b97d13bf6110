"""Utterance-level voice traits. Their means identify a speaker, and their offsets from those means carry emotion."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from sottovoce.analysis.disguise import prosody
from sottovoce.analysis.pitch import PitchTrack
from sottovoce.audio.samples import FloatArray, RawAudio, compute_percentile, to_decibels
from sottovoce.audio.spectrum import get_mel_edges_hz, get_mel_power

TIMBRE_HZ = 450, 1000, 2000, 3500, 7000
TRAIT_NAMES = [
    f"disguise_{name}"
    for name in ("pitch_st", "log_range", *(f"{hz}_hz_db" for hz in TIMBRE_HZ), "breath_db", "level_db")
]
_MIN_VOICED_FRAMES = 10


@cache
def _get_timbre_filterbank() -> FloatArray:
    """Returns (len(TIMBRE_HZ), mel bands) triangular weights. The lowest bands only reflect pitch, and are omitted."""
    knots_hz = 150, *TIMBRE_HZ
    weights = np.stack([np.interp(get_mel_edges_hz()[1:-1], knots_hz, knot) for knot in np.eye(len(knots_hz))])[1:]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def has_traits(usual_voice: Mapping[str, float]) -> bool:
    """Returns whether `usual_voice` has every trait. An enrolment can lack them, for example if it was whispered."""
    return usual_voice.keys() >= set(TRAIT_NAMES)


def compute_log_range(pitch: PitchTrack) -> float:
    """Returns the natural logarithm of the pitch spread in semitones. `pitch` must have a voiced frame."""
    return float(np.log(prosody.compute_pitch_spread(prosody.to_relative_semitones(pitch.hz[pitch.voiced]))))


def measure_traits(audio: RawAudio, pitch: PitchTrack) -> dict[str, float]:
    """Returns the values of TRAIT_NAMES, or {} if too few frames are voiced. `usual_voice` holds their means."""
    voiced = pitch.voiced
    if voiced.sum() < _MIN_VOICED_FRAMES:
        return {}
    pitch_st = 12 * np.log2(compute_percentile(pitch.hz[voiced], 50))
    breath_db = to_decibels(1.001 - compute_percentile(pitch.periodicity[voiced], 50))
    mean_power = get_mel_power(audio)[::2][voiced].mean(axis=0)
    timbre_db = _get_timbre_filterbank() @ to_decibels(mean_power)
    level_db = to_decibels(mean_power.sum())
    values = np.hstack([pitch_st, compute_log_range(pitch), timbre_db - timbre_db.mean(), breath_db, level_db])
    return dict(zip(TRAIT_NAMES, values.tolist(), strict=True))
