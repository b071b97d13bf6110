"""Pitch tracking by autocorrelation (Boersma, 1993), the method of Praat's `To Pitch (ac)`."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, compute_percentile
from sottovoce.audio.spectrum import compute_power, compute_windowed_spectra

FRAME_S = 0.02
FLOOR_HZ, CEILING_HZ = 60, 600  # the floor is low, for deep and creaky voices
_ANALYSIS_RATE = 4000  # the low harmonics suffice, and cost less
_HOP_LENGTH, _WINDOW_LENGTH, _FFT_SIZE = 80, 200, 288
_LAG_RATE = 2 * _ANALYSIS_RATE  # lags are interpolated, or the narrow peaks of a high voice would be missed
_MIN_LAG, _MAX_LAG = _LAG_RATE // CEILING_HZ, _LAG_RATE // FLOOR_HZ
_CANDIDATE_COUNT = 6
_SILENCE_THRESHOLD = 0.03  # amplitude, relative to the loudest frames
_VOICING_THRESHOLD = 0.4  # periodicity
_OCTAVE_COST, _OCTAVE_JUMP_COST, _VOICING_SWITCH_COST = 0.03, 0.5, 0.14


@dataclass(frozen=True, repr=False)
class PitchTrack:
    """One value for each encoder frame. Frame i is centred at i * FRAME_S."""

    hz: FloatArray  # 0 in unvoiced frames
    periodicity: FloatArray  # the normalised autocorrelation at the pitch period, up to 1; 0 in unvoiced frames

    @property
    def voiced(self) -> NDArray[np.bool_]:
        return self.hz > 0


def track_pitch(samples: FloatArray) -> PitchTrack:
    """Tracks the pitch of `samples`, which are mono, at SAMPLE_RATE, and not empty."""
    frame_count = -(-len(samples) * _ANALYSIS_RATE // (SAMPLE_RATE * _HOP_LENGTH))
    downsampled = soxr.resample(samples - samples.mean(), SAMPLE_RATE, _ANALYSIS_RATE, "LQ")
    padded = np.pad(downsampled, (_WINDOW_LENGTH // 2, _WINDOW_LENGTH))
    frames = sliding_window_view(padded, _WINDOW_LENGTH)[::_HOP_LENGTH][:frame_count]
    frames = frames - frames.mean(axis=1, keepdims=True)
    # Dividing by the window's autocorrelation makes a periodic signal score 1 at its period, however long that is.
    candidate_hz, periodicity = _find_candidates(_autocorrelate(frames) / _get_window_autocorrelation())

    peaks = np.abs(frames[:, _WINDOW_LENGTH // 4 : -_WINDOW_LENGTH // 4]).max(axis=1)
    amplitude = peaks / (compute_percentile(peaks, 99) + 1e-9)
    unvoiced_strength = _VOICING_THRESHOLD + np.maximum(
        0, 2 - amplitude * (1 + _VOICING_THRESHOLD) / _SILENCE_THRESHOLD
    )
    octaves = np.log2(candidate_hz / CEILING_HZ)
    path = _decode_viterbi(np.column_stack([periodicity + _OCTAVE_COST * octaves, unvoiced_strength]), octaves)
    is_selected = path[:, None] == np.arange(_CANDIDATE_COUNT)
    return PitchTrack((candidate_hz * is_selected).sum(axis=1), (periodicity * is_selected).sum(axis=1))


def _autocorrelate(frames: FloatArray) -> FloatArray:
    """Returns the autocorrelation of each windowed frame at _LAG_RATE, normalised to 1 at lag 0."""
    power = compute_power(compute_windowed_spectra(frames, _FFT_SIZE))
    autocorrelation = np.fft.irfft(power, _FFT_SIZE * _LAG_RATE // _ANALYSIS_RATE)[:, : _MAX_LAG + 2]
    return np.asarray(autocorrelation / (autocorrelation[:, :1] + np.float32(1e-20)))


@cache
def _get_window_autocorrelation() -> FloatArray:
    return _autocorrelate(np.ones((1, _WINDOW_LENGTH), np.float32))


def _find_candidates(autocorrelation: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Returns the frequency and height of each frame's best peaks, (frames, candidates). A missing peak has -1."""
    searched = autocorrelation[:, _MIN_LAG - 1 :]
    left, centre, right = searched[:, :-2], searched[:, 1:-1], searched[:, 2:]
    lags = np.arange(_MIN_LAG, _MAX_LAG + 1, dtype=np.float32)
    is_peak = (centre > left) & (centre >= right)
    offsets = is_peak * (right - left) / np.maximum(2 * (2 * centre - left - right), 1e-9)  # parabolic interpolation
    heights = np.where(is_peak, centre + offsets * (right - left) / 4, -1)
    heights = np.minimum(heights, 1 / np.maximum(heights, 1))  # a sudden onset can exceed 1
    best = np.argpartition(_OCTAVE_COST * np.log2(lags) - heights, _CANDIDATE_COUNT)[:, :_CANDIDATE_COUNT]
    return _LAG_RATE / np.take_along_axis(lags + offsets, best, 1), np.take_along_axis(heights, best, 1)


def _decode_viterbi(strengths: FloatArray, octaves: FloatArray) -> NDArray[np.intp]:
    """Returns the index of the best candidate for each frame. The last column of `strengths` is the unvoiced state."""
    state_count = _CANDIDATE_COUNT + 1
    costs = np.full((len(octaves) - 1, state_count, state_count), _VOICING_SWITCH_COST, np.float32)
    costs[:, :-1, :-1] = _OCTAVE_JUMP_COST * np.abs(octaves[1:, :, None] - octaves[:-1, None, :])
    costs[:, -1, -1] = 0
    scores, best_scores = strengths[1:, :, None] - costs, strengths[0]  # (frame, to, from)
    for frame_scores in scores:
        frame_scores += best_scores
        best_scores = frame_scores.max(axis=1)
    path = [int(best_scores.argmax())]
    for backpointers in scores.argmax(axis=2)[::-1].tolist():
        path.append(backpointers[path[-1]])
    return np.array(path[::-1])
