"""Contour filters, and the normalisation that removes a speaker's mean pitch and pitch range."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sottovoce.audio.samples import FloatArray, compute_percentile

TARGET_RANGE_ST = 2.5
PITCH_SIGMA_FRAMES = 4  # of the Gaussian smoothing, in 10 ms frames


def smooth_gaussian(values: FloatArray, sigma: float) -> FloatArray:
    """Applies a Gaussian filter along the first axis, repeating the edge values."""
    radius = int(3 * sigma)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
    padded = values.take(np.arange(-radius, len(values) + radius), axis=0, mode="clip")
    smoothed: FloatArray = sliding_window_view(padded, len(kernel), axis=0) @ (kernel / kernel.sum())
    return smoothed


def filter_maximum(values: FloatArray, radius: int) -> FloatArray:
    """Returns the maximum of `values` within `radius` elements of each element."""
    maxima: FloatArray = sliding_window_view(np.pad(values, radius, "edge"), 2 * radius + 1).max(axis=1)
    return maxima


def _filter_median(values: FloatArray, width: int) -> FloatArray:
    return compute_percentile(sliding_window_view(np.pad(values, width // 2, "reflect"), width).T, 50)


def to_relative_semitones(pitch_hz: FloatArray) -> FloatArray:
    """Converts voiced frames to semitones from their median, correcting octave errors from creak and reverberation."""
    pitch_st = 12 * np.log2(pitch_hz / compute_percentile(pitch_hz, 50))
    trend_st = _filter_median(pitch_st, 15)
    pitch_st -= 12 * np.round(0.75 * (pitch_st - trend_st) / 12)
    return _filter_median(np.where(np.abs(pitch_st) > 13, trend_st.clip(-12, 12), pitch_st), 3)


def compute_pitch_spread(pitch_st: FloatArray) -> float:
    """Returns a robust standard deviation in semitones, plus 0.5 so that a monotone is not stretched without bound."""
    return float(compute_percentile(pitch_st, 90) - compute_percentile(pitch_st, 10)) / 2.56 + 0.5


def normalise_pitch_contour(
    frame_indices: FloatArray, pitch_hz: FloatArray, frame_count: int, range_factor: float
) -> FloatArray:
    """Interpolates `pitch_hz`, known at `frame_indices`, to `frame_count` frames of semitones from the median.

    The spread is scaled to `range_factor` times TARGET_RANGE_ST.
    """
    pitch_st = to_relative_semitones(pitch_hz)
    contour_st = np.interp(np.arange(frame_count), frame_indices, pitch_st).astype(np.float32)
    contour_st = smooth_gaussian(contour_st, PITCH_SIGMA_FRAMES)
    scale = range_factor * TARGET_RANGE_ST / compute_pitch_spread(pitch_st)
    limited_st: FloatArray = 10 * np.tanh(contour_st * (scale / 10))
    return limited_st
