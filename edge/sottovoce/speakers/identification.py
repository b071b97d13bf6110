"""Decides which windows are a resident's, from their clusters and the resident's voiceprint.

A voiceprint's score means little by itself: a shared language lifts everyone's, and a cold lowers the resident's. So
each window repeatedly consults its own cluster, its rivals (the other clusters that talk at the time) and its
neighbours. Of rivals only one can be the resident, so when two match about equally well, neither is accepted.
The same context shows whether a window is overlapped, and whether people are taking turns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sottovoce.speakers.adaptation import Voiceprint
from sottovoce.speakers.conversation import pool_over_handovers
from sottovoce.speakers.diarisation import Clusters
from sottovoce.speakers.evidence import Evidence
from sottovoce.speakers.exclusion import rank_against_rivals
from sottovoce.speakers.parameters import Array, GateModel, Tensor
from sottovoce.speakers.scoring import normalise_l2
from sottovoce.speakers.windows import WindowHistory

ITERATION_COUNT, STATE_WIDTH, MESSAGE_WIDTH = 3, 32, 6
_SCORE_RANGE = -0.8, 2.5  # calibrated; that of the built-in speaker model, to which any other's is clipped
_MAX_ATTENTION_LOG = 5
_CLUSTER_SCORE_COLUMN = 1


class Attribution(NamedTuple):
    """(windows,) log-odds or probabilities."""

    resident: Tensor  # the resident speaks throughout the window
    overlap: Tensor  # two voices speak at once
    exchange: Tensor  # its speaker is a person, who takes turns with another


def score_windows(voiceprint: Voiceprint, embeddings: Array, evidence: Evidence, clusters: Clusters) -> Array:
    """Returns (windows, scores) of the windows' `embeddings`: by itself, pooled over its cluster, and then others.

    A soft cluster may blend two speakers, so each proposed partition's clusters are scored too. Pooling lifts a large
    cluster's score, so there is also the mean of its windows' own scores.
    """
    weights = np.array([clusters.weights_s, *evidence.partitions * evidence.durations_s])
    weights /= weights.sum(axis=-1, keepdims=True)
    own_scores, *pooled_scores = voiceprint.compute_scores(np.array([embeddings, *normalise_l2(weights @ embeddings)]))
    return np.column_stack([own_scores, *pooled_scores, *weights @ own_scores]).clip(*_SCORE_RANGE)


def describe_match(scores: Array, position_similarities: Array, other_residents_scores: Sequence[Array]) -> Array:
    """Returns the (windows, features) input of `attribute_windows` for one resident, from `score_windows`' results.

    `position_similarities` compares each window with the resident's usual position, and is NaN where that is unknown.
    """
    has_others = np.full(len(scores), bool(other_residents_scores))
    margins = scores - np.max(other_residents_scores or [scores], axis=0)
    features = [scores, margins, has_others, np.nan_to_num(2 * position_similarities - 1)]
    return np.column_stack(features).astype(np.float32)


def _relate_windows(model: GateModel, evidence: Evidence, clusters: Clusters) -> Tensor:
    """Returns (relations, windows, windows): how far each window belongs to each group that another consults."""
    _, near, around = model.xp.moveaxis(evidence.proximities, -3, 0)
    own, rivals = clusters.same_speaker**2, (1 - clusters.same_speaker) ** 2
    relations = [own, own * near, rivals * near, rivals * around, evidence.is_previous, evidence.is_previous.mT]
    return model.xp.stack(relations, -3) * evidence.durations_s[..., None, None, :]


def _gather_messages(model: GateModel, name: str, states: Tensor, relations: Tensor) -> Tensor:
    """Returns (windows, features): for each relation, an attention-weighted mean of the related windows' messages."""
    xp, relation_count = model.xp, relations.shape[-3]
    outputs = model.apply_layer(name, states, relation_count * (1 + MESSAGE_WIDTH))
    outputs = xp.moveaxis(outputs.reshape(*states.shape[:-1], relation_count, -1), -2, -3)
    attention = xp.exp(outputs[..., :1].clip(-_MAX_ATTENTION_LOG, _MAX_ATTENTION_LOG))
    sums = relations @ xp.concat([attention, attention * outputs[..., 1:]], -1)
    return xp.moveaxis(sums / (1 + sums[..., :1]), -3, -2).reshape(*states.shape[:-1], -1)


