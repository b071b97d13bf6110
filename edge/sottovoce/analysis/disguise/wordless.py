"""The method `wordless`: the speaker's melody, rhythm, loudness and voice quality on one fixed vowel.

The words are absent by construction. `synthesise_vowel` receives four scalars for each frame and one timbre for the
whole utterance, so no spectral envelope of the speech can reach its output.
"""

import numpy as np

from sottovoce.analysis.disguise import perturbation
from sottovoce.analysis.disguise.rendering import render_voice
from sottovoce.analysis.disguise.source import VoiceSource
from sottovoce.analysis.disguise.vocoder import BAND_HZ
from sottovoce.audio.samples import FloatArray

# The target voice's mean open vowel, at its formants and at the valleys between them.
_KNOTS_HZ = 0, 160, 630, 740, 1360, 1700, 2250, 2830, 3290, 3620, 4370, 4900, 5750, 7500, 8000
_KNOTS_DB = 4, 4, 11, 9, -6, -6, -20, -13, -17, -15, -26, -25, -50, -34, -59
VOWEL_DB = np.interp(BAND_HZ, _KNOTS_HZ, _KNOTS_DB).astype(np.float32)
# A louder voice is brighter: the change of each band for each dB of level, up to 0.1 dB an octave.
_TILT_PER_DB = (0.1 * np.log2(BAND_HZ.clip(500, 4000) / 500)).astype(np.float32)
_TILT_LEVEL_RANGE_DB = -25, 12


def synthesise_vowel(source: VoiceSource, timbre_db: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Returns samples of the vowel, excited by `source`. `timbre_db` is a constant (BAND_COUNT,) offset."""
    vowel_db = perturbation.perturb_vocal_tract(VOWEL_DB, rng) + timbre_db
    tilt_db = source.level_db.clip(*_TILT_LEVEL_RANGE_DB)[:, None] * _TILT_PER_DB
    return render_voice(vowel_db + tilt_db, source, rng)
