"""A row for each participant and local day or week. An unknown value is null, never zero."""

from dataclasses import asdict
from datetime import date

import numpy as np
import pyarrow as pa

from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset import columnar
from sottovoce_study.dataset.summaries import BORDERLINE_SPEAKER, UNENROLLED_SPEAKER
from sottovoce_study.reports import codebook
from sottovoce_study.reports.codebook import DAYTIME_HOURS, MIN_DAYS_PER_WEEK, MIN_SEGMENTS_PER_DAY
from sottovoce_study.reports.participation import ParticipationPeriod
from sottovoce_study.reports.summary_database import SummaryDatabase

_DAY_RANGE = {"first": "date32", "last": "date32"}
_PERIODS_SCHEMA = pa.schema({"participant": "string", "home": "string", "speaker": "string"} | _DAY_RANGE)
_EVENTS_SCHEMA = pa.schema({"participant": "string", "kind": "string", "is_absence": "bool"} | _DAY_RANGE)
_EACH_DAY = "first + unnest(range(last - first + 1))::INT AS day"
_CREATE_CALENDAR = f"""
    CREATE TEMP TABLE calendar AS
    SELECT participant, home, speaker, day, kinds, coalesce(is_absent, false) AS is_absent
    FROM (SELECT DISTINCT participant, home, speaker, {_EACH_DAY} FROM periods)
    LEFT JOIN (
        SELECT participant, day, list(kind) AS kinds, bool_or(is_absence) AS is_absent
        FROM (SELECT *, {_EACH_DAY} FROM events) GROUP BY ALL) USING (participant, day)"""
# One row for each participant, home and day. A day of absence joins nothing. A device counts company only once someone
# has enrolled, and writes no row for an hour without any. Speech that was dropped is the participant's own where the
# borderline rows name a candidate, and otherwise the whole home's.
_CREATE_HOME_DAYS = f"""
    CREATE TEMP TABLE home_days AS
    WITH listened AS (
        SELECT home, day, false AS is_absent, sum(listening_s) AS listening_s,
            bool_and(counts_company) AS counts_company,
            sum(if(hour BETWEEN {DAYTIME_HOURS[0]} AND {DAYTIME_HOURS[-1]}, listening_s, 0)) AS daytime_listening_s
        FROM hours GROUP BY ALL),
    home_speech AS (
        SELECT home, day, false AS is_absent, sum(speech_s) FILTER (speaker = '{BORDERLINE_SPEAKER}') AS borderline_s,
            sum(speech_s) FILTER (speaker NOT IN ('{BORDERLINE_SPEAKER}', '{VISITOR}')) AS residents_s,
            count(candidate) > 0 AS has_candidates
        FROM speech GROUP BY ALL),
    home_company AS (
        SELECT home, day, false AS is_absent, sum(COLUMNS(* EXCLUDE (home, day, utc_day))) FROM company GROUP BY ALL),
    candidate_speech AS (
        SELECT participant, home, day, is_absent, sum(speech_s) AS candidate_s
        FROM calendar JOIN (SELECT home, day, candidate AS speaker, speech_s FROM speech) USING (home, speaker, day)
        GROUP BY ALL),
    own_speech AS (
        SELECT participant, home, day, is_absent, any_value(kinds) AS kinds,
            list(DISTINCT nullif(speaker, '{UNENROLLED_SPEAKER}')) AS pseudonyms, list(DISTINCT models) AS models,
            bool_or(speaker NOT IN ('{UNENROLLED_SPEAKER}', '{VISITOR}')) AS has_enrolled,
            sum(segments) AS segments, sum(speech_s) AS speech_s, sum(clock_unset) AS clock_unset,
            min(first_s) AS first_s, max(last_s) AS last_s
        FROM calendar LEFT JOIN (SELECT *, false AS is_absent FROM speech) USING (home, speaker, day, is_absent)
        GROUP BY ALL),
    joined AS (
        SELECT *, if(listening_s > 0 OR speech_s > 0, 0, NULL) AS zero_if_listening,
            if(counts_company AND has_enrolled, 0, NULL) AS zero_if_counted,
            has_candidates AND has_enrolled AS has_own_drops,
            if(has_own_drops, coalesce(candidate_s, 0), greatest(doubtful_s, borderline_s, if(has_enrolled, 0, NULL)))
                AS dropped_s
        FROM own_speech LEFT JOIN listened USING (home, day, is_absent)
        LEFT JOIN home_speech USING (home, day, is_absent) LEFT JOIN home_company USING (home, day, is_absent)
        LEFT JOIN candidate_speech USING (participant, home, day, is_absent))
    SELECT participant, home, day, is_absent, kinds, pseudonyms, models, first_s, last_s, dropped_s,
        dropped_s + coalesce(if(has_own_drops, speech_s, residents_s), 0) AS judged_s,
        coalesce(COLUMNS(['listening_s', 'daytime_listening_s']), if(speech_s > 0 OR is_absent, NULL, 0)),
        coalesce(COLUMNS(['segments', 'speech_s', 'clock_unset']), zero_if_listening),
        coalesce(COLUMNS(['other_speech_s', 'conversation_s', 'turns']), zero_if_counted)
    FROM joined"""


