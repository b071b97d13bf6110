"""What an erasure selects, its permanent record, and the tombstones that list the erased ids."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce import clock
from sottovoce.storage import arff, catalogue, company_table
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.items import ItemRecord, describe_result
from sottovoce.storage.results import Result
from sottovoce.storage.timeline import CaptureInterval, Span

TOMBSTONE_DIRECTORY = "tombstones"
OVERLAP_TOLERANCE_S = 0.1  # neighbouring utterances of a recording can share this much


class Selection(msgspec.Struct, frozen=True):
    """An item is selected if any field names it."""

    spans: tuple[Span, ...] = ()  # in Unix seconds: the segments and the hours of company that they touch
    segments: frozenset[int] = frozenset()  # ids, of segments or of hours of company
    speakers: tuple[str, ...] = ()
    recordings: frozenset[int] = frozenset()  # by number: their rows in the listening and company tables
    includes_borderline: bool = False  # also the borderline voices that name no resident

    def overlaps(self, start: float, end: float) -> bool:
        return any(start <= span_end and span_start <= end for span_start, span_end in self.spans)

    def names(self, record: ItemRecord) -> bool:
        """Returns whether the item is selected by its id, speaker or recording, and so whatever its time."""
        is_of_recording = record.kind in ("company", "listening") and record.recording in self.recordings
        return record.id in self.segments or record.speaker in self.speakers or is_of_recording

    def matches(self, record: ItemRecord) -> bool:
        if self.names(record) or (record.kind == "borderline" and self.includes_borderline and not record.speaker):
            return True
        end = record.end_time - (0.001 if record.kind == "company" else 0)  # the next hour starts at its end
        return record.kind != "listening" and self.overlaps(record.start_time, end)

    def get_day_range(self) -> tuple[date, date]:
        """Returns the first and the last UTC day whose files can hold a selected item."""
        if not self.spans or self != Selection(self.spans):
            return date.min, date.max
        starts, ends = zip(*self.spans, strict=True)
        return clock.to_utc_date(max(0, min(starts) - company_table.HOUR_S)), clock.to_utc_date(max(ends))

    def find_segments(self, data_directory: DataDirectory) -> Iterator[ItemRecord]:
        return filter(self.matches, catalogue.read_segments(data_directory, *self.get_day_range()))

    def count_segments(self, data_directory: DataDirectory) -> int:
        return sum(1 for _ in self.find_segments(data_directory))

    def covers(self, result: Result) -> bool:
        return self.matches(describe_result(result))

    def find_results(self, data_directory: DataDirectory) -> Iterator[Result]:
        """Yields the selected rows of the results table, with all their columns."""
        keys = {b"%d" % segment for segment in self.segments} if self == Selection(segments=self.segments) else None
        for path in data_directory.list_table_files("results", *self.get_day_range()):
            if keys is None or any(line[:15] in keys for line in path.read_bytes().splitlines()):
                results = map(Result.parse, arff.read_rows(path))
                yield from (
                    result for result in results if (result.segment in self.segments if keys else self.covers(result))
                )


class Erasure(msgspec.Struct, frozen=True, tag=True, dict=True, omit_defaults=True):
    """The record of one erasure. It is kept for good, and applies to items that arrive at any later time."""

    id: int
    time: float
    selection: Selection
    captures: tuple[CaptureInterval, ...] = ()  # of erased clips of recordings, which get new ids if processed again
    sources: tuple[str, ...] | None = None  # the devices whose items it reaches; None for all
    boot: str = ""  # with `uptime_s`, when the device made it; empty if the study did
    uptime_s: float = 0
    is_replacement: bool = False  # the segments were removed only to be processed again

    @property
    def erased_speakers(self) -> tuple[str, ...]:
        """The speakers of whom nothing is to remain, as opposed to only what some devices sent."""
        return self.selection.speakers if self.sources is None else ()

    def find_segments(self, data_directory: DataDirectory) -> Iterator[ItemRecord]:
        days = () if self.captures else self.selection.get_day_range()
        return filter(self.covers, catalogue.read_segments(data_directory, *days))

    def covers(self, record: ItemRecord) -> bool:
        """Returns whether the item is erased. `record.stored_at` is infinite for one that is about to be stored."""
        selection = self.selection
        if self.sources is not None and record.source not in self.sources:
            return False
        if selection.names(record) or self._covers_capture(record):
            return True
        if self._precedes(record):
            return False
        if selection.spans and record.boot and record.boot == self.boot:
            start = record.start_uptime_s + self.time - self.uptime_s  # by the clock that dated the spans
            if selection.overlaps(start, start + record.end_time - record.start_time):
                return True
        return selection.matches(record)

    def _precedes(self, record: ItemRecord) -> bool:
        """Returns whether the item's audio came after this erasure, whatever a wrong clock dated it."""
        if record.boot and self.boot:
            return record.start_uptime_s > self.uptime_s if record.boot == self.boot else record.stored_at > self.time
        if record.kind == "company" and record.stored_at < math.inf:  # a new row for the rest of an erased hour
            return record.stored_at > self.time
        return record.kind == "borderline" and not self.selection.spans and record.start_time > self.time

    def _covers_capture(self, record: ItemRecord) -> bool:
        if not self.captures or record.recording is None or record.kind not in ("segment", "borderline"):
            return False
        by_recording = self._captures_by_recording
        duration_s = record.end_time - record.start_time
        spans = [
            (capture.offset_s - record.offset_s, capture) for capture in by_recording.get(record.recording or -1, ())
        ]
        # Where either recording is unknown, only the wall-clock times can be compared.
        unidentified = by_recording.get(0, ()) if record.recording else self.captures
        spans += [(capture.start - record.start_time, capture) for capture in unidentified]
        return any(
            min(duration_s, start_s + capture.duration_s) - max(0, start_s) > OVERLAP_TOLERANCE_S
            for start_s, capture in spans
        )

    @cached_property
    def _captures_by_recording(self) -> dict[int | None, list[CaptureInterval]]:
        captures = defaultdict(list)
        for capture in self.captures:
            captures[capture.recording].append(capture)
        return dict(captures)