def _compare_with_sides(model: GateModel, evidence: Evidence, is_resident: Tensor) -> Tensor:
    """Returns (windows, 4): the mean similarity by voice and position to the resident's windows, and to the rest."""
    xp, around = model.xp, evidence.proximities[..., -1:, :, :]
    sides_s = (xp.stack([is_resident, 1 - is_resident], -1) ** 2 * evidence.durations_s[..., None])[..., None, :, :]
    means = (around * evidence.similarities) @ sides_s / ((around * evidence.reliabilities) @ sides_s + 1)
    return 3 * xp.moveaxis(means, -3, -2).reshape(*is_resident.shape, -1)


def attribute_windows(model: GateModel, evidence: Evidence, clusters: Clusters, match: Tensor) -> list[Attribution]:
    """Returns the log-odds before and after each iteration; the last is the result. `match` is `describe_match`'s."""
    xp, relations = model.xp, _relate_windows(model, evidence, clusters)

    def read_states(states: Tensor) -> Attribution:
        log_odds = model.apply_layer("identification_output", states, len(Attribution._fields))
        return Attribution(*xp.moveaxis(log_odds, -1, 0))

    sizes = xp.log1p((evidence.partitions * evidence.durations_s[..., None, None, :]).sum(-1)).mT / 3
    inputs = xp.concat([evidence.features, clusters.features, sizes, match], -1)
    hidden = model.apply_layer("identification_hidden", inputs, STATE_WIDTH).clip(0)
    states = model.apply_layer("identification_input", xp.concat([inputs, hidden], -1), STATE_WIDTH)
    history = [read_states(states)]
    for iteration in range(ITERATION_COUNT):
        name = f"identification_{iteration}"
        context = [
            states,
            _gather_messages(model, f"{name}_messages", states, relations),
            _compare_with_sides(model, evidence, model.to_probabilities(history[-1].resident)),
        ]
        hidden = model.apply_layer(f"{name}_hidden", xp.concat(context, -1), STATE_WIDTH).clip(0)
        states = states + model.apply_layer(f"{name}_update", hidden, STATE_WIDTH)
        history.append(read_states(states))
    return history


def identify_windows(
    model: GateModel, history: WindowHistory, voiceprints: Sequence[Voiceprint], evidence: Evidence, clusters: Clusters
) -> tuple[Attribution, Array]:
    """Returns the probabilities, of which `resident` is (windows, voiceprints), and each cluster's best score."""
    scores = [
        score_windows(voiceprint, history.get_embeddings(voiceprint.resident.model), evidence, clusters)
        for voiceprint in voiceprints
    ]
    results = []
    for index, voiceprint in enumerate(voiceprints):
        positions = history.match_signature(voiceprint.signature)
        match = describe_match(scores[index], positions, scores[:index] + scores[index + 1 :])
        result = attribute_windows(model, evidence, clusters, match)[-1]
        log_odds = rank_against_rivals(result.resident, history.arrays, clusters, scores[index][:, 0], positions)
        results.append(result._replace(resident=log_odds))
    resident, overlap, exchange = np.array(results, float).transpose(1, 2, 0)
    probabilities = model.to_probabilities(resident)
    attribution = Attribution(
        probabilities / probabilities.sum(axis=1, keepdims=True).clip(1),
        model.to_probabilities(overlap.mean(axis=1)),
        pool_over_handovers(history.arrays, clusters, model.to_probabilities(exchange.mean(axis=1))),
    )
    return attribution, np.max(scores, axis=0)[:, _CLUSTER_SCORE_COLUMN]
