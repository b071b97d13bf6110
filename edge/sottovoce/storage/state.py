"""The store's running state, and the daily counts."""

import sqlite3
import zlib
from datetime import date
from typing import Literal

import msgspec

from sottovoce.storage.database import ChecksumError
from sottovoce.storage.timeline import Epoch

CounterKind = Literal["dropped", "clips_not_kept"]


class StoreState(msgspec.Struct):
    clip_bytes: int = 0
    accounted_until: float = 0  # the end of the daemon's last row in the listening table
    running: bool = False  # if this is true when the daemon starts, it has crashed
    disguise: str = ""  # of the last utterance stored
    clock: list[Epoch] = []
    sequence: int = 0  # the last number given to an outbox entry or a row's position
    documents_crc32: int = 0  # the XOR of all documents' checksums, which shows that none is missing


class DailyCounts(msgspec.Struct):
    """The counts of one local day."""

    stored: int = 0
    speech_s: float = 0
    bytes: int = 0
    emotions: dict[str, int] = {}
    dropped: dict[str, int] = {}
    clips_not_kept: dict[str, int] = {}


def select_state(connection: sqlite3.Connection) -> StoreState:
    content, crc32 = connection.execute("SELECT * FROM state").fetchone() or (None, None)
    if not isinstance(content, bytes) or zlib.crc32(content) != crc32:
        raise ChecksumError("the state does not match its checksum")
    return msgspec.json.decode(content, type=StoreState)


def write_state(connection: sqlite3.Connection, state: StoreState) -> None:
    content = msgspec.json.encode(state)
    connection.execute("REPLACE INTO state (rowid, content, crc32) VALUES (1, ?, ?)", (content, zlib.crc32(content)))


def select_daily_counts(connection: sqlite3.Connection, day: date, first: date, last: date) -> DailyCounts:
    """Returns the counts of the local `day`, whose items lie in the UTC days from `first` to `last`."""
    counts = DailyCounts()
    query = """SELECT emotion, count(*), total(end_time - start_time), total(total_bytes) FROM items
        WHERE day BETWEEN ? AND ? AND local_day = ? AND kind IN ('segment', 'borderline') GROUP BY emotion"""
    for emotion, count, speech_s, total_bytes in connection.execute(query, (str(first), str(last), str(day))):
        counts.bytes += int(total_bytes)
        if emotion:
            counts.stored += count
            counts.speech_s = round(counts.speech_s + speech_s, 2)
            counts.emotions[emotion] = count
    query = "SELECT kind, cause, count FROM counters WHERE day = ? AND count > 0"
    for kind, cause, count in connection.execute(query, (str(day),)):
        (counts.dropped if kind == "dropped" else counts.clips_not_kept)[cause] = count
    return counts
