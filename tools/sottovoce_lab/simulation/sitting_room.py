"""A simulated sitting room, in which a device records a few minutes of an actor's speech."""

from pathlib import Path

import numpy as np
import pyroomacoustics
import soundfile
from scipy.signal import fftconvolve, lfilter

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture.presets import PRESETS
from sottovoce_lab.data.rooms import change_speed, compute_rms

_ROOM_SIZE_M = (6.0, 5.0, 2.6)
_ARRAY_CENTRE_M = np.array([3.1, 2.4, 0.8])
_RT60_S = 0.4
# Each source's bearing from the array in degrees, and its distance in metres.
_SOURCES = {"usual": (30, 1.5), "chair": (160, 2.4), "visitor": (290, 1.7), "fan": (100, 2.0)}
_SPEECH_DBFS, _FAN_DBFS, _FLOOR_DBFS = -34, -46, -60  # the speech level is that from the usual seat
Turn = tuple[FloatArray, str, float]  # the audio, its source, and the silence after it in seconds


class SittingRoom:
    def __init__(self, microphone_count: int, random: np.random.Generator) -> None:
        """The array is the first `microphone_count` microphones of a MATRIX Creator."""
        absorption, order = pyroomacoustics.inverse_sabine(_RT60_S, _ROOM_SIZE_M)
        material = pyroomacoustics.Material(absorption)
        room = pyroomacoustics.ShoeBox(_ROOM_SIZE_M, SAMPLE_RATE, materials=material, max_order=order)
        positions_mm = PRESETS["matrix-creator"].positions_mm[:microphone_count]
        room.add_microphone_array(np.transpose([_ARRAY_CENTRE_M + np.array([x, y, 0]) / 1000 for x, y in positions_mm]))
        for bearing_deg, distance_m in _SOURCES.values():
            offset = distance_m * np.exp(1j * np.radians(bearing_deg))
            room.add_source(_ARRAY_CENTRE_M + np.array([offset.real, offset.imag, 0.4]))
        room.compute_rir()
        tap_count = int(0.8 * _RT60_S * SAMPLE_RATE)
        self._random = random
        responses = np.array([[response[:tap_count] for response in channel] for channel in room.rir], np.float32)
        by_source = responses.transpose(1, 2, 0) / np.linalg.norm(responses[0, 0])
        self._responses = dict(zip(_SOURCES, by_source, strict=True))

    def _render_source(self, source: str, audio: FloatArray, level_dbfs: float) -> FloatArray:
        """Returns `audio` as the array receives it, with the shape (samples, microphones)."""
        scaled = audio[:, None] * 10 ** (level_dbfs / 20) / compute_rms(audio)
        return np.asarray(fftconvolve(scaled, self._responses[source], axes=0))

    def write_recording(self, path: Path, turns: list[Turn], length_s: int, *, with_fan: bool = False) -> None:
        """Each turn gets a random speed and level. Turns that do not fit in `length_s` are left out."""
        random, offset = self._random, SAMPLE_RATE
        mix = random.standard_normal((length_s * SAMPLE_RATE, self._responses["fan"].shape[1]), np.float32)
        mix *= 10 ** (_FLOOR_DBFS / 20)
        for audio, source, silence_s in turns:
            perturbed = change_speed(audio, random.uniform(0.97, 1.03))
            wet = self._render_source(source, perturbed, _SPEECH_DBFS + random.uniform(-3, 3))
            if offset + len(wet) <= len(mix):
                mix[offset : offset + len(wet)] += wet
                offset += len(audio) + int(silence_s * SAMPLE_RATE)
        if with_fan:
            noise = lfilter([1], [1, -0.9], random.standard_normal(len(mix))).astype(np.float32)
            mix += self._render_source("fan", noise, _FAN_DBFS)[: len(mix)]
        soundfile.write(path, mix, SAMPLE_RATE, subtype="PCM_16")
