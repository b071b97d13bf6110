"""The revoice network in torch: its output layout and its spectral losses."""

import numpy as np
import torch
from torch.nn import functional

from sottovoce.analysis.disguise.vocoder import BAND_COUNT, BAND_HZ
from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce_lab.train.head import Head
from sottovoce_lab.train.loop import Losses

# Each 20 ms row holds two 10 ms frames of outputs: the envelope in dB, the voicing logit, and added breath in dB.
OUTPUT_SCALE, OUTPUT_SHIFT = np.array([[*[10] * BAND_COUNT, 1, 10], [*[-25] * BAND_COUNT, 0, 0]], np.float32)


def export_network(head: Head) -> bytes:
    return head.export(np.tile(OUTPUT_SCALE, 2), np.tile(OUTPUT_SHIFT, 2))


def predict_vocoder_parameters(head: Head, frames: torch.Tensor) -> torch.Tensor:
    """Maps `frames` (batch, n, width) to (batch, 2 * n, BAND_COUNT + 2) outputs in their own units."""
    outputs: torch.Tensor = head(frames).reshape(len(frames), -1, BAND_COUNT + 2)
    return outputs * torch.tensor(OUTPUT_SCALE) + torch.tensor(OUTPUT_SHIFT)


def compute_levels_db(envelopes_db: torch.Tensor) -> torch.Tensor:
    """A differentiable `vocoder.compute_level_db`."""
    bandwidths = torch.tensor(np.gradient(BAND_HZ) / (SAMPLE_RATE / 2))
    return 10 * (10 ** (envelopes_db / 10) * bandwidths).sum(-1).log10()


def apply_ramp(values: torch.Tensor, start: float, end: float) -> torch.Tensor:
    """Maps `start` to 0 and `end` to 1, linearly and with clamping."""
    return ((values - start) / (end - start)).clamp(0, 1)


def compute_spectral_losses(predicted: torch.Tensor, targets: torch.Tensor) -> Losses:
    """`predicted` is from `predict_vocoder_parameters`. `targets` has each frame's envelope in dB and voicing."""
    targets = targets.reshape(len(predicted), -1, BAND_COUNT + 1)
    envelopes_db, voicing = targets[..., :BAND_COUNT], targets[..., BAND_COUNT]
    errors = (predicted[..., :BAND_COUNT] - envelopes_db) / 10
    level_errors = errors.mean(-1, keepdim=True)
    weights = 0.15 + 0.85 * apply_ramp(compute_levels_db(envelopes_db), -45, -20)[..., None]
    return {
        "level": 0.5 * level_errors.abs().mean(),
        "shape": ((errors - level_errors).abs() * weights).mean(),
        "delta": (errors.diff(dim=1).abs() * weights[:, 1:]).mean(),
        "voicing": 0.2 * functional.binary_cross_entropy_with_logits(predicted[..., BAND_COUNT], voicing),
        "breath": 1e-4 * predicted[..., BAND_COUNT + 1].square().mean(),
    }
