"""Items: the units that are stored, sent to the study and erased. Each is self-contained and has a random id."""

import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import CorruptDataError
from sottovoce.records import is_wordless
from sottovoce.storage import arff, company_table
from sottovoce.storage.company_table import HourlyTotals
from sottovoce.storage.results import Result
from sottovoce.storage.timeline import CaptureInterval, Epoch, get_clock_error_s

ClipKind = Literal["clip", "wordless_clip"]
ItemKind = Literal["segment", "borderline", "company", "listening"]
DataKind = Literal["listening", "company", "borderline", "voiceprint", "features", "wordless_clip", "clip"]
SEGMENT_KINDS = "segment", "borderline"
_SEGMENT_TABLE = re.compile(r"results|voice|features/[A-Za-z0-9_-]{1,60}")
_MAX_TIME = 2.5e11  # later than this, a day's name would not have four digits for the year


class Row(Struct, frozen=True):
    """One line of an ARFF table, with the header that it belongs under."""

    table: str  # the directory, such as "results" or "features/eGeMAPSv02"
    header: bytes
    line: bytes

    def parse(self) -> dict[str, str]:
        header = arff.parse_header(self.header)
        assert header
        return header.parse_row(self.line)


class SegmentItem(Struct, frozen=True, tag=True):
    """One utterance. `rows` ends with its results row."""

    id: int
    capture: CaptureInterval
    stored_at: float  # when the device stored it, in Unix seconds
    rows: list[Row]
    clip: bytes | None = None

    @property
    def result(self) -> Result:
        return Result.parse(self.rows[-1].parse())

    @property
    def day(self) -> date:
        return self.result.utc_day


class TableItem(Struct, frozen=True, tag=True):
    """One hour of company, or one listening span."""

    id: int
    capture: CaptureInterval
    stored_at: float  # when the device first stored it
    row: Row

    @property
    def rows(self) -> list[Row]:
        return [self.row]

    @property
    def day(self) -> date:
        return clock.to_utc_date(float(self.row.parse()["start"]))


Item = SegmentItem | TableItem


class ItemRecord(Struct, array_like=True):
    """A row of the table `items`: what queries need to know of an item."""

    day: str  # the UTC day of its ARFF files
    id: int
    kind: ItemKind
    start_time: float = 0.0  # this and the next five are its `CaptureInterval`
    end_time: float = 0.0
    boot: str = ""
    start_uptime_s: float = 0.0
    recording: int | None = None
    offset_s: float = 0.0
    stored_at: float = 0.0
    source: str = ""  # at a study, the device that sent it
    speaker: str | None = None  # for a borderline voice, the resident that it may be
    emotion: str | None = None
    certainty: float = 1.0  # the probability of the likeliest emotion
    local_day: str = ""
    total_bytes: int = 0
    clip_kind: ClipKind | None = None  # None if it has no clip
    clip_bytes: int = 0
    clip_crc32: int = 0

    @property
    def capture(self) -> CaptureInterval:
        return CaptureInterval(
            self.start_time, self.end_time, self.boot, self.start_uptime_s, self.recording, self.offset_s
        )

    def correct_times(self, epochs: list[Epoch]) -> ItemRecord:
        """Returns the record with its times moved by any step of the clock since, for comparing with consents."""
        error_s = get_clock_error_s(epochs, self.capture)
        start_time, end_time, stored_at = (time - error_s for time in (self.start_time, self.end_time, self.stored_at))
        return replace(self, start_time=start_time, end_time=end_time, stored_at=stored_at)

    def compute_crc32(self) -> int:
        return zlib.crc32(msgspec.msgpack.encode(self))


class ValidItem(NamedTuple):
    """An item from another directory that has passed `validate_item`."""

    item: Item
    record: ItemRecord


def get_clip_kind(result: Result) -> ClipKind:
    return "wordless_clip" if is_wordless(result.columns.get("disguise", "")) else "clip"


def get_data_kind(record: ItemRecord) -> DataKind:
    """Returns what the policy must permit for the item's rows to be held."""
    return "features" if record.kind == "segment" else record.kind


def describe_item(item: Item, source: str = "") -> ItemRecord:
    """Returns the record of `item`, without the fields of its clip."""
    if isinstance(item, SegmentItem):
        record = describe_result(item.result, item.capture, item.stored_at)
    else:
        kind: ItemKind = "company" if item.row.table == company_table.TABLE else "listening"
        record = create_record(item.day, item.id, kind, item.capture, item.stored_at)
    record.source, record.total_bytes = source, sum(len(row.line) for row in item.rows)
    return record


