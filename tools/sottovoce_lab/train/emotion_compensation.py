"""The last stage of the emotion recipe, which cancels the effect of unusual phonation and of processed channels.

For each augmentation, a ridge regression detects it in an utterance's offset from the baseline, and the model's mean
response to it is subtracted in proportion. The detectors have a dead zone, so most speech keeps its outputs exactly.
A voice that was already creaky at enrolment has no such offset, and is judged as it is.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.linalg import solve

from sottovoce.analysis.emotion import HEADER_ROWS, build_network_input
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.config import EMOTIONS
from sottovoce.inference.network import Encoder, Network
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus
from sottovoce_lab.data.augmentation import CHANNELS, IRREGULAR_PHONATIONS
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.data.rooms import RoomSimulator
from sottovoce_lab.data.seats import pad_margins
from sottovoce_lab.export.tflite_builder import Graph, Tensor
from sottovoce_lab.train.emotion_data import OUTPUT_COUNT, View, average_statistics
from sottovoce_lab.train.head import dequantise_frames
from sottovoce_lab.train.scale import scale_count
from sottovoce_study import workers

SPEAKER_COUNTS = {"accents": 110, "readers": 30, "crema-d": 30, "ravdess": 11, "nemo": 6}
NEUTRAL_CLIPS, EMOTIONAL_CLIPS, MAX_CLIP_S = 4, 10, 4
RIDGE_PENALTY = 3000.0
EMOTIONAL_WEIGHT = 2  # sad voices are often creaky, and must not be compensated
# A detector's target is 1 and its estimates are shrunk. These scores mean no compensation, and all of it.
# Without a baseline a sad voice passes for a creaky one more often, and the earlier stages need less compensation.
UNKNOWN_SCORE_RANGE, ENROLLED_SCORE_RANGE = (0.3, 0.6), (0.15, 0.48)
AUGMENTATIONS = *IRREGULAR_PHONATIONS, *CHANNELS


@dataclass(frozen=True)
class PairedExample:
    clip: Clip
    original: View
    augmented: dict[int, View]  # by index in AUGMENTATIONS; in the same room and noise as `original`

    @property
    def is_neutral(self) -> bool:
        return self.clip.emotion in ("", "neutral")


@dataclass(frozen=True)
class _Scaler:
    average: FloatArray  # stands in for the baseline of an unknown speaker
    deviation: FloatArray

    def standardise(self, view: View, baseline: FloatArray | None) -> FloatArray:
        return np.asarray((view.statistics - (self.average if baseline is None else baseline)) / self.deviation)


def _select_speakers(corpora: Path, seed: int) -> list[list[Clip]]:
    random = np.random.default_rng(seed)
    speakers = []
    for corpus_name, speaker_count in SPEAKER_COUNTS.items():
        groups = corpus.group_by_speaker(corpus.load_corpus(corpora / corpus_name, splits=["train"]))
        for index in random.permutation(len(groups))[: scale_count(speaker_count)]:
            clips = [groups[index][i] for i in random.permutation(len(groups[index]))]
            neutral = [clip for clip in clips if clip.emotion in ("", "neutral")]
            emotional = [clip for clip in clips if clip.emotion in EMOTIONS and clip.emotion != "neutral"]
            if len(neutral) > 1:
                speakers.append(neutral[:NEUTRAL_CLIPS] + emotional[:EMOTIONAL_CLIPS])
    return speakers


def _encode_pair(clip: Clip, samples: FloatArray, encoder: Encoder, rooms: RoomSimulator, seed: int) -> PairedExample:
    random = np.random.default_rng([seed, zlib.crc32(clip.path.name.encode())])
    samples = samples[: MAX_CLIP_S * SAMPLE_RATE]
    room_seed = random.integers(1 << 30)

    def simulate_room(speech: FloatArray) -> FloatArray:
        return rooms.simulate_far_field(pad_margins(speech), np.random.default_rng(room_seed), (10, 30))

    original = simulate_room(samples)
    augmented = {}
    augmented_count = {"": 2, "neutral": 1}.get(clip.emotion, 0)
    for index in random.permutation(len(AUGMENTATIONS))[:augmented_count].tolist():
        augment = AUGMENTATIONS[index]
        altered = augment(original, random) if augment in CHANNELS else simulate_room(augment(samples, random))
        augmented[index] = View.from_frames(encoder(altered))
    return PairedExample(clip, View.from_frames(encoder(original)), augmented)


@cached
def _encode_pairs(
    recordings: Sequence[tuple[Clip, FloatArray]], encoder_model: bytes, rooms: RoomSimulator, seed: int
) -> list[PairedExample]:
    encoder = Encoder(encoder_model)
    return [_encode_pair(clip, samples, encoder, rooms, seed) for clip, samples in recordings]


def load_pairs(corpora: Path, encoder_model: bytes, seed: int) -> list[PairedExample]:
    recordings = [(clip, clip.read()) for clips in _select_speakers(corpora, seed) for clip in clips]
    rooms = RoomSimulator(corpora)
    jobs = [(chunk, encoder_model, rooms, seed) for chunk in workers.split_chunks(recordings, 256)]
    return [pair for chunk in workers.map_jobs(_encode_pairs, jobs, "Encoding augmented speech") for pair in chunk]


def _compute_baselines(pairs: Sequence[PairedExample]) -> list[FloatArray]:
    """Returns, for each pair, the mean statistics of its speaker's other neutral clips."""
    neutral = defaultdict(list)
    for pair in pairs:
        if pair.is_neutral:
            neutral[pair.clip.person].append(pair)
    return [
        average_statistics(other.original for other in neutral[pair.clip.person] if other is not pair) for pair in pairs
    ]


