"""Reference annotations: who speaks when in a recording."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sottovoce_study.sheets.table_reader import read_table

TELEVISION = "television"  # the speaker of all speech that a television plays
STEP_S = 0.01  # the resolution at which spans are scored
Span = tuple[float, float]  # the start and the end, in seconds
Mask = NDArray[np.bool_]


class Annotation(NamedTuple):
    speaker: str
    start_s: float
    end_s: float
    emotion: str = ""

    @property
    def span_s(self) -> Span:
        return self.start_s, self.end_s


def parse_turns(text: str) -> list[Annotation]:
    """Parses the column `turns` of a corpus index, such as "A:0.01-0.89 B:1.07-1.65"."""
    fields = (turn.replace(":", "-").split("-") for turn in text.split())
    return [Annotation(speaker, float(start), float(end)) for speaker, start, end in fields]


def read_annotations(audio_path: Path) -> list[Annotation]:
    """Reads NAME.csv beside `audio_path`. It has the columns `start`, `end` and `speaker`, and may have `emotion`."""
    rows = read_table(audio_path.with_suffix(".csv"), "speaker").values()
    return [Annotation(row["speaker"], float(row["start"]), float(row["end"]), row.get("emotion", "")) for row in rows]


def write_annotations(audio_path: Path, annotations: Iterable[Annotation]) -> None:
    with audio_path.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["start", "end", "speaker", "emotion"])
        for speaker, start_s, end_s, emotion in annotations:
            writer.writerow([f"{start_s:.2f}", f"{end_s:.2f}", speaker, emotion])


def create_mask(spans: Iterable[Span], length_s: float, margin_s: float = 0) -> Mask:
    """Returns, for each `STEP_S` of `length_s`, whether it lies within `margin_s` of one of `spans`."""
    times_s = np.arange(0, length_s, STEP_S)
    mask = np.zeros(len(times_s), bool)
    for start_s, end_s in spans:
        mask[slice(*np.searchsorted(times_s, [start_s - margin_s, end_s + margin_s]))] = True
    return mask
