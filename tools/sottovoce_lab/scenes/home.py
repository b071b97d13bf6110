"""Single utterances and household noises at random times, with nobody enrolled."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data.annotations import Annotation
from sottovoce_lab.data.corpus import read_index_rows
from sottovoce_lab.scenes import acoustics
from sottovoce_lab.scenes.scene import Scene

_MAX_DC_OFFSET = 400  # of a MATRIX Creator's microphones, in 16-bit steps


def _scatter_clips(
    channels: FloatArray,
    rows: list[dict[str, str]],
    time_share: float,
    level_dbfs: float,
    responses: list[FloatArray],
    random: np.random.Generator,
) -> list[Annotation]:
    """Adds random clips of `rows` to `time_share` of `channels`. Each speaker keeps one of `responses`."""
    annotations: list[Annotation] = []
    positions: dict[str, int] = {}
    offset = SAMPLE_RATE
    while True:
        row = rows[random.integers(len(rows))]
        samples, source = acoustics.read_samples(Path(row["file"])), row.get("speaker", row["file"])
        position = positions.setdefault(source, len(positions) % len(responses))
        rendered = acoustics.reverberate(samples, responses[position])
        mean_gap = max(0.0, len(samples) * (1 / time_share - 1) - SAMPLE_RATE)
        offset += int(SAMPLE_RATE + random.exponential(mean_gap))
        if offset + len(rendered) > len(channels):
            return annotations
        channels[offset:][: len(rendered)] += rendered * acoustics.to_amplitude(level_dbfs + random.uniform(-4, 4))
        start_s, end_s = ((offset + index) / SAMPLE_RATE for index in acoustics.find_loud_span(samples, 1 / 300))
        annotations.append(Annotation(source, start_s, end_s, row.get("emotion", "")))
        offset += len(samples)


def create_home_scene(
    corpora: Path,
    split: str,
    seed: int,
    *,
    length_s: float = 600,
    speech_share: float = 0.1,
    noise_share: float = 0.3,
    snr_db: float = 8,
    rt60_s: float = 0.4,
) -> Iterator[Scene]:
    random = np.random.default_rng(seed)
    responses = acoustics.simulate_responses(10, rt60_s, random)
    channels = np.zeros((int(length_s * SAMPLE_RATE), responses[0].shape[1]), np.float32)
    utterances, noises = (read_index_rows(corpora / name, split) for name in ("ravdess", "noise"))
    annotations = _scatter_clips(channels, utterances, speech_share, acoustics.SPEECH_DBFS, responses[:5], random)
    speech_channels = channels.copy()
    _scatter_clips(channels, noises, noise_share, acoustics.SPEECH_DBFS - snr_db, responses[5:], random)
    channels += acoustics.sample_noise_floor(channels.shape, random)
    channels += random.uniform(-_MAX_DC_OFFSET, _MAX_DC_OFFSET, channels.shape[1]).astype(np.float32) / 32768
    yield Scene(str(seed), channels, annotations, speech_channels=speech_channels)
