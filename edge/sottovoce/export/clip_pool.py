"""Finds the clips that annotators may have, through the database, which the web server cannot read."""

import heapq
import itertools
import os
from collections.abc import Container, Iterator
from datetime import date, timedelta
from pathlib import Path

from sottovoce.storage import catalogue, participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import read_erased_selection
from sottovoce.storage.results import Result

Candidate = tuple[DataDirectory, Result]
_EARLIEST_DAY, _LATEST_DAY = date(1, 1, 2), date(9999, 1, 1)


def _list_permitted_clips(
    home: DataDirectory, first: date | None, last: date | None, excluded_clips: set[int]
) -> list[tuple[float, int]]:
    """Returns the certainty and id of each clip from the local day `first` to `last` that consent lets out."""
    unavailable = excluded_clips | read_erased_selection(home).segments | participants.read_withheld_clips([home])
    scopes = participants.read_register(home).restricted_scopes
    return [
        (certainty, clip)
        for certainty, clip, speaker, kind in catalogue.read_clips(home, first or _EARLIEST_DAY, last or _LATEST_DAY)
        if clip not in unavailable and (speaker not in scopes or participants.allows(scopes[speaker], kind))
    ]


def _has_file(home: DataDirectory, clip: int) -> bool:
    return os.access(f"{home.path}/{home.get_clip_name(clip)}", os.F_OK)  # pathlib would dominate the callers' time


def find_candidates(
    homes: list[DataDirectory], first: date | None, last: date | None, excluded_clips: set[int]
) -> Iterator[Candidate]:
    """Yields each result from the local day `first` to `last` whose clip exists, and which consent lets out."""
    for home in homes:
        clips = {clip for _, clip in _list_permitted_clips(home, first, last, excluded_clips)}
        for result in home.read_results((first or _EARLIEST_DAY) - timedelta(1), (last or _LATEST_DAY) + timedelta(1)):
            if result.segment in clips and _has_file(home, result.segment):
                yield home, result


def get_certainty(result: Result) -> float:
    """Returns the probability of the likeliest label. A clip that the model did not score ranks as certain."""
    return max(result.scores.values(), default=1)


def select_clip_paths(
    homes: list[DataDirectory],
    first: date | None,
    last: date | None,
    excluded_clips: set[int],
    *,
    drawn_clips: Container[int] | None = None,
    least_certain_count: int | None = None,
) -> list[Path]:
    """Returns the paths of the candidates, or of those among `drawn_clips`, or of the least certain of them.

    They come in the order of the clips' ids, which tells nothing of the model's scores.
    """
    ranked: list[tuple[float, int, int]] = []
    for index, home in enumerate(homes):
        clips = _list_permitted_clips(home, first, last, excluded_clips)
        heap = clips if drawn_clips is None else [entry for entry in clips if entry[1] in drawn_clips]
        heapq.heapify(heap)  # a year has too many to sort for the first thousand
        ascending = (heapq.heappop(heap) for _ in range(len(heap)))
        present = ((certainty, clip, index) for certainty, clip in ascending if _has_file(home, clip))
        ranked = list(itertools.islice(heapq.merge(ranked, present), least_certain_count))
    paths = {clip: homes[index].path / DataDirectory.get_clip_name(clip) for _, clip, index in ranked}
    return [paths[clip] for clip in sorted(paths)]
