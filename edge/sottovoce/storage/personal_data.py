"""A copy of all that a device or a study holds on one person."""

import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import IO

import msgspec

from sottovoce.storage import arff, label_database, participants, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.storage.sealing import NO_KEY, StudyKey
from sottovoce.voiceprints import Resident

_DEVICE_README = """This is everything that the Sottovoce box holds on you.

resident.json  your name, what you consented to and when, and your voiceprint (numbers; it cannot be played)
learned.json   what your voiceprint has gained since you enrolled, if anything
checks/        the voice checks that you were asked to take
"""
_STUDY_README = """This is everything that the study's Sottovoce folder holds on you.
Your name and voiceprint are only on the box. There is a folder for each home in which you were heard.

"""
_COMMON_README = """register.json  the study's id for you, your pseudonyms, and what you consented to and when
labels.csv     what annotators heard in your clips, if any did
clips/         what you said, in a synthetic voice
results/       when you spoke, for how long, and the emotion that the box guessed
features/      acoustic measurements of those clips
voice/         measures of your own voice, such as its pitch and pace
rescored/      the emotion that a later model guessed, if one was asked

The .arff files are tables in plain text.
"""


def write_device_copy(
    data_directory: DataDirectory, resident: Resident, file: IO[bytes], key: StudyKey = NO_KEY
) -> int:
    """Writes a zip archive to `file`. Returns the number of segments."""
    entries = {
        resident.pseudonym: participants.read_register(data_directory).entries.get(
            resident.pseudonym, ParticipantEntry()
        )
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("README.txt", _DEVICE_README + _COMMON_README)
        archive.writestr("resident.json", msgspec.json.encode(resident))
        if learned := residents.read_learned(data_directory, resident.pseudonym):
            archive.writestr("learned.json", msgspec.json.encode(learned))
        for path in data_directory.path.glob(f"checks/{resident.pseudonym}.*"):
            archive.write(path, path.relative_to(data_directory.path))
        segments = _add_segments(archive, data_directory, tuple(entries), "", key)
        _add_records(archive, data_directory.path, entries, segments)
    return len(segments)


def write_study_copy(
    study: Path, homes: Iterable[DataDirectory], entries: Mapping[str, ParticipantEntry], file: IO[bytes], key: StudyKey
) -> int:
    """Writes a zip archive on the person whose pseudonyms `entries` has. Returns the number of segments."""
    segments = set[int]()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("README.txt", _STUDY_README + _COMMON_README)
        for home in homes:
            segments |= _add_segments(archive, home, tuple(entries), f"{home.path.name}/", key)
        _add_records(archive, study, entries, segments)
    return len(segments)


def _add_segments(
    archive: zipfile.ZipFile, data_directory: DataDirectory, speakers: tuple[str, ...], prefix: str, key: StudyKey
) -> set[int]:
    patterns = (f"{directory}/{speaker}.*" for directory in ("diary", "forms") for speaker in speakers)
    for path in (path for pattern in patterns for path in data_directory.path.glob(pattern)):
        archive.write(path, prefix + data_directory.get_relative_name(path))
    days: defaultdict[date, set[int]] = defaultdict(set)
    for record in Selection(speakers=speakers).find_segments(data_directory):
        days[date.fromisoformat(record.day)].add(record.id)
    for day, segments in days.items():
        for clip in data_directory.get_clip_sizes(segments):
            archive.writestr(prefix + clip, key.decrypt((data_directory.path / clip).read_bytes()))
        for path in data_directory.list_segment_files(day, day):
            lines = b"".join(key.decrypt_table(arff.read_selected_lines(path, segments.__contains__)))
            archive.writestr(prefix + data_directory.get_relative_name(path), lines, zipfile.ZIP_DEFLATED)
    return set().union(*days.values())


def _add_records(
    archive: zipfile.ZipFile, root: Path, entries: Mapping[str, ParticipantEntry], segments: set[int]
) -> None:
    """Annotators' names are their own data, and stay out."""
    archive.writestr("register.json", msgspec.json.encode(entries))
    if (root / label_database.LABELS_PATH).exists():
        with label_database.LabelStore(root) as labels:
            answers = [answer for answer in labels.list_answers(include_set_aside=True) if answer.clip in segments]
        rows = (
            f"{answer.clip}.flac,{answer.label},{answer.valence or ''},{answer.arousal or ''}\n" for answer in answers
        )
        archive.writestr("labels.csv", "clip,emotion,valence,arousal\n" + "".join(rows))
