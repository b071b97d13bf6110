"""Random perturbation of the target voice, different in each clip, which masks the residual speaker identity."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from sottovoce.analysis.disguise.prosody import smooth_gaussian
from sottovoce.analysis.disguise.source import VoiceSource
from sottovoce.analysis.disguise.target import compute_speech_weights
from sottovoce.analysis.disguise.traits import TIMBRE_HZ
from sottovoce.analysis.disguise.vocoder import BAND_COUNT, BAND_HZ
from sottovoce.audio.samples import FloatArray

CEPSTRUM_ORDER = 30
WARP_KNOTS_HZ = 300, 800, 1700, 3000, 5000
# The mean offset of the noise floor: a room tone, mostly below the formants, which masks faint residual detail.
NOISE_FLOOR_OFFSET_DB = np.interp(BAND_HZ, [0, 300, 1000, 8000], [26, 22, 15, 8])
# Standard deviations.
SCALE_SIGMA, DRIFT_SIGMA = 0.14, 0.22  # relative to each cepstral coefficient's own deviation
# Likewise, by coefficient. Fine spectral structure identifies a voice, and a listener hears little emotion in it.
MIXING_SIGMAS = np.interp(np.arange(CEPSTRUM_ORDER), [6, 12], [0.3, 0.7])
RIPPLE_SIGMAS_DB = np.interp(BAND_HZ, [1500, 2500], [0, 4])
SHARPENING_SIGMA = 0.55  # of the gain on the envelope's fastest modulations
NOISE_FLOOR_SIGMA_DB, NOISE_FLOOR_CEPSTRUM_SIGMA_DB = 6, 20  # of its level, and of its first six coefficients
CHANNEL_SIGMA_DB = 3  # of a constant offset to each cepstral coefficient
WARP_SIGMA = 0.06  # of the log frequency warp; half of its variance is shared by all knots


@dataclass(frozen=True)
class SourcePerturbation:
    """Standard deviations of the noise that is added to the trait offsets and to the source's contours."""

    trait_sigmas: tuple[float, ...]  # in the order of TRAIT_NAMES; they mask the estimator's bias for each speaker
    pitch_drift_st: float
    level_drift_db: float

    def add_drift(self, source: VoiceSource, rng: np.random.Generator) -> VoiceSource:
        shape = source.level_db.shape
        pitch_drift_st = self.pitch_drift_st * sample_drift(shape, 15, rng)
        level_drift_db = self.level_drift_db * sample_drift(shape, 10, rng) * compute_speech_weights(source.level_db)
        return replace(
            source, pitch_hz=source.pitch_hz * 2 ** (pitch_drift_st / 12), level_db=source.level_db + level_drift_db
        )


REVOICE_PERTURBATION = SourcePerturbation((1.5, 0.22, *[1.8] * len(TIMBRE_HZ), 1.6, 2), 0.5, 1.8)
WORDLESS_PERTURBATION = SourcePerturbation((1, 0.2, *[0.9] * len(TIMBRE_HZ), 1.4, 1), 0.5, 1.5)


@cache
def get_dct_basis() -> FloatArray:
    """Returns the orthonormal (BAND_COUNT, CEPSTRUM_ORDER) DCT-II basis, without the constant term."""
    angles = np.pi * (np.arange(BAND_COUNT)[:, None] + 0.5) * np.arange(1, CEPSTRUM_ORDER + 1) / BAND_COUNT
    return np.asarray(np.cos(angles) * np.sqrt(2 / BAND_COUNT), np.float32)


def sample_drift(shape: tuple[int, ...], sigma_frames: int, rng: np.random.Generator) -> FloatArray:
    """Returns Gaussian noise of unit variance, smoothed along the first axis over `sigma_frames`."""
    margin = 3 * sigma_frames
    noise = rng.standard_normal((shape[0] + 2 * margin, *shape[1:]), np.float32)
    gain = np.sqrt(2 * sigma_frames * np.sqrt(np.pi))
    return np.asarray(smooth_gaussian(noise, sigma_frames)[margin:-margin] * gain, np.float32)


