"""Short-time Fourier transforms and mel spectrograms."""

import math
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio, compute_percentile

HOP_LENGTH = 160  # samples: 10 ms
MEL_BAND_COUNT = 80
BLOCK_FRAMES = 128  # frames transformed at once; bounds memory, since spectra are many times the size of the samples
ComplexArray = NDArray[Any]  # complex64
_MEL_WINDOW_LENGTH = 400
_MEL_POWER_CACHE = WeakKeyDictionary[RawAudio, FloatArray]()


@cache
def get_hann_window(length: int) -> FloatArray:
    """Returns a periodic Hann window."""
    return np.hanning(length + 1)[:-1].astype(np.float32)


def compute_windowed_spectra(frames: FloatArray, fft_size: int | None = None) -> ComplexArray:
    """Returns the real FFT of `frames` (..., length) under a Hann window, zero-padded to `fft_size` if given.

    `norm="forward"`, with the window scaled to compensate, keeps numpy in float32; its default is three times slower.
    The padding is done here because numpy does not vectorise frames that it pads itself, which doubles the time.
    """
    length = frames.shape[-1]
    allocate = np.zeros if fft_size else np.empty
    windowed = allocate((*frames.shape[:-1], fft_size or length), np.result_type(frames, "f4"))
    np.multiply(frames, get_hann_window(length) * (fft_size or length), out=windowed[..., :length])
    return np.fft.rfft(windowed, norm="forward")


def _split_frames(samples: FloatArray, frame_length: int, hop_length: int, frame_count: int) -> FloatArray:
    padded = np.zeros(max(frame_count * hop_length, len(samples)) + frame_length, np.float32)
    padded[frame_length // 2 :][: len(samples)] = samples
    return sliding_window_view(padded, frame_length)[::hop_length][:frame_count]


def compute_stft(samples: FloatArray, frame_length: int, hop_length: int, frame_count: int) -> ComplexArray:
    """Returns (frame_count, frame_length // 2 + 1) spectra. Frame i is centred on sample i * hop_length."""
    return compute_windowed_spectra(_split_frames(samples, frame_length, hop_length, frame_count))


def overlap_add(frames: FloatArray, hop_length: int) -> FloatArray:
    """Sums `frames` (count, length) that start `hop_length` samples apart. `length` is a multiple of `hop_length`."""
    frame_count, frame_length = frames.shape
    overlap = frame_length // hop_length
    output = np.zeros((frame_count + overlap - 1, hop_length), np.float32)
    for offset in range(overlap):
        output[offset : offset + frame_count] += frames[:, offset * hop_length : (offset + 1) * hop_length]
    return output.ravel()


def compute_power(spectra: ComplexArray) -> FloatArray:
    return np.asarray(np.square(spectra.real) + np.square(spectra.imag))


@cache
def get_mel_edges_hz() -> FloatArray:
    """Returns MEL_BAND_COUNT + 2 band edges on Slaney's scale, as in Whisper: linear up to 1 kHz, logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, MEL_BAND_COUNT + 2)
    return np.asarray(np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step)), np.float32)


@cache
def _get_mel_filterbank() -> FloatArray:
    edges_hz, bins_hz = get_mel_edges_hz(), np.linspace(0, SAMPLE_RATE / 2, _MEL_WINDOW_LENGTH // 2 + 1)
    triangles = [np.interp(bins_hz, edges_hz[band : band + 3], [0, 1, 0]) for band in range(MEL_BAND_COUNT)]
    return np.asarray(np.stack(triangles, axis=1) * 2 / (edges_hz[2:] - edges_hz[:-2]), np.float32)


def compute_mel_power(samples: FloatArray) -> FloatArray:
    """Returns (frames, MEL_BAND_COUNT) powers, one frame every 10 ms, rounded up to an even number of frames."""
    frame_count = 2 * math.ceil(len(samples) / (2 * HOP_LENGTH))
    frames = _split_frames(samples - samples.mean(), _MEL_WINDOW_LENGTH, HOP_LENGTH, frame_count)
    blocks = (frames[start : start + BLOCK_FRAMES] for start in range(0, len(frames), BLOCK_FRAMES))
    return np.concatenate([compute_power(compute_windowed_spectra(block)) @ _get_mel_filterbank() for block in blocks])


def get_mel_power(audio: RawAudio) -> FloatArray:
    """`compute_mel_power`, cached while `audio` lives: the encoder, the disguise and the voice measures all use it."""
    if audio not in _MEL_POWER_CACHE:
        _MEL_POWER_CACHE[audio] = compute_mel_power(audio.samples)
    return _MEL_POWER_CACHE[audio]


def compute_log_mel(samples: FloatArray) -> FloatArray:
    """Returns the encoder's input, (frames, MEL_BAND_COUNT)."""
    return to_log_mel(compute_mel_power(samples))


def to_log_mel(mel_power: FloatArray) -> FloatArray:
    """Normalises `mel_power` by the 95th percentile of frame power, so that gain has no effect, and log-scales it."""
    reference_power = compute_percentile(mel_power.sum(axis=1), 95) + 1e-10
    log_mel: FloatArray = (np.log10(np.maximum(mel_power / np.float32(reference_power), 1e-8)) + 4.7) / 4
    return log_mel
