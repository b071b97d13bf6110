"""Builds an utterance's feature rows."""

from collections.abc import Buffer, Sequence
from functools import cache

from msgspec.structs import replace

from sottovoce.analysis.features import smile
from sottovoce.records import Functionals, Utterance


@cache
def get_joined_names(feature_set: str) -> str:
    return ",".join(smile.get_feature_names(feature_set))


def extract_functionals(pcm: Buffer, source: str, feature_sets: Sequence[str]) -> list[Functionals]:
    """Returns one row for each of `feature_sets`. Raises SegmentDropped if openSMILE fails."""
    rows = zip(feature_sets, smile.extract_features(pcm, *feature_sets), strict=True)
    return [Functionals(name, source, get_joined_names(name), values.tolist()) for name, values in rows]


def add_features(utterance: Utterance, feature_sets: Sequence[str]) -> Utterance:
    """Replaces the `feature_input` of `utterance`, if it has one, with the functionals of that audio."""
    if not (audio := utterance.feature_input):
        return utterance
    features = extract_functionals(audio.pcm, audio.source, feature_sets)
    return replace(utterance, features=features, feature_input=None)
