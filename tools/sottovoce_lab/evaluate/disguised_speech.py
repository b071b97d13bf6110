"""The four experiments of the disguised-speech paper."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.stats import ttest_ind
from sklearn.metrics import confusion_matrix

from sottovoce.analysis.features import smile
from sottovoce.audio.samples import FloatArray
from sottovoce.config import Method
from sottovoce.errors import InvalidInputError
from sottovoce_lab.data import extract
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.evaluate import metrics
from sottovoce_lab.evaluate.classifiers import CLASSIFIER_NAMES, predict_held_out
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_study import workers
from sottovoce_study.reports import rendering

FEATURE_SETS = "emobase", "ComParE_2016", "eGeMAPSv02"
MIN_CLIPS = 12
TITLES = (
    "original speech",
    "disguised speech",
    "trained on original, tested on disguised",
    "the same, with only the unchanged features",
)
# The paper's tables 1 to 4: UAR by experiment, feature set and classifier, in the orders above.
PAPER_UAR = (
    (
        (68.35, 50.52, 24.60, 60.51, 73.08, 55.74),
        (70.59, 53.68, 22.81, 39.53, 79.49, 80.01),
        (70.63, 49.18, 38.85, 48.54, 68.58, 66.16),
    ),
    (
        (66.57, 45.88, 27.59, 58.65, 73.58, 54.17),
        (70.63, 52.11, 20.16, 24.40, 73.88, 76.29),
        (63.35, 45.29, 37.05, 48.18, 67.59, 67.20),
    ),
    (
        (56.24, 41.72, 21.62, 48.38, 61.03, 46.73),
        (65.13, 44.79, 21.61, 14.29, 14.35, 13.44),
        (50.62, 36.98, 26.23, 34.70, 53.91, 13.39),
    ),
    (
        (57.31, 41.21, 26.65, 53.31, 62.50, 50.75),
        (68.32, 47.93, 25.41, 14.29, 18.39, 12.31),
        (55.40, 44.67, 26.23, 33.05, 49.88, 43.75),
    ),
)
PAPER_COLUMNS = "accuracy", "UAR", "anger", "boredom", "disgust", "fear", "happiness", "sadness", "neutral"
PAPER_BEST = (  # its table 5
    (81.31, 80.01, 90.55, 88.89, 82.61, 71.01, 57.75, 80.65, 88.61),
    (77.01, 76.29, 81.10, 83.95, 76.09, 69.57, 52.11, 83.87, 87.34),
    (69.91, 65.13, 98.43, 76.54, 36.96, 57.97, 43.66, 79.03, 63.29),
    (72.71, 68.32, 98.43, 86.42, 50.00, 63.77, 18.31, 79.03, 82.28),
)
PAPER_UNCHANGED_COUNTS = 257, 2491, 24


@dataclass(frozen=True)
class Experiment:
    title: str
    labels: Array
    predictions: dict[tuple[str, str], Array]  # by feature set and classifier

    def compute_uar(self, feature_set: str, classifier: str) -> float:
        return metrics.compute_uar(self.labels, self.predictions[feature_set, classifier])

    @property
    def best(self) -> tuple[str, str]:
        """The feature set and classifier with the highest UAR."""
        return max(self.predictions, key=lambda key: self.compute_uar(*key))

    def summarise_best(self) -> dict[str, float]:
        """Returns the accuracy, UAR and each label's recall of `best`, in percent."""
        is_correct = self.predictions[self.best] == self.labels
        recalls = {str(label): 100 * is_correct[self.labels == label].mean() for label in np.unique(self.labels)}
        return {"accuracy": 100 * is_correct.mean(), "UAR": self.compute_uar(*self.best), **recalls}

    def compute_confusion_matrix(self) -> list[list[int]]:
        """Returns the counts for `best`, with a row for each true label."""
        counts: list[list[int]] = confusion_matrix(self.labels, self.predictions[self.best]).tolist()
        return counts


def find_unchanged_features(original: FloatArray, disguised: FloatArray) -> Array:
    """Marks the columns in which a t-test finds no difference at p = 0.05, as in the paper. It uses no labels."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about constant features
        is_unchanged: Array = ttest_ind(original.astype(float), disguised.astype(float)).pvalue > 0.05
    return is_unchanged


def _predict_experiments(
    classifier: str, original: FloatArray, disguised: FloatArray, labels: Array, speakers: Array
) -> list[Array]:
    """Returns the leave-one-speaker-out predictions of each experiment, in the order of TITLES."""
    on_original, mismatched = predict_held_out(classifier, original, labels, speakers, [original, disguised])
    (on_disguised,) = predict_held_out(classifier, disguised, labels, speakers, [disguised])
    on_unchanged = np.full_like(labels, labels[0])  # a constant prediction, if no feature is unchanged
    if (columns := find_unchanged_features(original, disguised)).any():
        (on_unchanged,) = predict_held_out(classifier, original[:, columns], labels, speakers, [disguised[:, columns]])
    return [on_original, on_disguised, mismatched, on_unchanged]


def run_experiments(clips: list[Clip], method: Method, models: str) -> tuple[list[Experiment], str]:
    """Returns the experiments and their HTML report. `models` is a bundle's directory."""
    speaker_count, emotion_count = len({clip.speaker for clip in clips}), len({clip.emotion for clip in clips})
    if speaker_count < 2 or emotion_count < 2 or len(clips) < MIN_CLIPS:
        raise InvalidInputError(
            f"the corpus has {speaker_count} speakers, {emotion_count} emotions and {len(clips)} clips; "
            f"expected at least 2, 2 and {MIN_CLIPS}"
        )
    kept_clips, original, disguised = extract.disguise_clips(clips, method, models)
    labels, speakers = np.array([clip.emotion for clip in kept_clips]), np.array([clip.speaker for clip in kept_clips])
    features = {
        name: [extract.extract_functionals(signals, name) for signals in (original, disguised)] for name in FEATURE_SETS
    }
    keys = [(feature_set, classifier) for feature_set in FEATURE_SETS for classifier in CLASSIFIER_NAMES]
    jobs = [(classifier, *features[feature_set], labels, speakers) for feature_set, classifier in keys]
    results = workers.map_jobs(_predict_experiments, jobs, "Classifying")
    experiments = [
        Experiment(title, labels, {key: predictions[index] for key, predictions in zip(keys, results, strict=True)})
        for index, title in enumerate(TITLES)
    ]
    html = rendering.render_template(
        "sottovoce_lab",
        "disguised_speech.html",
        corpus=clips[0].corpus,
        counts={"clips": len(kept_clips), "dropped": len(clips) - len(kept_clips), "speakers": len(set(speakers))},
        method=method,
        experiments=experiments,
        labels=np.unique(labels).tolist(),
        feature_sets=FEATURE_SETS,
        classifiers=CLASSIFIER_NAMES,
        unchanged_features={
            name: np.array(smile.get_feature_names(name))[find_unchanged_features(*features[name])].tolist()
            for name in FEATURE_SETS
        },
        paper={
            "uar": PAPER_UAR,
            "best": [dict(zip(PAPER_COLUMNS, row, strict=True)) for row in PAPER_BEST],
            "unchanged_counts": PAPER_UNCHANGED_COUNTS,
        },
    )
    return experiments, html
