"""Trains the two speech detectors: the spotter on the spectrum, and the verifier on the encoder's frames."""

from pathlib import Path

import numpy as np
import torch
from rich.progress import track

from sottovoce.analysis.speech import activity
from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel
from sottovoce.inference.network import Encoder
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.export.tflite_builder import Graph
from sottovoce_lab.train.encoder import SpeechSampler
from sottovoce_lab.train.head import FrameSet, Head, quantise_frames
from sottovoce_lab.train.loop import Losses, get_layer_weights, train_network
from sottovoce_lab.train.mixtures import simulate_mixture
from sottovoce_lab.train.scale import scale_count


class Spotter(torch.nn.Module):
    """Its first layers convolve along frequency too, to detect harmonics at any pitch."""

    def __init__(self, outputs: int, filters: int = 16, width: int = 112) -> None:
        super().__init__()
        self.front = torch.nn.ModuleList(
            torch.nn.Conv2d(input_count, filters, (3, 5), (1, 2), (1, 2)) for input_count in (3, filters)
        )
        self.feature_count = filters * MEL_BAND_COUNT // 4
        self.head = Head(self.feature_count + 3 * MEL_BAND_COUNT, width, [1, 2, 4, 8, 16], outputs, dropout=0)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        x = rows.unflatten(2, (MEL_BAND_COUNT, 3)).permute(0, 3, 1, 2)
        for layer in self.front:
            x = layer(x).relu()
        return self.head(torch.cat([x.permute(0, 2, 3, 1).flatten(2), rows], 2))

    def export(self) -> bytes:
        graph = Graph(3 * MEL_BAND_COUNT)
        x = graph.reshape(graph.input, 1, -1, MEL_BAND_COUNT, 3)
        for layer in self.front:
            x = graph.conv2d_relu(x, *get_layer_weights(layer))
        return graph.serialise(
            self.head.build(graph, graph.concatenate(graph.reshape(x, -1, self.feature_count), graph.input))
        )


@cached
def _create_frame_set(
    speech_sampler: SpeechSampler, rooms: RoomSimulator, encoder_model: bytes | None, count: int, seed: int
) -> FrameSet:
    random = np.random.default_rng(seed)
    encoder = encoder_model and Encoder(encoder_model)

    def build_input(mels: FloatArray) -> FloatArray:
        return (
            activity.build_verifier_input(encoder.encode_mels(mels), mels)
            if encoder
            else activity.build_spotter_input(mels)
        )

    mixtures = (simulate_mixture(speech_sampler, rooms, random) for _ in track(range(count), "Mixing"))
    return FrameSet.from_examples(
        [(quantise_frames(build_input(compute_log_mel(samples))), targets) for samples, targets in mixtures]
    )


def _fit_detector[Detector: (Head, Spotter)](
    head: Detector, frame_set: FrameSet, name: str, steps: int, learning_rate: float, seed: int
) -> Detector:
    def compute_losses(random: np.random.Generator) -> Losses:
        frames, targets = frame_set.sample_crops(32, 100, random)
        errors = torch.nn.functional.binary_cross_entropy_with_logits(head(frames), targets, reduction="none")
        return {"speech": errors[..., 0].mean(), "mask": errors[..., 1:].mean()}

    train_network(head, compute_losses, steps=steps, learning_rate=learning_rate, seed=seed, name=name, data=frame_set)
    return head


def train_spotter(corpora: Path, seed: int, steps: int = 9000) -> Spotter:
    """Trains from scratch, which needs more noises than the corpus has: each is also reversed at another speed."""
    rooms = RoomSimulator(corpora)
    rooms.noises += [
        change_speed(noise[::-1].copy(), (0.6, 1, 1.6)[index % 3]) for index, noise in enumerate(rooms.noises)
    ]
    frame_set = _create_frame_set(SpeechSampler(corpora), rooms, None, scale_count(20000, minimum=4), seed)
    torch.manual_seed(seed)
    return _fit_detector(Spotter(frame_set.targets.shape[1]), frame_set, "spotter", steps, 3e-3, seed)


def train_check(corpora: Path, encoder_model: bytes, seed: int, steps: int = 2500) -> Head:
    frame_set = _create_frame_set(
        SpeechSampler(corpora), RoomSimulator(corpora), encoder_model, scale_count(4200, minimum=4), seed
    )
    torch.manual_seed(seed)
    head = Head(frame_set.frames.shape[1], 128, [1, 3, 9, 2], frame_set.targets.shape[1], dropout=0.2)
    return _fit_detector(head, frame_set, "speech", steps, 1e-3, seed)
