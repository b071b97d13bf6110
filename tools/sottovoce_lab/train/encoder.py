"""Fine-tunes whisper-tiny's encoder to give far-field, noisy speech the features of the same speech close up."""

import copy
from pathlib import Path

import numpy as np
import torch
import transformers

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel
from sottovoce.inference.bundle import Bundle
from sottovoce_lab.data import corpus
from sottovoce_lab.data.pretrained import WHISPER_TINY, WHISPER_TINY_REVISION
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.export.tflite_builder import Array, Graph, Tensor
from sottovoce_lab.train.checkpoints import load_checkpoint
from sottovoce_lab.train.loop import Losses, get_layer_weights, train_network
from sottovoce_lab.train.scale import scale_count

CORPUS_WEIGHTS = {
    "librispeech": 0.3,
    "speechocean": 0.25,
    "ravdess": 0.27,
    "an4": 0.08,
    "arabic-digits": 0.07,
    "fsdd": 0.03,
}
WIDTH, HEAD_COUNT = 384, 6
BATCH_S = 36


class Encoder(torch.nn.Module):
    """Maps log-mel frames to the four layers' outputs, concatenated and standardised, at 50 frames a second."""

    def __init__(self) -> None:
        super().__init__()
        pretrained = transformers.WhisperModel.from_pretrained(WHISPER_TINY, revision=WHISPER_TINY_REVISION)
        self.whisper = pretrained.encoder.float()
        self.positions = torch.nn.Buffer(self.whisper.embed_positions.weight.detach(), persistent=False)
        del self.whisper.embed_positions  # fixed sinusoids, which a checkpoint need not hold
        self.mean = torch.nn.Buffer(torch.zeros(4 * WIDTH))
        self.deviation = torch.nn.Buffer(torch.ones(4 * WIDTH))

    def forward(self, mels: torch.Tensor) -> torch.Tensor:
        gelu = torch.nn.functional.gelu
        x = gelu(self.whisper.conv2(gelu(self.whisper.conv1(mels.mT)))).mT
        x = x + self.positions[: x.shape[1]]
        layers = [torch.nn.functional.layer_norm(x := layer(x, None), [WIDTH]) for layer in self.whisper.layers]
        return (torch.cat(layers, dim=-1) - self.mean) / self.deviation

    def export(self) -> bytes:
        graph = Graph(MEL_BAND_COUNT)
        x = graph.gelu(graph.conv1d(graph.input, *get_layer_weights(self.whisper.conv1)))
        x = graph.gelu(graph.conv1d(x, *get_layer_weights(self.whisper.conv2), stride=2))
        x = graph.add(x, _build_positions(graph, x))
        normalised = graph.layer_norm(x)
        layers = []
        for layer in self.whisper.layers:
            x = graph.add(
                x,
                _build_attention(graph, _build_affine(graph, normalised, layer.self_attn_layer_norm), layer.self_attn),
            )
            hidden = graph.dense(
                _build_affine(graph, graph.layer_norm(x), layer.final_layer_norm), *get_layer_weights(layer.fc1)
            )
            x = graph.add(x, graph.dense(graph.gelu(hidden), *get_layer_weights(layer.fc2)))
            layers.append(normalised := graph.layer_norm(x))
        concatenated = graph.concatenate(*layers)
        return graph.serialise(graph.multiply(graph.add(concatenated, -self.mean.numpy()), 1 / self.deviation.numpy()))


def load_frozen_encoder(bundle: Bundle) -> Encoder:
    """Returns the bundle's encoder in torch, for a loss that is differentiated through it."""
    network = Encoder()
    network.load_state_dict(load_checkpoint(bundle, "encoder"))
    network.eval().requires_grad_(False)
    network.whisper.set_attn_implementation("eager")  # the fastest backward pass on a CPU
    return network


def _build_affine(graph: Graph, x: Tensor, norm: torch.nn.Module) -> Tensor:
    scale, shift = get_layer_weights(norm)
    return graph.add(graph.multiply(x, scale), shift)


