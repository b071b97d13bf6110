"""Writes a simulated resident's days as a device's tables, one whole day at a time."""

import math
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sottovoce.config import EMOTIONS
from sottovoce.records import ListeningState
from sottovoce.storage import arff, documents
from sottovoce.storage.company_table import HourlyTotals
from sottovoce.storage.data_directory import HOME_FILE, HomeIdentity
from sottovoce.storage.results import SCORE_PREFIX
from sottovoce.voiceprints import VISITOR
from sottovoce_lab.simulation.residents import FIRST_DAY, MEASURES, PREDICTED_LABELS, SimulatedResident, UtterancePool
from sottovoce_study.reports.change_points import Values
from sottovoce_study.reports.codebook import VOICE
from sottovoce_study.reports.summary_database import SYNTHETIC_VERSION

_HOURLY_ACTIVITY = np.array([0] * 7 + [2, 5, 6, 8, 6, 5, 4, 2, 4, 7, 8, 6, 5, 3, 1, 0, 0])
_PARTIAL_DAY_HOURS = 15
_SPAN_S = 120  # as the daemon writes them
_VERSION_COLUMNS = "disguise", *(f"{name}_model" for name in ("encoder", "spotter", "speech", "emotion", "speaker"))
# A column's nominal values, or None if it is numeric, and its cells: one text for all rows, or an array.
Columns = dict[str, tuple[Iterable[str] | None, object]]


def _format_table(name: str, home_id: str, columns: Columns) -> bytes:
    attributes = (
        arff.format_nominal_attribute(column, list(values)) if values else arff.format_numeric_attributes([column])
        for column, (values, _) in columns.items()
    )
    header = arff.format_header(name, {"table": name, "home": home_id, "room": ""}, "".join(attributes))
    cells = (cell if isinstance(cell, str) else pa.array(cell).cast(pa.string()) for _, cell in columns.values())
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, ","), "\n", "")
    return header + bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()] if len(lines) else b"")


def _compute_timing_totals(measures: dict[str, Values], durations_s: Values) -> dict[str, Values]:
    """Returns the voice table's additive columns, from which `days` gets about these `measures` back."""
    pause_total_s = measures["pause_share"].clip(0, 0.9) * durations_s
    pause_s = measures["pause_s"].clip(0.2)
    return {
        "syllable_count": measures["speaking_rate_hz"] * durations_s,
        "phonation_s": durations_s - pause_total_s,
        "pause_count": pause_total_s / pause_s,
        "pause_total_s": pause_total_s,
        "pause_squares_s2": pause_total_s / pause_s * (pause_s**2 + measures["pause_sd_s"] ** 2),
        "long_pause_count": measures["long_pauses_per_min"].clip(0) * durations_s / 60,
        "join_count": 1 - durations_s / np.maximum(measures["turn_length_s"], durations_s),
    }


