"""Evaluates the timing of whole turns on pauses of known length, with the gate and without it."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.analysis.measures.table import VoiceRow
from sottovoce.analysis.measures.timing import MAX_PAUSE_S, TimingTotals, UtteranceTiming
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import FRAME_S
from sottovoce_lab.data import corpus, syllables
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.data.rooms import RoomSimulator, compute_rms
from sottovoce_lab.evaluate.voice_measures import Measures, correlate_measures
from sottovoce_lab.evaluate.voice_table import measure_all_speech, measure_resident

FRAME_LENGTH = round(FRAME_S * SAMPLE_RATE)
TURN_GAP_S = MAX_PAUSE_S + 1.5


def _insert_pauses(
    samples: FloatArray, rate_hz: float, mean_s: float, random: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Trims the silence at both ends, and inserts pauses at quiet frames. Returns the samples and the speech flags."""
    is_speech = syllables.detect_speech_frames(samples)
    first, last = np.flatnonzero(is_speech)[[0, -1]]
    frames = np.pad(samples, (0, FRAME_LENGTH))[first * FRAME_LENGTH : (last + 1) * FRAME_LENGTH]
    frames, is_speech = frames.reshape(-1, FRAME_LENGTH), is_speech[first : last + 1]
    powers, window = np.square(frames).mean(axis=1), round(0.5 / FRAME_S)
    cuts = [
        start + int(powers[start : start + window].argmin())
        for start in range(window, len(frames) - 2 * window, 2 * window)
        if random.random() < rate_hz
    ]
    indices = np.repeat(cuts, [_sample_pause_frames(mean_s, random) for _ in cuts]).astype(int)
    return np.insert(frames, indices, 0, axis=0).ravel(), np.insert(is_speech, indices, False)


def _sample_pause_frames(mean_s: float, random: np.random.Generator) -> int:
    return round(float(np.clip(mean_s * random.lognormal(0, 0.5), 0.25, MAX_PAUSE_S - 0.5)) / FRAME_S)


def _compose_monologue(clips: Sequence[Clip], random: np.random.Generator) -> tuple[FloatArray, TimingTotals, int]:
    """Joins `clips` with this speaker's random manner of pausing. Returns samples, true totals and the turn count."""
    rate_hz, mean_s, turn_count = random.uniform(0, 0.6), random.uniform(0.3, 1.5), random.integers(1, len(clips))
    parts, totals = [], TimingTotals()
    for turn_indices in np.array_split(np.arange(len(clips)), turn_count):
        flags, syllable_count = [], 0
        for clip in (clips[i] for i in turn_indices.tolist()):
            samples, is_speech = _insert_pauses(clip.read(), rate_hz, mean_s, random)
            gap_frames = _sample_pause_frames(mean_s, random)
            parts += [samples / compute_rms(samples[samples != 0]), np.zeros(gap_frames * FRAME_LENGTH, np.float32)]
            flags += [is_speech, np.zeros(gap_frames, bool)]
            syllable_count += syllables.count_syllables(clip.text) or 0
        parts.append(np.zeros(round(TURN_GAP_S * SAMPLE_RATE), np.float32))
        if timing := UtteranceTiming.from_frames(np.concatenate(flags), syllable_count):
            totals += timing.compute_totals()
    return np.concatenate(parts), totals, int(turn_count)


def _simulate_home(speech: FloatArray, rooms: RoomSimulator, room_seed: int) -> FloatArray:
    """Puts `speech` of unit level in a room, at -30 dBFS, 20 to 35 dB over a steady noise floor."""
    random = np.random.default_rng(room_seed)
    reverberant = rooms.reverberate(np.pad(speech, 2 * SAMPLE_RATE), random)
    noise_level = 10 ** (-random.uniform(20, 35) / 20)
    return np.asarray(0.03 * (reverberant + noise_level * rooms.sample_stationary_noise(len(reverberant), random)))


def _simulate_readers(
    corpora: Path, split: str, seed: int
) -> Iterator[tuple[FloatArray, FloatArray, TimingTotals, int]]:
    """Yields each reader's enrolment and monologue in their own room, with its true totals and turn count."""
    rooms = RoomSimulator(corpora, [split])
    for clips in corpus.group_by_speaker(corpus.load_corpus(corpora / "readers", splits=[split])):
        random = np.random.default_rng([seed, zlib.crc32(clips[0].person.encode())])
        test_clips = [clip for clip in clips if clip.part == "test" and syllables.count_syllables(clip.text)]
        if len(test_clips) > 1:
            enrolment = np.concatenate([clip.read() for clip in clips if clip.part == "enrol"])
            (monologue, totals, turn_count), room_seed = (
                _compose_monologue(test_clips, random),
                int(random.integers(1 << 30)),
            )
            enrolment = _simulate_home(enrolment / compute_rms(enrolment), rooms, room_seed)
            yield enrolment, _simulate_home(monologue, rooms, room_seed), totals, turn_count


def _sum_rows(rows: Sequence[VoiceRow]) -> TimingTotals:
    sums: list[Any] = [sum(row[name] or 0 for row in rows) for name in TimingTotals.__struct_fields__]
    return TimingTotals(*sums)


def _compare_measures(truths: list[Measures], tables: list[list[VoiceRow]]) -> dict[str, Any]:
    estimates = [_sum_rows(rows).compute_measures(len(rows)) for rows in tables]
    correlations = correlate_measures(truths, estimates, truths[0])
    pairs = list(zip(truths, estimates, strict=True))
    ratios = {
        name: round(sum(estimate[name] for _, estimate in valid) / sum(truth[name] for truth, _ in valid), 2)
        for name in correlations
        if (valid := [(truth, estimate) for truth, estimate in pairs if name in truth and name in estimate])
    }
    return {"speakers": sum(map(bool, estimates)), "r": correlations, "measured_over_true": ratios}


def evaluate_pauses(corpora: Path, bundle: Bundle, split: str, seed: int, *, with_gate: bool) -> dict[str, Any]:
    """Correlates, between readers, the measures with those of their known pauses. Alone, any delay is false."""
    truths, tables, true_phonation_s = [], [], 0.0
    for enrolment, monologue, totals, turn_count in _simulate_readers(corpora, split, seed):
        if with_gate:
            rows = [utterance.voice for utterance in measure_resident(enrolment, monologue, bundle)]
        else:
            rows = measure_all_speech(monologue, bundle)
        tables.append([row for row in rows if row["phonation_s"] is not None])
        truths.append(totals.compute_measures(turn_count))
        true_phonation_s += totals.phonation_s
    all_rows = [row for rows in tables for row in rows]
    return {
        "experiment": "known pauses",
        "with_gate": with_gate,
        "utterances": len(all_rows),
        "kept_share": round(_sum_rows(all_rows).phonation_s / true_phonation_s, 2),
        "false_delays": sum(row["delay_s"] is not None for row in all_rows),
        **_compare_measures(truths, tables),
    }
