"""Aggregates some days of a home into a few small tables, from which days, trends and reports are computed.

Each row has the UTC day of the files that it came from, so that one day can be replaced without reading the others.
"""

from collections.abc import Collection

import pyarrow as pa

from sottovoce.storage import company_table
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.results import SCORE_PREFIX
from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset import columnar, fingerprints
from sottovoce_study.dataset.columnar import Database, run_query
from sottovoce_study.reports.codebook import SHARE_PREFIX

UNENROLLED_SPEAKER = ""  # while nobody has enrolled
BORDERLINE_SPEAKER = "?"  # of a row with neither a speaker nor an emotion
DEVICE_SCORER = ""  # the `scorer` of values as the device stored them
Summaries = dict[str, pa.Table]


def _create_schema(**types: str) -> pa.Schema:
    return pa.schema({name: pa.type_for_alias(alias) for name, alias in {"utc_day": "date32", **types}.items()})


SCHEMAS = {
    # By local hour. `day` is null for a time from a clock that was never set. `models` is "column=version ...".
    # `segments` leaves out a resident's overlapped speech, which has no emotion. `candidate` is the resident whose
    # speech a borderline row may have been.
    "speech": _create_schema(
        speaker="string", day="date32", hour="int8", models="string", segments="int64", speech_s="double",
        first_s="double", last_s="double", clock_unset="int64", candidate="string",
    ),
    # The mean of the measure `name` over any rows is the sum of `total` over the sum of `weight`.
    "means": _create_schema(
        scorer="string", speaker="string", day="date32", name="string", total="double", weight="double"
    ),
    "spans": _create_schema(start="double", stop="double", utc_offset_s="int64", state="string", counts_company="bool"),
    "company": _create_schema(day="date32", **dict.fromkeys(company_table.TOTAL_COLUMNS, "double")),
    "enrolled": _create_schema(speaker="string"),
}  # fmt: skip
_RESULTS_SCHEMA = _create_schema(
    segment="int64", time="double", utc_offset_s="int64", clock_set="string", duration_s="double", origin="string",
    speaker="string", arousal="double", valence="double", direction_deg="double", noise_dbfs="double", emotion="string",
    candidate="string",
)  # fmt: skip
_MAX_SPAN_S = 31 * 86400  # a longer listening span comes from a recording with corrupt timestamps


def build_date_sql(seconds: str) -> str:
    """Returns SQL for the date of the expression `seconds`, since 1970. It is null outside the years 2000 to 2199."""
    day = f"DATE '1970-01-01' + floor(({seconds}) / 86400)::INT"
    return f"CASE WHEN {seconds} BETWEEN 946684800 AND 7258118399 THEN {day} END"


def is_version_column(column: str) -> bool:
    return column.endswith("_model") or column == "disguise"


