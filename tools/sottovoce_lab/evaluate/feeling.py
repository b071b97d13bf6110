"""Measures whether emotion survives the disguise, with linear listeners on statistics of a speech encoder."""

import zipfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sottovoce.audio.samples import FloatArray
from sottovoce.errors import InvalidInputError
from sottovoce_lab.data.corpus import Clip, get_column, load_corpus
from sottovoce_lab.evaluate import metrics
from sottovoce_lab.export.tflite_builder import Array

EMOTIONS = np.array(["anger", "disgust", "fear", "happiness", "sadness", "neutral"])
TRAINING_CORPUS_STEPS = {"crema-d": 1, "ravdess": 1, "nemo": 2}  # every nth clip of the split `train`
RIDGE_ALPHA_PER_FEATURE = 3


def select_labelled_clips(clips: list[Clip]) -> list[Clip]:
    """Returns the clips whose emotion is one of EMOTIONS."""
    labelled = [clip for clip in clips if clip.emotion in EMOTIONS]
    if (speaker_count := len({clip.person for clip in labelled})) < 2:
        raise InvalidInputError(f"{speaker_count} speakers have a clip of {', '.join(EMOTIONS)}; expected at least 2")
    return labelled


def load_training_clips(corpora: Path) -> list[Clip]:
    steps = TRAINING_CORPUS_STEPS.items()
    return select_labelled_clips(
        [clip for name, step in steps for clip in load_corpus(corpora / name, splits=["train"])[::step]]
    )


def fit_listener(clips: list[Clip], rows: FloatArray) -> FloatArray:
    """Returns the (len(EMOTIONS), width) weights of a class-balanced ridge regression on `rows` (clips, width)."""
    targets = get_column(clips, "emotion")[:, None] == EMOTIONS
    sample_weights = len(clips) / (len(EMOTIONS) * (targets @ targets.sum(axis=0)))
    deviations = rows.std(axis=0)
    ridge = Ridge(RIDGE_ALPHA_PER_FEATURE * rows.shape[1]).fit(rows / deviations, targets, sample_weights)
    return np.asarray(ridge.coef_ / deviations, np.float32)


def write_listener(path: Path, weights: FloatArray) -> None:
    with path.open("wb") as file:
        np.savez(file, weights=weights)


def read_listener(path: Path) -> FloatArray:
    try:
        return np.asarray(np.load(path)["weights"])
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidInputError(f"{path}: not a file that `lab evaluate listener` wrote") from error


def measure_feeling(
    clips: list[Clip], original: FloatArray, disguised: FloatArray, listener: FloatArray
) -> dict[str, float]:
    """Returns UARs and recalls in percent, from (clips, width) statistics of `original` and `disguised` speech.

    `listener` was fitted to real voices. Its scores are centred on each set of clips, as a person gets used to a voice.
    The keys that start with `adapted` are for a listener fitted to the other speakers' disguised clips.
    """
    truth = get_column(clips, "emotion")

    def predict_emotions(rows: FloatArray) -> Array:
        scores = rows @ listener.T
        return np.asarray(EMOTIONS[(scores - scores.mean(axis=0)).argmax(axis=1)])

    def compute_recall(predicted: Array, emotion: str) -> float:
        return round(100 * float(np.mean(predicted[truth == emotion] == emotion)), 1)

    classifier = RidgeClassifier(RIDGE_ALPHA_PER_FEATURE * disguised.shape[1], class_weight="balanced")
    adapted = cross_val_predict(
        make_pipeline(StandardScaler(), classifier),
        disguised,
        truth,
        groups=get_column(clips, "person"),
        cv=LeaveOneGroupOut(),
    )
    predictions = {"original": predict_emotions(original), "disguised": predict_emotions(disguised), "adapted": adapted}
    results = {name: round(metrics.compute_uar(truth, predicted), 1) for name, predicted in predictions.items()}
    results |= {str(name): compute_recall(predictions["disguised"], name) for name in EMOTIONS if name in truth}
    return results | ({"adapted_sadness": compute_recall(adapted, "sadness")} if "sadness" in truth else {})
