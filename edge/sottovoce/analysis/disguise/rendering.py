"""The last step of every synthetic disguise: from envelopes and a source to samples at a fixed level."""

import numpy as np

from sottovoce.analysis.disguise import perturbation
from sottovoce.analysis.disguise.source import VoiceSource
from sottovoce.analysis.disguise.vocoder import BAND_HZ, compute_level_db, synthesise_speech
from sottovoce.audio.samples import FloatArray

LEVEL_DBFS = -28
NOISE_FLOOR_DB = np.interp(BAND_HZ, [0, 1000, 8000], [-50, -58, -63]).astype(np.float32)
MAX_AMPLITUDE = 0.95


def render_voice(
    envelopes_db: FloatArray, source: VoiceSource, rng: np.random.Generator, noise_floor_gain_db: float = 0
) -> FloatArray:
    """Scales `envelopes_db` (frames, BAND_COUNT) to the source's level, adds a synthetic noise floor, and vocodes."""
    envelopes_db = envelopes_db + (source.level_db - compute_level_db(envelopes_db))[:, None]
    noise_floor_db = NOISE_FLOOR_DB + perturbation.sample_noise_floor_offset_db(rng) + noise_floor_gain_db
    envelopes_db = np.logaddexp(envelopes_db / 4, noise_floor_db / 4) * 4 + LEVEL_DBFS
    samples = synthesise_speech(envelopes_db.astype(np.float32), source.pitch_hz, source.voicing, source.breath_db, rng)
    return samples / np.float32(max(1, np.abs(samples).max() / MAX_AMPLITUDE))
