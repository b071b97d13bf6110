"""Measures how much of what was said a disguised clip still tells."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sottovoce.analysis.pitch import track_pitch
from sottovoce.audio.samples import FloatArray, to_decibels
from sottovoce.audio.spectrum import compute_mel_power
from sottovoce.errors import InvalidInputError
from sottovoce_lab.data.corpus import Clip, get_column
from sottovoce_lab.evaluate import metrics

STEP_COUNT = 24  # each clip's speech is resampled to this many time steps
BAND_COUNT = 10
SPEECH_RANGE_DB = 25  # speech runs from the first to the last frame that is this close to the loudest
MAX_FOLDS = 5


def extract_contours(samples: FloatArray) -> dict[str, FloatArray]:
    """Returns two fixed-length feature vectors: `rhythm` (duration and level) and `all` (also voicing and spectrum)."""
    band_power = compute_mel_power(samples).reshape(-1, BAND_COUNT, 8).sum(axis=2)
    level_db = to_decibels(band_power.sum(axis=1))
    pitch = track_pitch(samples)
    first, last = np.flatnonzero(level_db > level_db.max() - SPEECH_RANGE_DB)[[0, -1]]
    pitch_st = 12 * np.log2(np.where(pitch.voiced, pitch.hz / np.median([*pitch.hz[pitch.voiced], 100]), 1))
    contours = [
        level_db - level_db.max(),
        pitch.periodicity.repeat(2),
        pitch_st.repeat(2),
        *(to_decibels(band_power) - level_db[:, None]).T,
    ]
    positions = np.linspace(first, last, STEP_COUNT)
    level_steps, *other_steps = (np.interp(positions, np.arange(len(level_db)), contour) for contour in contours)
    rhythm = np.append(level_steps, np.log(last - first + 1))
    return {"rhythm": rhythm, "all": np.concatenate([rhythm, *other_steps])}


def measure_content_leakage(clips: list[Clip], signals: list[FloatArray]) -> dict[str, float]:
    """Returns the UAR in percent of an SVM that names each clip's digits or sentence, trained on other speakers.

    `signals` has the samples of each clip. The keys are those of `extract_contours`, and `chance`. The result is empty
    if the clips have neither column, or fewer than two values or speakers.
    """
    labels = get_column(clips, "digits" if clips[0].digits else "sentence")
    speakers = get_column(clips, "speaker")
    if len(set(labels)) < 2 or len(set(speakers)) < 2:
        return {}
    vectors = [extract_contours(samples) for samples in signals]
    folds = GroupKFold(min(MAX_FOLDS, len(set(speakers))))
    results = {"chance": round(100 / len(set(labels)), 1)}
    for name in vectors[0]:
        rows = np.array([vector[name] for vector in vectors])
        predicted = cross_val_predict(
            make_pipeline(StandardScaler(), SVC(C=10)), rows, labels, groups=speakers, cv=folds
        )
        results[name] = round(metrics.compute_uar(labels, predicted), 1)
    return results


def evaluate_content(
    clips: list[Clip], original: list[FloatArray], disguised: list[FloatArray]
) -> Iterator[dict[str, Any]]:
    """Yields `measure_content_leakage` for the `original` and the `disguised` samples, if it has a result."""
    for source, signals in (("original", original), ("disguised", disguised)):
        if recalls := measure_content_leakage(clips, signals):
            yield {"measure": f"content, {source}", **recalls}


def measure_changed_words(references: list[list[str]], hypotheses: list[list[str]]) -> float:
    """Returns the word error rate in percent. A clip counts as at most all wrong, since a recogniser can loop."""
    if not (word_count := sum(map(len, references))):
        raise InvalidInputError("no word was recognised in the original clips")
    error_count = sum(
        min(len(reference), metrics.compute_edit_distance(reference, hypothesis))
        for reference, hypothesis in zip(references, hypotheses, strict=True)
    )
    return round(100 * error_count / word_count, 1)
