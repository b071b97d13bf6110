"""Measures how well the data set's label recovers the truth when one annotator in four answers at random."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, multimode
from typing import Any

import numpy as np

from sottovoce.config import EMOTIONS
from sottovoce.errors import InvalidInputError
from sottovoce.storage.label_database import Answer, ReferenceAnswer
from sottovoce_study.annotation.aggregation import aggregate_answers
from sottovoce_study.sheets.table_reader import read_table

CARELESS_ANNOTATOR = "careless"
ACCURACIES = 0.75, 0.7, 0.65  # of the simulated careful annotators
REFERENCE_CLIP_COUNT = 140  # the default of `labels reference`
Panel = list[tuple[str, list[str]]]  # each clip's true label, and the three careful annotators' labels


def simulate_panel(clip_count: int, neutral_share: float, rng: np.random.Generator) -> Panel:
    def simulate_label(true_label: str, accuracy: float) -> str:
        wrong_labels = [label for label in EMOTIONS if label != true_label]
        return true_label if rng.random() < accuracy else str(rng.choice(wrong_labels))

    shares = [neutral_share if label == "neutral" else (1 - neutral_share) / (len(EMOTIONS) - 1) for label in EMOTIONS]
    true_labels = rng.choice(EMOTIONS, clip_count, p=shares).tolist()
    return [(label, [simulate_label(label, accuracy) for accuracy in ACCURACIES]) for label in true_labels]


def load_listener_panel(index_path: Path, split: str, rng: np.random.Generator) -> Panel:
    """Reads a column `votes`, as "anger:1 neutral:3". Three are drawn, and the mode of five or more others is true."""
    panel = []
    for row in (row for row in read_table(index_path, "votes").values() if row.get("split") == split):
        counts = Counter({label: int(count) for label, count in (pair.split(":") for pair in row["votes"].split())})
        shuffled = rng.permutation(list(counts.elements())).tolist()
        if len(held_out := shuffled[3:]) >= 5 and len(modes := multimode(held_out)) == 1:
            panel.append((modes[0], shuffled[:3]))
    if not panel:
        raise InvalidInputError(f"{index_path}: no clip of the split {split!r} has eight votes")
    return panel


def answer_references(panel: Panel, rng: np.random.Generator) -> list[ReferenceAnswer]:
    """Returns all four annotators' answers to REFERENCE_CLIP_COUNT clips of `panel`, with their true labels."""
    labels = sorted({true_label for true_label, _ in panel})
    references = []
    for clip in rng.permutation(len(panel))[:REFERENCE_CLIP_COUNT].tolist():
        true_label, careful_labels = panel[clip]
        votes = _add_careless_vote(careful_labels, labels, rng)
        references += [(Answer(clip, name, label, None, None, 0), true_label) for name, label in votes]
    return references


def _add_careless_vote(careful_labels: list[str], labels: list[str], rng: np.random.Generator) -> list[tuple[str, str]]:
    return [*zip("abc", careful_labels, strict=True), (CARELESS_ANNOTATOR, str(rng.choice(labels)))]


def compare_aggregators(
    panel: Panel, references: list[ReferenceAnswer], rng: np.random.Generator, answers_per_clip: int = 3
) -> dict[str, Any]:
    """Returns each method's accuracy in percent, when a clip goes to `answers_per_clip` of the four annotators."""
    true_labels = [true_label for true_label, _ in panel]
    labels = sorted(set(true_labels))
    answers = []
    for clip, (_, careful_labels) in enumerate(panel):
        votes = _add_careless_vote(careful_labels, labels, rng)
        sampled_votes = (votes[index] for index in rng.permutation(len(votes))[:answers_per_clip])
        answers += [Answer(clip, name, label, None, None, 0) for name, label in sampled_votes]
    careful_answers = [answer for answer in answers if answer.annotator != CARELESS_ANNOTATOR]
    aggregated = aggregate_answers(answers, {})
    with_references = aggregate_answers(answers, {}, references)
    shares = {
        "majority": _score_majority(answers, true_labels, guess_ties=False),
        "majority_guessing_ties": _score_majority(answers, true_labels, guess_ties=True),
        "majority_without_careless": _score_majority(careful_answers, true_labels, guess_ties=True),
        "weighed": fmean(aggregated[clip].label == label for clip, label in enumerate(true_labels)),
        "mean_confidence": fmean(result.confidence or 0 for result in aggregated.values()),
        "with_references": fmean(with_references[clip].label == label for clip, label in enumerate(true_labels)),
    }
    return {"clips": len(panel)} | {name: round(100 * share, 1) for name, share in shares.items()}


def _score_majority(answers: list[Answer], true_labels: list[str], *, guess_ties: bool) -> float:
    """Returns the expected accuracy of a majority vote. A tie is wrong unless `guess_ties`."""
    labels_by_clip = defaultdict(list)
    for answer in answers:
        labels_by_clip[answer.clip].append(answer.label)
    outcomes = ((label, multimode(labels_by_clip[clip])) for clip, label in enumerate(true_labels))
    return fmean(
        1 / len(modes) if label in modes and (guess_ties or len(modes) == 1) else 0 for label, modes in outcomes
    )
