"""Converts the clips that the built-in models used to 16 kHz FLAC, and writes their index.

`lists/NAME.csv.xz` has each clip's `name` and `split`, and its `part` where speakers are enrolled. Scenes depend on
the order of its rows.
"""

import csv
import io
import lzma
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import soundfile

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError
from sottovoce.system.files import write_file_atomically
from sottovoce_lab.corpora import scene_layouts, speech_layouts
from sottovoce_lab.corpora.source import MissingSourceError, Row, SourceClip, SourceTree
from sottovoce_study import workers

LISTS_DIRECTORY = Path(__file__).with_name("lists")
LAYOUTS: dict[str, Callable[[SourceTree, str], SourceClip]] = {
    "accents": speech_layouts.locate_accents,
    "an4": speech_layouts.locate_an4,
    "arabic-digits": speech_layouts.locate_arabic_digits,
    "commands": speech_layouts.locate_commands,
    "commonvoice": speech_layouts.locate_common_voice,
    "conversation": scene_layouts.locate_conversation,
    "crema-d": speech_layouts.locate_crema_d,
    "dialogues": scene_layouts.locate_dialogue,
    "emodb": speech_layouts.locate_emodb,
    "fsdd": speech_layouts.locate_fsdd,
    "librispeech": speech_layouts.locate_librispeech,
    "nemo": speech_layouts.locate_nemo,
    "noise": scene_layouts.locate_noise,
    "ravdess": speech_layouts.locate_ravdess,
    "readers": speech_layouts.locate_readers,
    "rooms": scene_layouts.locate_room,
    "speechocean": speech_layouts.locate_speechocean,
}


def read_clip_list(corpus_name: str) -> list[Row]:
    with lzma.open(LISTS_DIRECTORY / f"{corpus_name}.csv.xz", "rt", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _convert_clips(clips: Sequence[tuple[Path, SourceClip]]) -> None:
    for path, clip in clips:
        if not len(samples := clip.read_audio()):
            raise InvalidInputError(f"the source of the clip {path.stem} is too short")
        soundfile.write(path, samples.clip(-1, 1), SAMPLE_RATE, subtype="PCM_16")


def prepare_corpus(
    corpus_name: str, source_directory: Path, output_directory: Path, *, allow_missing: bool
) -> tuple[int, int]:
    """Returns the numbers of clips written and missing. The index is written last, so a failed run can be repeated."""
    if corpus_name not in LAYOUTS:
        raise InvalidInputError(f"unknown corpus {corpus_name!r}; expected one of {', '.join(LAYOUTS)}")
    if (index_path := output_directory / "index.csv").exists():
        raise ConflictError(f"{index_path} exists; delete it to prepare the corpus again")
    entries = {entry.pop("name"): entry for entry in read_clip_list(corpus_name)}
    source, rows, clips, missing = SourceTree(source_directory, entries), [], [], []
    for name, entry in entries.items():
        try:
            clip = LAYOUTS[corpus_name](source, name)
        except MissingSourceError as error:
            missing.append(str(error))
        else:
            clips.append((output_directory / f"{name}.flac", clip))
            rows.append({"file": f"{name}.flac"} | clip.columns | entry)
    if missing and not (rows and allow_missing):
        raise NotFoundError(f"{source_directory}: {_describe_missing(corpus_name, missing, len(rows))}")
    output_directory.mkdir(parents=True, exist_ok=True)
    workers.map_jobs(_convert_clips, [(chunk,) for chunk in workers.split_chunks(clips, 64)], "Converting")
    writer = csv.DictWriter(index := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    write_file_atomically(index_path, index.getvalue().encode())
    return len(rows), len(missing)


def _describe_missing(corpus_name: str, missing: list[str], found_count: int) -> str:
    examples = " and ".join(cause for cause, _ in Counter(missing).most_common(2))  # a missing table comes first
    if not found_count:
        return f"not a download of {corpus_name}: it lacks {examples}; docs/training.md lists what to download"
    return (
        f"{len(missing)} of the {len(missing) + found_count} clips of {corpus_name} are missing, since it lacks files "
        f"such as {examples}; complete the download, or add --allow-missing"
    )
