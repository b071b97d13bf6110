"""Clusters the recent windows into speakers, relative to each other and without reference to any voiceprint.

The result is soft: the probability that any two windows have one speaker. So the number of speakers, and the doubt
about it, are both passed on to identification. A fitted layer first weighs the proposed partitions, by the distances
between their clusters' means, the clusters' sizes, and how they alternate. It then refines its own soft clusters.
"""

from typing import NamedTuple

from sottovoce.speakers.evidence import Evidence
from sottovoce.speakers.parameters import GateModel, Tensor

ITERATION_COUNT, HIDDEN_WIDTH = 3, 24
# The model is trained on harder scenes than real ones, and so is too doubtful. Set on the dev conversations.
CALIBRATION_SLOPE, CALIBRATION_OFFSET = 2, 0.6
_PRIOR_S = 0.5  # shrinks a mean over little speech towards 0
_MIN_COHERENCE, _MAX_COSINE = 0.15, 1.2  # bound the noise in estimates from a few windows


class Clusters(NamedTuple):
    """One soft cluster around each window."""

    same_speaker: Tensor  # (windows, windows) probabilities
    weights_s: Tensor  # (windows, windows): the seconds that each window adds to each cluster
    features: Tensor  # (windows, features): the size and coherence of a window's cluster, and its affinity to it
    pair_features: Tensor  # (clusters, windows, features): how a window, and its own cluster, resemble another cluster


def form_clusters(model: GateModel, evidence: Evidence, same_speaker: Tensor) -> Clusters:
    xp = model.xp
    same_speaker = xp.maximum(same_speaker, xp.eye(same_speaker.shape[-1], dtype=same_speaker.dtype))
    # Squared, so that many doubtful members do not outweigh a few certain ones.
    weights_s = same_speaker**2 * evidence.durations_s[..., None, :]
    weights = weights_s[..., None, :, :]
    sums, counts = weights @ evidence.similarities, weights @ evidence.reliabilities
    products = sums @ weights.mT / (counts @ weights.mT + _PRIOR_S)
    coherences = products.diagonal(0, -2, -1)
    norms = xp.sqrt(coherences.clip(_MIN_COHERENCE))
    affinities = sums / (counts + _PRIOR_S) / norms[..., None]
    cosines = (products / (norms[..., None] * norms[..., None, :])).clip(0, _MAX_COSINE)

    neighbours = (evidence.is_previous + evidence.is_previous.mT) * evidence.proximities[..., 0, :, :]
    neighbour_votes = (same_speaker - 0.5) @ neighbours  # (clusters, windows)
    own_affinities, is_excluded = affinities.diagonal(0, -2, -1), same_speaker[..., None, :, :]
    margins = own_affinities - xp.amax(affinities - is_excluded, -2)
    # Real speakers hold the floor for several windows, whereas the halves of one speaker alternate at random.
    continuity = (weights_s * neighbour_votes).sum(-1) / weights_s.sum(-1)
    sizes = xp.stack([xp.log1p(weights_s.sum(-1)) / 3, same_speaker.mean(-1), continuity], -2)
    features = xp.concat([sizes, 2 * coherences, 2 * own_affinities, 4 * margins.clip(-0.5, 0.5)], -2)
    votes = xp.stack([same_speaker, neighbour_votes], -3)
    pair_features = xp.concat([votes, 3 * (affinities - own_affinities[..., None, :]), 3 * cosines - 2], -3)
    return Clusters(same_speaker, weights_s, features.mT, xp.moveaxis(pair_features, -3, -1))


def compare_windows(model: GateModel, evidence: Evidence) -> list[Tensor]:
    """Returns each iteration's (windows, windows) log-odds of one speaker. The last is the result."""
    xp, history = model.xp, list[Tensor]()
    hypotheses = [form_clusters(model, evidence, partition) for partition in xp.moveaxis(evidence.partitions, -3, 0)]
    features = xp.concat([evidence.features, *(clusters.features for clusters in hypotheses)], -1)
    pair_features = xp.concat([evidence.pair_features, *(clusters.pair_features for clusters in hypotheses)], -1)
    for iteration in range(ITERATION_COUNT):
        name = f"diarisation_{iteration}"
        summaries = model.apply_layer(f"{name}_window", features, HIDDEN_WIDTH).clip(0)
        hidden = (
            model.apply_layer(f"{name}_pair", pair_features, HIDDEN_WIDTH)
            + model.apply_layer(f"{name}_first", summaries, HIDDEN_WIDTH)[..., :, None, :]
            + model.apply_layer(f"{name}_second", summaries, HIDDEN_WIDTH)[..., None, :, :]
        )
        log_odds = model.apply_layer(f"{name}_output", hidden.clip(0), 1)[..., 0]
        history.append(log_odds + log_odds.mT + (history[-1] if history else 0))
        if len(history) < ITERATION_COUNT:
            clusters = form_clusters(model, evidence, model.to_probabilities(history[-1]))
            features = xp.concat([summaries, clusters.features], -1)
            pair_features = xp.concat([evidence.pair_features, clusters.pair_features], -1)
    return history


def diarise(model: GateModel, evidence: Evidence) -> Clusters:
    log_odds = CALIBRATION_SLOPE * compare_windows(model, evidence)[-1] + CALIBRATION_OFFSET
    return form_clusters(model, evidence, model.to_probabilities(log_odds))
