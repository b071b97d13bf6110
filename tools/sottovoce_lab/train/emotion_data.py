"""The emotion model's training and test data: the encoder's features of each clip in several acoustic conditions."""

import io
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from sottovoce.analysis.emotion import pool_frames
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.config import EMOTIONS
from sottovoce.errors import InvalidInputError
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.data.rooms import RoomSimulator, apply_random_filter, change_speed, compute_rms
from sottovoce_lab.data.seats import simulate_seat
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.head import quantise_frames
from sottovoce_study import workers

ACTED_CORPORA = "crema-d", "ravdess", "nemo", "emodb"
# Corpora with no emotion labels, which are assumed to be neutral, and each one's share of the plain training speech.
PLAIN_CORPUS_WEIGHTS = {
    "readers": 0.2,
    "accents": 0.3,
    "commonvoice": 0.35,
    "commands": 0.05,
    "speechocean": 0.07,
    "an4": 0.03,
}
READ_CORPORA = "readers", "accents", "commonvoice"  # the plain speech for calibration and evaluation
_SUBSAMPLED_CORPORA = "speechocean", "an4"  # every third clip is used, and only for training
SPLITS = "train", "dev", "test"
NEUTRAL_INDEX = EMOTIONS.index("neutral")
# Each emotion's arousal and valence on the circumplex. They are our own choice, since no corpus here rates them.
CIRCUMPLEX = {
    "anger": (0.8, -0.7),
    "boredom": (-0.5, -0.3),
    "disgust": (0.2, -0.6),
    "fear": (0.6, -0.6),
    "happiness": (0.6, 0.8),
    "sadness": (-0.6, -0.7),
    "neutral": (0.0, 0.0),
}
OUTPUT_COUNT = len(EMOTIONS) + 2
VOTES_WEIGHT = 0.15  # of a target, where listeners voted; the rest is the emotion that the actor was asked for
ENROLMENT_CLIPS = 8
OLDER_ADULT_WEIGHT = 4  # few speakers are over 60, and the product is for them
CORPUS_SIZE_EXPONENT = (
    0.6  # an acted corpus is weighted by this power of its size, so that a large one does not dominate
)


@dataclass(frozen=True)
class View:
    """One clip in one condition."""

    statistics: Array  # the encoder's statistics, as float16
    steps: Array  # quantised

    @classmethod
    def from_frames(cls, frames: FloatArray) -> View:
        return cls(pool_statistics(frames).astype(np.float16), quantise_frames(pool_frames(frames)))


@dataclass(frozen=True, eq=False)
class Example:
    clip: Clip
    views: list[View]  # the unchanged clip, and then in the training split's rooms and noises
    far: View | None  # for a clip of the dev or test split: across a room of that split

    @property
    def is_acted(self) -> bool:
        return bool(self.clip.emotion)

    @property
    def label(self) -> str:
        return self.clip.emotion or "neutral"

    @cached_property
    def target(self) -> FloatArray:
        """A probability for each emotion, and then the arousal and valence that they average to."""
        probabilities = np.array([label == self.label for label in EMOTIONS], np.float32)
        if votes := dict(vote.split(":") for vote in self.clip.votes.split()):
            vote_counts = np.array([votes.get(label, 0) for label in EMOTIONS], np.float32)
            probabilities = (1 - VOTES_WEIGHT) * probabilities + VOTES_WEIGHT * vote_counts / vote_counts.sum()
        return np.concatenate(
            [probabilities, probabilities @ [CIRCUMPLEX[label] for label in EMOTIONS]], dtype=np.float32
        )


def compute_sampling_weights(examples: Sequence[Example], *, is_acted: bool) -> FloatArray:
    """Returns each example's probability among the acted ones, or among the plain ones. The others get 0."""
    sizes = Counter(example.clip.corpus for example in examples)

    def compute_weight(example: Example) -> float:
        size = sizes[example.clip.corpus]
        if example.is_acted:
            return float(size**CORPUS_SIZE_EXPONENT / size)
        return (
            PLAIN_CORPUS_WEIGHTS[example.clip.corpus]
            / size
            * (OLDER_ADULT_WEIGHT if example.clip.is_older_adult else 1)
        )

    weights = np.array([compute_weight(example) * (example.is_acted == is_acted) for example in examples])
    probabilities: FloatArray = weights / weights.sum()
    return probabilities


def average_statistics(views: Iterable[View]) -> FloatArray:
    return np.asarray(np.mean([view.statistics for view in views], axis=0, dtype=np.float32))


def group_neutral_examples(examples: Iterable[Example]) -> dict[str, list[Example]]:
    """Returns the neutral examples by speaker."""
    groups = defaultdict(list)
    for example in examples:
        if example.label == "neutral":
            groups[example.clip.person].append(example)
    return dict(groups)


Trial = tuple[Example, View, FloatArray | None]  # with the baseline of its speaker, if enrolled


