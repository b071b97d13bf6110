"""Reads labels that annotators send back: the exported sheet, filled in, or Label Studio's JSON or CSV export."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import msgspec

from sottovoce import clock
from sottovoce.errors import InvalidInputError
from sottovoce.storage.label_database import NAMES_SOMEONE, NON_EMOTION_LABELS, Answer
from sottovoce_study.sheets.table_reader import MAX_FILE_BYTES, normalise_label, read_table

MAX_REPORTED_ERRORS = 20
_NUMBERED_USER = re.compile(r"label-studio-\d+")
_LABEL_STUDIO_COLUMNS = {"annotation_id", "annotator", "lead_time"}


class _ControlValue(msgspec.Struct):
    choices: list[str] = []
    rating: int | float | None = None

    def to_text(self) -> str:
        return " ".join(self.choices) or str(self.rating or "")


class _ControlResult(msgspec.Struct):
    from_name: str = ""
    value: _ControlValue = msgspec.field(default_factory=_ControlValue)


class _User(msgspec.Struct):
    id: int | None = None
    email: str | None = None


class _Annotation(msgspec.Struct):
    result: list[_ControlResult]
    completed_by: int | str | _User | None = None
    was_cancelled: bool = False
    created_at: datetime | None = None
    updated_at: datetime | None = None


class _TaskData(msgspec.Struct):
    clip: str | int = ""
    audio: str = ""


class _Task(msgspec.Struct):
    data: _TaskData
    annotations: list[_Annotation] = []


@dataclass(frozen=True)
class _Row:
    location: str  # for error messages
    cells: dict[str, str]
    time: float | None = None  # a plain sheet does not say when it was filled in


@dataclass(frozen=True)
class LabelFile:
    answers: list[Answer]
    # Case-folded names that come from the file's path or a Label Studio user number, and may be someone else's too.
    guessed_names: set[str]


def read_label_file(
    path: Path, annotator: str | None, labels: Sequence[str], known_clips: Mapping[int, bool]
) -> LabelFile:
    """Returns every answer in `path`, or raises InvalidInputError with each error's line.

    `annotator` overrides the names in the file. `labels` are the study's emotion labels. `known_clips` says of
    each valid id whether its clip is wordless.
    """
    all_labels = (*labels, *NON_EMOTION_LABELS)
    now = clock.get_time()
    labels_by_spelling = {normalise_label(label): label for label in all_labels} | {"name": NAMES_SOMEONE}
    default_name = f"{path.resolve().parent.name}/{path.stem}"
    answers = dict[tuple[int, str], Answer]()
    names_in_file = set[str]()
    errors = []
    for row in _read_rows(path):
        try:
            if answer := _parse_answer(row.cells, row.time or now, labels_by_spelling, known_clips):
                names_in_file.add(answer.annotator.casefold())
                answer = replace(answer, annotator=annotator or answer.annotator or default_name)
                earlier = answers.setdefault(key := (answer.clip, answer.annotator.casefold()), answer)
                if answer.time == earlier.time and not answer.has_same_values(earlier):
                    raise ValueError(f"{row.cells['clip']!r} has two different answers from {answer.annotator}")
                answers[key] = answer if answer.supersedes(earlier) else earlier
        except ValueError as error:
            errors.append(f"{row.location}: {error}")
    if annotator and len(names := sorted(names_in_file - {""})) > 1:
        errors = [f"it holds the answers of {', '.join(names)}, who are not one person; leave out --annotator"]
    if errors:
        suffix = f"; and {len(errors) - MAX_REPORTED_ERRORS} more" if len(errors) > MAX_REPORTED_ERRORS else ""
        if any("unknown label" in error for error in errors):
            suffix += f"; the labels are {', '.join(all_labels)}"
        raise InvalidInputError(f"{path}: nothing was imported: {'; '.join(errors[:MAX_REPORTED_ERRORS])}{suffix}")
    guessed_names = {" ".join(default_name.split()).casefold(), *filter(_NUMBERED_USER.fullmatch, names_in_file)}
    # A time in the future would supersede every later correction.
    clamped_answers = [replace(answer, time=min(answer.time, now)) for answer in answers.values()]
    return LabelFile(clamped_answers, set() if annotator else guessed_names)


def _read_rows(path: Path) -> Iterator[_Row]:
    if path.suffix.lower() == ".json":
        yield from _read_label_studio_json(path)
        return
    for line, cells in read_table(path, "clip", ["file", "audio"]).items():
        if not cells.keys() >= _LABEL_STUDIO_COLUMNS:
            yield _Row(f"line {line}", cells)
        elif cells.get("was_cancelled", "").lower() != "true":
            yield _convert_label_studio_row(path, line, cells)


def _read_label_studio_json(path: Path) -> Iterator[_Row]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path}: more than {MAX_FILE_BYTES:,} bytes; send labels in smaller files")
    try:
        tasks = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=list[_Task])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInputError(
            f"{path}: not Label Studio's JSON export (choose JSON, not JSON-MIN): {error}"
        ) from error
    for number, task in enumerate(tasks, 1):
        for annotation in (annotation for annotation in task.annotations if not annotation.was_cancelled):
            user, moment = annotation.completed_by, annotation.updated_at or annotation.created_at
            name = _format_user(user.email or user.id if isinstance(user, _User) else user)
            cells = {"emotion": ""} | {result.from_name: result.value.to_text() for result in annotation.result}
            cells |= {"clip": str(task.data.clip or task.data.audio), "annotator": name}
            yield _Row(f"task {number}", cells, moment.timestamp() if moment else None)


def _convert_label_studio_row(path: Path, line: int, cells: dict[str, str]) -> _Row:
    """Label Studio's CSV holds a single choice as text, and a rating as JSON: [{"rating": 4}]."""
    converted = {"emotion": ""} | cells | {"annotator": _format_user(cells["annotator"])}
    try:
        for scale in (scale for scale in ("valence", "arousal") if cells.get(scale, "").startswith("[")):
            values = msgspec.json.decode(cells[scale], type=list[_ControlValue])
            converted[scale] = " ".join(value.to_text() for value in values)
        timestamp = cells.get("updated_at") or cells.get("created_at")
        return _Row(f"line {line}", converted, datetime.fromisoformat(timestamp).timestamp() if timestamp else None)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"{path}, line {line}: not as Label Studio exports it: {error}") from error


