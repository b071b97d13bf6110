"""Real conversations, whose first part is the residents' enrolment."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import fftconvolve

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data.annotations import Annotation, Mask, parse_turns
from sottovoce_lab.data.corpus import read_index_rows
from sottovoce_lab.scenes import acoustics
from sottovoce_lab.scenes.scene import Scene

# "mono" is the real single channel. The others play it to an array, from seats side by side or apart.
Seating = Literal["mono", "sofa", "array"]
_ENROLMENT_S, _MIN_ENROLMENT_PIECE_S, _MIN_REMAINING_S, _GAP_S = 16, 0.8, 20, 0.7
_SOFA_SPACING_M = 0.6


def _create_speaker_masks(turns: list[Annotation], sample_count: int) -> dict[str, Mask]:
    masks = {turn.speaker: np.zeros(sample_count, bool) for turn in turns}
    for turn in turns:
        masks[turn.speaker][int(turn.start_s * SAMPLE_RATE) : int(turn.end_s * SAMPLE_RATE)] = True
    return masks


def _select_enrolment(is_alone: Mask) -> list[slice]:
    """Returns the first runs of `is_alone` that add up to `_ENROLMENT_S`; none if too little would remain."""
    pieces, missing_count = [], _ENROLMENT_S * SAMPLE_RATE
    for start, end in np.flatnonzero(np.diff(is_alone, prepend=False, append=False)).reshape(-1, 2).tolist():
        if end - start >= _MIN_ENROLMENT_PIECE_S * SAMPLE_RATE:
            pieces.append(slice(start, stop := min(end, start + max(missing_count, SAMPLE_RATE))))
            missing_count -= stop - start
            if missing_count <= 0:
                return pieces if len(is_alone) - stop >= _MIN_REMAINING_S * SAMPLE_RATE else []
    return []


def _render_channels(
    samples: FloatArray, masks: list[Mask], seating: Seating, random: np.random.Generator
) -> FloatArray:
    """With an array, each speaker's turns come from a seat of their own, and overlapped speech from both seats."""
    amplitude = acoustics.to_amplitude(acoustics.SPEECH_DBFS)
    if seating == "mono":
        return np.asarray(samples[:, None] * amplitude / samples.std())
    weights = uniform_filter1d(np.array(masks, np.float32), SAMPLE_RATE // 10) + 1e-3
    spacing_m = _SOFA_SPACING_M if seating == "sofa" else 0
    responses = acoustics.simulate_responses(len(masks), random.uniform(0.25, 0.4), random, spacing_m)
    channels = np.zeros((len(samples), responses[0].shape[1]), np.float32)
    for weight, response in zip(weights / weights.sum(axis=0), responses, strict=True):
        channels += fftconvolve((samples * weight)[:, None], response.astype(np.float32), axes=0)[: len(samples)]
    return np.asarray(channels * amplitude / channels.std() + acoustics.sample_noise_floor(channels.shape, random))


def count_dialogues(corpora: Path, split: str) -> int:
    return len(read_index_rows(corpora / "dialogues", split))


def create_dialogue_scenes(
    corpora: Path, split: str, seed: int, *, seating: Seating, resident_count: int = 1
) -> Iterator[Scene]:
    """Yields a scene of the split's recording number `seed` for each choice of residents who speak enough to enrol.

    The scene begins where the last enrolment ends.
    """
    rows = read_index_rows(corpora / "dialogues", split, ["turns"])
    path, turns = Path((row := rows[seed % len(rows)])["file"]), parse_turns(row["turns"])
    samples, random = acoustics.read_samples(path), np.random.default_rng(seed)
    masks = _create_speaker_masks(turns, len(samples))
    is_single_speaker = np.sum(list(masks.values()), axis=0) == 1
    pieces = {name: own for name, mask in masks.items() if (own := _select_enrolment(mask & is_single_speaker))}
    if len(pieces) < resident_count:
        return
    channels = _render_channels(samples, list(masks.values()), seating, random)
    gap = random.normal(0, acoustics.to_amplitude(acoustics.FLOOR_DBFS), (int(_GAP_S * SAMPLE_RATE), channels.shape[1]))

    def join_pieces(selection: list[slice]) -> FloatArray:
        return np.concatenate([gap, *(part for piece in selection for part in (channels[piece], gap))])

    for residents in combinations(pieces, resident_count):
        start = max(pieces[resident][-1].stop for resident in residents)
        offset_s = start / SAMPLE_RATE - _GAP_S
        annotations = [
            Annotation(turn.speaker, max(turn.start_s - offset_s, _GAP_S), turn.end_s - offset_s)
            for turn in turns
            if turn.end_s - offset_s > _GAP_S
        ]
        yield Scene(
            "-".join([path.stem, *residents]),
            join_pieces([slice(start, None)]),
            annotations,
            {resident: join_pieces(pieces[resident]) for resident in residents},
            conversation_s=float(np.ptp([annotation.span_s for annotation in annotations])),
        )
