"""Converts the progress of a recording that 0.2.0 processed, which recorded only how far it had got."""

from pathlib import Path

from sottovoce import clock
from sottovoce.errors import ConflictError, InvalidInputError
from sottovoce.records import ListeningState
from sottovoce.storage import erasure, recordings
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.recordings import RecordingProgress, StoredSpan
from sottovoce.storage.timeline import Span
from sottovoce.storage.writer import Writer

_ROUNDING_S = 0.02
_MAX_LENGTH_S = 366 * 86400
_MARGIN_S = 0.15  # by which an utterance may be longer when it is processed again
_LENGTH_TOLERANCE_S = 0.5  # two decoders can differ by an encoder's padding


def is_processed(path: Path, progress: RecordingProgress, length_s: float) -> bool:
    """Returns whether 0.2.0 processed all `length_s` of the recording. It trusted the length in the file's header."""
    if progress.done_s > _MAX_LENGTH_S:
        raise InvalidInputError(f"{path}: release 0.2.0 processed it in part and dated it 1970; use --again")
    return progress.format == 1 and progress.complete and progress.done_s > length_s - _LENGTH_TOLERANCE_S


def upgrade_progress(writer: Writer, digest: str, modified_at: float, length_s: float, *, is_required: bool) -> None:
    """Records which rows are the recording's, if they can be told from those of other recordings.

    `modified_at` is the file's time, by which 0.2.0 dated it. With `is_required`, failure raises ConflictError.
    """
    data_directory = writer.data_directory
    if not (progress := recordings.read_progress(data_directory, digest)).done_s:
        return
    rows = (row for row in data_directory.read_rows("listening") if row["state"] == ListeningState.LISTENING)
    spans = [(float(row["start"]), float(row["end"])) for row in rows]
    is_complete = progress.format == 1 and progress.complete
    start = _find_start(spans, progress.done_s, modified_at) if is_complete else None
    length_s = min(progress.done_s, length_s)
    if start is not None and sum(_overlaps(span, (start, start + length_s)) for span in spans) <= 1:
        progress = RecordingProgress(2, number=round(start * 100), start=start, length_s=length_s, listened_s=length_s)
        progress.heard, stored_spans = [(0, length_s)], _find_stored_spans(data_directory, start, start + length_s)
    elif is_required:
        raise ConflictError(
            "release 0.2.0 processed it, and its rows cannot be told from others; use a new data folder"
        )
    else:
        progress.listened_s, stored_spans = progress.done_s if is_complete else progress.listened_s, []
    with writer.begin() as transaction:
        recordings.add_stored_spans(transaction, digest, stored_spans)
        transaction.put_document("recording", digest, progress)


def _overlaps(other: Span, own: Span) -> bool:
    """A span of impossible length, as of a chained Ogg file, is taken to end a day after it began."""
    end = other[1] if other[1] - other[0] < _MAX_LENGTH_S else other[0] + 86400
    return min(end, own[1]) - max(other[0], own[0]) > _ROUNDING_S


def _find_start(spans: list[Span], length_s: float, modified_at: float) -> float | None:
    """Returns the start of the only span of `length_s`, or among several of the one that ends at `modified_at`."""
    candidates = [span for span in spans if abs(span[1] - span[0] - length_s) < _ROUNDING_S]
    candidates = [span for span in candidates if abs(span[1] - modified_at) < _ROUNDING_S] or candidates
    return candidates[0][0] if len(candidates) == 1 else None


def _find_stored_spans(data_directory: DataDirectory, start: float, end: float) -> list[StoredSpan]:
    """If anything of those days was erased, it may have lain between the rows, so the gaps are barred too."""
    records = Selection(spans=((start, end),)).find_segments(data_directory)
    spans = sorted(
        (
            StoredSpan(max(0, round(record.start_time - start, 2)), round(record.end_time - start, 2), record.id)
            for record in records
            if record.recording is not None and start - _ROUNDING_S <= record.start_time < end
        ),
        key=lambda span: span.start_s,
    )
    first, last = clock.to_utc_date(start), clock.to_utc_date(end)
    tombstones = erasure.read_tombstones(data_directory).values()
    if any(
        first <= day <= last for tombstone in tombstones if not tombstone.selection.recordings for day in tombstone.days
    ):
        gaps = zip([0, *(span.end_s for span in spans)], [*(span.start_s for span in spans), end - start], strict=True)
        spans += [
            StoredSpan(since + _MARGIN_S, until - _MARGIN_S, 0)
            for since, until in gaps
            if until - since > 2 * _MARGIN_S
        ]
    return spans
