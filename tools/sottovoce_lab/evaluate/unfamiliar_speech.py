"""Evaluates a bundle on plain speech with unusual phonation or a processed channel, and what that robustness costs."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.analysis.emotion import UNCERTAIN, EmotionModel
from sottovoce.analysis.phonation import WhisperDetector
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.config import EMOTIONS
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.records import Emotion
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator
from sottovoce_lab.data.seats import simulate_seat
from sottovoce_lab.evaluate.conditions import CONDITIONS
from sottovoce_lab.evaluate.metrics import compute_uar

# For each corpus: the most speakers, and the most test clips of each.
SAMPLE_SIZES = {"readers": (14, 5), "accents": (60, 1), "crema-d": (18, 12), "ravdess": (5, 20), "emodb": (10, 20)}
ENROLMENT_CLIPS, MAX_CLIP_S = 3, 4


@dataclass(frozen=True)
class Trial:
    group: str  # the condition of plain speech, or the corpus of acted speech
    emotion: str  # empty for plain speech
    frames: FloatArray
    baseline: FloatArray


def generate_trials(corpora: Path, encoder: Encoder, split: str, seed: int) -> Iterator[Trial]:
    """Each speaker enrols from their seat with an unchanged voice and channel, so every condition is a change."""
    rooms = RoomSimulator(corpora, [split])
    for corpus_name, (speaker_count, clip_count) in SAMPLE_SIZES.items():
        clips = [clip for clip in corpus.load_corpus(corpora / corpus_name) if clip.split == split]
        for speaker_clips in corpus.group_by_speaker(clips)[:speaker_count]:
            person = speaker_clips[0].person
            random = np.random.default_rng([seed, zlib.crc32(person.encode())])
            enrolment = [clip for clip in speaker_clips if clip.part == "enrol" and clip.emotion in ("", "neutral")]
            recordings = [simulate_seat(clip.read(), person, 0, rooms, random) for clip in enrolment[:ENROLMENT_CLIPS]]
            if not recordings:
                continue
            baseline = np.mean([pool_statistics(encoder(samples)) for samples in recordings], axis=0)
            tests = [clip for clip in speaker_clips if clip.part == "test" and clip.emotion in ("", *EMOTIONS)]
            for clip in (tests[i] for i in random.permutation(len(tests))[:clip_count]):
                samples = clip.read()[: MAX_CLIP_S * SAMPLE_RATE]
                conditions = {corpus_name: CONDITIONS["unchanged"]} if clip.emotion else CONDITIONS
                for group, condition in conditions.items():
                    far = simulate_seat(condition.phonation(samples, random), person, 0, rooms, random)
                    yield Trial(group, clip.emotion, encoder(condition.channel(far, random)), baseline)


def _summarise_plain(emotions: list[Emotion]) -> dict[str, float | None]:
    judged = [emotion for emotion in emotions if emotion.arousal is not None]
    return {
        "neutral_or_uncertain": round(100 * np.mean([e.label in ("neutral", UNCERTAIN) for e in emotions]).item(), 1),
        **{
            name: round(float(np.mean([getattr(emotion, name) for emotion in judged])), 2) if judged else None
            for name in ("arousal", "valence")
        },
    }


def score_trials(trials: Iterable[Trial], bundle: Bundle) -> Iterator[dict[str, Any]]:
    model, detector = EmotionModel.from_bundle(bundle, "revoice"), WhisperDetector(bundle)
    results = defaultdict[tuple[str, bool], list[tuple[str, bool, Emotion]]](list)
    for trial in trials:
        is_whisper = bool(detector(trial.frames).all())
        for baseline in (None, trial.baseline):
            emotion = model.abstain() if is_whisper else model.predict_from_frames(trial.frames, baseline)
            results[trial.group, baseline is not None].append((trial.emotion, is_whisper, emotion))
    for (group, is_enrolled), rows in results.items():
        truth, whisper_flags, emotions = map(list, zip(*rows, strict=True))
        finding = {"speech": group, "enrolled": is_enrolled, "count": len(rows)}
        finding["whispered"] = round(100 * float(np.mean(whisper_flags)), 1)
        if group in CONDITIONS:
            yield finding | _summarise_plain(emotions)
        else:
            yield finding | {"uar": round(compute_uar(np.array(truth), np.array([e.label for e in emotions])), 1)}


def evaluate(corpora: Path, bundle: Bundle, split: str, seed: int) -> Iterator[dict[str, Any]]:
    return score_trials(generate_trials(corpora, Encoder(bundle.get_model_path("encoder")), split, seed), bundle)
