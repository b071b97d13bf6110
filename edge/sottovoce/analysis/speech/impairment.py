"""Detects a degraded signal, so that speech that the gate rejects can be counted under the likely cause."""

import numpy as np

from sottovoce.analysis.speech.activity import SpeechMask, pool_to_mask_bands
from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import get_mel_edges_hz
from sottovoce.errors import DropCause

MAX_CLIPPED_FRACTION = 0.002  # of the samples at the peak level; unclipped speech reaches it once or twice
HIGH_BAND_HZ, MIN_HIGH_BAND_DB = 4400, -48  # audio sampled at 8 kHz has less relative power above that frequency


def detect_impairment(samples: FloatArray, mels: FloatArray, activity: SpeechMask) -> DropCause | None:
    """Returns CLIPPED, NARROW_BAND, NOISY (a signal-to-noise ratio under 0 dB) or None, for one channel."""
    power = 10 ** (4 * mels)
    if np.mean(np.abs(samples) > 0.95 * np.abs(samples).max()) > MAX_CLIPPED_FRACTION:
        return DropCause.CLIPPED
    if power[:, get_mel_edges_hz()[1:-1] > HIGH_BAND_HZ].sum() < 10 ** (MIN_HIGH_BAND_DB / 10) * power.sum():
        return DropCause.NARROW_BAND
    band_power = pool_to_mask_bands(power) * activity.speech[:, None]
    return DropCause.NOISY if np.vdot(band_power, activity.mask) < np.vdot(band_power, 1 - activity.mask) else None
