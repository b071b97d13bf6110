"""Predicts how the synthetic target voice would say an utterance, frame by frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sottovoce.analysis.disguise.vocoder import BAND_COUNT, compute_level_db
from sottovoce.audio.samples import FloatArray, to_decibels
from sottovoce.inference.network import LAYER_WIDTH, Network, sigmoid

VOICING_RAMP_DB = -45, -35  # voicing fades in over this range of level
_SONORANT_BANDS = slice(1, 56)  # up to about 5.5 kHz
_SONORANT_OFFSET_DB = -22  # makes the sum of those bands equal a vowel's level


def compute_speech_weights(level_db: FloatArray) -> FloatArray:
    """Returns a weight for each frame, from almost 0 in a pause to 1 in a vowel."""
    return np.interp(level_db, [-40, -15], [1e-6, 1]).astype(np.float32)


@dataclass(frozen=True)
class TargetFrames:
    """The target voice's vocoder parameters, one row every 10 ms. Levels are relative to its loud frames."""

    envelopes_db: FloatArray  # (frames, BAND_COUNT)
    voicing: FloatArray  # from 0 to 1
    breath_db: FloatArray
    level_db: FloatArray
    sonorant_level_db: FloatArray  # weighted towards low frequencies, so that fricatives count little

    @classmethod
    def from_outputs(cls, outputs: FloatArray) -> TargetFrames:
        """`outputs` is (frames, BAND_COUNT + 2): the envelope in dB, the voicing logit, and added breath in dB."""
        envelopes_db = outputs[:, :BAND_COUNT]
        level_db = compute_level_db(envelopes_db)
        voicing = sigmoid(2 * outputs[:, BAND_COUNT] + 2) * np.interp(level_db, VOICING_RAMP_DB, [0, 1])
        sonorant_level_db = to_decibels((10 ** (envelopes_db[:, _SONORANT_BANDS] / 10)).sum(axis=1))
        return cls(
            envelopes_db,
            voicing.astype(np.float32),
            outputs[:, BAND_COUNT + 1],
            level_db,
            sonorant_level_db + _SONORANT_OFFSET_DB,
        )

    @property
    def is_vowel(self) -> NDArray[np.bool_]:
        """Marks the loud voiced frames, which include sonorant consonants."""
        return (self.voicing > 0.5) & (self.level_db > -25)


def predict_target_frames(network: Network, encoder_frames: FloatArray) -> TargetFrames:
    """Runs the bundle's `revoice` network on the top two layers of `encoder_frames`."""
    outputs = network.run_windowed(encoder_frames[:, 2 * LAYER_WIDTH :]).reshape(2 * len(encoder_frames), -1)
    return TargetFrames.from_outputs(outputs)
