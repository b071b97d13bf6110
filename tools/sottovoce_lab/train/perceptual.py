"""A differentiable version of the vocoder, for a perceptual loss on the disguise's output."""

import numpy as np
import torch

from sottovoce.analysis.disguise.vocoder import BAND_COUNT, BAND_HZ, compute_aperiodicity_ratio, synthesise_speech
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import compute_mel_power, get_mel_edges_hz

_PITCH_GRID_HZ = np.geomspace(60, 800, 450)


class MelVocoder:
    """Approximates the log-mel spectrogram of the vocoder's output, without synthesising samples."""

    def __init__(self) -> None:
        rng, centres_hz = np.random.default_rng(0), get_mel_edges_hz()[1:-1]
        flat_db, ones = np.zeros((12, BAND_COUNT), np.float32), np.ones(12, np.float32)
        pulse_trains = (synthesise_speech(flat_db, hz * ones, ones, -100 * ones, rng) for hz in _PITCH_GRID_HZ)
        self._harmonic_power = np.stack([compute_mel_power(pulses)[4:8].mean(axis=0) for pulses in pulse_trains])
        self._noise_power = compute_mel_power(rng.standard_normal(20 * SAMPLE_RATE, np.float32))
        interpolation = np.stack([np.interp(centres_hz, BAND_HZ, band) for band in np.eye(BAND_COUNT)])
        self._bands_to_mels = torch.tensor(interpolation).float()
        self._modal_ratio = torch.tensor(compute_aperiodicity_ratio(centres_hz))

    def __call__(
        self,
        envelopes_db: torch.Tensor,
        pitch_hz: FloatArray,
        voicing: torch.Tensor,
        breath_db: torch.Tensor,
        rng: np.random.Generator,
    ) -> torch.Tensor:
        """Takes the arguments of `synthesise_speech` with a batch axis, and returns (batch, frames, mel bands)."""
        batch_size, frame_count = pitch_hz.shape
        harmonics = torch.tensor(self._harmonic_power[np.searchsorted(_PITCH_GRID_HZ[:-1], pitch_hz)])
        noise_starts = rng.integers(len(self._noise_power) - frame_count, size=(batch_size, 1))
        noise = torch.tensor(self._noise_power[noise_starts + range(frame_count)])
        periodic_share = voicing[..., None] / (1 + self._modal_ratio * 10 ** (breath_db[..., None] / 10))
        source_power = periodic_share * harmonics + (1 - periodic_share) * noise
        power = 10 ** (envelopes_db @ self._bands_to_mels / 10) * source_power
        power = 0.64 * power + 0.18 * (power.roll(1, 1) + power.roll(-1, 1))  # adjacent windows overlap
        reference_power = power.sum(-1).quantile(0.95, dim=1)[:, None, None]
        return ((power / reference_power).clamp(min=1e-8).log10() + 4.7) / 4
