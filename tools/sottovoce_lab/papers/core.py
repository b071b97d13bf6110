"""Codebooks, Gaussian mixtures and left-to-right HMMs. A mixture is an HMM with one state."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from sottovoce.audio.samples import FloatArray
from sottovoce_lab.export.tflite_builder import Array

MAX_FRAMES = 40_000
RELEVANCE = 10
_SELF_TRANSITION_PROBABILITY = 0.9


def train_lbg_codebook(frames: FloatArray, size: int) -> FloatArray:
    """Trains a codebook of up to `size` codewords by Linde-Buzo-Gray splitting and k-means."""
    codebook = frames.mean(axis=0, keepdims=True)
    while 2 * len(codebook) <= min(size, len(frames) // 4):
        offset = 0.01 * frames.std(axis=0)
        codebook = (
            KMeans(2 * len(codebook), init=np.vstack([codebook + offset, codebook - offset]), n_init=1, max_iter=15)
            .fit(frames)
            .cluster_centers_
        )
    return np.asarray(codebook)


def compute_squared_distances(frames: FloatArray, codebook: FloatArray) -> FloatArray:
    return np.asarray((frames**2).sum(axis=1)[:, None] - 2 * frames @ codebook.T + (codebook**2).sum(axis=1))


def find_best_path(log_likelihoods: FloatArray) -> tuple[float, Array]:
    """Runs Viterbi from the first state to the last. Returns the mean log-likelihood and the state of each frame.

    `log_likelihoods` has shape (frames, states). Each state is one vectorised pass: its best score at a frame is a
    running maximum over the frames at which it could have been entered.
    """
    frame_count, state_count = log_likelihoods.shape
    if state_count == 1 or frame_count < state_count:
        path = np.arange(frame_count) * state_count // frame_count
        return float(log_likelihoods[np.arange(frame_count), path].mean()), path
    stay_costs = np.log([_SELF_TRANSITION_PROBABILITY] * (state_count - 1) + [1])
    cumulative = np.cumsum(log_likelihoods.T + stay_costs[:, None], axis=1)
    entry_scores = log_likelihoods.T - cumulative
    entry_scores[0, 1:] = entry_scores[1:, 0] = -np.inf
    for state in range(1, state_count):
        previous_scores = np.maximum.accumulate(entry_scores[state - 1]) + cumulative[state - 1]
        entry_scores[state, 1:] += previous_scores[:-1] + np.log(1 - _SELF_TRANSITION_PROBABILITY)
    path, end = np.zeros(frame_count, int), frame_count
    for state in reversed(range(1, state_count)):
        start = int(entry_scores[state, :end].argmax())
        path[start:end], end = state, start
    return float(entry_scores[-1].max() + cumulative[-1, -1]) / frame_count, path


@dataclass(frozen=True, eq=False)
class Hmm:
    weights: FloatArray  # (states, components)
    means: FloatArray  # (states, components, dimensions), as are the variances
    variances: FloatArray

    @classmethod
    def fit(
        cls, utterances: Sequence[FloatArray], components: int, states: int = 1, initial_means: FloatArray | None = None
    ) -> Hmm:
        """Fits `components` Gaussians per state, from a uniform segmentation and one realignment."""
        frames = np.concatenate(utterances)
        model = None
        for _ in range(1 if states == 1 else 2):
            paths = [
                model.align(utterance) if model else np.arange(len(utterance)) * states // len(utterance)
                for utterance in utterances
            ]
            fitted = [
                _fit_mixture(frames[np.concatenate(paths) == state], frames, components, initial_means)
                for state in range(states)
            ]
            model = cls(*(np.array(part, np.float32) for part in zip(*fitted, strict=True)))
        assert model
        return model

    @classmethod
    def concatenate(cls, models: Sequence[Hmm]) -> Hmm:
        """Concatenates the states of `models`, such as the words of a prompt."""
        return cls(
            *(np.concatenate([getattr(model, part) for model in models]) for part in ("weights", "means", "variances"))
        )

    @cached_property
    def _terms(self) -> tuple[FloatArray, FloatArray]:
        constant = np.log(self.weights + 1e-12) - 0.5 * (
            np.log(2 * np.pi * self.variances) + self.means**2 / self.variances
        ).sum(2)
        factors = np.concatenate([self.means / self.variances, -0.5 / self.variances], axis=2)
        return factors.transpose(1, 0, 2).reshape(-1, factors.shape[2]).astype(np.float32), constant.T.astype(
            np.float32
        )

    def _compute_components(self, frames: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Returns unnormalised responsibilities (components, states, frames) and log-likelihoods (frames, states)."""
        factors, constant = self._terms
        logs = (factors @ np.hstack([frames, frames**2]).T).reshape(*constant.shape, -1) + constant[..., None]
        responsibilities = np.exp((logs - (top := logs.max(axis=0))).clip(-60))
        return responsibilities, (top + np.log(responsibilities.sum(axis=0))).T

    def compute_likelihoods(self, frames: FloatArray) -> FloatArray:
        return self._compute_components(frames)[1]

    def score(self, frames: FloatArray) -> float:
        return find_best_path(self.compute_likelihoods(frames))[0]

    def align(self, frames: FloatArray) -> Array:
        return find_best_path(self.compute_likelihoods(frames))[1]

    def compute_statistics(self, utterances: Sequence[FloatArray]) -> tuple[FloatArray, FloatArray]:
        """Returns the zeroth- and first-order statistics of `utterances` for each component."""
        counts = np.zeros(self.weights.shape)
        sums = np.zeros(self.means.shape)
        for frames in utterances:
            responsibilities, likelihoods = self._compute_components(frames)
            responsibilities = (
                responsibilities
                / responsibilities.sum(axis=0)
                * (find_best_path(likelihoods)[1] == np.arange(len(self.weights))[:, None])
            )
            counts += responsibilities.sum(axis=2).T
            sums += (responsibilities @ frames).transpose(1, 0, 2)
        return counts, sums

    def adapt_map(self, utterances: Sequence[FloatArray], relevance: float = RELEVANCE) -> Hmm:
        """MAP adaptation of the means. With a relevance near 0 it is one pass of re-estimation."""
        counts, sums = self.compute_statistics(utterances)
        return replace(self, means=(sums + relevance * self.means) / (counts[..., None] + relevance))


