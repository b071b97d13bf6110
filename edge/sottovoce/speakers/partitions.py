"""Proposes divisions of the recent windows among 2, 3 and 6 speakers. Diarisation then weighs how far each is real.

Two people who share a language and a channel are similar on an absolute scale, so a cluster is bisected along the
principal axis of its windows around their own mean.
"""

import numpy as np

from sottovoce.speakers.parameters import Array

CLUSTER_COUNTS = 2, 3, 6
_REASSIGNMENT_COUNT = 3
# The weight of an adjacent window, which mostly has the same speaker: in the principal axis, and in reassignment.
_NEIGHBOUR_WEIGHT, _NEIGHBOUR_AFFINITY = 0.4, 0.04


def propose_partitions(kernel: Array, durations_s: Array, adjacency: Array) -> Array:
    """Returns (CLUSTER_COUNTS, windows, windows): whether each proposal puts two windows in one cluster.

    `kernel` is the (windows, windows) similarity. `adjacency` is 1 for consecutive windows with no pause between them.
    """
    smoothing = np.eye(len(kernel)) + _NEIGHBOUR_WEIGHT * adjacency
    smoothing /= smoothing.sum(axis=1, keepdims=True)
    smoothed_kernel = smoothing @ kernel @ smoothing.T
    labels, partitions = np.zeros(len(kernel), int), []
    for cluster_count in range(2, CLUSTER_COUNTS[-1] + 1):
        splits = [_bisect(smoothed_kernel, durations_s, np.flatnonzero(labels == label)) for label in np.unique(labels)]
        _, half = max(splits, key=lambda split: split[0])
        labels[half] = cluster_count
        if cluster_count in CLUSTER_COUNTS:
            labels = _reassign(kernel, durations_s, adjacency, labels)
            partitions.append(labels[:, None] == labels)
    return np.array(partitions)


def _bisect(kernel: Array, durations_s: Array, indices: Array) -> tuple[float, Array]:
    """Returns the scatter that the best split of the windows `indices` explains, and the indices on one side of it."""
    if len(indices) < 2:
        return 0, indices[:0]
    weights, kernel = durations_s[indices] / durations_s[indices].sum(), kernel[np.ix_(indices, indices)]
    means, roots = kernel @ weights, np.sqrt(weights)
    kernel += weights @ means - np.add.outer(means, means)
    variances, axes = np.linalg.eigh(kernel * np.outer(roots, roots))
    positions = axes[:, -1] / roots
    # The threshold on the principal axis that maximises the between-class variance, as in Otsu's method.
    order = np.argsort(positions)
    masses, moments = np.cumsum(weights[order])[:-1], np.cumsum((weights * positions)[order])[:-1]
    explained = variances[-1] * moments**2 / (masses * (1 - masses))
    return explained.max() * durations_s[indices].sum(), indices[order[: explained.argmax() + 1]]


def _reassign(kernel: Array, durations_s: Array, adjacency: Array, labels: Array) -> Array:
    """Moves each window to the cluster whose mean it is nearest in angle, as in spherical k-means."""
    for _ in range(_REASSIGNMENT_COUNT):
        names = np.unique(labels)
        members = names[:, None] == labels
        weights = members * durations_s / (members @ durations_s)[:, None]
        products = weights @ kernel
        norms = np.sqrt(np.sum(products * weights, axis=1, keepdims=True).clip(0.05))
        labels = names[np.argmax(products / norms + _NEIGHBOUR_AFFINITY * members @ adjacency, axis=0)]
    return labels
