"""Inter-annotator agreement: Krippendorff's alpha overall, by annotator and by label."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import permutations
from operator import itemgetter
from statistics import fmean
from typing import Any

from sottovoce.storage.label_database import CANNOT_TELL, NAMES_SOMEONE, Answer, ReferenceAnswer

Distance = Callable[[Any, Any], float]
CoincidenceMatrix = defaultdict[tuple[Any, Any], float]
RATING_SCALES = "valence", "arousal"
RATING_VALUES = range(1, 6)
RECALL_KEY_SUFFIXES = "", "_wordless"


def compute_nominal_distance(value: Any, other: Any) -> float:
    return float(value != other)


def compute_interval_distance(value: float, other: float) -> float:
    return (value - other) ** 2


def _add_coincidences(matrix: CoincidenceMatrix, values: Collection[Any], sign: int = 1) -> None:
    """Adds the ordered pairs of one clip's `values`, weighted so that each value counts once."""
    for pair in permutations(values, 2):
        matrix[pair] += sign / (len(values) - 1)


def _compute_alpha(matrix: CoincidenceMatrix, distance: Distance) -> float | None:
    """Returns None if no clip has two values, or if all values are equal."""
    marginals = defaultdict[Any, float](float)
    for (value, _), weight in matrix.items():
        marginals[value] += weight
    counts = {value: round(marginal) for value, marginal in marginals.items()}
    expected = sum(counts[value] * counts[other] * distance(value, other) for value in counts for other in counts)
    observed = sum(weight * distance(*pair) for pair, weight in matrix.items())
    return round(1 - observed * (sum(counts.values()) - 1) / expected, 3) if expected else None


def _compute_mean(values: list[float]) -> float | None:
    return round(fmean(values), 3) if values else None


class Agreement:
    """The agreement on one question, from (clip, annotator, value) triples. A value of None is no response.

    Annotators in `set_aside` can be compared with the others, but do not count in any alpha.
    """

    def __init__(
        self, responses: Iterable[tuple[int, str, Any]], distance: Distance, set_aside: Collection[str] = ()
    ) -> None:
        self._distance = distance
        self._matrix = CoincidenceMatrix(float)
        self._values_by_clip = defaultdict[int, dict[str, Any]](dict)
        self._values_by_annotator = defaultdict[str, dict[int, Any]](dict)
        for clip, annotator, value in responses:
            if value is not None:
                self._values_by_annotator[annotator][clip] = value
                if annotator not in set_aside:
                    self._values_by_clip[clip][annotator] = value
        for values in self._values_by_clip.values():
            _add_coincidences(self._matrix, values.values())

    def compute_alpha(self) -> float | None:
        return _compute_alpha(self._matrix, self._distance)

    def compute_label_alpha(self, label: str) -> float | None:
        """Returns the alpha of `label` against all other labels together."""
        return _compute_alpha(self._matrix, lambda value, other: (value == label) != (other == label))

    def compute_alpha_without(self, annotator: str) -> float | None:
        matrix = self._matrix.copy()
        for clip in self._values_by_annotator[annotator]:
            _add_coincidences(matrix, self._values_by_clip[clip].values(), -1)
            _add_coincidences(matrix, self._list_other_values(clip, annotator))
        return _compute_alpha(matrix, self._distance)

    def pair_with_others(self, annotator: str) -> list[tuple[Any, Any]]:
        """Pairs each value of `annotator` with each value that someone else gave to the same clip."""
        own_values = self._values_by_annotator[annotator].items()
        return [(value, other) for clip, value in own_values for other in self._list_other_values(clip, annotator)]

    def compute_confusion_matrix(self, values: Collection[Any]) -> dict[Any, dict[Any, int]]:
        """Counts how often one annotator gave the row's value and another, to the same clip, the column's."""
        clip_values = (by_annotator.values() for by_annotator in self._values_by_clip.values())
        pair_counts = Counter(pair for given_values in clip_values for pair in permutations(given_values, 2))
        return {row: {column: pair_counts[row, column] for column in values} for row in values}

    def _list_other_values(self, clip: int, annotator: str) -> list[Any]:
        return [value for name, value in self._values_by_clip[clip].items() if name != annotator]


