"""A row of the results table, as its readers see it."""

from collections.abc import Mapping
from datetime import date
from functools import lru_cache

from msgspec import Struct

from sottovoce import clock
from sottovoce.storage.arff import MISSING

SCORE_PREFIX = "p_"


def parse_scores(row: Mapping[str, str]) -> dict[str, float]:
    """Returns the probability of each emotion in a results or rescored row. A row with no emotion has none."""
    return {
        name.removeprefix(SCORE_PREFIX): float(row[name]) for name in _list_score_columns(*row) if row[name] != MISSING
    }


@lru_cache(maxsize=16)
def _list_score_columns(*names: str) -> list[str]:
    return [name for name in names if name.startswith(SCORE_PREFIX)]


def _parse_number(row: Mapping[str, str], name: str) -> float | None:
    return None if row.get(name, MISSING) == MISSING else float(row[name])


class Result(Struct, frozen=True):
    """docs/formats.md explains the columns. A missing value is None."""

    segment: int
    time: float
    utc_offset_s: float
    clock_set: bool
    duration_s: float
    origin: str
    has_clip: bool
    speaker: str | None
    emotion: str | None  # None for a borderline voice
    arousal: float | None  # from -1 to 1, as is valence; None too if the table has no such column
    valence: float | None
    columns: dict[str, str]  # the whole row as it is written, for copying it into another table

    @classmethod
    def parse(cls, row: dict[str, str]) -> Result:
        return cls(
            segment=int(row["segment"]),
            time=float(row["time"]),
            utc_offset_s=float(row["utc_offset_s"]),
            clock_set=row["clock_set"] == "yes",
            duration_s=float(row["duration_s"]),
            origin=row["origin"],
            has_clip=row["clip"] != MISSING,
            speaker=None if row["speaker"] == MISSING else row["speaker"],
            emotion=None if row["emotion"] == MISSING else row["emotion"],
            arousal=_parse_number(row, "arousal"),
            valence=_parse_number(row, "valence"),
            columns=row,
        )

    @property
    def candidate(self) -> str | None:
        """For a borderline voice, the resident that it may be."""
        return None if (pseudonym := self.columns.get("candidate", MISSING)) == MISSING else pseudonym

    @property
    def versions(self) -> dict[str, str]:
        """The versions of the disguise and the models, by column."""
        return {name: text for name, text in self.columns.items() if name.endswith("_model") or name == "disguise"}

    @property
    def scores(self) -> dict[str, float]:
        return parse_scores(self.columns)

    @property
    def utc_day(self) -> date:
        """The day whose files hold this segment's rows."""
        return clock.to_utc_date(self.time)

    @property
    def local_day(self) -> date:
        """The day in the home, wherever the row is read."""
        return clock.to_utc_date(self.time + self.utc_offset_s)
