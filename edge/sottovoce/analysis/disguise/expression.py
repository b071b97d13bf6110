"""Estimates the offsets of an utterance's traits from its speaker's means. The disguise passes only the offsets."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sottovoce.analysis.disguise.traits import TIMBRE_HZ, TRAIT_NAMES, compute_log_range, has_traits, measure_traits
from sottovoce.analysis.disguise.vocoder import BAND_HZ
from sottovoce.analysis.pitch import PitchTrack
from sottovoce.audio.samples import FloatArray, RawAudio
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Network, pool_statistics

# The weight of each measured offset against the model's estimate. A room changes timbre, periodicity and level, but
# not pitch.
MEASUREMENT_WEIGHTS = np.array([1, 1, *[0.4] * len(TIMBRE_HZ), 0.3, 0.3])
MAX_CORRECTION = 6  # semitones or dB: an estimate is seldom this far out, but a measurement in noise can be
RANGE_WEIGHT, POPULATION_RANGE_ST = 0.3, 3.0
ESTIMATE_GAIN = 1.25  # ridge regression shrinks the model's estimates by about this factor
LEVEL_GAIN = 0.6  # a shout and a murmur must both suit one playback volume
BREATH_GAIN = 2  # the vocoder has less noise than a real voice, so a change must be larger to be audible


@dataclass(frozen=True)
class TraitOffsets:
    """Offsets to apply to the target voice, clipped to the range that the vocoder can synthesise."""

    pitch_st: float
    log_range: float
    timbre_db: FloatArray  # (BAND_COUNT,)
    breath_db: float
    level_db: float

    @classmethod
    def from_vector(cls, offsets: FloatArray) -> TraitOffsets:
        """`offsets` is in the order of TRAIT_NAMES."""
        pitch_st, log_range, *timbre_db, breath_db, level_db = offsets
        return cls(
            np.clip(pitch_st, -5, 14),
            np.clip(log_range, -0.9, 0.7),
            np.interp(BAND_HZ, TIMBRE_HZ, np.clip(timbre_db, -8, 8)).astype(np.float32),
            BREATH_GAIN * np.clip(breath_db, -5, 5),
            LEVEL_GAIN * np.clip(level_db, -12, 12),
        )


def estimate_trait_offsets(model_output: FloatArray, pitch: PitchTrack) -> FloatArray:
    """Returns the offsets for an unknown speaker, in the order of TRAIT_NAMES, from the expression model's output.

    The model estimates pitch range poorly. Range varies more within a speaker than between speakers, so the estimate
    is blended with the measured offset from the population's range.
    """
    offsets = model_output.copy()
    if pitch.voiced.any():
        offsets[1] += RANGE_WEIGHT * (compute_log_range(pitch) - np.log(POPULATION_RANGE_ST) - offsets[1])
    return offsets


class ExpressionEstimator:
    """Estimates trait offsets with the expression model, and corrects them by measurement for an enrolled resident."""

    def __init__(self, bundle: Bundle) -> None:
        self._network = Network(bundle.get_model_source("expression"))

    def __call__(
        self, audio: RawAudio, frames: FloatArray, pitch: PitchTrack, usual_voice: Mapping[str, float]
    ) -> FloatArray:
        """Returns the offsets in the order of TRAIT_NAMES. `frames` is the encoder's output for `audio`."""
        offsets = ESTIMATE_GAIN * estimate_trait_offsets(self._network(pool_statistics(frames)[None])[0], pitch)
        if has_traits(usual_voice) and (traits := measure_traits(audio, pitch)):
            residuals = [traits[name] - usual_voice[name] for name in TRAIT_NAMES] - offsets
            offsets += MEASUREMENT_WEIGHTS * residuals.clip(-MAX_CORRECTION, MAX_CORRECTION)
        return offsets