def _fit_mixture(
    frames: FloatArray, all_frames: FloatArray, components: int, initial_means: FloatArray | None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    frames = (
        frames
        if len(frames) >= 2 * components
        else np.resize(all_frames, (max(len(all_frames), 2 * components), all_frames.shape[1]))
    )
    floor = 0.02 * float(all_frames.var(axis=0).min()) + 1e-4
    mixture = GaussianMixture(
        components,
        covariance_type="diag",
        reg_covar=floor,
        max_iter=12,
        init_params="k-means++",
        means_init=initial_means,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(frames[:: 1 + len(frames) // MAX_FRAMES].astype(float))
    return mixture.weights_, mixture.means_, mixture.covariances_


def adapt_mllr(models: Sequence[Hmm], utterances: Sequence[Sequence[FloatArray]]) -> list[Hmm]:
    """Adapts the means of all `models` by one affine transform (MLLR), regularised towards the identity."""
    counts, sums = (
        np.concatenate(part) for part in zip(*map(Hmm.compute_statistics, models, utterances, strict=True), strict=True)
    )
    combined = Hmm.concatenate(models)
    size = combined.means.shape[2]
    means = np.column_stack([combined.means.reshape(-1, size), np.ones(counts.size)])
    precisions = 1 / combined.variances.reshape(-1, size)
    prior = 200 * np.diag(np.append(means[:, :-1].var(axis=0), 0.01))
    rows = []
    for axis, precision in enumerate(precisions.T):
        square = (means.T * counts.ravel() * precision) @ means
        regulariser = prior * precision.mean()
        rows.append(
            np.linalg.solve(square + regulariser, means.T @ (sums[..., axis].ravel() * precision) + regulariser[axis])
        )
    adapted_means = np.split((means @ np.array(rows).T).reshape(combined.means.shape), len(models))
    return [replace(model, means=model_means) for model, model_means in zip(models, adapted_means, strict=True)]