def _format_user(user: int | str | None) -> str:
    return f"label-studio-{user}" if user else ""


def _parse_rating(cells: dict[str, str], scale: str) -> int | None:
    if (text := cells.get(scale, "")) and not re.fullmatch(r"[1-5]([.,]0+)?", text):
        raise ValueError(f"{scale} is {text!r}, not a whole number from 1 to 5")
    return int(text[0]) if text else None


def _parse_answer(
    cells: dict[str, str], time: float, labels_by_spelling: dict[str, str], known_clips: Mapping[int, bool]
) -> Answer | None:
    """Returns None for a row that was left empty. The answer's annotator is empty unless the row names one."""
    if not cells.keys() & {"emotion", "label"}:
        raise ValueError("there is no column 'emotion'")
    label_text = cells.get("emotion") or cells.get("label", "")
    valence = _parse_rating(cells, "valence")
    arousal = _parse_rating(cells, "arousal")
    if not (label_text or valence or arousal):
        return None
    clip_match = re.search(r"(?<!\d)(\d{15})(\.flac)?$", cells["clip"], re.IGNORECASE)
    if not clip_match or (clip := int(clip_match[1])) not in known_clips:
        raise ValueError(f"unknown clip {cells['clip']!r}")
    if not (label := labels_by_spelling.get(normalise_label(label_text))):
        raise ValueError(f"unknown label {label_text!r}")
    return Answer(clip, " ".join(cells.get("annotator", "").split()), label, valence, arousal, time, known_clips[clip])
