"""Draws the clips that a study will annotate, with a known inclusion probability for each."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.export.clip_pool import Candidate, get_certainty
from sottovoce.storage import participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce_study.annotation.draw_history import SamplingMethod

RANDOM_ONE_IN = 5  # this much of a ranked draw is random, so that no clip has probability 0 and labels can be weighted
# The last two fields are the scores by which the methods of those names rank, the lowest first.
_FRAME_FIELDS = [("clip", "i8"), ("participant", "i4"), ("week", "i4"), ("least-certain", "f4"), ("not-neutral", "f4")]
SamplingFrame = NDArray[np.void]
Probabilities = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Sample:
    """Each array has one element for each clip of the sampling frame."""

    clips: NDArray[np.int64]
    probabilities: Probabilities
    is_drawn: Mask

    def iterate_outcomes(self) -> Iterable[tuple[int, float, bool]]:
        return zip(map(int, self.clips), map(float, self.probabilities), map(bool, self.is_drawn), strict=True)


def build_sampling_frame(candidates: Iterable[Candidate]) -> SamplingFrame:
    """Returns a record for each clip, by id. Without a study id, a participant is one speaker in one home."""
    participant_indices: dict[object, int] = {}

    @cache
    def get_participant_index(home: DataDirectory, speaker: str | None) -> int:
        entry = participants.read_register(home).entries.get(speaker or "", participants.ParticipantEntry())
        return participant_indices.setdefault(entry.participant or (home.path, speaker), len(participant_indices))

    records = (
        (
            result.segment,
            get_participant_index(home, result.speaker),
            (result.local_day.toordinal() - 1) // 7,  # weeks begin on Monday
            get_certainty(result),
            result.scores.get("neutral", np.nan),
        )
        for home, result in candidates
    )
    frame = np.fromiter(records, np.dtype(_FRAME_FIELDS))
    return frame[np.unique(frame["clip"], return_index=True)[1]]


def draw_sample(
    frame: SamplingFrame, count: int, method: SamplingMethod, drawn_before: Collection[int], rng: np.random.Generator
) -> Sample:
    """Draws `count` clips that are not in `drawn_before`, or all that are left.

    A clip that was drawn before gets the probability that it would have had now, so that draws combine correctly.
    """
    is_eligible = ~np.isin(frame["clip"], list(drawn_before))
    if not (count := min(count, int(is_eligible.sum()))):
        raise NotFoundError("no clip matches that is not chosen already; nothing was drawn")
    order = rng.permutation(len(frame))
    if method == "random":
        probabilities = _compute_proportional_probabilities(np.ones(len(frame)), is_eligible, count)
    elif method == "even":
        probabilities = _compute_proportional_probabilities(_compute_stratum_weights(frame), is_eligible, count)
        order = np.lexsort((order, frame["week"], frame["participant"]))  # each stratum then gets its share, ± 1
    else:
        probabilities = _compute_ranked_probabilities(frame[method], is_eligible, count)
    return Sample(frame["clip"], probabilities, _sample_systematically(probabilities * is_eligible, order, rng))


def _compute_stratum_weights(frame: SamplingFrame) -> Probabilities:
    """Each participant's weights sum to 1, in equal parts for the weeks in which they spoke."""
    strata, stratum_indices, sizes = np.unique(frame[["participant", "week"]], return_inverse=True, return_counts=True)
    week_counts = np.bincount(strata["participant"])
    return np.asarray(1 / (sizes[stratum_indices] * week_counts[frame["participant"]]), np.float64)


def _compute_proportional_probabilities(weights: Probabilities, is_eligible: Mask, count: int) -> Probabilities:
    """Returns probabilities proportional to `weights` but capped at 1, which sum to `count` over eligible clips."""
    descending = np.sort(weights[is_eligible])[::-1]
    # factors[k] applies if the k largest weights are capped. The first that leaves all others at most 1 is correct.
    factors = (count - np.arange(count)) / np.cumsum(descending[::-1])[::-1][:count]
    factor = factors[np.argmax(factors * descending[:count] <= 1 + 1e-9)]
    return np.asarray(np.minimum(1, weights * factor), np.float64)


def _compute_ranked_probabilities(scores: NDArray[np.float32], is_eligible: Mask, count: int) -> Probabilities:
    """The lowest `scores` get probability 1, and the random part of the draw is uniform over all other clips."""
    if np.isnan(scores).all():
        raise InvalidInputError("the model that scored these clips has no label 'neutral'; choose another --by")
    ranking = np.argsort(scores, kind="stable")
    random_count = count // RANDOM_ONE_IN
    top_indices = ranking[: np.searchsorted(np.cumsum(is_eligible[ranking]), count - random_count) + 1]
    remaining_count = int(is_eligible.sum() - is_eligible[top_indices].sum())
    probabilities = np.full(len(scores), random_count / max(1, remaining_count))
    probabilities[top_indices] = 1
    return probabilities


def _sample_systematically(probabilities: Probabilities, order: NDArray[np.int64], rng: np.random.Generator) -> Mask:
    """Madow's method: a clip is drawn where the cumulative probability, from a random offset, crosses an integer."""
    is_drawn = np.zeros(len(probabilities), bool)
    is_drawn[order] = np.diff(np.floor(np.cumsum(probabilities[order]) + rng.random()), prepend=0) > 0
    return is_drawn
