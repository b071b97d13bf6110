"""One participant's days as arrays, with the breaks across which a measure cannot be compared."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sottovoce_study.reports import change_points, room_effects
from sottovoce_study.reports.change_points import MIN_SEGMENT_DAYS, Values
from sottovoce_study.reports.codebook import TIMING, Measure

MIN_LISTENING_FRACTION = 0.7  # of the participant's median day, for that day's amounts to be used
MIN_DIRECTION_STEP = 0.3  # between mean unit vectors: about 17 degrees, or half of the time in a second seat
MIN_NOISE_STEP_DB = 4
Dates = NDArray[np.datetime64]


@dataclass(frozen=True, order=True)
class Break:
    """A day on which the way of measuring changed."""

    day: date
    cause: str
    scope: Literal["all", "mood", "timing"] = "all"

    def affects(self, measure: Measure) -> bool:
        return self.scope in ("all", measure.kind) or (self.scope == "timing" and measure in TIMING)


class DailySeries:
    def __init__(self, days: pa.Table) -> None:
        """`days` holds one participant's rows of `DailyTable.query_days`."""
        self._table = days
        self.participant: str = days["participant"][0].as_py()
        self.days: Dates = days["day"].to_numpy()
        self.has_enough_speech: NDArray[np.bool_] = ~days["too_little_data"].to_numpy()

    def get_column(self, name: str) -> Values:
        return np.asarray(self._table[name].to_numpy(), float)

    def get_usable_days(self, measure: Measure) -> tuple[Dates, Values]:
        """Returns the days with enough data, and their values. An amount is scaled to the median listening time."""
        values = self.get_column(measure.name)
        if measure.scale == "amount":
            values = values * self._listening_factors
        else:
            values = np.where(self.has_enough_speech, values, np.nan)
        is_usable = ~np.isnan(values)
        return self.days[is_usable], values[is_usable]

    def get_min_change(self, measure: Measure, days: Dates, *, is_rise: bool) -> float:
        """Returns the smallest step to list on `days`. Without a direction it must exceed a moved chair's."""
        rows = np.searchsorted(self.days, days)
        if np.isnan(self.get_column("direction_x")[rows]).mean() < 0.5:
            return measure.min_change
        valence = np.ma.masked_invalid(self.get_column("valence"))
        is_happier = bool(valence[rows].mean() >= valence[: rows[0]].mean())  # False where valence is missing
        model = self._table["emotion_model"][rows[-1]].as_py()
        return room_effects.get_max_room_effect(measure, model, is_sadder=is_rise and not is_happier)

    @cached_property
    def has_direction(self) -> bool:
        """Whether at least half of the days with enough speech have one, as from an array."""
        is_missing = np.isnan(self.get_column("direction_x")[self.has_enough_speech])
        return bool(is_missing.sum() <= len(is_missing) / 2)

    def list_cautions(self) -> list[str]:
        """Returns a sentence for each reason why a change may go unlisted."""
        cautions = []
        if not self.has_direction:
            cautions.append("The voice's direction is not known, so only steps larger than a moved chair's are listed.")
        if room_effects.ROOM_SENSITIVE_MODEL in self._table["emotion_model"].to_pylist():
            cautions.append("Mood is not judged by the emotion model of release 0.2.0, which a room sways too much.")
        return cautions

    @cached_property
    def _listening_factors(self) -> Values:
        """Uses daytime listening, since the night holds little speech, unless most days were recorded only by night."""
        listened_day_count = np.sum(self.get_column("listening_s") > 0)
        for name in ("daytime_listening_s", "listening_s"):
            listening_s = self.get_column(name)
            if np.sum(listening_s > 0) > listened_day_count / 2:
                median_s = np.median(listening_s[listening_s > 0])
                is_enough = listening_s >= MIN_LISTENING_FRACTION * median_s
                return np.asarray(median_s / np.where(is_enough, listening_s, np.nan))
        return np.full(len(self.days), np.nan)

    @cached_property
    def breaks(self) -> list[Break]:
        device_changes = {*self._find_value_changes("home"), *self._find_value_changes("pseudonym")}
        seat_changes = self._find_steps(MIN_DIRECTION_STEP, "direction_x", "direction_y")
        return sorted(
            [
                *(Break(day, "new box") for day in device_changes),
                *(Break(day, "new model") for day in self._find_value_changes("front_end_models")),
                *(Break(day, "new model", "mood") for day in self._find_value_changes("emotion_model")),
                *(Break(day, "new model", "timing") for day in self._find_value_changes("timing_method")),
                *(Break(day, "new seat") for day in seat_changes),
                *(Break(day, "other noise") for day in self._find_steps(MIN_NOISE_STEP_DB, "noise_dbfs")),
            ]
        )

    def _find_value_changes(self, column: str) -> Iterator[date]:
        known = [(day, value) for day, value in zip(self.days, self._table[column].to_pylist(), strict=True) if value]
        return (day.item() for (_, previous), (day, value) in pairwise(known) if value != previous)

    def _find_steps(self, min_distance: float, *columns: str) -> Iterator[date]:
        """Yields the days on which the vector of `columns` moves by at least `min_distance`."""
        vectors = np.column_stack([self.get_column(name) for name in columns])
        is_usable = self.has_enough_speech & ~np.isnan(vectors[:, 0])
        days, vectors = self.days[is_usable], vectors[is_usable]
        if len(days) >= MIN_SEGMENT_DAYS:
            indices = change_points.find_change_points(vectors, min_days=3)
            levels = [np.median(vectors[start:stop], axis=0) for start, stop in pairwise(indices)]
            for index, (before, after) in zip(indices[1:-1], pairwise(levels), strict=True):
                if np.linalg.norm(after - before) >= min_distance:
                    yield days[index].item()