def sample_noise_floor_offset_db(rng: np.random.Generator) -> FloatArray:
    """Returns a (BAND_COUNT,) offset for the synthetic noise floor that fills the pauses."""
    shape_db = get_dct_basis()[:, :6] @ rng.normal(0, NOISE_FLOOR_CEPSTRUM_SIGMA_DB, 6)
    return np.asarray(NOISE_FLOOR_OFFSET_DB + rng.normal(0, NOISE_FLOOR_SIGMA_DB) + shape_db, np.float32)


def sample_ripple_db(rng: np.random.Generator) -> FloatArray:
    """Returns (BAND_COUNT,) random peaks and notches for the upper formants of voiced frames."""
    return np.asarray(RIPPLE_SIGMAS_DB * sample_drift((BAND_COUNT,), 1, rng), np.float32)


def perturb_envelopes(
    envelopes_db: FloatArray, speech_weights: FloatArray, target_deviations_db: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Returns `envelopes_db` (frames, BAND_COUNT) with global variance scaling and random perturbation.

    An uncertain network predicts over-smoothed envelopes, and the amount of smoothing reveals an accent. So each
    cepstral coefficient is scaled, within bounds, to its deviation in the target voice, `target_deviations_db`. The
    low-order coefficients are then mixed into the others by a random matrix, and a random drift is added.
    `speech_weights` (frames,) confines these steps to speech. Last come random temporal sharpening, and
    `perturb_vocal_tract`.
    """
    basis = get_dct_basis()
    mixed_order = CEPSTRUM_ORDER // 3
    target_deviations_db = target_deviations_db * np.exp(SCALE_SIGMA * (rng.normal() + rng.normal(size=CEPSTRUM_ORDER)))
    cepstra = envelopes_db @ basis
    cepstra -= np.average(cepstra, axis=0, weights=speech_weights)
    deviations_db = np.sqrt(np.average(cepstra**2, axis=0, weights=speech_weights))
    standardised = cepstra / (deviations_db / 0.9 + 1e-3).clip(target_deviations_db / 1.7, target_deviations_db / 0.7)
    mixing = rng.normal(size=(mixed_order, CEPSTRUM_ORDER)) * MIXING_SIGMAS / np.sqrt(mixed_order)
    mixed = standardised + standardised[:, :mixed_order] @ mixing + DRIFT_SIGMA * sample_drift(cepstra.shape, 3, rng)
    perturbed_db = envelopes_db + speech_weights[:, None] * ((mixed * target_deviations_db - cepstra) @ basis.T)

    perturbed_db += rng.normal(0, SHARPENING_SIGMA) * (perturbed_db - smooth_gaussian(perturbed_db, 2))
    return perturb_vocal_tract(perturbed_db, rng)


def perturb_vocal_tract(envelopes_db: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Applies one random formant warp and one random channel response to `envelopes_db` (..., BAND_COUNT)."""
    log_warp = WARP_SIGMA * (rng.normal() + rng.normal(size=len(WARP_KNOTS_HZ))) / np.sqrt(2)
    warp_matrix = build_warp_matrix(np.exp(np.interp(BAND_HZ, WARP_KNOTS_HZ, log_warp)))
    channel_db = get_dct_basis() @ rng.normal(0, CHANNEL_SIGMA_DB, CEPSTRUM_ORDER)
    return np.asarray(envelopes_db @ warp_matrix + channel_db, np.float32)


def build_warp_matrix(factors: FloatArray | float) -> FloatArray:
    """Returns a (bands, bands) matrix that divides an envelope's formant frequencies by `factors`, given per band."""
    source_bands = np.interp(BAND_HZ * factors, BAND_HZ, np.arange(BAND_COUNT))
    return np.asarray(np.maximum(0, 1 - np.abs(np.arange(BAND_COUNT)[:, None] - source_bands)), np.float32)
