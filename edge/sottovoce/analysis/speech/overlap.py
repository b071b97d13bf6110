"""Evidence that two people speak at once: from the spectrum and, with an array, from the sound field."""

import numpy as np

from sottovoce.analysis.speech.activity import build_spotter_input
from sottovoce.analysis.speech.direction import AZIMUTHS_DEG
from sottovoce.analysis.speech.turns import MIN_SEPARATION_DEG
from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import ComplexArray
from sottovoce.inference.network import ModelSource, Network, sigmoid
from sottovoce.records import compute_angular_distance


class OverlapDetector:
    def __init__(self, model: ModelSource) -> None:
        self._network = Network(model)

    def __call__(self, mels: FloatArray) -> FloatArray:
        """Returns the probability of overlapped speech in each 20 ms frame of (2 * frames, bands) log-mels."""
        return sigmoid(self._network.run_windowed(build_spotter_input(mels))[:, 0])


def compute_spectral_features(probabilities: FloatArray) -> dict[str, float]:
    """Pools the detector's `probabilities` over a window's frames, as log-odds."""
    mean = np.clip(probabilities.mean(), 0.01, 0.99)
    return {"network": float(np.log(mean / (1 - mean)))}


def compute_spatial_features(covariance: ComplexArray, votes: FloatArray) -> dict[str, float]:
    """Looks for a second source in a window's (bins, channels, channels) `covariance` and (azimuths,) `votes`.

    Reverberation raises every minor eigenvalue, whereas a second source raises mainly the second.
    """
    third, second, first = np.log(np.linalg.eigvalsh(covariance[::2]).sum(axis=0)[-3:].clip(0) + 1e-3).tolist()
    is_elsewhere = compute_angular_distance(AZIMUTHS_DEG, AZIMUTHS_DEG[votes.argmax()]) > MIN_SEPARATION_DEG
    return {
        "second_eigenvalue": second - first,
        "third_eigenvalue": third - first,
        "second_direction": float(np.sqrt(votes[is_elsewhere].max() / (votes.max() + 1e-12))),
    }