def _summarise_annotator(name: str, labels: Agreement, ratings: dict[str, Agreement]) -> dict[str, Any]:
    pairs = labels.pair_with_others(name)
    summary = {
        "pairs": len(pairs),
        "agreement": _compute_mean([own == other for own, other in pairs]),
        "alpha_without": labels.compute_alpha_without(name),
    }
    for scale, agreement in ratings.items():
        differences = [own - other for own, other in agreement.pair_with_others(name)]
        summary[f"{scale}_gap"] = _compute_mean(list(map(abs, differences)))
        summary[f"{scale}_bias"] = _compute_mean(differences)
        summary[f"alpha_{scale}_without"] = agreement.compute_alpha_without(name)
    return summary


def _summarise_recall(references: Iterable[ReferenceAnswer]) -> dict[str, dict[str, float | None]]:
    """Returns each emotion's recall and number of answers, for each kind of clip. `cannot_tell` is a miss."""
    hits = {suffix: defaultdict[str, list[float]](list) for suffix in RECALL_KEY_SUFFIXES}
    for answer, emotion in sorted(references, key=itemgetter(1)):
        hits[RECALL_KEY_SUFFIXES[answer.is_wordless]][emotion].append(answer.label == emotion)
    summary: dict[str, dict[str, float | None]] = {}
    for suffix, by_emotion in hits.items():
        summary[f"recall{suffix}"] = {emotion: _compute_mean(values) for emotion, values in by_emotion.items()}
        summary[f"reference_answers{suffix}"] = {emotion: len(values) for emotion, values in by_emotion.items()}
    return summary


def summarise_agreement(
    answers: list[Answer], set_aside: Collection[str], references: Sequence[ReferenceAnswer] = ()
) -> dict[str, Any]:
    """Returns the object that `labels agreement --json` prints. docs/annotating.md explains its keys."""

    def measure_agreement(responses: list[Answer], question: str, distance: Distance) -> Agreement:
        triples = ((answer.clip, answer.annotator, getattr(answer, question)) for answer in responses)
        return Agreement(triples, distance, set_aside)

    votes = [answer for answer in answers if answer.label not in (CANNOT_TELL, NAMES_SOMEONE)]
    labels = measure_agreement(votes, "label", compute_nominal_distance)
    ratings = {scale: measure_agreement(answers, scale, compute_interval_distance) for scale in RATING_SCALES}
    counted_answers = [answer for answer in answers if answer.annotator not in set_aside]
    label_counts = Counter(answer.label for answer in counted_answers)
    used_labels = sorted(label_counts.keys() - {CANNOT_TELL, NAMES_SOMEONE})
    cannot_tell_counts = Counter(answer.annotator for answer in answers if answer.label == CANNOT_TELL)
    answer_counts = Counter(answer.annotator for answer in answers)
    names = sorted({*answer_counts, *(answer.annotator for answer, _ in references)})
    return {
        "answers": len(counted_answers),
        "clips": len({answer.clip for answer in counted_answers}),
        "annotators": len({answer.annotator for answer in counted_answers}),
        "labels": dict(label_counts),
        "alpha": labels.compute_alpha(),
        **{f"alpha_{scale}": agreement.compute_alpha() for scale, agreement in ratings.items()},
        **_summarise_recall(pair for pair in references if pair[0].annotator not in set_aside),
        "by_annotator": {
            name: {
                "answers": answer_counts[name],
                "cannot_tell": cannot_tell_counts[name],
                "set_aside": name in set_aside,
            }
            | _summarise_annotator(name, labels, ratings)
            | _summarise_recall(pair for pair in references if pair[0].annotator == name)
            for name in names
        },
        "by_label": {
            label: {"answers": label_counts[label], "alpha": labels.compute_label_alpha(label)} for label in used_labels
        },
        "confusion": labels.compute_confusion_matrix(used_labels),
        **{f"confusion_{scale}": ratings[scale].compute_confusion_matrix(RATING_VALUES) for scale in RATING_SCALES},
    }
