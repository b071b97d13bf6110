"""The network of the `talker` and `speaker` models, and its training stages.

It outputs a vector every 40 ms, and an embedding is their sum over any span. One pass over a segment therefore
serves both speaker change detection and identification.
"""

import numpy as np
import torch
from ai_edge_litert.schema_py_generated import Padding

from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import MEL_BAND_COUNT
from sottovoce_lab.export.tflite_builder import Array, Graph, Tensor
from sottovoce_lab.train.head import Head, get_weight_matrices
from sottovoce_lab.train.loop import HAS_BFLOAT16, Losses, get_layer_weights, train_network
from sottovoce_lab.train.speaker_examples import SpeakerExamples, simulate_early_reflections

WIDTH, EMBEDDING_SIZE = 512, 128
PAIR_COUNT, JOINED_COUNT = 48, 4
MARGIN = 0.2
GROUP_COUNT, GROUP_TEMPERATURE = 4, 0.1  # groups per batch; a lower temperature makes a group more similar


class ConvolutionBlock(torch.nn.Module):
    """A convolution over time and bands, with batch normalisation and ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.convolution = torch.nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.norm = torch.nn.BatchNorm2d(outputs)
        self.stride = stride

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(self.convolution(x)).relu_()

    def build(self, graph: Graph, x: Tensor) -> Tensor:
        scale, shift = get_layer_weights(self.norm)
        scale = scale / np.sqrt(self.norm.running_var.numpy() + self.norm.eps)
        kernel = get_layer_weights(self.convolution)[0].transpose(0, 2, 3, 1) * scale[:, None, None, None]
        bias = shift - scale * self.norm.running_mean.numpy()
        padded = graph.add_operator("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        fields = {"padding": Padding.VALID, "strideH": self.stride[0], "strideW": self.stride[1]}
        return graph.add_operator(
            "RELU", graph.add_operator("CONV_2D", padded, kernel, bias, options="Conv2D", **fields)
        )


class Embedder(torch.nn.Module):
    """Takes rows of four mel frames. Its first layers convolve along frequency, to detect harmonics at any pitch."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        sizes = (2, 16, (1, 2)), (16, 32, (2, 1)), (32, 32, (1, 2)), (32, 48, (1, 2))
        self.front = torch.nn.Sequential(*(ConvolutionBlock(*size) for size in sizes)).to(
            memory_format=torch.channels_last
        )
        self.feature_count = 48 * MEL_BAND_COUNT // 8
        self.head = Head(self.feature_count, 256, [1, 2, 3, 1], WIDTH, dropout=0.05)
        self.embed = torch.nn.Linear(WIDTH, EMBEDDING_SIZE, bias=False)
        self.attend = torch.nn.Linear(WIDTH, 1)
        self.norm = torch.nn.BatchNorm1d(WIDTH, affine=False)
        self.centres = torch.nn.Parameter(0.05 * torch.randn(classes, EMBEDDING_SIZE))

    def forward(self, rows: torch.Tensor, parts: int) -> torch.Tensor:
        """Returns one embedding for each of `parts` equal parts of each sequence in `rows`."""
        x = (
            rows.reshape(len(rows), -1, 2, MEL_BAND_COUNT)
            .permute(0, 2, 1, 3)
            .contiguous(memory_format=torch.channels_last)
        )
        frames = torch.nn.functional.gelu(self.head(self.front(x).permute(0, 2, 3, 1).flatten(2)))
        frames = frames.reshape(len(rows) * parts, -1, WIDTH)
        attention = self.attend(frames).float().sigmoid()
        pooled = (attention.mT @ frames)[:, 0].float() / (attention.sum(1) + 1e-6)
        return self.embed(self.norm(pooled)).float()

    def export(self) -> bytes:
        graph = Graph(4 * MEL_BAND_COUNT)
        x = graph.add_operator("TRANSPOSE", graph.reshape(graph.input, 1, -1, 2, MEL_BAND_COUNT), [0, 1, 3, 2])
        for block in self.front:
            x = block.build(graph, x)
        frames = graph.gelu(self.head.build(graph, graph.reshape(x, -1, self.feature_count)))
        attention = graph.add_operator("LOGISTIC", graph.dense(frames, *get_layer_weights(self.attend)))
        # All that follows the pooling is linear, so it can be done to each frame, and the pooling left to the caller.
        matrix = get_layer_weights(self.embed)[0] / np.sqrt(self.norm.running_var.numpy() + self.norm.eps)
        return graph.serialise(
            graph.multiply(graph.dense(frames, matrix, -matrix @ self.norm.running_mean.numpy()), attention)
        )


