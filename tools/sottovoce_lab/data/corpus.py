"""The clips of a corpus, with their speakers and labels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.capture import recording
from sottovoce.errors import NotFoundError
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_study.corpus_index import read_corpus_index
from sottovoce_study.sheets.table_reader import read_table

TRAINING_CORPORA = (
    "accents", "an4", "arabic-digits", "commands", "commonvoice", "crema-d", "emodb", "fsdd", "librispeech", "nemo",
    "noise", "ravdess", "readers", "rooms", "speechocean",
)  # fmt: skip


@dataclass(frozen=True)
class Clip:
    """One file of a corpus. A column that the index lacks is empty."""

    path: Path
    corpus: str
    speaker: str = ""
    sex: str = ""
    emotion: str = ""
    sentence: str = ""
    text: str = ""
    digits: str = ""
    part: str = ""
    split: str = ""
    age: str = ""
    votes: str = ""  # what listeners heard, as in "anger:1 neutral:3"

    def read(self) -> FloatArray:
        return recording.read_loudest_channel(self.path).samples

    @property
    def person(self) -> str:
        """The speaker, distinct across corpora."""
        return f"{self.corpus}/{self.speaker}"

    @property
    def is_older_adult(self) -> bool:
        """Whether the speaker is known to be 60 or over."""
        return self.age.replace(".", "", 1).isdecimal() and float(self.age) >= 60


def load_corpus(directory: Path, *, splits: Iterable[str] = (), required_columns: Iterable[str] = ()) -> list[Clip]:
    """Returns the clips of `splits` (all by default). Each must have a value in `required_columns`."""
    rows = read_corpus_index(directory, splits=set(splits), required_columns=list(required_columns))
    return [Clip(path, **row) for path, row in rows.items()]


def read_index_rows(directory: Path, split: str, required_columns: Iterable[str] = ()) -> list[dict[str, str]]:
    """Returns all columns of the rows of `split`, verbatim and in the index's order. `file` includes `directory`."""
    valid_paths = read_corpus_index(directory, splits=[split], required_columns=list(required_columns))
    rows = read_table(directory / "index.csv", "file").values()
    return [row | {"file": str(path)} for row in rows if (path := directory / row["file"]) in valid_paths]


def require_training_corpora(corpora: Path) -> list[Path]:
    """Returns the directory of each of `TRAINING_CORPORA`, after checking that its index and files exist."""
    if missing := [name for name in TRAINING_CORPORA if not (corpora / name / "index.csv").is_file()]:
        raise NotFoundError(f"{corpora}: no index.csv for {', '.join(missing)}; run `lab corpora prepare` for each")
    for name in TRAINING_CORPORA:
        load_corpus(corpora / name, required_columns=["split"])
    return [corpora / name for name in TRAINING_CORPORA]


def get_column(clips: Iterable[Clip], name: str) -> Array:
    return np.array([getattr(clip, name) for clip in clips])


def group_by_speaker(clips: Iterable[Clip]) -> list[list[Clip]]:
    clips_by_person = defaultdict(list)
    for clip in clips:
        clips_by_person[clip.person].append(clip)
    return list(clips_by_person.values())


def load_training_voices(directory: Path) -> list[list[FloatArray]]:
    """Each training speaker's utterances."""
    return [
        [clip.read() for clip in speaker_clips]
        for speaker_clips in group_by_speaker(load_corpus(directory, splits=["train"]))
    ]
