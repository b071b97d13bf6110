"""What diarisation and identification know of the recent windows: how they resemble each other, and when they were.

No embedding is passed on, only similarities, so the fitted model cannot learn any particular voice.
"""

from typing import NamedTuple

import numpy as np

from sottovoce.records import compute_angular_distance
from sottovoce.speakers.parameters import Array, Tensor
from sottovoce.speakers.partitions import propose_partitions
from sottovoce.speakers.windows import WindowArrays

# The durations at which an embedding and a spatial signature are half signal and half noise.
_HALF_RELIABLE_S = 0.8, 0.3
_TYPICAL_SIMILARITIES = 0.5, 0.95  # of two windows of one speaker, without that noise
_MAX_VOICE_SIMILARITY = 0.68  # a higher one means the same window, or the same words again, and is left out
_PAUSE_SCALES_S, _GAP_SCALES_S = (0.3, 2), (1, 8, 30)
_DIRECTION_SCALE_DEG = 15


class Evidence(NamedTuple):
    durations_s: Tensor  # (windows,)
    features: Tensor  # (windows, features)
    pair_features: Tensor  # (windows, windows, features)
    similarities: Tensor  # (2, windows, windows): by voice and by position; 0 on the diagonal and where unknown
    reliabilities: Tensor  # likewise: the factor by which noise shrinks each similarity
    proximities: Tensor  # (3, windows, windows): from 1 towards 0 with the time between two, on `_GAP_SCALES_S`
    is_previous: Tensor  # (windows, windows): 1 where the second window directly precedes the first
    partitions: Tensor  # (proposals, windows, windows): 1 where a proposed clustering puts two windows together


def gather_evidence(windows: WindowArrays) -> Evidence:
    voice_similarities = windows.embeddings @ windows.embeddings.T
    voice_similarities[voice_similarities > _MAX_VOICE_SIMILARITY] = np.nan
    similarities = np.array([voice_similarities, windows.signature_similarities])
    amplitudes = np.sqrt(windows.durations_s / np.add.outer(_HALF_RELIABLE_S, windows.durations_s))
    reliabilities = ~np.isnan(similarities) * amplitudes[:, None] * amplitudes[..., None]
    proximities = np.exp(-windows.gaps_s / np.reshape(_GAP_SCALES_S, (-1, 1, 1)))
    angles_deg = compute_angular_distance(windows.directions_deg[:, None], windows.directions_deg)
    pair_features = [
        *np.nan_to_num(2 * similarities),
        *proximities,
        np.nan_to_num(2 * np.exp(-np.square(angles_deg / _DIRECTION_SCALE_DEG)) - 1),
    ]
    is_previous = np.eye(len(windows), k=-1)
    # A window's similarity to itself would include its noise, so it is replaced like an unknown one.
    typical = np.reshape(_TYPICAL_SIMILARITIES, (-1, 1, 1)) * amplitudes[:, None] * amplitudes[..., None]
    is_used = np.reshape([True, reliabilities[1].any()], (-1, 1, 1))
    kernel = np.where(np.isnan(similarities), typical, similarities).sum(axis=0, where=is_used)
    arrays = (
        windows.durations_s,
        _describe_windows(windows),
        np.stack(pair_features, axis=-1),
        np.nan_to_num(similarities),
        reliabilities,
        proximities,
        is_previous,
        propose_partitions(kernel, windows.durations_s, (is_previous + is_previous.T) * proximities[0]),
    )
    return Evidence(*(array.astype(np.float32) for array in arrays))


def _describe_windows(windows: WindowArrays) -> Array:
    """Returns (windows, features): the length, the pauses on either side, and the signs of overlap."""
    pauses_s = np.pad(windows.gaps_s.diagonal(1), 1, constant_values=np.inf)
    continuity = np.exp(-pauses_s[:, None] / _PAUSE_SCALES_S)
    return np.column_stack(
        [
            np.log(windows.durations_s + 0.2),
            continuity[:-1],
            continuity[1:],
            np.nan_to_num(windows.overlap_features / 2),
            np.isnan(windows.directions_deg),
        ]
    )