def build_trials(examples: Sequence[Example], *, is_far: bool, is_enrolled: bool) -> list[Trial]:
    """With `is_enrolled`, a speaker's baseline is from neutral clips of the part `enrol`, which are not tested."""
    views = {example: view for example in examples if (view := example.far if is_far else example.views[0])}
    if not is_enrolled:
        return [(example, view, None) for example, view in views.items()]
    baselines = {}
    enrolment_examples = set()
    for person, neutral_examples in group_neutral_examples(views).items():
        if enrolment := [example for example in neutral_examples if example.clip.part == "enrol"][:ENROLMENT_CLIPS]:
            baselines[person] = average_statistics(views[example] for example in enrolment)
            enrolment_examples.update(enrolment)
    tested = (example for example in views if example.clip.person in baselines and example not in enrolment_examples)
    return [(example, views[example], baselines[example.clip.person]) for example in tested]


def _apply_codec(samples: FloatArray) -> FloatArray:
    file = io.BytesIO()
    soundfile.write(
        file, samples * (0.5 / abs(samples).max()), SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.96
    )
    file.seek(0)
    decoded: FloatArray = soundfile.read(file, dtype="float32")[0]
    return decoded


def _augment_clip(
    clip: Clip, samples: FloatArray, view: int, rooms: RoomSimulator, random: np.random.Generator
) -> FloatArray:
    """View 2 is close, and compressed if the clip was not, so that a codec means nothing. The others are far."""
    samples = change_speed(samples, random.uniform(0.96, 1.04))
    samples = np.pad(samples, (random.integers(SAMPLE_RATE // 3), random.integers(SAMPLE_RATE // 2)))
    if view != 2:
        return rooms.simulate_far_field(samples, random, (6, 25))
    samples = samples if clip.path.suffix == ".opus" else _apply_codec(samples)
    noise = rooms.sample_stationary_noise(len(samples), random) * (
        compute_rms(samples) * 10 ** (-random.uniform(8, 50) / 20)
    )
    return apply_random_filter(samples + noise, random, 3)


@cached
def _encode_clips(
    recordings: list[tuple[Clip, FloatArray]], encoder_model: bytes, rooms: dict[str, RoomSimulator], seed: int
) -> list[Example]:
    encoder = Encoder(encoder_model)
    examples = []
    for clip, samples in recordings:
        random = np.random.default_rng([seed, zlib.crc32(clip.path.name.encode())])
        view_indices = (1, 2, 3) if clip.emotion else () if clip.split == "test" else (1,)
        variants = [samples, *(_augment_clip(clip, samples, index, rooms["train"], random) for index in view_indices)]
        far = None
        if clip.split != "train" and clip.corpus not in ("emodb", *_SUBSAMPLED_CORPORA):
            far = View.from_frames(
                encoder(simulate_seat(samples, clip.person, int(clip.part == "enrol"), rooms[clip.split], random))
            )
        examples.append(Example(clip, [View.from_frames(encoder(variant)) for variant in variants], far))
    return examples


def _select_clips(directory: Path) -> list[Clip]:
    """Returns the clips to use. A corpus that would fail in training is refused here, before any is encoded."""
    is_acted = directory.name in ACTED_CORPORA
    clips = corpus.load_corpus(directory, required_columns=["speaker", "split", *(["emotion"] if is_acted else [])])
    if unknown := {clip.split for clip in clips} - set(SPLITS):
        raise InvalidInputError(f"{directory}: the split '{min(unknown)}' is none of {', '.join(SPLITS)}")
    if directory.name in READ_CORPORA and not any(clip.split == "dev" for clip in clips):
        raise InvalidInputError(f"{directory}: no clips in the split dev, on which the model is calibrated")
    if not is_acted:
        clips = [replace(clip, emotion="") for clip in clips]
    elif without_neutral := {clip.speaker for clip in clips} - {
        clip.speaker for clip in clips if clip.emotion == "neutral"
    }:
        raise InvalidInputError(
            f"{directory}: the speaker {min(without_neutral)} has no neutral clip to compare the others with"
        )
    if directory.name in _SUBSAMPLED_CORPORA:
        clips = [clip for clip in clips if clip.split != "test"][::3]
    return [clip for clip in clips if clip.emotion in ("", *EMOTIONS)]


def load_examples(corpora: Path, encoder_model: bytes, seed: int) -> list[Example]:
    clips_by_corpus = {name: _select_clips(corpora / name) for name in (*ACTED_CORPORA, *PLAIN_CORPUS_WEIGHTS)}
    rooms = {split: RoomSimulator(corpora, [split]) for split in SPLITS}
    examples = list[Example]()
    for name, clips in clips_by_corpus.items():
        recordings = [(clip, clip.read()) for clip in clips]
        jobs = [(chunk, encoder_model, rooms, seed) for chunk in workers.split_chunks(recordings, 512)]
        examples += [
            example for chunk in workers.map_jobs(_encode_clips, jobs, f"Encoding {name}") for example in chunk
        ]
    return examples
