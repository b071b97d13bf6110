"""Trains the digit recogniser with CTC, on strings joined from single digits, other speech and noise."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr
import torch
from rich.progress import track

from sottovoce.analysis.digits import BLANK_INDEX, FIRST_INPUT_COLUMN, LANGUAGES, OTHER_WORD_INDEX
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.inference.network import Encoder
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus, voices
from sottovoce_lab.data.rooms import RoomSimulator, add_white_noise, apply_random_filter, change_speed, compute_rms
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train import alignment
from sottovoce_lab.train.head import Head, dequantise_frames, quantise_frames
from sottovoce_lab.train.loop import Losses, train_network
from sottovoce_lab.train.scale import scale_count

WORDS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
EXAMPLE_COUNT = 16000
# For each kind of material: its share of the examples, and whether its recordings are joined into strings.
KINDS = {"arabic": (0.28, True), "fsdd": (0.1, True), "cut": (0.2, True), "an4": (0.11, False)}
KINDS |= {"synthetic": (0.14, False), "words": (0.04, False), "speech": (0.07, False)}
KINDS |= {"backwards": (0.03, False), "noise": (0.03, False)}


@dataclass(frozen=True)
class Recording:
    samples: FloatArray
    language: str
    words: tuple[int, ...]


def _label_english(samples: FloatArray, text: str) -> Recording:
    spoken = ("zero" if word == "oh" else word for word in text.split())
    return Recording(samples, "en", tuple(WORDS.index(word) if word in WORDS else OTHER_WORD_INDEX for word in spoken))


def _split_into_words(
    recording: Recording, text: str, isolated_words: dict[str, FloatArray], encoder: Encoder
) -> list[Recording]:
    """Cuts a string into words by aligning it with synthetic ones, since few speakers say a digit in isolation."""
    templates = [np.pad(_trim_silence(isolated_words[word]), 640) for word in text.split()]
    word_indices = np.concatenate([np.full(len(template), index) for index, template in enumerate(templates)])[::320]
    costs = alignment.compute_encoder_distances(
        encoder, recording.samples, np.pad(np.concatenate(templates), (0, 3200))
    )
    frames, pauses = alignment.align_frames(costs, costs[:, -5:].min(axis=1))
    frame_words = np.where(pauses, -1, np.append(word_indices, [-1] * 20)[frames])
    word_frames = ((np.flatnonzero(frame_words == index), word) for index, word in enumerate(recording.words))
    return [
        Recording(recording.samples[320 * indices[0] : 320 * (indices[-1] + 1)], "en", (word,))
        for indices, word in word_frames
        if 10 < len(indices) < 50
    ]


def _load_material(corpora: Path, encoder: Encoder, seed: int) -> dict[str, list[list[Recording]]]:
    """Returns the recordings by kind, then by speaker."""
    random = np.random.default_rng(seed)
    material = defaultdict[str, defaultdict[str, list[Recording]]](lambda: defaultdict(list))
    for kind, name, language in (("arabic", "arabic-digits", "ar"), ("fsdd", "fsdd", "en")):
        for clip in corpus.load_corpus(corpora / name, splits=["train"]):
            material[kind][clip.speaker].append(Recording(samples := clip.read(), language, (int(clip.digits),)))
            material["backwards"][clip.speaker].append(Recording(samples[::-1], language, (OTHER_WORD_INDEX,)))
    for kind, name in (("an4", "an4"), ("speech", "speechocean")):
        for clip in corpus.load_corpus(corpora / name, splits=["train"]):
            material[kind][clip.speaker] += [_label_english(clip.read(), clip.text)] * (5 if clip.digits else 1)
    words = [word.lower() for text in alignment.generate_sentences(30, seed) for word in text.split() if len(word) > 2]
    for voice, count in (
        (voices.TARGET_VOICE, scale_count(300)),
        (voices.MALE_VOICE, scale_count(300)),
        (voices.FEMALE_VOICE, scale_count(80)),
    ):
        counts = [" ".join(random.choice([*WORDS, "oh"], random.choice([1, 1, 2, 4, 6]))) for _ in range(count)]
        for kind, texts in (("synthetic", counts), ("words", random.choice(words, count).tolist())):
            spoken = alignment.synthesise_texts(voice, texts, seed)
            material[kind][voice] = [_label_english(spoken[text], text) for text in texts]
    strings = [
        clip for clip in corpus.load_corpus(corpora / "an4", splits=["train"]) if set(clip.text.split()) & set(WORDS)
    ]
    isolated_words = alignment.synthesise_texts(
        voices.TARGET_VOICE, sorted({word for clip in strings for word in clip.text.split()}), seed
    )
    for clip in strings:
        material["cut"][clip.speaker] += _split_into_words(
            _label_english(clip.read(), clip.text), clip.text, isolated_words, encoder
        )
    material["noise"][""] = [
        Recording(np.zeros(seconds * SAMPLE_RATE // 2, np.float32), "en", ()) for seconds in range(1, 9)
    ]
    return {kind: list(filter(None, speakers.values())) for kind, speakers in material.items()}


def _trim_silence(samples: FloatArray) -> FloatArray:
    loud = np.flatnonzero(np.convolve(np.abs(samples), np.ones(160), "same") > 160 * np.abs(samples).max() / 60)
    return samples[max(0, loud[0] - 320) : loud[-1] + 640] if len(loud) else samples


def _create_example(
    kind: str, recordings: list[Recording], rooms: RoomSimulator, random: np.random.Generator
) -> Recording:
    selected = [
        recordings[i]
        for i in random.integers(len(recordings), size=random.choice([1, 1, 1, 1, 2, 3, 6]) if KINDS[kind][1] else 1)
    ]
    pause_s = random.choice([0.01, 0.1, 0.4])
    parts = []
    for recording in selected:
        parts += [_trim_silence(recording.samples) if random.random() < 0.6 else recording.samples]
        parts += [np.zeros(int(random.exponential(pause_s) * SAMPLE_RATE), np.float32)]
    samples = np.pad(np.concatenate(parts), (int(random.exponential(pause_s) * SAMPLE_RATE), 0))
    if kind == "noise":
        samples = (
            rooms.sample_noise(len(samples), random)
            + rooms.sample_stationary_noise(len(samples), random) * random.uniform(0, 1) ** 3
        )
    elif len(samples) > SAMPLE_RATE // 5 and random.random() < (0.8 if kind in ("synthetic", "words") else 0.25):
        samples = voices.perturb_voice(samples, random, random.uniform(0.85, 1.15))
    samples = apply_random_filter(change_speed(samples, random.uniform(0.85, 1.18)), random, 3)
    if len(selected) == 1 and len(selected[0].words) == 1 and random.random() < 0.4:  # trimmed too tightly
        samples = _trim_silence(samples)
        samples = samples[int(len(samples) * random.uniform(0, 0.15)) : int(len(samples) * random.uniform(0.8, 1))]
    if random.random() < (0.45 if selected[0].language == "en" else 0.1):
        samples = soxr.resample(soxr.resample(samples, 2, 1), 1, 2)
    if (draw := random.random()) < 0.6:
        samples = (
            add_white_noise(samples, random.uniform(0, 20), random)
            if draw < 0.25
            else rooms.simulate_far_field(samples, random, (3, 22))
        )
    return Recording(
        samples / compute_rms(samples),
        selected[0].language,
        tuple(word for recording in selected for word in recording.words),
    )


@cached
def _create_examples(
    material: dict[str, list[list[Recording]]], rooms: RoomSimulator, encoder_model: bytes, count: int, seed: int
) -> list[tuple[Array, list[tuple[int, ...]]]]:
    """Returns frames and their labels in each language. A digit in one language is an "other word" in the rest."""
    random = np.random.default_rng(seed)
    encoder = Encoder(encoder_model)
    examples = []
    for kind in track(random.choice(list(KINDS), count, p=[share for share, _ in KINDS.values()]), "Mixing"):
        recording = _create_example(kind, material[kind][random.integers(len(material[kind]))], rooms, random)
        words = [
            recording.words if language == recording.language else (OTHER_WORD_INDEX,) * len(recording.words)
            for language in LANGUAGES
        ]
        examples.append((quantise_frames(encoder(recording.samples)[:, FIRST_INPUT_COLUMN:]), words))
    return sorted(examples, key=lambda example: len(example[0]))


def train(corpora: Path, encoder_model: bytes, seed: int, steps: int = 3500) -> Head:
    examples = _create_examples(
        _load_material(corpora, Encoder(encoder_model), seed),
        RoomSimulator(corpora),
        encoder_model,
        scale_count(EXAMPLE_COUNT),
        seed,
    )
    torch.manual_seed(seed)
    head = Head(examples[0][0].shape[1], 160, [1, 2, 4, 8], len(LANGUAGES) * (BLANK_INDEX + 1), dropout=0.25)

    def compute_losses(random: np.random.Generator) -> Losses:
        nearby = (random.integers(len(examples)) + random.integers(-100, 100, size=24)).clip(0, len(examples) - 1)
        batch = [examples[index] for index in nearby]
        lengths = [len(frames) for frames, _ in batch]
        frames = np.stack([np.pad(item, [(0, max(lengths) - len(item)), (0, 0)], "edge") for item, _ in batch])
        scores = (
            head(dequantise_frames(frames)).reshape(len(batch), -1, len(LANGUAGES), BLANK_INDEX + 1).log_softmax(-1)
        )
        losses_by_language = {}
        for index, language in enumerate(LANGUAGES):
            words = [item[index] for _, item in batch]
            flat = torch.tensor([word for sequence in words for word in sequence], dtype=torch.long)
            logs = scores[:, :, index].transpose(0, 1)
            losses_by_language[language] = torch.nn.functional.ctc_loss(
                logs, flat, lengths, list(map(len, words)), BLANK_INDEX, zero_infinity=True
            )
        return losses_by_language

    train_network(head, compute_losses, steps=steps, learning_rate=1.5e-3, seed=seed, name="digits", data=examples)
    return head
