"""A signature of a source's position, more specific than its azimuth.

A room's reflections reach the microphones in a pattern that differs between positions, even at the same azimuth. The
signature is that pattern: the spatial covariance at each frequency, in frames long enough to hold the reflections. It
uses only low frequencies, which a turn of the head changes least.
"""

from functools import lru_cache

import numpy as np

from sottovoce.analysis.speech.direction import SOUND_MM_PER_S
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, compute_percentile
from sottovoce.audio.spectrum import ComplexArray, compute_stft
from sottovoce.capture.presets import Positions

_FFT_SIZE = 2048
_BINS = slice(26, 192, 2)  # 200 to 1500 Hz
_DIAGONAL_LOADING = 0.05


@lru_cache(maxsize=4)
def _get_whitening_matrices(positions_mm: Positions) -> FloatArray:
    """Returns (bins, microphones, microphones) matrices that decorrelate a diffuse field."""
    positions = np.array(positions_mm)
    delays_s = np.linalg.norm(positions[:, None] - positions, axis=2) / SOUND_MM_PER_S
    coherence = np.sinc(2 * np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)[_BINS, None, None] * delays_s)
    values, vectors = np.linalg.eigh(coherence)
    return np.asarray((vectors / np.sqrt(values.clip(0) + _DIAGONAL_LOADING)[:, None]) @ vectors.mT, np.float32)


def compute_spatial_covariance(channels: FloatArray, positions_mm: Positions) -> ComplexArray:
    """Returns the whitened (bins, channels, channels) covariance of (channels, samples) audio."""
    frame_count = 2 * channels.shape[1] // _FFT_SIZE + 1
    spectra = np.stack(
        [compute_stft(channel, _FFT_SIZE, _FFT_SIZE // 2, frame_count)[:, _BINS].T for channel in channels], axis=1
    )
    spectra = _get_whitening_matrices(positions_mm) @ spectra
    norms = np.linalg.norm(spectra, axis=1, keepdims=True)
    spectra /= norms + compute_percentile(norms.ravel(), 60) + 1e-9  # strong cells weigh alike, and weak ones less
    return np.asarray(spectra @ spectra.conj().mT)


def compute_spatial_signature(covariance: ComplexArray) -> FloatArray:
    """Returns a unit vector, whose dot product with one from the same position is about 0.8, and else under 0.5."""
    cross_spectra = covariance[:, *np.triu_indices(covariance.shape[1], 1)]
    signature = np.ascontiguousarray(cross_spectra).view(np.float32).ravel()
    return np.asarray(signature / (np.linalg.norm(signature) + 1e-9))
