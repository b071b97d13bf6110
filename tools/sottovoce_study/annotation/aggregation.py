"""Aggregates a clip's answers into one label, weighting each annotator by their estimated reliability."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from sottovoce.storage.label_database import CANNOT_TELL, NAMES_SOMEONE, Answer, LabelStore, ReferenceAnswer

PRIOR_CORRECT_COUNT = 6  # the Dirichlet prior of a confusion matrix has this on its diagonal, and 1 elsewhere
EM_ITERATION_COUNT = 20
_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class AggregatedLabel:
    """A field is None if it is unknown."""

    answers: int = 0  # how many annotators answered
    label: str | None = None
    confidence: float | None = None  # the posterior probability of `label`
    valence: float | None = None  # the mean rating, from 1 to 5, as is arousal
    arousal: float | None = None
    chance: float | None = None  # the clip's inclusion probability, if it was drawn


def aggregate_stored_answers(store: LabelStore) -> dict[int, AggregatedLabel]:
    """Returns the label of each clip that was answered or drawn. Annotators who are set aside do not count."""
    return aggregate_answers(store.list_answers(), store.get_inclusion_probabilities(), store.list_reference_answers())


def aggregate_answers(
    answers: list[Answer], inclusion_probabilities: Mapping[int, float], references: Sequence[ReferenceAnswer] = ()
) -> dict[int, AggregatedLabel]:
    """`cannot_tell` is no vote, a tie gives no label, and one flag overrides all votes.

    `references` show how reliable each annotator is, and get no label themselves.
    """
    answers_by_clip = defaultdict[int, list[Answer]](list, {clip: [] for clip in inclusion_probabilities})
    for answer in answers:
        answers_by_clip[answer.clip].append(answer)
    votes = [answer for answer in answers if answer.label not in (CANNOT_TELL, NAMES_SOMEONE)]
    raters = set(map(_get_rater, votes))
    reference_votes = [
        (vote, truth) for vote, truth in references if vote.label != CANNOT_TELL and _get_rater(vote) in raters
    ]
    labels = _choose_labels(votes, reference_votes)
    labels |= {answer.clip: (NAMES_SOMEONE, None) for answer in answers if answer.label == NAMES_SOMEONE}
    results = {}
    for clip, clip_answers in answers_by_clip.items():
        label, confidence = labels.get(clip, (None, None))
        valence = _compute_mean_rating(answer.valence for answer in clip_answers)
        arousal = _compute_mean_rating(answer.arousal for answer in clip_answers)
        probability = inclusion_probabilities.get(clip)
        results[clip] = AggregatedLabel(len(clip_answers), label, confidence, valence, arousal, probability)
    return results


def _get_rater(answer: Answer) -> tuple[str, bool]:
    """An annotator makes different errors on wordless clips, and so has a confusion matrix for each kind."""
    return answer.annotator, answer.is_wordless


def _compute_mean_rating(ratings: Iterable[int | None]) -> float | None:
    present = [rating for rating in ratings if rating is not None]
    return round(fmean(present), 2) if present else None


def _choose_labels(votes: list[Answer], references: list[ReferenceAnswer]) -> dict[int, tuple[str, float | None]]:
    """Returns each clip's most probable label among those that it was given, with its probability."""
    candidates_by_clip = defaultdict[int, set[str]](set)
    for vote in votes:
        candidates_by_clip[vote.clip].add(vote.label)
    has_comparable_votes = len(candidates_by_clip) < len(votes) and len({vote.label for vote in votes}) > 1
    if not (has_comparable_votes or references):
        return {vote.clip: (vote.label, None) for vote in votes}
    labels = dict[int, tuple[str, float | None]]()
    posteriors = _estimate_posteriors(votes, references)
    for clip, candidates in candidates_by_clip.items():
        (probability, label), *others = sorted(((posteriors[clip][label], label) for label in candidates), reverse=True)
        if not others or others[0][0] < probability * (1 - _TIE_TOLERANCE):
            labels[clip] = label, round(probability, 3)
    return labels


def _estimate_posteriors(votes: list[Answer], references: list[ReferenceAnswer]) -> dict[int, dict[str, float]]:
    """Returns each clip's probability of each label, by Dawid and Skene's (1979) confusion matrix for each annotator.

    Without the prior, the matrices overfit a small study, and every label comes out as certain. `references` add
    to the prior's counts. They say nothing of how common each label is, since a corpus is balanced.
    """
    clips, clip_indices = np.unique([vote.clip for vote in votes], return_inverse=True)
    raters = {rater: index for index, rater in enumerate(sorted(set(map(_get_rater, votes))))}
    label_names = {vote.label for vote in votes}.union(*((vote.label, truth) for vote, truth in references))
    labels = {label: index for index, label in enumerate(sorted(label_names))}
    rater_indices = np.array([raters[_get_rater(vote)] for vote in votes])
    label_indices = np.array([labels[vote.label] for vote in votes])
    prior = 1 + (PRIOR_CORRECT_COUNT - 1) * np.eye(len(labels))
    prior_counts = np.tile(prior, (len(raters), 1, 1))  # (rater, given label, true label)
    for vote, truth in references:
        prior_counts[raters[_get_rater(vote)], labels[vote.label], labels[truth]] += 1
    posteriors = np.zeros((len(clips), len(labels)))
    np.add.at(posteriors, (clip_indices, label_indices), 1)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    for _ in range(EM_ITERATION_COUNT):
        counts = prior_counts.copy()
        np.add.at(counts, (rater_indices, label_indices), posteriors[clip_indices])
        log_confusion = np.log(counts / counts.sum(axis=1, keepdims=True))
        log_joint = np.tile(np.log(posteriors.sum(axis=0) + prior.sum(axis=0)), (len(clips), 1))
        np.add.at(log_joint, clip_indices, log_confusion[rater_indices, label_indices])
        posteriors = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    rows = (dict(zip(labels, row, strict=True)) for row in posteriors.tolist())
    return dict(zip(clips.tolist(), rows, strict=True))
