"""Splits a speech region at speaker changes, by voice and by direction, and finds each turn's boundaries.

The method is change-point detection by optimal partitioning. A span's score is the coherence of its steps: the norm of
the sum of its speaker vectors, plus the votes for its best azimuth. A cut never lowers the total score, so each cut
has a penalty, and dynamic programming finds the set of cuts with the best total.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sottovoce.analysis.speech.activity import SPEECH_THRESHOLD
from sottovoce.analysis.speech.direction import estimate_direction
from sottovoce.audio.samples import FloatArray, compute_percentile
from sottovoce.records import compute_angular_distance

STEP_FRAMES = 2
# The penalty is in steps of speech. Speakers mostly change in a pause, so a cut there is discounted.
CUT_PENALTY, PAUSE_DISCOUNT = 6.0, 0.55
VOICE_WEIGHT, VOICE_WEIGHT_WITH_ARRAY, DIRECTION_WEIGHT = 1.0, 0.8, 2.0
PAUSE_DEPTH_RANGE_DB = 8, 20  # below the surrounding speech
MIN_SEPARATION_DEG = 25  # the beamformer separates speakers this far apart, so their turns need no guard interval
GUARD_STEPS = 4  # omitted beside another turn's speech, for its reverberation and its weak onset
MAX_TAIL_STEPS = 6  # kept after a turn's speech if more speech follows, whose onset may be too weak to detect
MIN_TURN_STEPS = 5
MAX_TURN_STEPS = 62  # 2.5 s: a longer span may hide a change between similar voices, which diarisation can find


@dataclass(frozen=True)
class StepFeatures:
    """The features of a speech region, with one row for each step of `STEP_FRAMES` frames."""

    speech_probabilities: FloatArray
    level_db: FloatArray  # of the speech, without the noise
    speaker_vectors: FloatArray  # (steps, dimensions)
    direction_votes: FloatArray | None  # (steps, azimuths)

    @property
    def pause_scores(self) -> FloatArray:
        """From 0 in a word to 1 in a pause."""
        depth_db = compute_percentile(self.level_db, 80) - self.level_db
        return np.asarray(np.interp(depth_db, PAUSE_DEPTH_RANGE_DB, [0, 1]))


@dataclass(frozen=True)
class TurnSpan:
    """One turn, as frame indices in its segment."""

    speech: slice  # from the first word to the last, while this speaker is dominant
    active: slice  # `speech` with the weak sounds at its ends
    padded: slice  # `active` with the pauses on either side
    direction_deg: float | None


def _compute_prefix_sums(rows: FloatArray, norms: FloatArray, weight: float) -> FloatArray:
    """Starts with a row of zeros. Rows are compressed by their `norms`, so that a speech step adds about `weight`."""
    compressed = rows * (1.5 * weight / (norms + 0.5 * norms.mean() + 1e-9))[:, None]
    return np.asarray(np.cumsum(np.pad(compressed, [(1, 0), (0, 0)]), axis=0))


def _find_change_points(features: StepFeatures) -> list[int]:
    """Returns the first step of each turn, followed by the step count."""
    speech, vectors, votes = features.speech_probabilities[:, None], features.speaker_vectors, features.direction_votes
    step_count, voice_weight = len(speech), VOICE_WEIGHT if votes is None else VOICE_WEIGHT_WITH_ARRAY
    vector_sums = _compute_prefix_sums(vectors * speech, np.linalg.norm(vectors, axis=1), voice_weight)
    gram = vector_sums @ vector_sums.T
    span_scores = np.sqrt((np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram).clip(0))
    vote_sums = None if votes is None else _compute_prefix_sums(votes * speech, votes.max(axis=1), DIRECTION_WEIGHT)
    penalties = CUT_PENALTY * (1 - PAUSE_DISCOUNT * features.pause_scores)
    penalties[0] = 0
    best_totals, best_starts = np.zeros(step_count + 1), np.zeros(step_count + 1, int)
    for end in range(1, step_count + 1):
        starts = slice(max(0, end - MAX_TURN_STEPS), end)
        totals = best_totals[starts] + span_scores[end, starts] - penalties[starts]
        if vote_sums is not None:
            totals += (vote_sums[end] - vote_sums[starts]).max(axis=1)
        best_starts[end], best_totals[end] = starts.start + totals.argmax(), totals.max()
    change_points = [step_count]
    while change_points[0]:
        change_points.insert(0, int(best_starts[change_points[0]]))
    return change_points


def are_directions_separable(first_deg: float | None, second_deg: float | None) -> bool:
    if first_deg is None or second_deg is None:
        return False
    return bool(compute_angular_distance(first_deg, second_deg) >= MIN_SEPARATION_DEG)


def split_into_turns(features: StepFeatures, region: slice, *, is_followed: bool) -> list[TurnSpan]:
    """Returns the turns of the frames in `region`, in order. Consecutive turns may have the same speaker.

    `is_followed` says that more speech starts soon after the region.
    """
    is_speech, pause_scores = features.speech_probabilities > SPEECH_THRESHOLD, features.pause_scores
    speech_steps = [
        start + np.flatnonzero(is_speech[start:end]) for start, end in pairwise(_find_change_points(features))
    ]
    cores = [slice(int(steps[0]), int(steps[-1]) + 1) for steps in speech_steps if len(steps)]
    directions_deg = [estimate_direction(features.direction_votes, core) for core in cores]

    def to_frames(start: int, end: int) -> slice:
        return slice(region.start + STEP_FRAMES * start, region.start + STEP_FRAMES * end)

    spans = []
    for index, (core, direction_deg) in enumerate(zip(cores, directions_deg, strict=True)):
        start, end = 0, len(is_speech)
        if index > 0:
            start = cores[index - 1].stop + GUARD_STEPS
            if are_directions_separable(direction_deg, directions_deg[index - 1]):
                start = min(start, core.start)
        if index + 1 < len(cores):
            end = cores[index + 1].start - GUARD_STEPS
            if are_directions_separable(direction_deg, directions_deg[index + 1]):
                end = max(end, core.stop)
        if index + 1 < len(cores) or is_followed:
            end = min(end, core.stop + MAX_TAIL_STEPS)
        loud_steps = core.start + np.flatnonzero(pause_scores[core] < 0.5)
        speech = (int(loud_steps[0]), int(loud_steps[-1]) + 1) if len(loud_steps) else (core.start, core.stop)
        if end - start >= MIN_TURN_STEPS:
            active = to_frames(core.start, core.stop)
            spans.append(TurnSpan(to_frames(*speech), active, to_frames(start, end), direction_deg))
    return spans
