"""The mean voice and position of the cluster around each window."""

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.speakers.diarisation import Clusters
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.scoring import normalise_l2
from sottovoce.speakers.windows import WindowHistory

# Two signatures from one position are about this similar. A cluster of one window has only this prior.
_PRIOR_SIMILARITY, _PRIOR_WEIGHT = 0.8, 0.05
_MIN_SQUARED_NORM = 0.3


class ClusterMeans:
    """Each result has one row for each window."""

    def __init__(self, history: WindowHistory, clusters: Clusters) -> None:
        self._history = history
        self.windows = windows = history.arrays
        self.durations_s: Array = clusters.weights_s.sum(axis=1)
        self._weights: Array = clusters.weights_s / self.durations_s[:, None]
        # A mean over pairs of different windows estimates the squared norm of a mean signature without its noise.
        sums, counts = (
            np.sum(self._weights @ values * self._weights, axis=1)
            for values in (np.nan_to_num(windows.signature_similarities), ~np.isnan(windows.signature_similarities))
        )
        squared_norms = (sums + _PRIOR_WEIGHT * _PRIOR_SIMILARITY) / (counts + _PRIOR_WEIGHT)
        self._signature_norms = np.sqrt(squared_norms.clip(_MIN_SQUARED_NORM))

    def pool_embeddings(self, embeddings: FloatArray) -> FloatArray:
        """Returns the unit mean of the windows' `embeddings` over each cluster."""
        return normalise_l2(self._weights @ embeddings)

    def pool_signatures(self, index: int) -> FloatArray | None:
        """Returns the mean spatial signature of the cluster of window `index`, or None if that window has none."""
        if (signature := self._history.windows[index].signature) is None:
            return None
        terms = [
            weight * window.signature
            for weight, window in zip(self._weights[index], self._history.windows, strict=True)
            if window.signature is not None and len(window.signature) == len(signature)
        ]
        return np.asarray(np.sum(terms, axis=0))

    def match_position(self, signature: FloatArray) -> Array:
        """Returns the cosine of each cluster's mean spatial signature with `signature`, or NaN if not comparable."""
        similarities = self._history.match_signature(signature)
        means = self._weights @ np.nan_to_num(similarities) / (self._weights @ ~np.isnan(similarities) + 1e-9)
        return np.asarray(np.where(np.isnan(similarities), np.nan, means / self._signature_norms))
