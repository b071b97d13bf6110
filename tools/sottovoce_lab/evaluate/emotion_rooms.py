"""Evaluates how far a change of room shifts a person's mean outputs, relative to their neutral-to-sad distance."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sottovoce.analysis.emotion import EmotionModel
from sottovoce.audio.samples import FloatArray
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce_lab.data import corpus
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.data.rooms import RoomSimulator, compute_rms
from sottovoce_lab.data.seats import pad_margins, simulate_seat

OUTPUT_NAMES = "arousal", "valence", "p_sadness", "p_neutral"
FAN_SNR_DB = 10
QUIETER_DB, FLOOR_SNR_DB = 12, 30
Transform = Callable[[FloatArray], FloatArray]


def _build_conditions(person: str, rooms: RoomSimulator, random: np.random.Generator) -> dict[str, Transform]:
    """The first condition is the one in which `person` enrols."""
    fan = rooms.sample_stationary_noise(1 << 18, random)

    def apply_seat(samples: FloatArray, seat_index: int = 0) -> FloatArray:
        return simulate_seat(samples, person, seat_index, rooms, random)

    def add_fan(samples: FloatArray, snr_db: float) -> FloatArray:
        speech = apply_seat(samples)
        noisy: FloatArray = speech + np.resize(fan, len(speech)) * (compute_rms(speech) * 10 ** (-snr_db / 20))
        return noisy

    return {
        "own seat": apply_seat,
        "another room": lambda samples: apply_seat(samples, 1),
        "close": pad_margins,
        "quieter": lambda samples: add_fan(samples, FLOOR_SNR_DB - QUIETER_DB) * 10 ** (-QUIETER_DB / 20),
        "fan": lambda samples: add_fan(samples, FAN_SNR_DB),
    }


def _predict_outputs(model: EmotionModel, frames: FloatArray, baseline: FloatArray | None) -> FloatArray:
    emotion = model.predict_from_frames(frames, baseline)
    outputs = np.array([emotion.arousal, emotion.valence, emotion.scores["sadness"], emotion.scores["neutral"]], float)
    return np.full(len(OUTPUT_NAMES), np.nan) if emotion.arousal is None else outputs


def evaluate_room_drift(
    model: EmotionModel, clips: Sequence[Clip], encoder: Encoder, rooms: RoomSimulator, seed: int
) -> Iterator[dict[str, Any]]:
    """Each figure is the mean absolute shift over people, divided by their mean neutral-to-sad distance."""
    random = np.random.default_rng(seed)
    shifts = []
    distances = []
    for speaker_clips in corpus.group_by_speaker(clip for clip in clips if clip.emotion in ("neutral", "sadness")):
        conditions = _build_conditions(speaker_clips[0].person, rooms, random)
        enrolment = [clip for clip in speaker_clips if (clip.emotion, clip.part) == ("neutral", "enrol")]
        baseline = np.mean(
            [pool_statistics(encoder(conditions["own seat"](clip.read()))) for clip in enrolment], axis=0
        )
        test_clips = [clip for clip in speaker_clips if clip.part == "test"]
        outputs = np.empty((len(test_clips), len(conditions), 2, len(OUTPUT_NAMES)))  # the 2 is unknown, enrolled
        for clip_index, samples in enumerate(map(Clip.read, test_clips)):
            for condition_index, transform in enumerate(conditions.values()):
                frames = encoder(transform(samples))
                outputs[clip_index, condition_index] = [_predict_outputs(model, frames, b) for b in (None, baseline)]
        is_sad = corpus.get_column(test_clips, "emotion") == "sadness"
        means = np.nanmean(outputs, axis=0)
        shifts.append(np.abs(means[1:] - means[0]))
        distances.append(np.abs(np.nanmean(outputs[is_sad, 0], axis=0) - np.nanmean(outputs[~is_sad, 0], axis=0)))
    relative_shifts = np.mean(shifts, axis=0) / np.mean(distances, axis=0)
    for name, condition_ratios in zip(list(conditions)[1:], relative_shifts, strict=True):
        for is_enrolled, ratios in zip((False, True), condition_ratios.round(2).tolist(), strict=True):
            yield {
                "experiment": f"drift: {name}",
                "enrolled": is_enrolled,
                **dict(zip(OUTPUT_NAMES, ratios, strict=True)),
            }