def _build_join_sql(values: str) -> str:
    """Returns SQL for the distinct items of the list `values`, sorted and joined by '+'."""
    return f"nullif(array_to_string(list_sort(list_distinct({values})), '+'), '')"


def _build_time_of_day_sql(seconds: str) -> str:
    minutes = f"least(floor(median({seconds}) / 60), 1439)::INT"
    return f"if(count({seconds}) > 0, printf('%02d:%02d', {minutes} // 60, {minutes} % 60), NULL)"


def _build_measure_sql(labels: list[str]) -> dict[str, str]:
    """Returns, by column, an aggregate over the table `means`."""

    def total(name: str, column: str = "total") -> str:
        return f"sum({column}) FILTER (name = '{name}')"

    measures = *map(codebook.create_share_measure, labels), *codebook.DIMENSIONS, *codebook.VOICE, *codebook.FLUENCY
    names = *(measure.name for measure in measures), "noise_dbfs", "direction_x", "direction_y"
    expressions = {name: f"{total(name)} / {total(name, 'weight')}" for name in names}
    # Timing over whole turns is a ratio of sums. Rows without those sums count only where there are no others.
    phonation_s = total("phonation_s")
    pause_s = total("pause_total_s")
    pauses = total("pause_count")
    duration_s = f"({phonation_s} + {pause_s})"
    turns = f"({total('phonation_s', 'weight')} - {total('join_count')})"
    variance = f"{total('pause_squares_s2')} / {pauses} - ({pause_s} / {pauses}) ** 2"
    over_turns = {
        "speaking_rate_hz": f"{total('syllable_count')} / nullif({duration_s}, 0)",
        "articulation_rate_hz": f"{total('syllable_count')} / nullif({phonation_s}, 0)",
        "pause_share": f"{pause_s} / nullif({duration_s}, 0)",
        "pause_s": f"{pause_s} / nullif({pauses}, 0)",
        "long_pauses_per_min": f"60 * {total('long_pause_count')} / nullif({duration_s}, 0)",
        "pause_sd_s": f"if({pauses} >= 2, sqrt(greatest({variance}, 0)), NULL)",
        "run_length_s": f"{phonation_s} / nullif({pauses} + greatest({turns}, 0), 0)",
        "turn_length_s": f"if({turns} > 0, {duration_s} / {turns}, NULL)",
    }
    expressions |= {name: f"if({phonation_s} IS NULL, {expressions[name]}, {sql})" for name, sql in over_turns.items()}
    method = f"if({phonation_s} IS NULL, if({total('speaking_rate_hz')} IS NULL, NULL, 'utterances'), 'turns')"
    return {name: f"round({sql}, 4)" for name, sql in expressions.items()} | {"timing_method": method}


