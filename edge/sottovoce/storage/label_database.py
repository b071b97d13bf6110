"""The annotators' answers, in SQLite. Clips are known by id alone, with nothing of who spoke or when."""

import json
import sqlite3
from collections.abc import Collection, Container, Iterable
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from sottovoce import clock
from sottovoce.errors import CorruptDataError, InvalidInputError
from sottovoce.storage.migrations.labels import migrate_label_database, upgrade_labels_json
from sottovoce.system.files import lock_directory, write_file_atomically

LABELS_PATH = "annotation/labels.sqlite"
NOT_SPEECH = "not_speech"
CANNOT_TELL = "cannot_tell"
NAMES_SOMEONE = "names_someone"
SKIPPED = "skipped"
NON_EMOTION_LABELS = NOT_SPEECH, CANNOT_TELL, NAMES_SOMEONE
ALL_CLIPS = "all"  # the method of a draw that cancels the earlier ones
# Whether a row of `answers` counts. A flag counts even if its annotator is set aside.
IS_COUNTED_SQL = f"(label IS '{NAMES_SOMEONE}' OR annotator NOT IN (SELECT annotator FROM standing WHERE set_aside))"
ANSWER_COLUMNS = "clip, annotator, label, valence, arousal, time, is_wordless"
_IS_STUDY_CLIP_SQL = "clip NOT IN (SELECT clip FROM reference_clips)"
LEASE_TIMEOUT_S = 1800  # an unanswered clip goes to someone else after this long
_BUSY_TIMEOUT_S = 30


@dataclass(frozen=True)
class Answer:
    clip: int
    annotator: str
    label: str
    valence: int | None  # from 1 to 5, as is arousal
    arousal: int | None
    time: float  # Unix seconds
    is_wordless: bool = False  # whether the clip has no words

    @classmethod
    def from_row(cls, row: tuple[Any, ...]) -> Answer:
        """`row` has the values of ANSWER_COLUMNS."""
        clip, annotator, label, valence, arousal, time, is_wordless = row
        return cls(clip, annotator, label, valence, arousal, time, bool(is_wordless))

    def has_same_values(self, other: Answer) -> bool:
        return (self.label, self.valence, self.arousal) == (other.label, other.valence, other.arousal)

    def supersedes(self, earlier: Answer) -> bool:
        """Of one annotator's two answers to a clip the later wins, but a flag wins over any other answer."""
        if NAMES_SOMEONE in (self.label, earlier.label):
            return earlier.label != NAMES_SOMEONE
        return self.time >= earlier.time


ReferenceAnswer = tuple[Answer, str]  # an answer to a reference clip, and that clip's true emotion


class LabelsDocument(msgspec.Struct):
    """A parcel's labels.json."""

    format: Literal[2]
    answers: list[Answer]
    standing: list[tuple[str, int, float]] = []  # annotator, whether set aside, and since when
    chances: dict[int, float] = {}  # inclusion probabilities, by clip
    reference_answers: list[ReferenceAnswer] = []

    def list_answers(self) -> list[Answer]:
        return [*self.answers, *(answer for answer, _ in self.reference_answers)]

    def list_clips(self) -> set[int]:
        return {answer.clip for answer in self.list_answers()} | self.chances.keys()

    def omit_clips(self, clips: Collection[int]) -> LabelsDocument:
        return msgspec.structs.replace(
            self,
            answers=[answer for answer in self.answers if answer.clip not in clips],
            chances={clip: chance for clip, chance in self.chances.items() if clip not in clips},
            reference_answers=[pair for pair in self.reference_answers if pair[0].clip not in clips],
        )


def decode_labels(content: bytes) -> LabelsDocument:
    """`content` is the result of `LabelStore.dump_json`, in any release."""
    try:
        return msgspec.json.decode(upgrade_labels_json(content), type=LabelsDocument)
    except msgspec.DecodeError as error:
        raise CorruptDataError(f"labels.json: corrupt, or from a later release ({error})") from error


def _create_database(path: Path) -> None:
    """Writes the file atomically with its first page, so that an empty file is always a corrupt one."""
    with lock_directory(path.parent), closing(sqlite3.connect(":memory:")) as connection:
        if not path.exists():
            connection.execute("PRAGMA user_version = 0")
            write_file_atomically(path, connection.serialize())
            path.chmod(0o660)


