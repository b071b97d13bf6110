"""Direction of arrival for each frame, for an array of known geometry.

Each time-frequency cell votes for the azimuth whose delays best explain its phases, as in SRP-PHAT. Speech is sparse,
so most cells hold one speaker even during overlap. A cell that the direct path dominates fits some azimuth almost
perfectly and a reverberant cell fits none, so each vote is weighted by a high power of its fit.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from sottovoce.analysis.speech.activity import SpeechMask
from sottovoce.analysis.speech.beamformer import BIN_HZ, expand_mask_to_bins
from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import ComplexArray, compute_power
from sottovoce.capture.presets import Positions
from sottovoce.records import compute_angular_distance

SOUND_MM_PER_S = 343_000
AZIMUTHS_DEG = np.arange(0, 360, 5)
_BINS = slice(32, 260, 3)  # 0.8 to 6.5 kHz; below that, a small array has no directivity
_FIT_EXPONENT, _SMOOTHING_DEG = 8, 6
_MIN_RELATIVE_WEIGHT = 0.01  # over half of the cells weigh less than this fraction of the maximum, and are skipped
_SMOOTHING_KERNEL = np.exp(
    -0.5 * (compute_angular_distance(AZIMUTHS_DEG[:, None], AZIMUTHS_DEG) / _SMOOTHING_DEG) ** 2
).astype(np.float32)


@lru_cache(maxsize=4)
def _get_steering_vectors(positions_mm: Positions) -> ComplexArray:
    """Returns the phases that compensate each azimuth's delays, (bins, microphones, azimuths)."""
    radians = np.radians(AZIMUTHS_DEG)
    lead_s = np.array(positions_mm) @ [np.cos(radians), np.sin(radians)] / SOUND_MM_PER_S
    return np.asarray(np.exp(-2j * np.pi * BIN_HZ[_BINS, None, None] * lead_s) / len(positions_mm), np.complex64)


def compute_direction_votes(spectra: ComplexArray, activity: SpeechMask, positions_mm: Positions) -> FloatArray:
    """Returns (frames, azimuths) votes from (bins, channels, frames) `spectra`.

    Azimuths run anticlockwise from the board's x axis.
    """
    mask = expand_mask_to_bins(activity.mask)[_BINS] ** 3  # or a stationary noise would outvote the speech
    bins, frames = np.nonzero(mask > _MIN_RELATIVE_WEIGHT * mask.max())
    cells = spectra[_BINS][bins, :, frames]
    cells *= 1 / (np.abs(cells) + np.float32(1e-12))
    best_indices, fits = np.empty(len(cells), np.intp), np.empty(len(cells), np.float32)
    bin_offsets = np.searchsorted(bins, np.arange(len(mask) + 1)).tolist()
    for steering, (start, end) in zip(_get_steering_vectors(positions_mm), pairwise(bin_offsets), strict=True):
        steered_power = compute_power(cells[start:end] @ steering)
        best_indices[start:end] = steered_power.argmax(axis=1)
        fits[start:end] = steered_power[np.arange(end - start), best_indices[start:end]]
    weights, azimuth_count = fits**_FIT_EXPONENT * mask[bins, frames], len(AZIMUTHS_DEG)
    votes = np.bincount(frames * azimuth_count + best_indices, weights, len(activity.speech) * azimuth_count)
    return np.asarray(votes.reshape(-1, azimuth_count).astype(np.float32) @ _SMOOTHING_KERNEL)


def estimate_direction(votes: FloatArray | None, frames: slice) -> float | None:
    """Returns the azimuth in degrees with the most `votes` in `frames`, or None without an array."""
    return None if votes is None else float(AZIMUTHS_DEG[votes[frames].sum(axis=0).argmax()])