def _fit_head(
    network: Network, pairs: Sequence[PairedExample], baselines: Sequence[FloatArray | None], scaler: _Scaler
) -> tuple[FloatArray, FloatArray]:
    """Returns the detectors, (augmentations, statistics), and the shifts that undo them, (outputs, augmentations)."""

    def predict(view: View, baseline: FloatArray | None) -> FloatArray:
        return np.asarray(
            network(build_network_input(view.statistics, dequantise_frames(view.steps).numpy(), baseline))[0]
        )

    rows, targets, shifts = [], [], [list[FloatArray]() for _ in AUGMENTATIONS]
    for pair, baseline in zip(pairs, baselines, strict=True):
        scale = 1 if pair.is_neutral else np.sqrt(EMOTIONAL_WEIGHT)
        rows.append(scale * scaler.standardise(pair.original, baseline))
        targets.append(np.zeros(len(AUGMENTATIONS)))
        for index, view in pair.augmented.items():
            rows.append(scaler.standardise(view, baseline))
            targets.append(np.eye(len(AUGMENTATIONS))[index])
            shifts[index].append(predict(pair.original, baseline) - predict(view, baseline))
    design = np.array(rows, np.float32)
    gram = design @ design.T + RIDGE_PENALTY * np.eye(len(design), dtype=np.float32)
    detectors = (design.T @ solve(gram, np.array(targets, np.float32), assume_a="pos")).T
    mean_shifts = np.array([sum(values, np.zeros(OUTPUT_COUNT + 1)) / max(1, len(values)) for values in shifts]).T
    mean_shifts[-1] = 0  # the outlier score
    return detectors, mean_shifts


def add_compensation(model: bytes, pairs: Sequence[PairedExample]) -> bytes:
    """Returns `model` with this stage added. Unknown and enrolled speakers get separate detectors."""
    baselines = _compute_baselines(pairs)
    neutral = [(pair.original, baseline) for pair, baseline in zip(pairs, baselines, strict=True) if pair.is_neutral]
    deviation = np.std([view.statistics - baseline for view, baseline in neutral], axis=0) + 1e-3
    network, scaler = Network(model), _Scaler(average_statistics(view for view, _ in neutral), deviation)
    heads = [_fit_head(network, pairs, references, scaler) for references in ([None] * len(pairs), baselines)]

    graph = Graph(network.input_width, rows=HEADER_ROWS + 3)
    has_baseline = graph.slice_columns(graph.slice_rows(graph.input, 0, 1), 0, 1)
    baseline, statistics = (graph.reshape(graph.slice_rows(graph.input, start, 2), 1, -1) for start in (1, 3))
    baseline_offset = graph.multiply(graph.add(baseline, -scaler.average), has_baseline)
    z_scores = graph.multiply(graph.subtract(graph.add(statistics, -scaler.average), baseline_offset), 1 / deviation)
    unknown, enrolled = (
        _build_shift(graph, graph.clip_outliers(z_scores), *head, score_range)
        for head, score_range in zip(heads, (UNKNOWN_SCORE_RANGE, ENROLLED_SCORE_RANGE), strict=True)
    )
    shift = graph.add(unknown, graph.multiply(graph.subtract(enrolled, unknown), has_baseline))
    return graph.serialise(graph.add(graph.inline_model(model, graph.input), shift))


def _build_shift(
    graph: Graph, z_scores: Tensor, detectors: FloatArray, shifts: FloatArray, score_range: tuple[float, float]
) -> Tensor:
    low, high = score_range
    amounts = graph.dense(z_scores, detectors / (high - low), np.full(len(detectors), -low / (high - low)))
    amounts = graph.add_operator("MINIMUM", graph.add_operator("RELU", amounts), [1.0])
    return graph.dense(amounts, shifts, np.zeros(len(shifts)))
