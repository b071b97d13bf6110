"""What has been processed and stored of each recording, so that nothing is stored twice and nothing is skipped.

The gate may decide on a turn minutes after it was spoken, so utterances arrive out of order, and each is recorded
with its span. A span stays when its row is erased, which keeps an erased clip from coming back.
"""

from collections.abc import Iterable
from datetime import date
from typing import Literal

from msgspec import Struct

from sottovoce.storage.data_directory import DocumentSource
from sottovoce.storage.erasure import OVERLAP_TOLERANCE_S
from sottovoce.storage.timeline import CaptureInterval, Span
from sottovoce.storage.transaction import Transaction

PAGE_S = 600  # spans are filed by ten minutes, so that a long recording does not rewrite them all for each row


class RecordingProgress(Struct, omit_defaults=True):
    """Spans are in seconds from the recording's start. A file that grew shares the progress of what it was."""

    format: Literal[1, 2] = 1
    complete: bool = False
    done_s: float = 0  # all before this is processed, though its spans are unknown
    same_as: str = ""  # the digest under which the progress is kept, if this is only a link
    latest: str = ""  # the digest of the file as it was last processed
    fingerprint: str = ""  # the key of the link that leads here when the recording has grown
    number: int | None = None  # in the listening and company tables
    start: float | None = None  # in Unix seconds
    length_s: float = 0
    grew_at_s: float = 0  # the length before it last grew
    listened_s: float = 0  # as much as the listening table accounts for
    heard: list[Span] = []  # every turn in these has been decided and stored
    dropped: dict[date, dict[str, int]] = {}  # what it added to each local day's counts

    def is_processed(self, start_s: float, end_s: float) -> bool:
        spans = [*self.heard, (0, self.done_s)] if self.done_s else self.heard
        return any(first <= start_s and end_s <= last for first, last in spans)


class StoredSpan(Struct, array_like=True, frozen=True):
    """An utterance that was stored, whether or not it has been erased since."""

    start_s: float
    end_s: float
    segment: int  # 0 for a stretch in which something may have been erased

    def overlaps(self, start_s: float, end_s: float) -> bool:
        return min(end_s, self.end_s) - max(start_s, self.start_s) > OVERLAP_TOLERANCE_S


def get_recording_number(digest: str) -> int:
    """Returns the number by which capture intervals name the recording. It stays when that is processed again."""
    return int(digest[:12], 16)


def create_capture(digest: str, recording_start: float, start_s: float, end_s: float) -> CaptureInterval:
    """Returns the interval from `start_s` to `end_s` of a recording that began at `recording_start`."""
    start, end = recording_start + start_s, recording_start + end_s
    return CaptureInterval(start, end, recording=get_recording_number(digest), offset_s=start_s)


def find_original_digest(source: DocumentSource, digest: str, fingerprints: Iterable[str] = ()) -> str:
    """Returns the digest under which the recording was first processed. `fingerprints` find a file that has grown."""
    for key in (digest, *fingerprints):
        if progress := source.read_document("recording", RecordingProgress, key):
            return progress.same_as or key
    return digest


def read_progress(source: DocumentSource, digest: str) -> RecordingProgress:
    return (
        source.read_document("recording", RecordingProgress, find_original_digest(source, digest))
        or RecordingProgress()
    )


def read_pages(source: DocumentSource, digest: str, start_s: float, end_s: float) -> dict[str, list[StoredSpan]]:
    """Returns the pages that reach into the span, by key. `digest` is the original one."""
    keys = (f"{digest}/{number}" for number in range(int(start_s // PAGE_S), int(end_s // PAGE_S) + 1))
    return {key: source.read_document("recording_page", list[StoredSpan], key) or [] for key in keys}


def is_stored(source: DocumentSource, digest: str, start_s: float, end_s: float) -> bool:
    """Returns whether this part of the recording has a row already, or had one that was erased."""
    spans = (span for page in read_pages(source, digest, start_s, end_s).values() for span in page)
    is_covered = start_s < read_progress(source, digest).done_s - OVERLAP_TOLERANCE_S
    return is_covered or any(span.overlaps(start_s, end_s) for span in spans)


def add_stored_spans(transaction: Transaction, digest: str, spans: Iterable[StoredSpan]) -> None:
    """Puts each span on every page that it reaches into."""
    pages: dict[str, list[StoredSpan]] = {}
    for span in spans:
        for key, page in read_pages(transaction, digest, span.start_s, span.end_s).items():
            pages.setdefault(key, page).append(span)
    for key, page in pages.items():
        transaction.put_document("recording_page", key, page)


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Returns `spans` in order, with those that touch or overlap joined."""
    merged: list[Span] = []
    for start_s, end_s in sorted(span for span in spans if span[0] < span[1]):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end_s, merged[-1][1])
        else:
            merged.append((start_s, end_s))
    return merged
