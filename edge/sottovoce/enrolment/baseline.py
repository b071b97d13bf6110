"""A resident's neutral voice at enrolment, against which their later speech is measured."""

import numpy as np
from msgspec.structs import replace

from sottovoce.records import VoiceSample
from sottovoce.voiceprints import Resident


def average_traits(samples: list[VoiceSample]) -> dict[str, float]:
    """Returns the duration-weighted mean of each trait, over the samples that have it."""
    means = {}
    for name in dict.fromkeys(name for sample in samples for name in sample.traits):
        measured = [sample for sample in samples if name in sample.traits]
        values, lengths_s = [sample.traits[name] for sample in measured], [sample.length_s for sample in measured]
        means[name] = round(float(np.average(values, weights=lengths_s)), 4)
    return means


def add_baseline(resident: Resident, samples: list[VoiceSample], previous: Resident | None) -> Resident:
    """Returns `resident` with the encoder statistics and traits of `samples`.

    Values from a `previous` enrolment take precedence, or a lasting change of mood would become the baseline.
    """
    if previous and previous.encoder == resident.encoder:
        baseline = previous.baseline
    else:
        mean = np.average([sample.statistics for sample in samples], 0, [sample.length_s for sample in samples])
        baseline = mean.round(4).tolist()
    traits = average_traits(samples) | (previous.usual_voice if previous else {})
    return replace(resident, baseline=baseline, usual_voice=traits)