class SimulatedHome:
    """A home in UTC, with no clips or features. `pseudonym` is None where nobody has enrolled.

    The resident's day 0 is `first_day`. Nothing is written after the Unix time `end_time`.
    """

    def __init__(
        self,
        home_id: str,
        pseudonym: str | None,
        resident: SimulatedResident,
        pool: UtterancePool,
        first_day: date = FIRST_DAY,
        end_time: float = math.inf,
    ) -> None:
        self._home_id = home_id
        self._pseudonym = pseudonym
        self._resident = resident
        self._pool = pool
        self._first_day, self._end_time = first_day, end_time
        self._counts = resident.draw_utterance_counts(pool)
        self._deviations = pool.deviations

    def write_days(self, directory: Path, days: Iterable[int]) -> None:
        """Writes the days with those indices into the data `directory`."""
        for table in ("results", "voice", "company", "listening"):
            (directory / table).mkdir(parents=True, exist_ok=True)
        if not (directory / HOME_FILE).exists():
            (directory / HOME_FILE).write_bytes(
                documents.encode_document(HomeIdentity(1, self._home_id, self._home_id))
            )
        for day in (day for day in days if self._resident.listening_fraction[day]):
            for table, columns in self._draw_tables(day).items():
                path = directory / f"{table}/{self._first_day + timedelta(day)}.arff"
                path.write_bytes(_format_table(table, self._home_id, columns))

    def _draw_tables(self, day: int) -> dict[str, Columns]:
        midnight = int(np.datetime64(self._first_day + timedelta(day), "s").astype(int))
        activity = _HOURLY_ACTIVITY[: 24 if self._resident.listening_fraction[day] == 1 else _PARTIAL_DAY_HOURS]
        starts = midnight + np.arange(0, 3600 * len(activity), _SPAN_S)
        starts = starts[starts + _SPAN_S <= self._end_time]
        listening: Columns = {
            "home": ([self._home_id], self._home_id),
            "start": (None, starts),
            "end": (None, starts + _SPAN_S),
            "utc_offset_s": (None, "0"),
            "clock_set": (("no", "yes"), "yes"),
            "state": (ListeningState, ListeningState.LISTENING.value),
            "recording": (None, arff.MISSING),
        }
        probabilities = activity / activity.sum()
        results, voice = self._draw_utterances(day, midnight, probabilities)
        company = self._draw_company(day, midnight, probabilities)
        return {"results": results, "voice": voice, "company": company, "listening": listening}

    def _draw_utterances(self, day: int, midnight: int, hour_probabilities: Values) -> tuple[Columns, Columns]:
        """Returns the columns of the results table and of the voice table."""
        resident, pool, random = self._resident, self._pool, self._resident.random
        indices = random.permutation(np.repeat(np.arange(self._counts.shape[1]), self._counts[day]))
        hours = random.choice(len(hour_probabilities), len(indices), p=hour_probabilities)
        times = np.sort(midnight + 3600 * (hours + random.uniform(0, 0.99, len(indices))))
        count = int(np.searchsorted(times, self._end_time))
        indices = indices[:count]
        segments = random.integers(10**14, 10**15, count)
        values = resident.vary_measures(pool.measures[indices], self._deviations, day)
        measures = dict(zip(MEASURES, values.T, strict=True))
        durations_s = pool.durations_s[indices]
        results: Columns = {
            "segment": (None, segments),
            "home": ([self._home_id], self._home_id),
            "time": (None, times[:count].round(2)),
            "utc_offset_s": (None, "0"),
            "clock_set": (("no", "yes"), "yes"),
            "duration_s": (None, durations_s.round(2)),
            "origin": (("microphone", "recording"), "microphone"),
            "clip": (None, arff.MISSING),
            "speaker": ([*filter(None, [self._pseudonym]), VISITOR], self._pseudonym or arff.MISSING),
            "speaker_score": (None, random.integers(900, 1000, count) / 1000),
            "direction_deg": (None, random.normal(resident.direction_deg[day], 10, count).astype(int) % 360),
            "noise_dbfs": (None, random.normal(resident.noise_dbfs[day], 2, count).astype(int)),
            **dict.fromkeys(_VERSION_COLUMNS, ([SYNTHETIC_VERSION], SYNTHETIC_VERSION)),
            **{
                SCORE_PREFIX + label: (None, pool.scores[indices, column].round(4))
                for column, label in enumerate(EMOTIONS)
            },
            **{name: (None, measures[name].round(3)) for name in ("arousal", "valence")},
            "emotion": (PREDICTED_LABELS, np.take(PREDICTED_LABELS, pool.predictions[indices])),
        }
        voice = {measure.name: measures[measure.name] for measure in VOICE} | _compute_timing_totals(
            measures, durations_s
        )
        return results, {"segment": (None, segments)} | {name: (None, cells.round(3)) for name, cells in voice.items()}

    def _draw_company(self, day: int, midnight: int, hour_probabilities: Values) -> Columns:
        resident = self._resident
        hours = np.flatnonzero(hour_probabilities)
        shares = resident.random.dirichlet(5 * hour_probabilities[hours]) * resident.listening_fraction[day]
        count = int(np.searchsorted(starts := midnight + 3600 * hours, self._end_time))
        shares, conversation_s = shares[:count], shares[:count] * resident.conversation_s[day]
        cells = (
            resident.random.integers(10**14, 10**15, count),
            starts[:count],
            "0",
            arff.MISSING,
            (shares * resident.other_speech_s[day]).round(2),
            conversation_s.round(2),
            (conversation_s / 6).astype(int),
            (shares * 0.1 * resident.utterance_rate[day]).round(2),
        )
        return {name: (None, cell) for name, cell in zip(HourlyTotals.__struct_fields__, cells, strict=True)}
