"""Text-independent speaker verifiers. Each enrols a model from utterances, and scores utterances against models."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.svm import SVC

from sottovoce.audio.samples import FloatArray
from sottovoce.speakers.scoring import normalise_l2
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.papers.core import Hmm, compute_squared_distances, train_lbg_codebook
from sottovoce_lab.papers.utterance import CorpusUtterance

Utterances = Sequence[CorpusUtterance]
COMPONENT_COUNT = 64
CODEBOOK_SIZE = 32
IVECTOR_RANK = 60
NUISANCE_RANK = 12
PHONE_COUNT = 40


class Verifier(Protocol):
    def enrol(self, utterances: Utterances) -> Any: ...

    def score(self, models: Sequence[Any], utterances: Utterances) -> FloatArray:
        """Returns (utterances, models). A higher score means a closer match."""


def _average_per_utterance(per_frame: FloatArray, utterances: Utterances) -> FloatArray:
    lengths = np.array([len(utterance.mfcc) for utterance in utterances])
    return np.asarray(np.add.reduceat(per_frame, np.cumsum(lengths) - lengths) / lengths)


def _concatenate_frames(utterances: Utterances) -> FloatArray:
    return np.concatenate([utterance.mfcc for utterance in utterances])


class Codebooks:
    def enrol(self, utterances: Utterances) -> FloatArray:
        return train_lbg_codebook(_concatenate_frames(utterances), CODEBOOK_SIZE)

    def score(self, models: Sequence[FloatArray], utterances: Utterances) -> FloatArray:
        frames = _concatenate_frames(utterances)
        return np.column_stack(
            [
                -_average_per_utterance(
                    np.sqrt(compute_squared_distances(frames, codebook).min(axis=1).clip(0)), utterances
                )
                for codebook in models
            ]
        )


class Mixtures:
    def enrol(self, utterances: Utterances) -> Hmm:
        return Hmm.fit([_concatenate_frames(utterances)], CODEBOOK_SIZE // 2)

    def score(self, models: Sequence[Hmm], utterances: Utterances) -> FloatArray:
        return np.array(
            [[model.compute_likelihoods(utterance.mfcc).mean() for model in models] for utterance in utterances]
        )


class CodebookMixtures(Mixtures):
    """The codebook initialises the mixture; the paper does not say how it combines the two."""

    def enrol(self, utterances: Utterances) -> Hmm:
        codebook = train_lbg_codebook(_concatenate_frames(utterances), CODEBOOK_SIZE)
        return Hmm.fit([_concatenate_frames(utterances)], len(codebook), initial_means=codebook)


IDENTIFIERS: dict[str, Verifier] = {"VQ": Codebooks(), "GMM": Mixtures(), "VQ+GMM": CodebookMixtures()}


class GmmUbm(Mixtures):
    def __init__(self, background: Sequence[Utterances]) -> None:
        self.ubm = Hmm.fit([utterance.mfcc for utterances in background for utterance in utterances], COMPONENT_COUNT)

    def enrol(self, utterances: Utterances) -> Hmm:
        return self.ubm.adapt_map([utterance.mfcc for utterance in utterances])

    def score(self, models: Sequence[Hmm], utterances: Utterances) -> FloatArray:
        return np.asarray(super().score(models, utterances) - super().score([self.ubm], utterances))


def _centre_per_speaker(vectors: Sequence[FloatArray]) -> FloatArray:
    return np.concatenate([speaker_vectors - speaker_vectors.mean(axis=0) for speaker_vectors in vectors])


class Supervectors:
    """An SVM on adapted means, after the directions in which one speaker varies most are projected out (NAP)."""

    def __init__(self, ubm: Hmm, background: Sequence[Utterances]) -> None:
        self._ubm = ubm
        self._nuisance = np.zeros((0, ubm.means.size))
        vectors = [self._compute_supervectors(utterances) for utterances in background]
        self._nuisance = np.linalg.svd(_centre_per_speaker(vectors), full_matrices=False)[2][:NUISANCE_RANK]
        self._negatives = np.concatenate([self._compute_supervectors(utterances) for utterances in background])

    def _compute_supervectors(self, utterances: Utterances) -> FloatArray:
        scale = np.sqrt(self._ubm.weights[..., None] / self._ubm.variances)
        vectors = np.array(
            [
                ((self._ubm.adapt_map([utterance.mfcc], 4).means - self._ubm.means) * scale).ravel()
                for utterance in utterances
            ]
        )
        return normalise_l2(vectors - vectors @ self._nuisance.T @ self._nuisance)

    def enrol(self, utterances: Utterances) -> tuple[FloatArray, float]:
        rows = np.concatenate([self._negatives, self._compute_supervectors(utterances)])
        svm = SVC(kernel="precomputed").fit(rows @ rows.T, np.arange(len(rows)) >= len(self._negatives))
        return svm.dual_coef_[0] @ rows[svm.support_], svm.intercept_[0]

    def score(self, models: Sequence[tuple[FloatArray, float]], utterances: Utterances) -> FloatArray:
        planes, offsets = map(np.array, zip(*models, strict=True))
        return np.asarray(self._compute_supervectors(utterances) @ planes.T + offsets)


class CosineVerifier:
    """Scores any embedding by its cosine to the mean enrolment embedding."""

    def __init__(self, embed: Callable[[CorpusUtterance], FloatArray]) -> None:
        self._embed = embed
        self._cache = dict[CorpusUtterance, FloatArray]()

    def compute_embeddings(self, utterances: Utterances) -> FloatArray:
        self._cache |= {utterance: self._embed(utterance) for utterance in utterances if utterance not in self._cache}
        return normalise_l2(np.array([self._cache[utterance] for utterance in utterances]))

    def enrol(self, utterances: Utterances) -> FloatArray:
        return self.compute_embeddings(utterances)

    def score(self, models: Sequence[FloatArray], utterances: Utterances) -> FloatArray:
        return np.asarray(
            self.compute_embeddings(utterances)
            @ normalise_l2(np.array([embeddings.mean(axis=0) for embeddings in models])).T
        )


def train_ivector_verifier(ubm: Hmm, background: Sequence[Utterances]) -> CosineVerifier:
    """A total-variability space learned by EM, then within-class covariance normalisation."""
    size = ubm.means.shape[2]

    def compute_whitened_statistics(utterance: CorpusUtterance) -> tuple[FloatArray, FloatArray]:
        counts, sums = ubm.compute_statistics([utterance.mfcc])
        return counts[0], ((sums - counts[..., None] * ubm.means) / np.sqrt(ubm.variances)).ravel()

    def compute_posterior(counts: FloatArray, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
        covariances = np.linalg.inv(np.eye(IVECTOR_RANK) + np.tensordot(counts, squares, 1))
        return np.einsum("urs,us->ur", covariances, sums @ basis.reshape(-1, IVECTOR_RANK)), covariances

    statistics = [compute_whitened_statistics(utterance) for utterances in background for utterance in utterances]
    counts, sums = map(np.array, zip(*statistics, strict=True))
    basis = np.random.default_rng(0).normal(0, 0.1, (COMPONENT_COUNT, size, IVECTOR_RANK))
    for _ in range(8):
        squares = basis.mT @ basis
        vectors, covariances = compute_posterior(counts, sums)
        second_moments = covariances + vectors[:, :, None] * vectors[:, None]
        moments = np.tensordot(counts.T, second_moments, 1) + 1e-3 * np.eye(IVECTOR_RANK)
        cross_moments = (sums.T @ vectors).reshape(basis.shape)
        basis = np.linalg.solve(moments, cross_moments.mT).mT
    squares = basis.mT @ basis
    vectors = compute_posterior(counts, sums)[0]
    centre = vectors.mean(axis=0)
    speaker_boundaries = np.cumsum([len(utterances) for utterances in background])[:-1]
    deviations = _centre_per_speaker(np.split(vectors, speaker_boundaries))
    within = np.cov(deviations.T)
    within += 0.1 * float(np.trace(within)) / IVECTOR_RANK * np.eye(IVECTOR_RANK)
    precision = np.linalg.inv(within)
    whitening = np.linalg.cholesky(precision)

    def extract_ivector(utterance: CorpusUtterance) -> FloatArray:
        utterance_counts, utterance_sums = compute_whitened_statistics(utterance)
        posterior_means, _ = compute_posterior(utterance_counts[None], utterance_sums[None])
        ivector: FloatArray = (posterior_means[0] - centre) @ whitening
        return ivector

    return CosineVerifier(extract_ivector)


class Bigrams:
    """Scores a speaker's token bigram frequencies against the background's."""

    def __init__(
        self, tokens: Callable[[CorpusUtterance], Array], vocabulary_size: int, background: Sequence[Utterances]
    ) -> None:
        self._tokens, self._vocabulary_size = tokens, vocabulary_size
        counts = (
            self._count_bigrams([utterance for utterances in background for utterance in utterances]).sum(axis=0) + 0.5
        )
        self._background_probabilities = counts / counts.sum()

    def _count_bigrams(self, utterances: Utterances) -> FloatArray:
        pairs = (tokens[:-1] * self._vocabulary_size + tokens[1:] for tokens in map(self._tokens, utterances))
        return np.array([np.bincount(bigrams, minlength=self._vocabulary_size**2) for bigrams in pairs])

    def enrol(self, utterances: Utterances) -> FloatArray:
        counts = self._count_bigrams(utterances).sum(axis=0)
        return np.asarray(np.log(0.3 * counts / max(1, counts.sum()) / self._background_probabilities + 0.7))

    def score(self, models: Sequence[FloatArray], utterances: Utterances) -> FloatArray:
        counts = self._count_bigrams(utterances)
        return np.asarray(counts @ np.array(models).T / counts.sum(axis=1, keepdims=True).clip(1))


def train_prosodic_verifier(background: Sequence[Utterances]) -> Bigrams:
    """Tokens: pitch and level each rising or falling, or no voice; short or long."""

    def extract_tokens(utterance: CorpusUtterance) -> Array:
        steps = utterance.prosody
        moves = np.where(steps[:, 2] > 0.3, 1 + 2 * (steps[:, 3] > 0) + (steps[:, 4] > 0), 0)
        return np.array([2 * move + (len(list(run)) > 1) for move, run in groupby(moves)], int)

    return Bigrams(extract_tokens, 10, background)


def train_phonotactic_verifier(background: Sequence[Utterances]) -> Bigrams:
    """Tokens: clusters of the encoder's frames, in place of a phone recogniser's phones."""
    frames = np.concatenate([utterance.phones[::4] for utterances in background for utterance in utterances])
    codebook = MiniBatchKMeans(PHONE_COUNT, n_init=1, random_state=0).fit(frames).cluster_centers_
    return Bigrams(
        lambda utterance: np.array(
            [phone for phone, _ in groupby(compute_squared_distances(utterance.phones, codebook).argmin(axis=1))]
        ),
        PHONE_COUNT,
        background,
    )