class LabelStore:
    """One connection, for one thread at a time. `with store:` closes it; `with store.connection:` is a transaction."""

    def __init__(self, root: Path, *, in_memory: bool = False) -> None:
        """Opens the labels of the data directory or study `root`. With `in_memory`, the file is only read."""
        self.root = root
        self._path = path = root / LABELS_PATH
        if not path.parent.exists():  # the web server and the commands run as two users of one group
            path.parent.mkdir(parents=True, exist_ok=True)
            path.parent.chmod(0o770)
        if not path.exists():
            _create_database(path)
        self._connect(in_memory=in_memory)

    def _connect(self, *, in_memory: bool = False) -> None:
        self._inode = self._path.stat().st_ino
        database = ":memory:" if in_memory else self._path
        self.connection = sqlite3.connect(database, timeout=_BUSY_TIMEOUT_S, check_same_thread=False)
        with ExitStack() as on_failure:
            on_failure.callback(self.connection.close)
            if in_memory:
                with closing(sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_S)) as source:
                    source.backup(self.connection)
            self.connection.execute("PRAGMA secure_delete = ON")
            migrate_label_database(self.connection, self._path)
            self._restore_abandoned_answers()
            on_failure.pop_all()

    def _restore_abandoned_answers(self) -> None:
        """An answer that was undone and never replaced counts again, even if the web server has since stopped."""
        condition = "label IS NULL AND undone_label IS NOT NULL AND time < ?"
        expiry_time = clock.get_time() - LEASE_TIMEOUT_S
        if self.connection.execute(f"SELECT 1 FROM answers WHERE {condition}", (expiry_time,)).fetchone():
            with self.connection:
                self.connection.execute(f"UPDATE answers SET label = undone_label WHERE {condition}", (expiry_time,))

    def reopen_if_replaced(self) -> bool:
        """Reconnects if a repair has replaced the file. Returns whether `connection` is now a new object."""
        if is_replaced := self._path.stat().st_ino != self._inode:
            self.connection.close()
            self._connect()
        return is_replaced

    def __enter__(self) -> LabelStore:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def list_annotator_names(self) -> list[str]:
        """Returns everyone who has had a token or given an answer."""
        query = "SELECT name FROM annotators UNION SELECT annotator FROM answers"
        return [name for (name,) in self.connection.execute(query)]

    def resolve_annotator_name(self, name: str) -> str:
        """Returns the stored spelling of `name`, if there is one: "Ann" and "ann " are one annotator."""
        if not (name := " ".join(name.split())):
            raise InvalidInputError("the annotator's name is empty")
        matches = [stored for stored in self.list_annotator_names() if stored.casefold() == name.casefold()]
        return matches[0] if matches and name not in matches else name

    def resolve_annotator_names(self, answers: list[Answer]) -> list[Answer]:
        """Returns `answers` with each name in its stored spelling, or else in its first spelling among them."""
        first_spellings = {answer.annotator.casefold(): answer.annotator for answer in reversed(answers)}
        names = {folded: self.resolve_annotator_name(name) for folded, name in first_spellings.items()}
        return [replace(answer, annotator=names[answer.annotator.casefold()]) for answer in answers]

    def get_answer(self, clip: int, annotator: str) -> Answer | None:
        """Returns None if `annotator` has not answered `clip`, or has skipped it."""
        query = f"SELECT {ANSWER_COLUMNS} FROM answers WHERE clip = ? AND annotator = ? AND label != ?"
        row = self.connection.execute(query, (clip, annotator, SKIPPED)).fetchone()
        return Answer.from_row(row) if row else None

    def record_answers(self, answers: Iterable[Answer], *, on_page: bool = False) -> None:
        """Stores each answer that supersedes the stored one. Those given `on_page` can be undone there."""
        query = f"REPLACE INTO answers ({ANSWER_COLUMNS}, on_page) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")  # or a flag could arrive between the read and the write
            for answer in answers:
                if not (earlier := self.get_answer(answer.clip, answer.annotator)) or answer.supersedes(earlier):
                    self.connection.execute(query, (*astuple(answer), on_page))

    def list_answers(self, *, include_set_aside: bool = False) -> list[Answer]:
        """Returns the answers by clip and annotator, without skips and without those to reference clips."""
        query = f"""SELECT {ANSWER_COLUMNS} FROM answers
            WHERE label != ? AND (? OR {IS_COUNTED_SQL}) AND {_IS_STUDY_CLIP_SQL} ORDER BY clip, annotator"""
        return list(map(Answer.from_row, self.connection.execute(query, (SKIPPED, include_set_aside))))

    def list_reference_answers(self) -> list[ReferenceAnswer]:
        """Returns every annotator's answers to reference clips, without skips and flags."""
        query = f"""SELECT emotion, {ANSWER_COLUMNS} FROM answers JOIN reference_clips USING (clip)
            WHERE emotion IS NOT NULL AND label NOT IN (?, ?) ORDER BY clip, annotator"""
        return [(Answer.from_row(row[1:]), row[0]) for row in self.connection.execute(query, (SKIPPED, NAMES_SOMEONE))]

    def get_withdrawn_clips(self) -> set[int]:
        """Returns the clips that someone has flagged as giving away a name."""
        query = f"SELECT clip FROM answers WHERE label = ? AND {_IS_STUDY_CLIP_SQL}"
        return {clip for (clip,) in self.connection.execute(query, (NAMES_SOMEONE,))}

    def get_set_aside_annotators(self) -> set[str]:
        """Returns the annotators whose answers are kept, but do not count."""
        return {name for (name,) in self.connection.execute("SELECT annotator FROM standing WHERE set_aside")}

    def set_annotator_status(self, annotator: str, *, set_aside: bool) -> None:
        with self.connection:
            self.connection.execute("REPLACE INTO standing VALUES (?, ?, ?)", (annotator, set_aside, clock.get_time()))

    def get_active_draw_id(self) -> int:
        """Returns the id of the latest draw, or 0 if annotators get every clip."""
        latest = self.connection.execute("SELECT draw, method FROM draws ORDER BY draw DESC LIMIT 1").fetchone()
        return int(latest[0]) if latest and latest[1] != ALL_CLIPS else 0

    def get_inclusion_probabilities(self) -> dict[int, float]:
        """Returns each clip that was drawn for annotation, with its probability of being drawn."""
        return dict(self.connection.execute("SELECT clip, chance FROM chances WHERE chosen"))

    def dump_json(self) -> bytes:
        """Returns what the study needs of a device's labels. It includes no token."""
        statuses = self.connection.execute("SELECT * FROM standing ORDER BY annotator").fetchall()
        answers = self.list_answers(include_set_aside=True)
        probabilities = self.get_inclusion_probabilities()
        reference_answers = self.list_reference_answers()
        return msgspec.json.encode(LabelsDocument(2, answers, statuses, probabilities, reference_answers))

    def merge_document(self, document: LabelsDocument) -> None:
        """Merges a device's labels, idempotently. It sets the status only of annotators who work on its clips alone."""
        query = """SELECT name FROM annotators
            UNION SELECT annotator FROM answers WHERE clip NOT IN (SELECT value FROM json_each(?))"""
        other_annotators = {name for (name,) in self.connection.execute(query, (json.dumps([*document.list_clips()]),))}
        with self.connection:
            self.connection.executemany(
                "INSERT OR IGNORE INTO reference_clips VALUES (?, ?, NULL)",
                ((answer.clip, emotion) for answer, emotion in document.reference_answers),
            )
            self.connection.executemany(
                """INSERT INTO standing VALUES (?, ?, ?) ON CONFLICT
                DO UPDATE SET set_aside = excluded.set_aside, time = excluded.time WHERE excluded.time > time""",
                (status for status in document.standing if status[0] not in other_annotators),
            )
            self.connection.executemany(
                """INSERT INTO chances VALUES (?, ?, 1) ON CONFLICT
                DO UPDATE SET chance = max(chance, excluded.chance), chosen = 1""",
                document.chances.items(),
            )
        self.record_answers(document.list_answers())

    def erase_clips(self, clips: Container[int]) -> None:
        """Deletes every row about `clips`. The table `clips` exists only once the web server has run."""
        with self.connection:
            for table in ("answers", "chances", "clips"):
                if self.connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone():
                    stored = [row for row in self.connection.execute(f"SELECT clip FROM {table}") if row[0] in clips]
                    self.connection.executemany(f"DELETE FROM {table} WHERE clip = ?", stored)
