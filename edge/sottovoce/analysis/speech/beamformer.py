"""Mask-based MVDR (minimum variance, distortionless response) beamforming.

The voice activity mask marks the time-frequency cells that are speech. Those give the speech's spatial covariance
at each frequency, and the others give the noise's. The weights that maximise the ratio of the two are the principal
generalised eigenvector of that pair, scaled so that the speaker passes undistorted. No array geometry is needed.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from sottovoce.analysis.speech.activity import CONTEXT_S, MASK_BANDS, SpeechMask
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import ComplexArray, compute_stft, get_mel_edges_hz, overlap_add
from sottovoce.inference.network import FRAME_S

HOP_SAMPLES = int(FRAME_S * SAMPLE_RATE)
FFT_SIZE = 2 * HOP_SAMPLES
BIN_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
_DIAGONAL_LOADING = 1e-3


def select_loudest_channel(channels: FloatArray) -> FloatArray:
    """Returns the row of (channels, samples) with the most energy. A mean of channels would cancel frequencies."""
    channel: FloatArray = channels[np.einsum("ij,ij->i", channels, channels).argmax()]
    return channel


def compute_spectra(channels: FloatArray) -> ComplexArray:
    """Returns the STFT of (channels, samples) as (bins, channels, frames).

    Hann windows at half overlap sum to one, so synthesis needs no second window.
    """
    spectra = np.empty((len(BIN_HZ), len(channels), channels.shape[1] // HOP_SAMPLES + 3), np.complex64)
    for index, channel in enumerate(channels):
        spectra[:, index] = compute_stft(channel, FFT_SIZE, HOP_SAMPLES, spectra.shape[2]).T
    return spectra


def _compute_covariance(spectra: ComplexArray, weights: FloatArray) -> NDArray[np.complex128]:
    """Returns the weighted mean outer product, (bins, channels, channels). Blocks of bins keep temporaries small."""
    weights = (weights / (weights.sum(axis=1, keepdims=True) + 1e-3))[:, None]
    blocks = (slice(start, start + 16) for start in range(0, len(spectra), 16))
    return np.concatenate([(spectra[bins] * weights[bins]) @ spectra[bins].conj().mT for bins in blocks], dtype=complex)


def _compute_principal_eigenvectors(matrices: ComplexArray) -> ComplexArray:
    """Power method: after five squarings every column of a matrix is parallel to its principal eigenvector.

    A full decomposition would cost as much as the rest of the beamformer.
    """
    powers = matrices + 1e-9 * np.eye(matrices.shape[1])
    for _ in range(5):
        powers /= np.trace(powers, axis1=1, axis2=2)[:, None, None]
        powers = powers @ powers
    return np.take_along_axis(powers, np.abs(powers.diagonal(0, 1, 2)).argmax(axis=1)[:, None, None], 2)


@cache
def _get_band_interpolation_matrix() -> FloatArray:
    centres_hz = get_mel_edges_hz()[1:-1].reshape(MASK_BANDS, -1).mean(axis=1)
    return np.stack([np.interp(BIN_HZ, centres_hz, band) for band in np.eye(MASK_BANDS)], 1).astype(np.float32)


def expand_mask_to_bins(mask: FloatArray) -> FloatArray:
    """Interpolates a (frames, MASK_BANDS) mask to (bins, frames)."""
    return np.asarray(_get_band_interpolation_matrix() @ mask.T)


class Beamformer:
    """The weights for the speaker in `target_frames`, estimated from the segment's (bins, channels, frames) `spectra`.

    Frames marked in `is_interference` hold other speakers. They count as noise, so they are attenuated too.
    The noise is estimated within `context_s` of the target.
    """

    def __init__(
        self,
        spectra: ComplexArray,
        activity: SpeechMask,
        target_frames: slice,
        is_interference: NDArray[np.bool_] | None = None,
        context_s: float = CONTEXT_S,
    ) -> None:
        channel_count = spectra.shape[1]
        margin = round(context_s / FRAME_S)
        context = slice(max(0, target_frames.start - margin), min(len(activity.mask), target_frames.stop + margin))
        noise_mask = 1 - (activity.mask if is_interference is None else activity.mask * ~is_interference[:, None])
        speech = _compute_covariance(
            spectra[..., target_frames], expand_mask_to_bins(activity.mask[target_frames]) ** 2
        )
        noise = _compute_covariance(spectra[..., context], expand_mask_to_bins(noise_mask[context]) ** 3)
        # Diagonal loading keeps the noise covariance invertible, and prevents cancellation of the target.
        loading = _DIAGONAL_LOADING * np.trace(noise + 1e-3 * speech, axis1=1, axis2=2).real / channel_count + 1e-12
        noise += loading[:, None, None] * np.eye(channel_count)
        weights = _compute_principal_eigenvectors(np.linalg.solve(noise, speech))
        weights /= np.sqrt((weights.conj().mT @ noise @ weights).real)
        # The output has the target's mean level over the microphones, and its phase at the first one.
        steering = (noise @ weights)[..., 0]
        gain = np.sqrt(np.mean(np.abs(steering) ** 2, axis=1)) * np.exp(-1j * np.angle(steering[:, 0]))
        self._weights = (weights[..., 0] * gain[:, None]).astype(np.complex64)

    def apply(self, spectra: ComplexArray, frames: slice) -> FloatArray:
        """Returns the samples of `frames` of `spectra`, filtered to one channel."""
        filtered = (self._weights.conj()[:, None] @ spectra[..., frames.start : frames.stop + 2])[:, 0]
        return overlap_add(np.fft.irfft(filtered.T), HOP_SAMPLES)[HOP_SAMPLES : -2 * HOP_SAMPLES]
