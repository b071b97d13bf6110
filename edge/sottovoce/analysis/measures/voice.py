"""Measures pitch, loudness and voice quality. Loud, periodic frames weigh most, since a room affects them least."""

import numpy as np

from sottovoce.analysis.pitch import PitchTrack
from sottovoce.audio.samples import FloatArray, RawAudio, compute_percentile, to_decibels
from sottovoce.audio.spectrum import get_mel_edges_hz, get_mel_power

VOICE_MEASURES = "pitch_st", "pitch_sd_st", "loudness_sd_db", "tilt_db", "hnr_db"
MIN_VOICED_FRAMES = 15
MAX_PITCH_DEVIATION_ST = 7  # from the median; a frame beyond it is mostly another source or an octave error
VOWEL_RANGE_DB = 6  # frames this close to the loudest count as vowel nuclei
# In creak, the pitch tracker can lock on to the ringing first formant. A real voice this high is more periodic.
FORMANT_MIN_ST, FORMANT_MAX_HNR_DB = 19, 6


def _compute_weighted_median(values: FloatArray, weights: FloatArray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _compute_weighted_sd(values: FloatArray, weights: FloatArray) -> float:
    return float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))


def _compute_band_power(mel_power: FloatArray, low_hz: float, high_hz: float) -> FloatArray:
    edges_hz = get_mel_edges_hz()
    widths_hz, centres_hz = edges_hz[2:] - edges_hz[:-2], edges_hz[1:-1]
    power: FloatArray = mel_power @ (widths_hz * (centres_hz > low_hz) * (centres_hz <= high_hz))
    return power


def measure_voice(voice: RawAudio, pitch: PitchTrack) -> dict[str, float]:
    """Returns the VOICE_MEASURES, or none if there is no reliable pitch. Pitch is in semitones above 100 Hz."""
    if (voiced := pitch.voiced).sum() < MIN_VOICED_FRAMES:
        return {}
    mel_power, periodicity = get_mel_power(voice)[::2][voiced], pitch.periodicity[voiced]
    low_power, high_power = _compute_band_power(mel_power, 100, 1000), _compute_band_power(mel_power, 1000, 4000)
    level_db = to_decibels(low_power + high_power)
    level_db -= compute_percentile(level_db, 95)
    amplitude, is_vowel = 10 ** (np.minimum(level_db, 0) / 20), level_db > -VOWEL_RANGE_DB
    pitch_st = 12 * np.log2(pitch.hz[voiced] / 100)
    median_st = _compute_weighted_median(pitch_st, amplitude)
    hnr_db = float(to_decibels(compute_percentile(periodicity[is_vowel] / (1.001 - periodicity[is_vowel]), 50)))
    if median_st > FORMANT_MIN_ST and hnr_db < FORMANT_MAX_HNR_DB:
        return {}
    values = (
        median_st,
        _compute_weighted_sd(pitch_st, amplitude * (np.abs(pitch_st - median_st) < MAX_PITCH_DEVIATION_ST)),
        _compute_weighted_sd(level_db, amplitude**2 * periodicity**4),
        float(to_decibels(high_power.sum() / (low_power.sum() + 1e-12))),
        hnr_db,
    )
    return dict(zip(VOICE_MEASURES, values, strict=True))
