"""The network that runs on the encoder's frames: residual dilated convolutions over time."""

from dataclasses import dataclass

import numpy as np
import torch

from sottovoce.audio.samples import FloatArray
from sottovoce_lab.export.tflite_builder import Array, Graph, Tensor
from sottovoce_lab.train.loop import get_layer_weights

_QUANTISATION_LEVELS_PER_UNIT = 24


class Head(torch.nn.Module):
    def __init__(self, inputs: int, width: int, dilations: list[int], outputs: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.first = torch.nn.Linear(inputs, width)
        self.last = torch.nn.Linear(width, outputs)
        self.across = torch.nn.ModuleList(torch.nn.Linear(3 * width, width) for _ in dilations)
        self.within = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in dilations)
        self.dilations, self.dropout = dilations, dropout

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Each convolution is a linear layer over shifted copies, which trains twice as fast in bfloat16."""
        functional = torch.nn.functional
        if self.training:
            frames = frames * (torch.rand(len(frames), 1, frames.shape[2]) > self.dropout).to(frames.dtype)
        x = self.first(frames) / (1 - self.dropout * self.training)
        for across, within, dilation in zip(self.across, self.within, self.dilations, strict=True):
            normalised = functional.layer_norm(x, x.shape[-1:])
            padded = functional.pad(normalised, (0, 0, dilation, dilation))
            x = x + within(
                functional.gelu(
                    across(torch.cat([padded[:, : -2 * dilation], normalised, padded[:, 2 * dilation :]], 2))
                )
            )
        return self.last(functional.layer_norm(x, x.shape[-1:])).float()

    def export(self, scale: Array | float = 1, shift: Array | float = 0) -> bytes:
        """Returns the LiteRT file. Its outputs are multiplied by `scale`, and `shift` is added."""
        graph = Graph(self.first.in_features)
        return graph.serialise(self.build(graph, graph.input, scale, shift))

    def build(self, graph: Graph, frames: Tensor, scale: Array | float = 1, shift: Array | float = 0) -> Tensor:
        x = graph.dense(frames, *get_layer_weights(self.first))
        for across, within, dilation in zip(self.across, self.within, self.dilations, strict=True):
            matrix, bias = get_layer_weights(across)
            kernel = matrix.reshape(len(matrix), 3, -1).transpose(0, 2, 1)
            hidden = graph.gelu(graph.conv1d(graph.layer_norm(x), kernel, bias, dilation=dilation))
            x = graph.add(x, graph.dense(hidden, *get_layer_weights(within)))
        matrix, bias = get_layer_weights(self.last)
        return graph.dense(graph.layer_norm(x), (matrix.T * scale).T, bias * scale + shift)


def quantise_frames(frames: FloatArray) -> Array:
    """Quantises standardised frames to int8, so that many hours fit in memory."""
    return np.asarray(np.rint(frames * _QUANTISATION_LEVELS_PER_UNIT).clip(-127, 127), np.int8)


def dequantise_frames(frames: Array) -> torch.Tensor:
    return torch.from_numpy(frames).float() / _QUANTISATION_LEVELS_PER_UNIT


@dataclass
class FrameSet:
    """Concatenated examples: quantised frames, and each frame's target."""

    frames: Array
    targets: Array

    @classmethod
    def from_examples(cls, examples: list[tuple[Array, Array]]) -> FrameSet:
        return cls(
            np.concatenate([frames for frames, _ in examples]), np.concatenate([targets for _, targets in examples])
        )

    def sample_crops(self, count: int, length: int, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        rows = random.integers(len(self.frames) - length, size=(count, 1)) + np.arange(length)
        return dequantise_frames(self.frames[rows]), torch.from_numpy(self.targets[rows]).float()


def get_weight_matrices(head: Head) -> list[torch.Tensor]:
    """Returns the parameters that Muon optimises."""
    return [layer.weight for layer in (head.first, *head.across, *head.within)]
