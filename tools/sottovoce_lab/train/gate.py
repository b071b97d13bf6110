"""Fits the gate's parameters, by running the device's own diarisation and identification on torch tensors.

The examples are excerpts of every length, so that the gate learns what a few seconds of speech do and do not show.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from sottovoce.inference.bundle import Bundle
from sottovoce.speakers.diarisation import Clusters, compare_windows, form_clusters
from sottovoce.speakers.evidence import Evidence, gather_evidence
from sottovoce.speakers.exclusion import SAME_POSITION_SIMILARITY
from sottovoce.speakers.identification import attribute_windows, describe_match, score_windows
from sottovoce.speakers.models import SpeakerModel, read_joint_model
from sottovoce.speakers.parameters import Array, GateModel, Tensor
from sottovoce.speakers.scoring import Calibration
from sottovoce.speakers.windows import MAX_WINDOWS
from sottovoce_lab.data.conversations import TELEVISION
from sottovoce_lab.train.gate_examples import LabelledConversation, create_examples
from sottovoce_lab.train.gate_excerpts import Excerpt, ExcerptSampler
from sottovoce_lab.train.loop import Losses, train_network

STEP_COUNT, LEARNING_RATE = 3200, 1e-2
BATCH_WINDOW_COUNT, MAX_BATCH_SIZE = 400, 14
EARLIER_ITERATION_WEIGHT = 0.1  # of the loss of each iteration but the last
OUTPUT_WEIGHTS = 2, 1, 0.5  # in the order of `Attribution`
UNUSUAL_POSITION_WEIGHT = 2


def _stack(arrays: Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.array(arrays, np.float32))


def _describe_match(excerpt: Excerpt, evidence: Evidence, clusters: Clusters) -> Array:
    own, *others = (
        score_windows(voiceprint, excerpt.windows.embeddings, evidence, clusters) for voiceprint in excerpt.voiceprints
    )
    return describe_match(own, excerpt.position_similarities, others)


def _weigh_positions(excerpt: Excerpt) -> Array:
    """Stresses a visitor in the resident's seat, where any voice scores higher, and the resident in another."""
    is_resident = excerpt.targets[:, 0] > 0.5
    similarities = excerpt.position_similarities
    is_unusual = np.where(is_resident, similarities < SAME_POSITION_SIMILARITY, similarities > SAME_POSITION_SIMILARITY)
    return np.where(is_unusual, UNUSUAL_POSITION_WEIGHT, 1)


def _compute_loss(history: Sequence[Tensor], targets: Tensor, weights: Tensor) -> Tensor:
    """Returns the weighted mean cross-entropy of each iteration's log-odds in `history`."""
    losses = [binary_cross_entropy_with_logits(log_odds, targets, weights, reduction="sum") for log_odds in history]
    return (losses[-1] + EARLIER_ITERATION_WEIGHT * sum(losses[:-1])) / (weights.sum() + 1e-6)


def _label_pairs(evidence: Evidence, speaker_shares: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (excerpts, windows, windows) probabilities of one speaker, and their weights in the loss.

    Pairs that are close in time count most. The answer is undefined for two windows of a television.
    """
    shares = speaker_shares / speaker_shares.sum(-1, keepdim=True).clip(1)
    is_television = shares[..., TELEVISION]
    weights = evidence.reliabilities[:, 0] * (0.3 + evidence.proximities[:, -1])
    return shares @ shares.mT, weights * (1 - is_television[..., None] * is_television[..., None, :])


class TrainableGate(GateModel, torch.nn.Module):
    xp = torch

    def __init__(self) -> None:
        torch.nn.Module.__init__(self)
        GateModel.__init__(self, torch.nn.ParameterDict())

    def get_matrix(self, name: str, shape: tuple[int, int]) -> Tensor:
        if name not in self.matrices:
            self.matrices.update({name: torch.nn.Parameter(0.5 * torch.randn(shape) / shape[0] ** 0.5)})  # type: ignore[attr-defined]
        return self.matrices[name]

    @torch.autocast("cpu", enabled=False)  # similarities differ by less than bfloat16 resolves
    def forward(self, excerpts: Sequence[Excerpt]) -> Losses:
        """`excerpts` have equally many windows."""
        evidences = [gather_evidence(excerpt.windows) for excerpt in excerpts]
        evidence = Evidence(*map(_stack, zip(*evidences, strict=True)))
        pair_history = compare_windows(self, evidence)
        clusters = form_clusters(self, evidence, self.to_probabilities(pair_history[-1].detach()))
        matches = [
            _describe_match(excerpt, evidences[index], Clusters(*(tensor[index].numpy() for tensor in clusters)))
            for index, excerpt in enumerate(excerpts)
        ]
        history = attribute_windows(self, evidence, clusters, _stack(matches))
        targets = _stack([excerpt.targets for excerpt in excerpts]).unbind(-1)
        weights = evidence.durations_s * _stack(list(map(_weigh_positions, excerpts)))
        losses = {
            name: weight * _compute_loss(log_odds, target, weights)
            for name, weight, log_odds, target in zip(
                history[0]._fields, OUTPUT_WEIGHTS, zip(*history, strict=True), targets, strict=True
            )
        }
        pairs = _label_pairs(evidence, _stack([excerpt.speaker_shares for excerpt in excerpts]))
        return losses | {"diarisation": _compute_loss(pair_history, *pairs)}

    def export(self) -> GateModel:
        return GateModel({name: matrix.detach().numpy().copy() for name, matrix in self.matrices.items()})


def fit_gate_model(conversations: list[LabelledConversation], calibration: Calibration, seed: int) -> GateModel:
    sampler = ExcerptSampler(conversations, calibration)
    torch.manual_seed(seed)
    gate = TrainableGate()

    def compute_losses(random: np.random.Generator) -> Losses:
        window_count = int(random.uniform(1, MAX_WINDOWS**0.5) ** 2)
        batch_size = min(BATCH_WINDOW_COUNT // window_count, MAX_BATCH_SIZE)
        losses: Losses = gate([sampler.draw_excerpt(window_count, random) for _ in range(batch_size)])
        return losses

    compute_losses(np.random.default_rng(seed))  # creates the matrices
    train_network(
        gate,
        compute_losses,
        steps=STEP_COUNT,
        learning_rate=LEARNING_RATE,
        seed=seed,
        name="gate",
        data=[conversation.speaker_shares for conversation in conversations],
        muon_parameters=[matrix for name, matrix in gate.matrices.items() if not name.endswith("output")],
    )
    return gate.export()


def train_gate(corpora: Path, bundle: Bundle, seed: int) -> GateModel:
    calibration = SpeakerModel(read_joint_model(bundle)).calibration
    return fit_gate_model(create_examples(corpora, bundle, seed), calibration, seed)


def save_gate_model(model: GateModel, path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **model.matrices)