class DailyTable:
    """The days of `periods`. By default those are the participants', with the events of their diaries."""

    def __init__(self, summaries: SummaryDatabase, periods: list[ParticipationPeriod] | None = None) -> None:
        self.summaries = summaries
        self.events = summaries.load_events() if periods is None else {}
        self.connection = summaries.database.cursor()  # it has its own temporary tables
        period_rows = list(map(asdict, summaries.participation_periods if periods is None else periods))
        event_rows = [
            {"participant": participant} | {name: getattr(event, name) for name in _EVENTS_SCHEMA.names[1:]}
            for participant, events in self.events.items()
            for event in events
        ]
        self.connection.register("periods", pa.Table.from_pylist(period_rows, _PERIODS_SCHEMA))
        self.connection.register("events", pa.Table.from_pylist(event_rows, _EVENTS_SCHEMA))
        self.connection.execute(_CREATE_CALENDAR).execute(_CREATE_HOME_DAYS)

    def query_days(self, first: date = date.min, last: date = date.max, *, weeks: bool = False) -> pa.Table:
        """Returns the codebook's columns, sorted by participant and day, and some that are not published.

        Those are `is_absent`, and for breaks `front_end_models`, `timing_method`, `direction_x` and `direction_y`.
        """
        labels, model = self.summaries.labels, self.summaries.model
        period = "date_trunc('week', day)::DATE" if weeks else "day"
        measures = ", ".join(f'{sql} AS "{name}"' for name, sql in _build_measure_sql(labels).items())
        map_models = "list_transform(flatten(list(models)), lambda versions: {})".format
        emotion_models = _build_join_sql(map_models(r"regexp_extract(versions, 'emotion_model=(\S+)', 1)"))
        other_models = _build_join_sql(map_models(r"regexp_replace(versions, '(emotion_model|disguise)=\S+', '', 'g')"))
        emotion_model = f"if(any_value(share_uncertain) IS NULL, NULL, '{model}')" if model else emotion_models
        is_selected = f"day BETWEEN '{first}' AND '{last}'"
        columns = ", ".join(f'"{column.name}"' for column in codebook.list_columns(labels, weeks=weeks))
        sql = f"""
            WITH measures AS (
                SELECT participant, {period} AS period, {measures}
                FROM calendar JOIN means USING (home, speaker, day) WHERE {is_selected} AND NOT is_absent
                GROUP BY 1, 2),
            daily AS (
                SELECT *, {period} AS period, sum(segments) OVER day >= {MIN_SEGMENTS_PER_DAY} AS is_usable,
                    min(first_s) OVER day AS earliest_s, max(last_s) OVER day AS latest_s
                FROM home_days WHERE {is_selected} WINDOW day AS (PARTITION BY participant, day)),
            totals AS (
                SELECT participant, period, {_build_join_sql("list(home)")} AS home,
                    {_build_join_sql("flatten(list(pseudonyms))")} AS pseudonym,
                    {_build_join_sql("flatten(list(kinds))")} AS events, bool_and(is_absent) AS is_absent,
                    {emotion_model} AS emotion_model, {other_models} AS front_end_models,
                    count(DISTINCT day) FILTER (speech_s IS NOT NULL) AS days_listened,
                    count(DISTINCT day) FILTER (is_usable) AS days_usable,
                    round(sum(COLUMNS('^(listening|daytime_listening|speech|other_speech|conversation)_s$')), 2),
                    sum(COLUMNS(['segments', 'turns', 'clock_unset']))::BIGINT,
                    {_build_time_of_day_sql("earliest_s")} AS first_speech,
                    {_build_time_of_day_sql("latest_s")} AS last_speech,
                    round(sum(dropped_s) / nullif(sum(judged_s), 0), 4) AS share_dropped
                FROM daily LEFT JOIN measures USING (participant, period) GROUP BY 1, 2)
            SELECT {columns}, is_absent, front_end_models, timing_method, direction_x, direction_y FROM (
                SELECT *, period AS day, days_usable < {MIN_DAYS_PER_WEEK if weeks else 1} AS too_little_data,
                    round(degrees(atan2(direction_y, direction_x)) + 360) % 360 AS direction_deg
                FROM totals LEFT JOIN measures USING (participant, period))
            ORDER BY participant, day"""
        return columnar.run_query(self.connection, sql)

    def query_hours(self) -> pa.Table:
        """Returns `listening_s` and `speech_s` for each participant, day and local hour that has either."""
        sql = """
            SELECT participant, day, hour::INT AS hour, sum(listening_s) AS listening_s, sum(speech_s) AS speech_s
            FROM (
                SELECT participant, day, is_absent, hour, hours.listening_s, 0 AS speech_s
                FROM home_days JOIN hours USING (home, day)
                UNION ALL
                SELECT participant, day, is_absent, hour, 0, speech_s
                FROM calendar JOIN speech USING (home, speaker, day))
            WHERE NOT is_absent GROUP BY ALL ORDER BY participant"""
        return columnar.run_query(self.connection, sql)


def split_by_participant(table: pa.Table) -> dict[str, pa.Table]:
    """Splits a `table` that is sorted by participant."""
    table, groups = table.combine_chunks(), table["participant"].value_counts()
    counts = groups.field("counts").to_numpy()
    slices = map(table.slice, (np.cumsum(counts) - counts).tolist(), counts.tolist(), strict=True)
    return dict(zip(groups.field("values").to_pylist(), slices, strict=True))