def _embed_batch(network: Embedder, mels: FloatArray) -> torch.Tensor:
    """Concatenates recordings in groups, so that a vector learns to ignore an adjacent speaker."""
    rows = torch.from_numpy(mels).reshape(len(mels) // JOINED_COUNT, -1, 4 * MEL_BAND_COUNT)
    return torch.nn.functional.normalize(network(rows, JOINED_COUNT))


def _compute_embedding_losses(
    embeddings: torch.Tensor, speaker_ids: Array, centres: torch.Tensor, logit_scale: float, pair_logit_scale: float
) -> Losses:
    """An additive-margin softmax over all speakers, and a contrastive loss between each speaker's two recordings."""
    cross_entropy = torch.nn.functional.cross_entropy
    truth = torch.from_numpy(speaker_ids)
    similarity = (embeddings @ torch.nn.functional.normalize(centres).T).float()
    similarity[torch.arange(len(truth)), truth] -= MARGIN
    pair_similarity = (embeddings @ embeddings.T).float().fill_diagonal_(-1)
    is_same = (truth[:, None] == truth).fill_diagonal_(False).float()
    return {
        "speaker": cross_entropy(logit_scale * similarity, truth),
        "pair": cross_entropy(pair_logit_scale * pair_similarity, is_same / is_same.sum(1, keepdim=True)),
    }


def _get_hidden_matrices(network: Embedder) -> list[torch.Tensor]:
    return [*get_weight_matrices(network.head), network.head.last.weight]


def warm_up(examples: SpeakerExamples, seed: int, steps: int, stop_step: int) -> Embedder:
    """Trains on random speakers, which teaches little beyond sex and pitch range."""
    torch.manual_seed(seed)
    network = Embedder(examples.speaker_ids[-1] + 1)

    def compute_losses(random: np.random.Generator) -> Losses:
        frames = random.choice(examples.lengths)
        mels, speaker_ids = examples.sample_batch(
            random.integers(len(examples.recordings), size=PAIR_COUNT), frames, random, echoes=False
        )
        return _compute_embedding_losses(_embed_batch(network, mels), speaker_ids, network.centres, 24, 12)

    data = examples.recordings[::97]
    muon = _get_hidden_matrices(network)
    train_network(
        network,
        compute_losses,
        steps=steps,
        stop_step=stop_step,
        learning_rate=3e-3,
        seed=seed,
        name="embedder-first",
        data=data,
        muon_parameters=muon,
    )
    return network


def train_hard_negatives(network: Embedder, examples: SpeakerExamples, seed: int, steps: int) -> None:
    """Trains on groups of similar speakers.

    Most speakers occur too rarely to learn a class centre, so each centre is a running mean of embeddings.
    """
    centres = network.centres.requires_grad_(False)
    counts = np.bincount(examples.speaker_ids)
    first_indices = np.cumsum(counts) - counts
    random = np.random.default_rng(seed)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        for speakers in np.resize(np.arange(len(counts)), (len(counts) // PAIR_COUNT + 1, PAIR_COUNT)):
            embeddings = _embed_batch(network.eval(), examples.sample_batch(first_indices[speakers], 200, random)[0])
            centres[speakers] = torch.nn.functional.normalize(embeddings[:PAIR_COUNT] + embeddings[PAIR_COUNT:])

    def compute_losses(random: np.random.Generator) -> Losses:
        anchors = examples.speaker_ids[random.integers(len(examples.recordings), size=GROUP_COUNT)]
        odds = (centres[anchors] @ centres.T).float().numpy() / GROUP_TEMPERATURE + np.log(counts)
        speakers = np.argpartition(-odds - random.gumbel(size=odds.shape), PAIR_COUNT // GROUP_COUNT)[
            :, : PAIR_COUNT // GROUP_COUNT
        ].ravel()
        frames = random.choice(examples.lengths)
        mels, speaker_ids = examples.sample_batch(
            first_indices[speakers] + random.integers(counts[speakers]), frames, random
        )
        embeddings = _embed_batch(network, mels)
        batch_losses = _compute_embedding_losses(embeddings, speaker_ids, centres.clone(), 30, 20)
        centres[speakers] = torch.nn.functional.normalize(
            2 * centres[speakers] + (embeddings[:PAIR_COUNT] + embeddings[PAIR_COUNT:]).detach()
        )
        return batch_losses

    data = examples.recordings[::97]
    muon = _get_hidden_matrices(network)
    train_network(
        network,
        compute_losses,
        steps=steps,
        learning_rate=2e-3,
        seed=seed + 1,
        name="embedder",
        data=data,
        muon_parameters=muon,
    )


@torch.no_grad()
def normalise_early_reflections(network: Embedder, examples: SpeakerExamples, seed: int) -> None:
    """Applies within-class normalisation for the change of an embedding between two room positions.

    Pooling many turns averages out words and emotion, but not the position.
    """
    random = np.random.default_rng(seed)
    differences = []
    for _ in range(20):
        mels, _ = examples.sample_batch(
            random.integers(len(examples.recordings), size=PAIR_COUNT // 2), 240, random, echoes=False
        )
        first, second = (
            _embed_batch(network, mels + np.log10(simulate_early_reflections(PAIR_COUNT, random))[:, None] / 4)
            for _ in range(2)
        )
        differences.append(first - second)
    variances, directions = torch.linalg.eigh(torch.cat(differences).T.cov())
    network.embed.weight.data = (directions / (variances / variances.mean() + 0.5).sqrt()).T @ network.embed.weight
