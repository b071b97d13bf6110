"""A study's data set: Parquet files by home and month, of which only those with changed days are rewritten."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from sottovoce.storage import documents, erasure
from sottovoce.storage.data_directory import DATASET_DIRECTORY, DataDirectory
from sottovoce.storage.label_database import NAMES_SOMEONE
from sottovoce.system.files import lock_directory, write_file_atomically
from sottovoce_study.dataset import columnar, fingerprints, segments
from sottovoce_study.dataset.fingerprints import DayFingerprints
from sottovoce_study.dataset.home_index import HomeIndex, IndexContents, filter_utc_days
from sottovoce_study.dataset.segments import LABEL_COLUMNS, RESULT_COLUMNS
from sottovoce_study.dataset.summaries import HomeTables, Summaries

SEGMENTS_TABLE, LABELS_FILE, MANIFEST_FILE = "segments.parquet", "labels.parquet", "dataset.json"
PLACEHOLDER_HOME = "~"  # not a valid home id
_PART_FILE = "part.parquet"


class DatasetManifest(msgspec.Struct):
    """What all homes' partitions have in common. A data set without one is deleted and rebuilt."""

    format: Literal[2] = 2
    more_columns: dict[str, str] = {}  # their types. Readers take the schema from one file, so every file has them all.
    labels: str = ""  # the fingerprint of the label database that all partitions reflect

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(RESULT_COLUMNS | self.more_columns | LABEL_COLUMNS)


def load_manifest(study_directory: Path) -> DatasetManifest | None:
    return DataDirectory(study_directory / DATASET_DIRECTORY).load_valid_document(MANIFEST_FILE, DatasetManifest)


def save_manifest(study_directory: Path, manifest: DatasetManifest) -> None:
    write_file_atomically(study_directory / DATASET_DIRECTORY / MANIFEST_FILE, documents.encode_document(manifest))


def remove_arff_exports(study_directory: Path) -> None:
    """An ARFF export holds all homes, so any change makes it stale."""
    for pattern in ("*.arff", ".*.arff.part"):
        for path in (study_directory / DATASET_DIRECTORY).glob(pattern):
            path.unlink(missing_ok=True)


def remove_home(study_directory: Path, home_id: str) -> None:
    remove_arff_exports(study_directory)
    HomeIndex(study_directory, home_id).remove()
    for directory in study_directory.glob(f"{DATASET_DIRECTORY}/*.parquet/home={home_id}"):
        shutil.rmtree(directory)


def update_placeholders(study_directory: Path) -> None:
    """Gives a table an empty partition with a non-numeric `home` while all its homes have numeric ids.

    Readers infer the type of `home` from the directory names. Without the placeholder they would read 007 as 7.
    """
    for table in study_directory.glob(f"{DATASET_DIRECTORY}/*.parquet/"):
        home_ids = {path.name.removeprefix("home=") for path in table.glob("home=*")} - {PLACEHOLDER_HOME}
        placeholder = table / f"home={PLACEHOLDER_HOME}"
        is_numeric = all(home_id.lstrip("-").lower().removeprefix("0x")[:1].isdigit() for home_id in home_ids)
        if is_numeric and (part := next(table.glob("home=[!~]*/*/*.parquet"), None)):
            path = placeholder / "month=none" / _PART_FILE
            schema = pyarrow.parquet.read_schema(part)
            if not path.exists() or pyarrow.parquet.read_schema(path) != schema:
                columnar.write_parquet(path, schema.empty_table())
        elif placeholder.exists():
            shutil.rmtree(placeholder if home_ids else table)


def apply_erasures(study_directory: Path, home: DataDirectory) -> None:
    """Removes from the data set all that was erased from `home`, and writes to no other home's partition."""
    if not (directory := study_directory / DATASET_DIRECTORY).exists():
        return
    with lock_directory(directory):
        if not (manifest := load_manifest(study_directory)):
            return shutil.rmtree(directory)
        try:
            remove_arff_exports(study_directory)
            labels = columnar.read_parquet(directory / LABELS_FILE)
            erased = pa.array(erasure.read_erased_selection(home).segments, pa.int64())
            if len(kept := labels.filter(pc.invert(pc.is_in(labels["segment"], erased)))) < len(labels):
                columnar.write_parquet(directory / LABELS_FILE, kept)
            HomePartition(study_directory, home.path.name, home, manifest).update()
            update_placeholders(study_directory)
        except OSError, columnar.CorruptDatasetError:  # as on a full disk; the next collection rebuilds them
            remove_home(study_directory, home.path.name)
            (directory / LABELS_FILE).unlink(missing_ok=True)


