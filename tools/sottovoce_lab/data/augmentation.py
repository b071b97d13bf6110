"""Augmentation with unusual phonation and with the processing that microphones apply.

Each function takes samples and a generator, draws its own parameters, and returns samples of the same length and level.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import butter, lfilter, sosfilt

from sottovoce.analysis.pitch import FRAME_S, track_pitch
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import ComplexArray, compute_power, compute_stft, get_hann_window, overlap_add
from sottovoce_lab.data.rooms import compute_rms

Augmentation = Callable[[FloatArray, np.random.Generator], FloatArray]
_FFT_SIZE, _HOP_LENGTH = 512, 128


def _compute_spectra(samples: FloatArray) -> ComplexArray:
    return compute_stft(samples.astype(np.float32), _FFT_SIZE, _HOP_LENGTH, len(samples) // _HOP_LENGTH + 1)


def _invert_spectra(spectra: ComplexArray, reference: FloatArray) -> FloatArray:
    """Returns samples with the length and level of `reference`."""
    samples = overlap_add(np.fft.irfft(spectra) * get_hann_window(_FFT_SIZE), _HOP_LENGTH)
    return match_level(samples[_FFT_SIZE // 2 :][: len(reference)], reference)


def match_level(samples: FloatArray, reference: FloatArray) -> FloatArray:
    return np.asarray(samples * (compute_rms(reference) / compute_rms(samples)), np.float32)


def _sample_smooth_noise(length: int, cutoff_hz: float, random: np.random.Generator) -> FloatArray:
    """Returns Gaussian noise of about unit variance, with little power above `cutoff_hz`."""
    knots = random.standard_normal(int(2 * cutoff_hz * length / SAMPLE_RATE) + 2)
    return np.asarray(np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots))


def _replace_excitation(samples: FloatArray, excitation: FloatArray, random: np.random.Generator) -> FloatArray:
    """Filters a spectrally flat `excitation` by the minimum-phase envelope of `samples`."""
    # Smoothing the power first keeps the valleys between harmonics from pulling the envelope down.
    power = uniform_filter1d(compute_power(_compute_spectra(samples)), random.integers(3, 9), axis=1).clip(0)
    cepstra = np.fft.irfft(np.log(power + 1e-9 * power.mean()) / 2)[:, : random.integers(24, 48)]
    cepstra[:, 1:] *= 2
    return _invert_spectra(_compute_spectra(excitation) * np.exp(np.fft.rfft(cepstra, _FFT_SIZE)), samples)


def simulate_whisper(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    """Excites with noise, and attenuates the low frequencies, as happens without vocal-fold vibration."""
    emphasised = lfilter([1, -random.uniform(0.5, 0.98)], 1, samples)
    whispered = _replace_excitation(emphasised, random.standard_normal(len(samples)), random)
    high_pass = butter(2, random.uniform(100, 700), "highpass", fs=SAMPLE_RATE, output="sos")
    return match_level(sosfilt(high_pass, whispered), samples)


def simulate_creak(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    """Excites with slow, irregular pulses, in all of the voiced speech or where its pitch is lowest."""
    pitch = track_pitch(samples)
    if not pitch.voiced.any():
        return samples
    period_count = len(samples) * 200 // SAMPLE_RATE + 1
    jitter = np.exp(random.normal(0, random.uniform(0.02, 0.3), period_count))
    double_pulsing = np.resize([1, random.uniform(0.5, 1)], period_count)
    onsets = np.cumsum(SAMPLE_RATE / random.uniform(35, 85) * jitter * double_pulsing).astype(int)
    onsets = onsets[onsets < len(samples)]
    pulses = np.zeros(len(samples))
    pulses[onsets] = np.exp(random.normal(0, random.uniform(0.05, 0.4), len(onsets)))
    pulses += random.standard_normal(len(samples)) * compute_rms(pulses) * random.uniform(0, 0.3)
    ceiling_hz = np.quantile(pitch.hz[pitch.voiced], min(1, random.uniform(0.3, 1.7)))
    is_creaky = gaussian_filter1d(1.0 * (pitch.voiced & (pitch.hz <= ceiling_hz)), 0.7)
    weights = np.interp(np.arange(len(samples)) / (SAMPLE_RATE * FRAME_S), np.arange(len(is_creaky)), is_creaky)
    return match_level(weights * _replace_excitation(samples, pulses, random) + (1 - weights) * samples, samples)


def simulate_hoarseness(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    """Adds jitter, shimmer and aspiration noise, and to some clips subharmonics."""
    length, indices = len(samples), np.arange(len(samples))
    delays = _sample_smooth_noise(length, random.uniform(30, 100), random) * random.uniform(0, 6)
    gains = np.exp(_sample_smooth_noise(length, random.uniform(20, 90), random) * random.uniform(0, 0.45))
    if random.random() < 0.4:
        pitch_hz = np.resize(np.repeat(track_pitch(samples).hz, round(SAMPLE_RATE * FRAME_S)), length)
        gains *= 1 + random.uniform(0.2, 0.8) * np.sin(np.pi * np.cumsum(pitch_hz) / SAMPLE_RATE)
    voice = match_level(np.interp(indices + delays, indices, samples) * gains, samples)
    if random.random() < 0.6:
        aspiration = simulate_whisper(samples, random)
    else:
        aspiration = _replace_excitation(samples, random.standard_normal(length), random)
    return match_level(voice + aspiration * 10 ** (-random.uniform(-3, 15) / 20), samples)


def apply_automatic_gain(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    """Compresses with a fast attack, which flattens the level contour and raises the noise in pauses."""
    hop_length = SAMPLE_RATE // 100
    power = uniform_filter1d(np.square(samples, dtype=float), 2 * hop_length)[::hop_length]
    release_db = np.exp(random.uniform(np.log(0.1), np.log(4))) * np.arange(len(power))
    held_db = np.maximum.accumulate(10 * np.log10(power.clip(1e-12)) + release_db) - release_db
    gains_db = np.minimum((held_db.max() - held_db) * random.uniform(0.6, 1), random.uniform(12, 40))
    gains_db = gaussian_filter1d(gains_db, random.uniform(0.5, 4))
    gains = 10 ** (np.interp(np.arange(len(samples)) / hop_length, np.arange(len(gains_db)), gains_db) / 20)
    return match_level(samples * gains, samples)


def apply_noise_suppression(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    """Over-subtracts the noise spectrum, which gates pauses and weak sounds and leaves musical noise."""
    spectra = _compute_spectra(samples)
    power = uniform_filter1d(compute_power(spectra), random.integers(1, 5), axis=0).clip(1e-20)
    noise_power = np.quantile(power, random.uniform(0.1, 0.45), axis=0)
    gains = (1 - random.uniform(1.5, 8) * noise_power / power).clip(0) ** random.uniform(0.5, 1.5)
    return _invert_spectra(spectra * np.maximum(gains, 10 ** (-random.uniform(12, 45) / 20)), samples)


def apply_clipping(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    """Clips, hard or softly, at a level that 0.3 to 15 % of the samples exceed."""
    limit = np.quantile(np.abs(samples), 1 - np.exp(random.uniform(np.log(0.003), np.log(0.15)))) + 1e-9
    return match_level(samples.clip(-limit, limit) if random.random() < 0.75 else np.tanh(samples / limit), samples)


IRREGULAR_PHONATIONS = simulate_creak, simulate_hoarseness  # applied before the room
CHANNELS = apply_automatic_gain, apply_noise_suppression, apply_clipping  # applied after it


def apply_any(augmentations: Sequence[Augmentation], samples: FloatArray, random: np.random.Generator) -> FloatArray:
    return augmentations[int(random.integers(len(augmentations)))](samples, random)
