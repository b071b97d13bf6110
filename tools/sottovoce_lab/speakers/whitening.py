"""Fits the linear map that joins the two speaker networks' embeddings into one.

The networks' embeddings of real people lie mostly along a few directions, such as sex and depth of voice. Whitening
shrinks those, and the directions in which one person varies with words, emotion and position. It also shrinks those
in which corpora differ, or any two people who share a microphone and an accent would seem alike.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from rich.progress import track

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator
from sottovoce_lab.export.tflite_builder import Graph

# Clips per speaker. Actors give many, since only they vary in emotion.
CLIP_COUNTS = {"librispeech": 4, "accents": 2, "speechocean": 6, "an4": 6, "crema-d": 20, "ravdess": 20, "nemo": 20}
MAX_CLIP_S = 5
WITHIN_SPEAKERS, BETWEEN_SPEAKERS, BETWEEN_CORPORA = 1.5, 1.0, 2.0  # shrinkage weights, chosen on dev speakers


def _simulate_training_clips(corpora: Path, seed: int) -> Iterator[tuple[str, list[FloatArray]]]:
    """Yields each training speaker's corpus name and clips, each simulated in a different room position."""
    rooms = RoomSimulator(corpora)
    random = np.random.default_rng(seed)
    for name, count in track(CLIP_COUNTS.items(), "Embedding"):
        for clips in corpus.load_training_voices(corpora / name):
            parts = [
                part for clip in clips for part in np.array_split(clip, len(clip) // (MAX_CLIP_S * SAMPLE_RATE) + 1)
            ]
            indices = np.resize(random.permutation(len(parts)), count)
            yield name, [rooms.simulate_far_field(parts[index], random, (15, 30)) for index in indices]


def _compute_scaled_covariance(rows: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Returns the covariance of `rows`, scaled to a mean variance of 1."""
    covariance = np.cov(rows.T, aweights=weights)
    return np.asarray(covariance / covariance.diagonal().mean())


def fit(corpora: Path, embed: Callable[[FloatArray], FloatArray], seed: int) -> bytes:
    speakers = [
        (name, np.array([embed(clip) for clip in clips])) for name, clips in _simulate_training_clips(corpora, seed)
    ]
    names = np.array([name for name, _ in speakers])
    means = np.array([embeddings.mean(axis=0) for _, embeddings in speakers])
    weights = (names[:, None] == names).sum(axis=1) ** -0.5  # so that a large corpus does not dominate a small one
    deviations = np.concatenate([embeddings - embeddings.mean(axis=0) for _, embeddings in speakers])
    corpus_means = np.array([means[names == name].mean(axis=0) for name in CLIP_COUNTS])
    covariance = np.eye(means.shape[1])
    covariance += WITHIN_SPEAKERS * _compute_scaled_covariance(deviations)
    covariance += BETWEEN_SPEAKERS * _compute_scaled_covariance(means, weights)
    covariance += BETWEEN_CORPORA * _compute_scaled_covariance(corpus_means)
    variances, directions = np.linalg.eigh(covariance)
    matrix = (directions / np.sqrt(variances)).T
    graph = Graph(means.shape[1])
    return graph.serialise(graph.dense(graph.input, matrix, -matrix @ np.average(means, axis=0, weights=weights)))
