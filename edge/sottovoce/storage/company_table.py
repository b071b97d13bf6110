"""The company table: for each local clock hour, totals of other voices and of conversation, and nothing finer."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date

from msgspec import Struct, convert
from msgspec.structs import astuple, replace

from sottovoce import clock
from sottovoce.records import ConversationTotals
from sottovoce.storage import arff
from sottovoce.storage.data_directory import DataDirectory

TABLE = "company"
HOUR_S = 3600
TOTAL_COLUMNS = "other_speech_s", "conversation_s", "turns", "doubtful_s"


class HourlyTotals(Struct, frozen=True):
    """One source's totals for one hour. They only grow, so of two versions of a row the larger is the newer."""

    id: int  # random, as a segment's is, so that a tombstone can name the row without naming the hour
    start: int  # Unix seconds
    utc_offset_s: int
    recording: int | None  # its number; None for the microphone
    other_speech_s: float = 0
    conversation_s: float = 0
    turns: int = 0
    doubtful_s: float = 0

    @classmethod
    def parse(cls, row: Mapping[str, str]) -> HourlyTotals:
        return convert({name: None if text == arff.MISSING else text for name, text in row.items()}, cls, strict=False)

    @classmethod
    def parse_line(cls, line: bytes) -> HourlyTotals:
        return cls.parse(dict(zip(cls.__struct_fields__, line.decode().rstrip().split(","), strict=False)))

    def format_line(self) -> bytes:
        return arff.format_row(astuple(self))

    @property
    def local_day(self) -> date:
        return clock.to_utc_date(self.start + self.utc_offset_s)

    @property
    def totals(self) -> tuple[float, ...]:
        return tuple(getattr(self, name) for name in TOTAL_COLUMNS)

    def add_turns(self, turns: Iterable[ConversationTotals]) -> HourlyTotals:
        parts = [self, *turns]
        return replace(self, **{name: round(sum(getattr(part, name) for part in parts), 2) for name in TOTAL_COLUMNS})


def find_hour(time: float) -> tuple[int, int]:
    """Returns the start of the local clock hour that holds the Unix `time`, and its UTC offset in seconds."""
    utc_offset_s = clock.get_utc_offset_s(second := int(time))
    return second - (second + utc_offset_s) % HOUR_S, utc_offset_s


def read_hourly_totals(
    data_directory: DataDirectory, first: date = date.min, last: date = date.max
) -> Iterator[HourlyTotals]:
    """Yields the rows of those UTC days. An hour has one for each source, and they add up."""
    return map(HourlyTotals.parse, data_directory.read_rows(TABLE, first, last))
