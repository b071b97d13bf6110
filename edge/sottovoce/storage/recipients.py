"""Who has had a speaker's clips: from the audit log, and from the clips that the web page has handed out."""

import math
import sqlite3
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sottovoce.errors import SottovoceError
from sottovoce.storage import audit
from sottovoce.storage.audit import Receipt
from sottovoce.storage.items import ItemRecord
from sottovoce.storage.label_database import LABELS_PATH, LabelStore


class _Handover(NamedTuple):
    recipient: str
    method: str
    time: float
    clips: Collection[int] | None  # None if they are not known


def _read_logged_handovers(root: Path) -> list[_Handover]:
    events = [event for event in audit.read_events(root) if event.clips]
    events_by_list = {event.clips: event for event in events}
    read_clips = cache(lambda name: audit.read_clip_list(root, events_by_list[name]))
    return [_Handover(event.to, event.action, event.time, read_clips(event.clips)) for event in events]


def _read_annotation_handovers(root: Path, logged: list[_Handover]) -> list[_Handover]:
    """A download from before the audit log began is known, but not what was in it."""
    if not (root / LABELS_PATH).exists():
        return []
    log_start = min((handover.time for handover in logged if handover.method == "download"), default=math.inf)
    with LabelStore(root) as labels:
        answers = labels.connection.execute("SELECT annotator, time, clip FROM answers").fetchall()
        query = "SELECT annotator, time FROM downloads WHERE time < ?"
        downloads = labels.connection.execute(query, (log_start,)).fetchall()
    handovers = [_Handover(annotator, "annotation", time, [clip]) for annotator, time, clip in answers]
    return handovers + [_Handover(annotator, "download", time, None) for annotator, time in downloads]


def _create_receipts(handovers: Iterable[_Handover], records: Iterable[ItemRecord]) -> list[Receipt]:
    speakers = {record.id: sys.intern(record.speaker) for record in records if record.speaker and record.clip_kind}
    clips, last_times = defaultdict[tuple[str, str, str], set[int]](set), dict[tuple[str, str, str], float]()
    for recipient, method, time, handed_clips in handovers:
        for clip in speakers.keys() & handed_clips if handed_clips is not None else ():
            clips[key := (speakers[clip], recipient, method)].add(clip)
            last_times[key] = max(time, last_times.get(key, 0))
        for speaker in set(speakers.values()) if handed_clips is None else ():
            last_times[key] = max(time, last_times.get(key := (speaker, recipient, method), 0))
    return [Receipt(*key, len(clips[key]) or None, time) for key, time in last_times.items()]


def list_receipts(root: Path, pseudonyms: Collection[str], records: Iterable[ItemRecord]) -> list[Receipt]:
    """Returns who has had the clips of `pseudonyms`: those of `records`, and those that have been deleted."""
    events, logged = audit.read_events(root), _read_logged_handovers(root)
    deleted = [receipt for event in events for receipt in event.receipts if receipt.pseudonym in pseudonyms]
    return deleted + _create_receipts(logged + _read_annotation_handovers(root, logged), records)


def log_deletion(
    root: Path, action: audit.Action, what: str, who: str, records: Iterable[ItemRecord], speakers: Collection[str] = ()
) -> None:
    """Logs that `records` are about to be deleted, with who has had their clips, since nothing will say so later."""
    counts = Counter[str | None]()

    def count_records() -> Iterator[ItemRecord]:
        """In one pass, since a resident's year has too many to hold."""
        for record in records:
            counts[record.speaker] += 1
            yield record

    handovers = _read_logged_handovers(root)
    with suppress(SottovoceError, sqlite3.DatabaseError):  # corrupt labels must not stop an erasure
        handovers += _read_annotation_handovers(root, handovers)
    receipts, pseudonyms = _create_receipts(handovers, count_records()), {*speakers, *filter(None, counts)}
    audit.append_event(
        root, action, f"{what}: segments: {counts.total()}", who=who, pseudonyms=pseudonyms, receipts=receipts
    )
