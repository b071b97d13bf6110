"""A month of voiceprint adaptation: a carer of the resident's sex visits daily, and the resident's voice drifts.

It runs the real gate in one room with household noise, given the true turn boundaries and positions.
Each day starts a new gate on the data directory, so only the stored adaptation carries over.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.config import Config, StorageSettings
from sottovoce.errors import InvalidInputError
from sottovoce.records import Turn
from sottovoce.speakers.gate import Gate
from sottovoce.speakers.models import SpeakerModel
from sottovoce.storage.residents import get_revision, load_voiceprint_set
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.voiceprints import Consent, Resident
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.data.seats import simulate_seat

DAY_COUNT, ENROLMENT_CLIPS = 30, 8
DEEPENING = 0.05  # of pitch, formants and pace, by the last day
RESIDENT_POSITION, VISITOR_POSITION = 0, 1
SIGNATURES = np.eye(2, dtype=np.float32)
NO_OVERLAP_FEATURES = {"network": -4.0}
# Who speaks, from where, and after how many seconds of silence. The resident is alone, and then visited. Last, the
# carer is alone on the telephone, first in their own seat and then in the resident's.
DAILY_SCHEDULE = [("resident", RESIDENT_POSITION, 15.0)] * 6 + [
    ("carer", VISITOR_POSITION, 0.5),
    ("resident", RESIDENT_POSITION, 0.5),
] * 4
DAILY_SCHEDULE += [("carer", VISITOR_POSITION, 15.0)] * 3 + [("carer", RESIDENT_POSITION, 15.0)] * 3


def _simulate_days(
    voices: dict[str, list[FloatArray]], home: str, rooms: RoomSimulator, random: np.random.Generator
) -> Iterator[list[FloatArray]]:
    for day in range(DAY_COUNT):
        speeds = {"resident": 1 - DEEPENING * day / (DAY_COUNT - 1), "carer": 1}
        signals = (
            change_speed(voices[speaker][random.integers(len(voices[speaker]))], speeds[speaker])
            for speaker, _, _ in DAILY_SCHEDULE
        )
        yield [
            simulate_seat(samples[: 5 * SAMPLE_RATE], home, seat, rooms, random)
            for samples, (_, seat, _) in zip(signals, DAILY_SCHEDULE, strict=True)
        ]


def _run_gate(gate: Gate, day: list[FloatArray]) -> Iterator[tuple[str, bool, bool]]:
    """Yields each turn's speaker, whether it was kept, and whether the voiceprint adapted to it."""
    windows, end_s = [], 0.0
    for (_, seat, silence_s), samples in zip(DAILY_SCHEDULE, day, strict=True):
        start_s = end_s + silence_s
        end_s = end_s + silence_s + len(samples) / SAMPLE_RATE
        turn = Turn(0, start_s, end_s - start_s, 90 * seat, (start_s, end_s))
        windows.append(gate.create_window(turn, samples, SIGNATURES[seat], NO_OVERLAP_FEATURES))
    gate.add_windows(windows)
    for (speaker, _, _), window in zip(DAILY_SCHEDULE, windows, strict=True):
        before = gate.adaptation_count
        gate.close_window(window.turn)
        yield speaker, bool(gate.assess_turn([window.turn]).verdict.resident), gate.adaptation_count != before


def evaluate_voiceprint_drift(
    corpus_directory: Path, split: str, model: SpeakerModel, pairs: int, seed: int
) -> Iterator[dict[str, Any]]:
    """Percent of turns kept in the first and the last week, with and without growth, pooled over the pairs."""
    speakers = corpus.group_by_speaker(
        corpus.load_corpus(corpus_directory, splits=[split], required_columns=["speaker", "sex"])
    )
    speakers.sort(key=lambda clips: clips[0].sex)
    couples = [
        (first, second)
        for first, second in zip(speakers[::2], speakers[1::2], strict=False)
        if first[0].sex == second[0].sex
    ]
    if not couples:
        raise InvalidInputError(f"{corpus_directory}: the {split} split needs two speakers of one sex")
    rooms = RoomSimulator(corpus_directory.parent, [split])
    random = np.random.default_rng(seed)
    kept_counts = Counter[tuple[bool, str]]()
    turn_counts = Counter[tuple[bool, str]]()
    adaptation_counts = Counter[str]()
    for resident_clips, carers in couples[:pairs]:
        neutral_clips = [
            clip for clip in resident_clips if (clip.emotion == "neutral" if clip.emotion else clip.part == "enrol")
        ]
        home = resident_clips[0].speaker
        seat = SIGNATURES[RESIDENT_POSITION].tolist()
        enrolment = (
            simulate_seat(clip.read(), home, RESIDENT_POSITION, rooms, random)
            for clip in neutral_clips[:ENROLMENT_CLIPS]
        )
        pieces = [model(samples).tolist() for samples in enrolment]
        resident = Resident(2, "resident", "r-0", [Consent(0, "clips")], model.version, pieces, 30, "", [], seat=seat)
        voices = {"resident": [clip.read() for clip in resident_clips if clip not in neutral_clips[:ENROLMENT_CLIPS]]}
        days = list(_simulate_days(voices | {"carer": [clip.read() for clip in carers]}, home, rooms, random))
        for adapts in (True, False):
            with (
                tempfile.TemporaryDirectory() as data,
                closing(Store(Config(data=data, storage=StorageSettings(reserve_mb=0)))) as store,
            ):
                store.enrol_resident(resident, model.serialised)
                for day_index, day in enumerate(days):
                    week = "first" if day_index < 7 else "last" if day_index >= DAY_COUNT - 7 else ""
                    if not (adapts or week):
                        continue
                    for speaker, is_kept, is_learned in _run_gate(
                        gate := Gate(load_voiceprint_set(store.data_directory)), day
                    ):
                        turn_counts[adapts, f"{speaker}, {week} week"] += bool(week)
                        kept_counts[adapts, f"{speaker}, {week} week"] += is_kept
                        adaptation_counts[speaker] += adapts and is_learned
                    for adaptation in gate.pop_unsaved_adaptations() if adapts else ():
                        store.save_learned(adaptation, CaptureInterval(0, 0), get_revision(store.data_directory))
    for adapts in (True, False):
        shares = {
            name: round(100 * kept_counts[adapts, name] / count, 1)
            for (group_grows, name), count in turn_counts.items()
            if group_grows == adapts and count
        }
        yield {"growth": adapts, **shares} | ({"pieces learned": dict(adaptation_counts)} if adapts else {})
