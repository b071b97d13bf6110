"""Builds the data set from all homes, and selects its labelled segments for training."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from sottovoce.audio.samples import FloatArray
from sottovoce.storage import arff
from sottovoce.storage.data_directory import DATASET_DIRECTORY, DataDirectory, list_homes
from sottovoce.storage.erasure import Selection, read_erased_selection
from sottovoce.storage.label_database import LABELS_PATH, NAMES_SOMEONE, LabelStore
from sottovoce.storage.results import Result
from sottovoce.system.files import lock_directory, set_private_umask
from sottovoce_study import workers
from sottovoce_study.annotation.aggregation import AggregatedLabel, aggregate_stored_answers
from sottovoce_study.dataset import arff_export, columnar, fingerprints, partitions
from sottovoce_study.dataset.fingerprints import DayFingerprints
from sottovoce_study.dataset.home_index import INDEX_DIRECTORY, IndexContents
from sottovoce_study.dataset.partitions import LABELS_FILE, DatasetManifest, HomePartition
from sottovoce_study.dataset.segments import LABELS_SCHEMA
from sottovoce_study.dataset.sources import map_homes

_MIN_PARALLEL_DAYS = 40  # fewer take less time than starting workers does
_LABEL_FIELDS = {  # the attribute of AggregatedLabel behind each column
    "chance": "chance",
    "answers": "answers",
    "label_confidence": "confidence",
    "label_valence": "valence",
    "label_arousal": "arousal",
    "label": "label",
}


@dataclass(frozen=True)
class LabelledSegment:
    home: DataDirectory
    result: Result
    verdict: AggregatedLabel

    @property
    def segment(self) -> int:
        return self.result.segment

    @property
    def label(self) -> str:
        return self.verdict.label or arff.MISSING

    @property
    def row(self) -> dict[str, str]:
        """The results columns and the label columns, as ARFF values."""
        values = {column: getattr(self.verdict, field) for column, field in _LABEL_FIELDS.items()}
        return self.result.columns | {
            name: arff.MISSING if value is None else str(value) for name, value in values.items()
        }

    @property
    def clip(self) -> Path | None:
        return path if (path := self.home.path / self.home.get_clip_name(self.segment)).exists() else None


def load_labelled_segments(study_directory: Path) -> list[LabelledSegment]:
    """Returns each segment whose clip was answered or chosen, unless it was erased or withdrawn."""
    with LabelStore(study_directory) as store:
        labels = {clip: item for clip, item in aggregate_stored_answers(store).items() if item.label != NAMES_SOMEONE}
    segments = []
    selection = Selection(segments=frozenset(labels))
    for home in list_homes(study_directory):
        erased = read_erased_selection(home)
        results = (result for result in selection.find_results(home) if result.emotion and not erased.covers(result))
        segments += [LabelledSegment(home, result, labels[result.segment]) for result in results]
    return segments


def read_functionals(
    segments: Iterable[LabelledSegment], feature_set: str, source: str
) -> Iterator[tuple[list[str], list[int], FloatArray]]:
    """Yields, for each file, the features' names, the segment ids, and values of shape (segments, features)."""
    locations = {item.segment: (item.home.path, item.result.utc_day) for item in segments}
    for home_path, day in sorted(set(locations.values())):
        for path in DataDirectory(home_path).list_table_files(f"features/{feature_set}", day, day):
            if arff.read_metadata(path)["source"] != source:
                continue
            lines = [line.decode() for line in arff.read_selected_lines(path, locations.__contains__)]
            if rows := [line.replace(arff.MISSING, "nan") for line in lines if line[0].isdigit()]:
                values = np.loadtxt(rows, delimiter=",", ndmin=2)
                names = [line.split()[1] for line in lines if line.startswith("@attribute")]
                yield names[1:], values[:, 0].astype(int).tolist(), values[:, 1:].astype(np.float32)


def compute_label_table(store: LabelStore) -> pa.Table:
    """Returns a row of LABELS_SCHEMA for each clip that was chosen or answered."""
    labels = aggregate_stored_answers(store)
    columns = {column: [getattr(item, field) for item in labels.values()] for column, field in _LABEL_FIELDS.items()}
    return pa.table({"segment": list(labels), **columns}, LABELS_SCHEMA)


def update_dataset(
    study_directory: Path,
    scanned: Mapping[str, DayFingerprints] | None = None,
    *,
    with_arff: bool = False,
    rebuild: bool = False,
) -> tuple[int, int]:
    """Brings the data set up to date, and returns the number of its segments, and of those with a label.

    `scanned` has the fingerprints of homes that the caller has just scanned, by home id.
    """
    set_private_umask()
    study_directory = study_directory.resolve()
    scanned = scanned or {}
    (directory := study_directory / DATASET_DIRECTORY).mkdir(0o700, exist_ok=True)
    homes = map_homes(study_directory)

    def update_homes(manifest: DatasetManifest, *, labels_changed: bool) -> list[IndexContents]:
        parts = [
            HomePartition(study_directory, name, home, manifest, scanned.get(name)) for name, home in homes.items()
        ]
        return _update_partitions(study_directory, parts, labels_changed)

    with lock_directory(directory):
        if rebuild or not (manifest := partitions.load_manifest(study_directory)):
            manifest = _reset_dataset(study_directory)
        for path in directory.glob(f"{INDEX_DIRECTORY}/*"):
            if path.name not in homes:
                partitions.remove_home(study_directory, path.name)
        labels_fingerprint = fingerprints.get_file_fingerprint(study_directory / LABELS_PATH)
        labels_changed = labels_fingerprint != manifest.labels or not (directory / LABELS_FILE).exists()
        if labels_changed:
            with LabelStore(study_directory) as store:
                columnar.write_parquet(directory / LABELS_FILE, compute_label_table(store))
        contents = update_homes(manifest, labels_changed=labels_changed)
        known_columns = set(manifest.schema.names)
        new_columns = {
            name: kind for item in contents for name, kind in item.lacking.items() if name not in known_columns
        }
        if new_columns or labels_changed:
            manifest = DatasetManifest(2, manifest.more_columns | new_columns, labels_fingerprint)
            partitions.save_manifest(study_directory, manifest)
        if new_columns:
            contents = update_homes(manifest, labels_changed=False)
        partitions.update_placeholders(study_directory)
        for table in directory.glob("*.parquet/") if with_arff else ():
            if not table.with_suffix(".arff").exists() and any(table.iterdir()):
                arff_export.export_table(table)
    counts = [day_counts for item in contents for day_counts in item.counts.values()]
    return sum(total for total, _ in counts), sum(labelled for _, labelled in counts)


def _reset_dataset(study_directory: Path) -> DatasetManifest:
    for path in (study_directory / DATASET_DIRECTORY).iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (study_directory / DATASET_DIRECTORY).chmod(0o700)
    partitions.save_manifest(study_directory, manifest := DatasetManifest(labels="none yet"))
    return manifest


def _update_partitions(study_directory: Path, parts: list[HomePartition], labels_changed: bool) -> list[IndexContents]:
    jobs = [(study_directory, part, labels_changed) for part in parts if part.stale_days or labels_changed]
    is_small = sum(len(part.stale_days) for part in parts) + len(jobs) < _MIN_PARALLEL_DAYS
    updated = workers.run_jobs(_update_partition, jobs, "Writing the data set", prefer_in_process=is_small)
    return [*updated, *(part.contents for part in parts if not (part.stale_days or labels_changed))]


def _update_partition(study_directory: Path, part: HomePartition, labels_changed: bool) -> IndexContents:
    workers.require_visible_path(study_directory)
    return part.update(labels_changed=labels_changed)
