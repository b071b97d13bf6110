"""Applies one emotion model to a whole study, so that a change of model is not mistaken for a change of mood."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from sottovoce.analysis.emotion import UNCERTAIN
from sottovoce.inference.bundle import Bundle
from sottovoce.storage import arff, erasure
from sottovoce.storage.data_directory import DataDirectory, get_file_day, list_homes
from sottovoce.storage.label_database import LabelStore
from sottovoce.storage.results import SCORE_PREFIX
from sottovoce.system.files import write_file_atomically
from sottovoce_lab.adaptation.replay import EmotionWeights, StoredSegment, read_segments, replay_segments
from sottovoce_study import workers
from sottovoce_study.annotation.aggregation import AggregatedLabel
from sottovoce_study.dataset.builder import LabelledSegment

CLIPS_PER_JOB = 128


@dataclass(frozen=True)
class _Partition:
    """One UTC day of one home. A rescored table whose header has no counts is treated as missing."""

    home: DataDirectory
    day: date
    rescored_path: Path
    results_paths: list[Path]

    @property
    def is_up_to_date(self) -> bool:
        if not (self.rescored_path.exists() and "rescored" in arff.read_metadata(self.rescored_path)):
            return False
        return self.rescored_path.stat().st_mtime_ns > max(path.stat().st_mtime_ns for path in self.results_paths)

    def count_jobs(self) -> int:
        return sum(path.read_bytes().count(b"\n") for path in self.results_paths) // CLIPS_PER_JOB + 1

    def read_rescored_rows(self) -> dict[int, bytes]:
        """Returns the existing lines by segment."""
        if not self.rescored_path.exists():
            return {}
        header, lines = arff.parse_table(self.rescored_path, self.rescored_path.read_bytes())
        return {int(line.partition(b",")[0]): line for line in lines if header and "rescored" in header.metadata}


def _list_partitions(home: DataDirectory, version: str) -> Iterator[_Partition]:
    for day, paths in groupby(home.list_table_files("results"), get_file_day):
        yield _Partition(home, day, home.path / f"rescored/{version}/{day}.arff", list(paths))


def _format_header(weights: EmotionWeights, **counts: int) -> bytes:
    labels = weights.settings.labels
    numeric_columns = ["segment", *(SCORE_PREFIX + label for label in labels), "arousal", "valence"]
    attributes = arff.format_numeric_attributes(numeric_columns)
    attributes += arff.format_nominal_attribute("emotion", [*labels, UNCERTAIN])
    return arff.format_header("rescored", {"table": "rescored", "emotion_model": weights.version, **counts}, attributes)


def _rescore_segments(
    segments: list[StoredSegment], weights: EmotionWeights, encoder: bytes
) -> dict[int, bytes | None]:
    """Returns each segment's line, or None if the model's input is missing."""
    lines: dict[int, bytes | None] = {segment.result.segment: None for segment in segments}
    for key, replayed in zip(list(lines), replay_segments(segments, weights, encoder) if segments else (), strict=True):
        if emotion := replayed.emotion:
            values = *emotion.scores.values(), emotion.arousal, emotion.valence, emotion.label
            lines[key] = arff.format_row([key, *values])
    return lines


def rescore_study(study_directory: Path, bundle: Bundle) -> dict[str, Any]:
    """Adds the missing segments to the table `rescored/VERSION` of each home. The devices' own results stay.

    Workers receive samples and not paths, so that a cluster needs no shared disk.
    """
    weights = EmotionWeights.from_bundle(bundle)
    encoder = bundle.read_model("encoder")
    with LabelStore(study_directory) as label_store:
        withdrawn = label_store.get_withdrawn_clips()
    homes = list_homes(study_directory)
    partitions = [partition for home in homes for partition in _list_partitions(home, weights.version)]
    pending = [(partition, partition.count_jobs()) for partition in partitions if not partition.is_up_to_date]

    def generate_jobs() -> Iterator[tuple[list[StoredSegment], EmotionWeights, bytes]]:
        for partition, job_count in pending:
            skipped = withdrawn | partition.read_rescored_rows().keys()
            segments = {
                result.segment: LabelledSegment(partition.home, result, AggregatedLabel())
                for result in partition.home.read_results(partition.day, partition.day)
                if result.emotion and result.segment not in skipped
            }
            for job_index in range(job_count):
                chunk = list(segments.values())[job_index::job_count]
                yield read_segments(chunk, weights.settings.hears, weights.settings.method), weights, encoder

    job_results = workers.run_jobs(_rescore_segments, generate_jobs(), "Rescoring", sum(count for _, count in pending))
    new_count = 0
    for partition, job_count in pending:
        new_lines = {key: line for lines in islice(job_results, job_count) for key, line in lines.items()}
        erased = erasure.read_erased_selection(partition.home).segments  # read late, since the jobs can take hours
        lines = [
            line for key, line in (partition.read_rescored_rows() | new_lines).items() if line and key not in erased
        ]
        missing_count = sum(not line for line in new_lines.values())
        header = _format_header(weights, rescored=len(lines), without_input=missing_count)
        write_file_atomically(partition.rescored_path, [header, *lines], 0o600)
        new_count += len(new_lines) - missing_count
    deque(job_results, 0)  # exhausting it closes the progress bar
    metadata = [arff.read_metadata(partition.rescored_path) for partition in partitions]
    counts = {name: sum(values.get(name, 0) for values in metadata) for name in ("rescored", "without_input")}
    return {"model": weights.version, **counts, "new": new_count, "hears": weights.settings.hears}