class HomePartition:
    """One home's files in every table. `scanned` saves a scan of `home`, if its fingerprints are already known."""

    def __init__(
        self,
        study_directory: Path,
        home_id: str,
        home: DataDirectory,
        manifest: DatasetManifest,
        scanned: DayFingerprints | None = None,
    ) -> None:
        self._study_directory, self._home, self._home_id = study_directory, home, home_id
        self._schema = manifest.schema
        self._index = HomeIndex(study_directory, self._home_id)
        self.contents = self._index.load_contents()
        self._fingerprints = scanned or fingerprints.scan_home(home)
        self._participant_ids = segments.load_participant_ids(home, self._home_id)
        self.stale_days = fingerprints.find_changed_days(self.contents.made_from, self._fingerprints)
        if (self.contents.columns, self.contents.participants) != (self._schema.names, self._participant_ids):
            self.stale_days |= self._fingerprints.keys()

    def update(self, *, labels_changed: bool = False) -> IndexContents:
        """Rewrites the stale days. It may be interrupted at any point: a day stays stale until all of it is written."""
        self._labels = columnar.read_parquet(self._study_directory / DATASET_DIRECTORY / LABELS_FILE)
        with columnar.connect_database() as self._database:
            try:
                self._write_days(self._find_relabelled_days() if labels_changed else set())
            except columnar.CorruptDatasetError:
                self.contents = IndexContents()
                self.stale_days = set(self._fingerprints)
                self._write_days(set())
        return self.contents

    def _write_days(self, relabelled_days: set[str]) -> None:
        if not (stale_days := self.stale_days | relabelled_days):
            return
        contents, previous = self.contents, self.contents.made_from
        unchanged_days = self._fingerprints.keys() - stale_days
        remove_arff_exports(self._study_directory)
        if not previous:
            remove_home(self._study_directory, self._home_id)
        contents.made_from = previous | {day: {} for day in stale_days}
        self._index.save_contents(contents)
        summaries = self._index.load_summaries(unchanged_days)
        feature_days = relabelled_days | {
            day for day in stale_days if _features_differ(day, previous, self._fingerprints)
        }
        for month, days in fingerprints.group_by_month(stale_days):
            kept_days = {day for day in unchanged_days if day.startswith(month)}
            summaries.append(self._write_month(month, days, kept_days, feature_days))
        self._index.save_summaries(summaries)
        contents.made_from, contents.columns = self._fingerprints, self._schema.names
        contents.participants = self._participant_ids
        self._index.save_contents(contents)

    def _find_relabelled_days(self) -> set[str]:
        flagged = set(self._labels.filter(pc.field("label") == NAMES_SOMEONE)["segment"].to_pylist())
        days = {day for day, withdrawn in self.contents.withdrawn.items() if not flagged.issuperset(withdrawn)}
        if paths := list(self._get_directory(SEGMENTS_TABLE).glob(f"*/{_PART_FILE}")):
            columns = ["segment", "utc_day", *LABEL_COLUMNS]
            stored = columnar.concatenate_tables(columnar.read_parquet(path, columns) for path in paths)
            differs = " OR ".join(
                f"stored.{name} IS DISTINCT FROM {segments.build_label_sql(name)}" for name in LABEL_COLUMNS
            )
            sql = f"SELECT DISTINCT utc_day::TEXT FROM stored LEFT JOIN labels USING (segment) WHERE {differs}"
            days.update(columnar.run_query(self._database, sql, stored=stored, labels=self._labels)[0].to_pylist())
        return days

    def _write_month(self, month: str, days: list[str], kept_days: set[str], feature_days: set[str]) -> Summaries:
        """Replaces `days` in the month's files, keeps `kept_days`, and returns the summaries of `days`."""
        source = HomeTables(self._database, self._home, days)
        published = self._build_segments(source.results, days)
        tables = {SEGMENTS_TABLE: published} | {
            f"rescored-{model}.parquet": table.filter(pc.is_in(table["segment"], published["segment"].combine_chunks()))
            for model, table in source.rescored.items()
        }
        has_kept_segments = any(self.contents.counts.get(day) for day in kept_days)
        for name in tables.keys() | {path.parents[2].name for path in self._list_paths(month, _PART_FILE)}:
            path = self._get_directory(name, month) / _PART_FILE
            has_kept_rows = has_kept_segments if name == SEGMENTS_TABLE else kept_days and path.exists()
            parts = [filter_utc_days(columnar.read_parquet(path), kept_days)] if has_kept_rows else []
            parts += [tables[name]] if name in tables else []
            _replace_file(path, columnar.concatenate_tables(parts).sort_by("utc_day") if parts else None)
        for day in feature_days.intersection(days):
            self._write_features(day, filter_utc_days(published.select(["segment", "utc_day", "label"]), [day]))
        return source.compute_summaries()

    def _build_segments(self, results: pa.Table, days: list[str]) -> pa.Table:
        """Returns the rows to publish, and records the counts, withdrawn segments and new columns of `days`."""
        published, withdrawn = segments.build_segments(self._database, results, self._labels, self._participant_ids)
        contents, known_columns = self.contents, {"home", *self._schema.names}
        contents.lacking |= {
            field.name: str(field.type) for field in published.schema if field.name not in known_columns
        }
        for day in days:
            contents.counts.pop(day, None)
            contents.withdrawn.pop(day, None)
        for row in published.group_by("utc_day").aggregate([("segment", "count"), ("label", "count")]).to_pylist():
            contents.counts[str(row["utc_day"])] = row["segment_count"], row["label_count"]
        for row in withdrawn.group_by("utc_day").aggregate([("segment", "list")]).to_pylist():
            contents.withdrawn[str(row["utc_day"])] = row["segment_list"]
        return columnar.concatenate_tables([published], self._schema).select(self._schema.names).cast(self._schema)

    def _write_features(self, day: str, published: pa.Table) -> None:
        """Writes a file for each day, since a month of ComParE features can take a gigabyte."""
        file_name = f"{day}.parquet"
        tables = defaultdict[Path, list[pa.Table]](list)
        for feature_set in (
            Path(name).name for name in self._fingerprints.get(day, ()) if name.startswith("features/")
        ):
            for source, table in segments.read_features(self._home, feature_set, [day], published):
                tables[self._get_directory(f"{feature_set}-{source}.parquet", day[:7]) / file_name].append(table)
        for path in tables.keys() | self._list_paths(day[:7], file_name):
            _replace_file(path, columnar.concatenate_tables(tables[path]) if path in tables else None)

    def _list_paths(self, month: str, file_name: str) -> set[Path]:
        """Returns the path of `file_name` in each table that has `month` for this home."""
        pattern = f"{DATASET_DIRECTORY}/*.parquet/home={self._home_id}/month={month}"
        return {directory / file_name for directory in self._study_directory.glob(pattern)}

    def _get_directory(self, table: str, month: str = "") -> Path:
        return (
            self._study_directory / DATASET_DIRECTORY / table / f"home={self._home_id}" / (month and f"month={month}")
        )


def _features_differ(day: str, previous: DayFingerprints, current: DayFingerprints) -> bool:
    def select_inputs(tables: dict[str, str]) -> dict[str, str]:
        return {table: value for table, value in tables.items() if table.startswith(("results", "features/"))}

    return not previous.get(day) or select_inputs(previous[day]) != select_inputs(current.get(day, {}))


def _replace_file(path: Path, table: pa.Table | None) -> None:
    """Writes `table`. If it has no rows, deletes `path` and the directories that this leaves empty."""
    if table:
        return columnar.write_parquet(path, table)
    path.unlink(missing_ok=True)
    path.with_name(f".{path.name}.part").unlink(missing_ok=True)
    for directory in path.parents[:3]:
        if directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()
