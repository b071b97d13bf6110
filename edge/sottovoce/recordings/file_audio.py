"""Loads a whole file or array as the single channel that `process` would compute from it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from sottovoce.analysis.speech.utterances import UtteranceExtractor
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio, to_pcm
from sottovoce.capture import presets, recording
from sottovoce.capture.meter import WINDOW_SAMPLES, LevelMeter
from sottovoce.capture.segment import MIN_SEGMENT_S, Segment
from sottovoce.config import Config
from sottovoce.inference.network import FRAME_S, Encoder
from sottovoce.storage import installed_models

_CHUNK_SAMPLES = 20 * SAMPLE_RATE  # speakers change in a long file, so each chunk gets its own beam
_HOP_SAMPLES = round(FRAME_S * SAMPLE_RATE)


class Downmixer:
    """Reduces multichannel audio to the speech signal. It loads its models on the first input that needs them."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def __call__(self, channels: FloatArray) -> RawAudio:
        """`channels` is (samples, channels) at 16 kHz. The result has no DC offset."""
        preset = presets.select_preset(self._config.capture.preset, channels.shape[1])
        channels = _select_healthy_channels(channels[:, preset.microphones])
        if channels.shape[1] == 1 or len(channels) < MIN_SEGMENT_S * SAMPLE_RATE:
            samples = channels[:, 0]
        else:
            samples = _beamform(channels, self._extractor)
        return RawAudio(samples - samples.mean())

    @cached_property
    def _extractor(self) -> UtteranceExtractor:
        bundle = installed_models.load_active_bundle(self._config)
        encoder = Encoder(bundle.get_model_path("encoder"))
        return UtteranceExtractor(bundle, encoder, self._config.segments.max_silence_s)


def create_file_handler(config: Config, process_audio: Callable[[Path, RawAudio], object]) -> Callable[[Path], None]:
    """Returns a function that loads a file and calls `process_audio(path, audio)`.

    The readable part of a damaged file is processed, and then DamagedRecordingError is raised.
    """
    downmix = Downmixer(config)

    def process_file(path: Path) -> None:
        blocks: list[FloatArray] = []
        damage = None
        try:
            for block in recording.read_bounded_blocks(path):
                blocks.append(block)
        except recording.DamagedRecordingError as error:
            damage = error
        channels = np.concatenate(blocks)
        blocks.clear()
        audio = downmix(channels)
        del channels  # up to 600 MB, which `process_audio` does not need
        process_audio(path, audio)
        if damage:
            raise damage

    return process_file


def _select_healthy_channels(channels: FloatArray) -> FloatArray:
    """Removes faulty microphones from `channels` (samples, channels), and collapses identical channels to one."""
    if (channels == channels[:, :1]).all():
        return channels[:, :1]
    meter = LevelMeter(channels.shape[1])
    usable_samples = len(channels) // WINDOW_SAMPLES * WINDOW_SAMPLES
    for start in range(0, usable_samples, 32 * WINDOW_SAMPLES):
        pcm = to_pcm(channels[start : min(usable_samples, start + 32 * WINDOW_SAMPLES)])
        meter.measure_windows(pcm.reshape(-1, WINDOW_SAMPLES, channels.shape[1]))
    healthy = [channel for channel, health in enumerate(meter.get_channel_health()) if health == "ok"]
    return channels[:, healthy] if 0 < len(healthy) < channels.shape[1] else channels


def _beamform(channels: FloatArray, utterance_extractor: UtteranceExtractor) -> FloatArray:
    padded = np.pad(to_pcm(channels), [(0, -len(channels) % _HOP_SAMPLES), (0, 0)])
    frames = padded.reshape(-1, _HOP_SAMPLES, channels.shape[1])
    beams = []
    for chunk in np.array_split(frames, max(1, round(len(channels) / _CHUNK_SAMPLES))):
        pcm = np.ascontiguousarray(chunk).data.cast("B")
        beams.append(utterance_extractor.beamform_segment(Segment(pcm, channels.shape[1], (), 0, 0, 0)).samples)
    return np.concatenate(beams)[: len(channels)].astype(np.float32)
