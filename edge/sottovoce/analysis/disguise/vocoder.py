"""A source-filter vocoder. Its inputs are parameters only, so no recorded sample can reach its output."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import BLOCK_FRAMES, HOP_LENGTH, compute_windowed_spectra, overlap_add

BAND_COUNT = 64
BAND_HZ = (700 * np.expm1(np.linspace(0, np.log1p(SAMPLE_RATE / 2 / 700), BAND_COUNT))).astype(np.float32)
_FFT_SIZE = 4 * HOP_LENGTH
_BIN_HZ = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)


def compute_aperiodicity_ratio(hz: FloatArray) -> FloatArray:
    """Returns the noise-to-harmonics power ratio of modal voicing at frequencies `hz`. Pulses alone sound buzzy."""
    noise_share = 10 ** (np.interp(hz, [0, 1000, 3000, 5000, 8000], [-36, -28, -14, -6, -1]) / 10)
    return np.asarray(noise_share / (1 - noise_share), np.float32)


@cache
def _get_filter_matrices() -> tuple[FloatArray, FloatArray]:
    """Returns (bands, bins) matrices from an envelope in dB to the log magnitude and minimum phase of its filter."""
    interpolation = np.stack([np.interp(_BIN_HZ, BAND_HZ, band) for band in np.eye(BAND_COUNT)])
    log_magnitudes = interpolation * np.log(10) / 20
    cepstra = np.fft.irfft(log_magnitudes)
    cepstra[:, 1 : _FFT_SIZE // 2] *= 2
    cepstra[:, _FFT_SIZE // 2 + 1 :] = 0
    return log_magnitudes.astype(np.float32), np.fft.rfft(cepstra).imag.astype(np.float32)


def compute_level_db(envelopes_db: FloatArray) -> FloatArray:
    """Returns the output level of each of `envelopes_db` (..., BAND_COUNT) for a white source of unit power."""
    bandwidths = np.gradient(BAND_HZ) / np.float32(SAMPLE_RATE / 2)
    level_db: FloatArray = 10 * np.log10(np.exp(envelopes_db * np.float32(np.log(10) / 10)) @ bandwidths)
    return level_db


def _generate_pulse_train(hz: FloatArray, cycles: FloatArray) -> FloatArray:
    """Returns a band-limited pulse train of unit power, given each sample's frequency and cumulative phase in cycles.

    The highest harmonic fades in as it falls below the Nyquist frequency, to avoid a click.
    """
    phase = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    phase[phase == 0] = 1e-6
    harmonic_limit = (SAMPLE_RATE / 2 / hz - 1).astype(np.float32)
    harmonic_count = np.floor(harmonic_limit)
    harmonics = np.sin((harmonic_count + 0.5) * phase) / (2 * np.sin(phase / 2)) - 0.5
    fading_harmonic = (harmonic_limit - harmonic_count) * np.cos((harmonic_count + 1) * phase)
    pulses: FloatArray = (harmonics + fading_harmonic) * np.sqrt(2 / (harmonic_limit + 1))
    return pulses


def synthesise_speech(
    envelopes_db: FloatArray, pitch_hz: FloatArray, voicing: FloatArray, breath_db: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Returns HOP_LENGTH samples for each 10 ms frame.

    `envelopes_db` is (frames, BAND_COUNT), and the other arrays are (frames,). `voicing` runs from 0 (noise only) to 1.
    `breath_db` is added to the noise-to-harmonics ratio of modal voicing.
    """
    sample_count = len(pitch_hz) * HOP_LENGTH
    sources = np.zeros((2, HOP_LENGTH + sample_count), np.float32)  # pulses and noise
    rng.standard_normal(dtype=np.float32, out=sources[1, HOP_LENGTH:])
    source_frames = sliding_window_view(sources, 2 * HOP_LENGTH, axis=1)[:, ::HOP_LENGTH]
    output, cycles = np.zeros(sample_count + _FFT_SIZE, np.float32), np.zeros(1)
    modal_ratio = compute_aperiodicity_ratio(_BIN_HZ)
    for start in range(0, len(pitch_hz), BLOCK_FRAMES):
        block, knots_hz = slice(start, start + BLOCK_FRAMES), pitch_hz[start : start + BLOCK_FRAMES + 1]
        positions = np.arange(len(pitch_hz[block]) * HOP_LENGTH) / HOP_LENGTH
        sample_hz = np.interp(positions, np.arange(len(knots_hz)), knots_hz)
        cycles = cycles[-1] + np.cumsum(sample_hz / SAMPLE_RATE)
        sources[0, (start + 1) * HOP_LENGTH :][: len(sample_hz)] = _generate_pulse_train(sample_hz, cycles)
        noise_ratio = modal_ratio * 10 ** (breath_db[block, None].astype(np.float32) / 10)
        frames = _filter_sources(source_frames[:, block], envelopes_db[block], voicing[block, None] / (1 + noise_ratio))
        block_output = overlap_add(frames, HOP_LENGTH)
        output[start * HOP_LENGTH :][: len(block_output)] += block_output
    return output[HOP_LENGTH : HOP_LENGTH + sample_count]


def _filter_sources(source_frames: FloatArray, envelopes_db: FloatArray, periodic_share: FloatArray) -> FloatArray:
    """Mixes pulse and noise frames by `periodic_share` (frames, bins) of their power, and applies the envelopes."""
    pulses, noise = compute_windowed_spectra(source_frames, _FFT_SIZE)
    to_log_magnitude, to_phase = _get_filter_matrices()
    phase = envelopes_db @ to_phase
    response = np.exp(envelopes_db @ to_log_magnitude) * (np.cos(phase) + 1j * np.sin(phase))
    return np.fft.irfft((pulses * np.sqrt(periodic_share) + noise * np.sqrt(1 - periodic_share)) * response)