class HomeTables:
    """A home's rows of some UTC `days`, without features. `results` includes the voice measures."""

    def __init__(self, database: Database, home: DataDirectory, days: Collection[str]) -> None:
        def read_table(table: str) -> list[pa.Table]:
            return [rows for _, rows in columnar.read_arff_files(fingerprints.list_table_files(home, table, days))]

        self._database = database
        results = columnar.read_arff_files(fingerprints.list_table_files(home, "results", days))
        voice = columnar.concatenate_tables(read_table("voice"), _create_schema(segment="int64"))
        self._voice_columns = voice.column_names[2:]
        self.results = run_query(
            database,
            "SELECT * FROM results LEFT JOIN (SELECT DISTINCT ON (segment) * FROM voice) USING (segment)",
            results=columnar.concatenate_tables((rows for _, rows in results), _RESULTS_SCHEMA),
            voice=voice.drop_columns("utc_day"),
        )
        rescored = {path.name: read_table(f"rescored/{path.name}") for path in sorted(home.path.glob("rescored/*"))}
        self.rescored = {model: columnar.concatenate_tables(tables) for model, tables in rescored.items() if tables}
        self._listening = read_table("listening")
        self._company = read_table("company")
        self._enrolled = [  # a header names the residents of its time
            {"utc_day": day, "speaker": speaker}
            for header, rows in results
            for day in rows["utc_day"].unique().to_pylist()
            for speaker in {*columnar.get_nominal_values(header).get("speaker", [])} - {VISITOR} or [UNENROLLED_SPEAKER]
        ]

    def compute_summaries(self) -> Summaries:
        tables = {
            "speech": [self._summarise_speech()],
            "means": [self._summarise_stored_measures(), *map(self._summarise_rescoring, self.rescored)],
            "spans": list(map(self._merge_spans, self._listening)),
            "company": list(map(self._summarise_company, self._company)),
            "enrolled": [pa.Table.from_pylist(self._enrolled, SCHEMAS["enrolled"])],
        }
        return {
            name: columnar.concatenate_tables((table.cast(schema) for table in tables[name]), schema)
            for name, schema in SCHEMAS.items()
        }

    def _summarise_speech(self) -> pa.Table:
        """A recording is dated by its own time or by `--start`, so only microphone rows count in `clock_unset`."""
        version_columns = sorted(filter(is_version_column, self.results.column_names))
        versions = "".join(f""", '{name}=' || "{name}" """ for name in version_columns)
        sql = f"""
            SELECT utc_day, coalesce(speaker, if(emotion IS NULL, '{BORDERLINE_SPEAKER}', '{UNENROLLED_SPEAKER}')),
                {build_date_sql("local_s")}, floor(abs(local_s) % 86400 / 3600), concat_ws(' ', NULL {versions}),
                count(*) FILTER (emotion IS NOT NULL OR speaker IS NULL), sum(duration_s),
                min(local_s % 86400), max(local_s % 86400 + duration_s),
                count(*) FILTER (clock_set = 'no' AND origin = 'microphone'), candidate
            FROM (SELECT *, time + utc_offset_s AS local_s FROM results) GROUP BY ALL"""
        return run_query(self._database, sql, results=self.results).rename_columns(SCHEMAS["speech"].names)

    def _summarise_stored_measures(self) -> pa.Table:
        expressions = {name: f'"{name}"' for name in (*self._voice_columns, "noise_dbfs")}
        expressions |= {"direction_x": "cos(radians(direction_deg))", "direction_y": "sin(radians(direction_deg))"}
        return self._sum_measures(DEVICE_SCORER, self.results, expressions)

    def _summarise_rescoring(self, model: str) -> pa.Table:
        sql = """
            SELECT rescored.*, time, utc_offset_s, duration_s, speaker
            FROM rescored JOIN results USING (segment) WHERE results.emotion IS NOT NULL"""
        rows = run_query(self._database, sql, rescored=self.rescored[model], results=self.results)
        return self._sum_measures(model, rows, {})

    def _sum_measures(self, scorer: str, rows: pa.Table, expressions: dict[str, str]) -> pa.Table:
        """Returns rows of `means` for the SQL `expressions` and the emotion columns.

        A label's share is of the speech that was scored by a model with that label.
        """
        expressions = expressions | {name: name for name in ("arousal", "valence") if name in rows.column_names}
        sums = {name: (f"sum({value})", f"count({value})") for name, value in expressions.items()}
        scores = {name.removeprefix(SCORE_PREFIX): name for name in rows.column_names if name.startswith(SCORE_PREFIX)}
        for label, column in (scores | {"uncertain": "emotion"}).items():
            total = f"sum(if(emotion = '{label}', duration_s, 0))"
            sums[SHARE_PREFIX + label] = total, f'sum(if("{column}" IS NULL, 0, duration_s))'
        totals, weights = map(", ".join, zip(*sums.values(), strict=True))
        sql = f"""
            SELECT * FROM (
                SELECT utc_day, '{scorer}' AS scorer, speaker, day,
                    unnest({list(sums)}) AS name, unnest(totals) AS total, unnest(weights) AS weight
                FROM (
                    SELECT utc_day, coalesce(speaker, '{UNENROLLED_SPEAKER}') AS speaker,
                        {build_date_sql("time + utc_offset_s")} AS day,
                        [{totals}]::DOUBLE[] AS totals, [{weights}]::DOUBLE[] AS weights
                    FROM rows WHERE emotion IS NOT NULL GROUP BY 1, 2, 3))
            WHERE weight > 0 AND day IS NOT NULL"""
        return run_query(self._database, sql, rows=rows)

    def _merge_spans(self, listening: pa.Table) -> pa.Table:
        """Merges adjacent spans. A table has the column `recording` only if its device counted company."""
        sql = f"""
            SELECT utc_day, min(start) AS start, max("end") AS stop, utc_offset_s, state,
                {"recording" in listening.column_names} AS counts_company
            FROM (
                SELECT *, sum(is_first) OVER (same_state RANGE UNBOUNDED PRECEDING) AS run FROM (
                    SELECT *, coalesce(start > lag("end") OVER same_state, true)::INT AS is_first
                    FROM listening WHERE "end" - start BETWEEN 0 AND {_MAX_SPAN_S}
                    WINDOW same_state AS (PARTITION BY utc_day, utc_offset_s, state ORDER BY start))
                WINDOW same_state AS (PARTITION BY utc_day, utc_offset_s, state ORDER BY start))
            GROUP BY utc_day, utc_offset_s, state, run"""
        return run_query(self._database, sql, listening=listening)

    def _summarise_company(self, hours: pa.Table) -> pa.Table:
        totals = ", ".join(f"sum({name}) AS {name}" for name in company_table.TOTAL_COLUMNS)
        sql = f"SELECT utc_day, {build_date_sql('start + utc_offset_s')} AS day, {totals} FROM hours GROUP BY 1, 2"
        return run_query(self._database, sql, hours=hours)
