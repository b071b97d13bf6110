"""The data set's tables of segments and features, computed from a home's rows."""

from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from sottovoce.config import EMOTIONS
from sottovoce.storage import participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import NAMES_SOMEONE
from sottovoce.storage.results import SCORE_PREFIX
from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset import columnar, fingerprints
from sottovoce_study.dataset.summaries import UNENROLLED_SPEAKER
from sottovoce_study.reports.codebook import VOICE

# A segment's `label_confidence` changes with every answer to any clip, so only the table of labels has it.
LABEL_COLUMNS = {
    "chance": "double",
    "answers": "int64",
    "label_valence": "double",
    "label_arousal": "double",
    "label": "string",
}
LABELS_SCHEMA = pa.schema({"segment": "int64", **LABEL_COLUMNS, "label_confidence": "double"})
RESULT_COLUMNS = {
    "segment": "int64", "participant": "string", "time": "double", "utc_offset_s": "int64",
    "local_time": "timestamp[ms]", "utc_day": "date32", "clock_set": "string", "duration_s": "double",
    "origin": "string", "clip": "int64", "speaker": "string", "speaker_score": "double", "direction_deg": "double",
    "noise_dbfs": "double", "disguise": "string",
    **{f"{name}_model": "string" for name in ("encoder", "spotter", "speech", "emotion", "speaker")},
    **{SCORE_PREFIX + label: "double" for label in EMOTIONS},
    "arousal": "double", "valence": "double", "emotion": "string",
    **{measure.name: "double" for measure in VOICE},
}  # fmt: skip


def load_participant_ids(home: DataDirectory, home_id: str) -> dict[str, str]:
    """Returns the study's id for each speaker. A speaker who is missing from it goes by their pseudonym."""
    entries = participants.read_register(home).entries
    assigned = {pseudonym: entry.participant for pseudonym, entry in entries.items() if entry.participant}
    return {UNENROLLED_SPEAKER: home_id} | assigned


def build_label_sql(column: str) -> str:
    """Returns SQL for one of LABEL_COLUMNS, after a left join with the table `labels`."""
    return "coalesce(labels.answers, 0)" if column == "answers" else f"labels.{column}"


def build_segments(
    database: columnar.Database, results: pa.Table, labels: pa.Table, participant_ids: Mapping[str, str]
) -> tuple[pa.Table, pa.Table]:
    """Returns the `results` that have an emotion, with their `labels`: those to publish, and those withdrawn."""
    ids = pa.table([[*participant_ids], [*participant_ids.values()]], pa.schema({"speaker": "string", "id": "string"}))
    sql = f"""
        SELECT results.*, {", ".join(f"{build_label_sql(name)} AS {name}" for name in LABEL_COLUMNS)},
            coalesce(ids.id, nullif(results.speaker, '{VISITOR}')) AS participant,
            try(epoch_ms(round((time + utc_offset_s) * 1000)::BIGINT)) AS local_time
        FROM results LEFT JOIN labels USING (segment)
        LEFT JOIN ids ON ids.speaker = coalesce(results.speaker, '{UNENROLLED_SPEAKER}')
        WHERE emotion IS NOT NULL ORDER BY time, segment"""
    table = columnar.run_query(database, sql, results=results, labels=labels, ids=ids).drop_columns("candidate")
    is_withdrawn = pc.equal(table["label"], NAMES_SOMEONE).fill_null(False)
    return table.filter(pc.invert(is_withdrawn)), table.filter(is_withdrawn)


def read_features(
    home: DataDirectory, feature_set: str, days: Collection[str], segments: pa.Table
) -> Iterator[tuple[str, pa.Table]]:
    """Yields each source, with the features of `segments` on the UTC `days` and their column `label`."""
    paths = fingerprints.list_table_files(home, f"features/{feature_set}", days)
    for header, table in columnar.read_arff_files(paths, pa.float32()):
        indices = pc.index_in(table["segment"], segments["segment"].combine_chunks())
        table = table.drop_columns("utc_day").append_column("label", segments["label"].take(indices))
        yield str(header.metadata["source"]), table.filter(indices.is_valid()) if indices.null_count else table