def describe_result(result: Result, capture: CaptureInterval | None = None, stored_at: float = 0) -> ItemRecord:
    """Returns the record of a segment. Without `capture`, both it and `stored_at` are taken from the row."""
    if capture is None:
        capture = _infer_capture(result)
        stored_at = capture.end
    kind: ItemKind = "segment" if result.speaker or result.emotion else "borderline"
    record = create_record(result.utc_day, result.segment, kind, capture, stored_at)
    record.speaker, record.emotion = result.speaker or result.candidate, result.emotion
    record.certainty, record.local_day = max(result.scores.values(), default=1.0), str(result.local_day)
    return record


def create_record(day: date, item_id: int, kind: ItemKind, capture: CaptureInterval, stored_at: float) -> ItemRecord:
    """Every time is made a float, as SQLite will return it, or the record would not match its checksum."""
    start, end, uptime_s, offset_s = (
        value + 0.0 for value in (capture.start, capture.end, capture.start_uptime_s, capture.offset_s)
    )
    return ItemRecord(
        str(day), item_id, kind, start, end, capture.boot, uptime_s, capture.recording, offset_s, stored_at + 0.0
    )


def _infer_capture(result: Result) -> CaptureInterval:
    recording = 0 if result.origin == "recording" else None
    return CaptureInterval(result.time, result.time + result.duration_s, recording=recording)


def create_table_item(row: Row, stored_at: float | None = None, occurrence: int = 0) -> TableItem:
    """Returns the item of a company or listening `row`.

    A listening row has no id column, so its id is a hash. `occurrence` tells identical rows apart.
    """
    values = row.parse()
    if row.table == company_table.TABLE:
        hour = HourlyTotals.parse(values)
        item_id = hour.id
        capture = CaptureInterval(hour.start, hour.start + company_table.HOUR_S, recording=hour.recording)
    else:
        digest = hashlib.blake2s(b"%d %s" % (occurrence, row.line), digest_size=8).digest()
        item_id, start = 10**14 + int.from_bytes(digest) % (9 * 10**14), float(values["start"])
        number = values.get("recording", round(start * 100))  # without the column, the start identifies a recording
        capture = CaptureInterval(
            start, float(values["end"]), recording=None if number == arff.MISSING else int(number)
        )
    return TableItem(item_id, capture, capture.start if stored_at is None else stored_at, row)


def build_items(rows: Iterable[Row], read_clip: Callable[[int], bytes | None]) -> Iterator[Item]:
    """Groups valid ARFF `rows` into items. Rows of a segment that has no results row are left out."""
    rows_by_segment, occurrences = defaultdict[int, dict[str, Row]](dict), Counter[bytes]()
    for row in rows:
        if _SEGMENT_TABLE.fullmatch(row.table):
            rows_by_segment[int(row.line.partition(b",")[0])].setdefault(row.table, row)
        else:
            yield create_table_item(row, occurrence=occurrences[row.line])
            occurrences[row.line] += 1
    for segment, segment_rows in rows_by_segment.items():
        if results_row := segment_rows.pop("results", None):
            capture = _infer_capture(result := Result.parse(results_row.parse()))
            clip = read_clip(segment) if result.has_clip else None
            yield SegmentItem(segment, capture, capture.end, [*segment_rows.values(), results_row], clip)


def validate_item(item: Item, source: str = "") -> ValidItem:
    """Checks an item from the device `source`. Raises CorruptDataError if it is not safe to store."""
    tables, is_segment = [row.table for row in item.rows], isinstance(item, SegmentItem)
    if is_segment:
        is_valid = all(map(_SEGMENT_TABLE.fullmatch, tables)) and tables[-1:] == ["results"]
    else:
        is_valid = tables[0] in (company_table.TABLE, "listening")
    if not is_valid or len(set(tables)) < len(tables) or not 10**14 <= item.id < 10**15:
        raise CorruptDataError(f"item {item.id} has an invalid id or invalid tables: {tables}")
    for row in item.rows:
        header = arff.parse_header(row.header)
        has_id = row.table == "listening" or row.line.startswith(b"%d," % item.id)
        is_named_right = header and (row.table.startswith("features/") or header.metadata.get("table") == row.table)
        if not (header and is_named_right and has_id and header.row_pattern.fullmatch(row.line)):
            raise CorruptDataError(f"item {item.id}: its row in table {row.table!r} does not match the header")
    try:
        record = describe_item(item, source)
    except (ValueError, KeyError, OverflowError, OSError) as error:
        raise CorruptDataError(f"item {item.id}: invalid value ({error})") from error
    times = record.start_time, record.end_time, record.start_uptime_s, record.offset_s, record.stored_at
    if not all(abs(value) < _MAX_TIME for value in times) or not 0 <= (record.recording or 0) < 2**63:
        raise CorruptDataError(f"item {item.id}: invalid capture interval {item.capture}")
    return ValidItem(item, record)