class Tombstone(msgspec.Struct, frozen=True):
    """`tombstones/ID.json`: the ids that an erasure removed. The web page's user reads it, so it holds no span."""

    format: Literal[1]
    time: float
    selection: Selection
    days: tuple[date, ...]  # in UTC


def select_resident(pseudonym: str) -> Selection:
    """Selects a resident's rows, and those of borderline voices, which may be theirs."""
    return Selection(speakers=(pseudonym,), includes_borderline=True)


def list_erasures(data_directory: DataDirectory) -> list[Erasure]:
    return sorted(data_directory.read_documents("erasure", Erasure).values(), key=lambda erasure: erasure.time)


def list_erasures_to_send(data_directory: DataDirectory) -> list[Erasure]:
    """Returns those of a device's erasures that hold for the study's copies too."""
    return [erasure for erasure in list_erasures(data_directory) if erasure.sources is None]


def list_erased_intervals(data_directory: DataDirectory) -> list[Span]:
    """Returns the spans of time that were erased, in Unix seconds. They can overlap."""
    return sorted(span for erasure in list_erasures(data_directory) for span in erasure.selection.spans)


def read_tombstones(data_directory: DataDirectory, known: Container[Path] = ()) -> dict[Path, Tombstone]:
    """Returns the tombstones by their files, except the `known` ones."""
    paths = (path for path in data_directory.path.glob(f"{TOMBSTONE_DIRECTORY}/*.json") if path not in known)
    tombstones = (
        (path, data_directory.load_valid_document(data_directory.get_relative_name(path), Tombstone)) for path in paths
    )
    return {path: tombstone for path, tombstone in tombstones if tombstone}


def read_erased_selection(data_directory: DataDirectory) -> Selection:
    """Returns all that the tombstones name."""
    selections = [tombstone.selection for tombstone in read_tombstones(data_directory).values()]
    return Selection(
        tuple(span for selection in selections for span in selection.spans),
        frozenset[int]().union(*(selection.segments for selection in selections)),
        tuple(speaker for selection in selections for speaker in selection.speakers),
        frozenset[int]().union(*(selection.recordings for selection in selections)),
        any(selection.includes_borderline for selection in selections),
    )