def _build_positions(graph: Graph, x: Tensor) -> Tensor:
    """Computes Whisper's sinusoids from the frame indices, which saves a 2 MB table."""
    ones = graph.add(graph.multiply(graph.slice_columns(x, 0, 1), np.zeros(1)), np.ones(1))
    frame_indices = graph.add_operator("CUMSUM", ones, 0, options="Cumsum", exclusive=True)
    frequencies = np.tile(10000.0 ** -np.linspace(0, 1, WIDTH // 2), 2)
    return graph.add_operator(
        "SIN", graph.add(graph.multiply(frame_indices, frequencies), np.repeat([0, np.pi / 2], WIDTH // 2))
    )


def _build_attention(graph: Graph, x: Tensor, attention: torch.nn.Module) -> Tensor:
    def project_heads(name: str, scale: float = 1) -> Tensor:
        matrix, bias = get_layer_weights(attention.get_submodule(name))
        split = graph.reshape(graph.dense(x, matrix * scale, bias * scale), -1, HEAD_COUNT, WIDTH // HEAD_COUNT)
        return graph.add_operator("TRANSPOSE", split, [1, 0, 2])

    queries = project_heads("q_proj", (WIDTH // HEAD_COUNT) ** -0.5)
    scores = graph.add_operator("BATCH_MATMUL", queries, project_heads("k_proj"), options="BatchMatMul", adjY=True)
    attended = graph.add_operator("BATCH_MATMUL", graph.softmax(scores), project_heads("v_proj"), options="BatchMatMul")
    concatenated = graph.reshape(graph.add_operator("TRANSPOSE", attended, [1, 0, 2]), -1, WIDTH)
    return graph.dense(concatenated, *get_layer_weights(attention.get_submodule("out_proj")))


class SpeechSampler:
    """Samples one training speaker's speech at a time, of any length."""

    def __init__(self, corpora: Path) -> None:
        self.corpora = [corpus.load_training_voices(corpora / name) for name in CORPUS_WEIGHTS]

    def _sample_speaker(self, random: np.random.Generator) -> list[FloatArray]:
        speakers = self.corpora[random.choice(len(CORPUS_WEIGHTS), p=list(CORPUS_WEIGHTS.values()))]
        return speakers[random.integers(len(speakers))]

    def sample_utterance(self, random: np.random.Generator) -> FloatArray:
        clips = self._sample_speaker(random)
        return clips[random.integers(len(clips))]

    def sample_speech(self, length: int, random: np.random.Generator) -> FloatArray:
        clips = self._sample_speaker(random)
        parts = list[FloatArray]()
        while sum(map(len, parts)) < 1.3 * length:
            pause = np.zeros(int(random.exponential(0.25) * SAMPLE_RATE), np.float32)
            parts += [pause, clips[random.integers(len(clips))]]
        joined = np.concatenate(parts)
        joined = change_speed(
            joined[random.integers(len(joined) - int(1.2 * length)) :][: 2 * length], random.uniform(0.88, 1.14)
        )
        speech: FloatArray = joined[:length] + random.standard_normal(length, np.float32) * (3e-4 * joined.std() + 1e-7)
        return speech


def train(corpora: Path, seed: int, steps: int = 1500) -> Encoder:
    sampler = SpeechSampler(corpora)
    rooms = RoomSimulator(corpora)
    student = Encoder()

    def sample_batch(random: np.random.Generator) -> tuple[Array, Array]:
        duration_s = random.choice([1.5, 2, 3, 4, 6, 9])
        close = [sampler.sample_speech(int(duration_s * SAMPLE_RATE), random) for _ in range(int(BATCH_S / duration_s))]
        far = [rooms.simulate_far_field(samples, random) if random.random() < 0.8 else samples for samples in close]
        return np.stack([compute_log_mel(samples) for samples in close]), np.stack(
            [compute_log_mel(samples) for samples in far]
        )

    with torch.no_grad():
        batches = (sample_batch(np.random.default_rng(i))[0] for i in range(scale_count(12)))
        sample = torch.cat([student(torch.tensor(close)).flatten(0, 1) for close in batches])
        student.mean = sample.mean(0)
        student.deviation = sample.std(0)
    teacher = copy.deepcopy(student).eval().requires_grad_(False)

    def compute_losses(random: np.random.Generator) -> Losses:
        close, far = map(torch.tensor, sample_batch(random))
        return {"distance": torch.nn.functional.smooth_l1_loss(student(far), teacher(close))}

    train_network(
        student, compute_losses, steps=steps, learning_rate=2e-4, seed=seed, name="encoder", data=(sampler, rooms)
    )
    return student
