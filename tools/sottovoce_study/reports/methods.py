"""The report's methods page: versions, settings, definitions and the flow of data, all from the study's own rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sottovoce import __version__
from sottovoce.records import ListeningState
from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset.summaries import BORDERLINE_SPEAKER, build_date_sql
from sottovoce_study.fleet.device_status import load_contact
from sottovoce_study.reports import change_points, codebook, daily_series, slopes, trends
from sottovoce_study.reports.report_context import ReportContext

_REPORTED_KEYS = "software_version", "version", "release", "method"  # of a device's health


@dataclass(frozen=True)
class FlowRow:
    title: str
    seconds: float
    segments: int | None = None
    is_total: bool = False


def _compute_flow(context: ReportContext, days: pa.Table) -> list[FlowRow]:
    """Returns the rows from the time listened to the utterances that mood and voice rest on."""

    def query_rows(sql: str) -> list[tuple[Any, ...]]:
        in_period = f"day BETWEEN '{context.first}' AND '{context.last}'"
        return context.table.connection.execute(sql.replace("IN_PERIOD", in_period)).fetchall()

    def sum_speech(source: str, condition: str) -> tuple[float, int]:
        totals = "coalesce(sum(speech_s), 0), coalesce(sum(segments), 0)"
        ((seconds, count),) = query_rows(f"SELECT {totals} FROM {source} WHERE IN_PERIOD AND {condition}")
        return seconds, count

    def sum_days(table: pa.Table) -> tuple[float, int]:
        return pc.sum(table["speech_s"], min_count=0).as_py(), pc.sum(table["segments"], min_count=0).as_py()

    spans = f"(SELECT *, {build_date_sql('start + utc_offset_s')} AS day FROM spans)"
    is_gap = f"state NOT IN ('{ListeningState.LISTENING}', '{ListeningState.CLOCK_JUMP}')"
    gaps = query_rows(
        f"SELECT state, sum(stop - start) FROM {spans} WHERE IN_PERIOD AND {is_gap} GROUP BY 1 ORDER BY 1"
    )
    ((listening_s,),) = query_rows("SELECT coalesce(sum(listening_s), 0) FROM hours WHERE IN_PERIOD")
    ((other_s, doubtful_s),) = query_rows("SELECT sum(other_speech_s), sum(doubtful_s) FROM company WHERE IN_PERIOD")
    borderline_s, _ = sum_speech("speech", f"speaker = '{BORDERLINE_SPEAKER}'")
    is_resident = f"speaker NOT IN ('{BORDERLINE_SPEAKER}', '{VISITOR}')"
    with_calendar = "speech LEFT JOIN calendar USING (home, speaker, day)"
    sparse_title = f"Left out: on days with fewer than {codebook.MIN_SEGMENTS_PER_DAY} utterances"
    rows = [
        FlowRow("Time that the boxes accounted for", listening_s + sum(seconds for _, seconds in gaps), is_total=True),
        *(FlowRow(f"Not listening: {state.replace('_', ' ')}", seconds) for state, seconds in gaps),
        FlowRow("Time listened", listening_s, is_total=True),
        FlowRow("Other people's speech, counted only", other_s or 0),
        FlowRow("Speech of doubtful origin, dropped", max(doubtful_s or 0, borderline_s)),
        FlowRow("Visitors' speech, stored but not analysed", *sum_speech("speech", f"speaker = '{VISITOR}'")),
        FlowRow("Participants' speech, stored", *sum_speech("speech", is_resident), is_total=True),
        FlowRow(
            "Left out: on days without consent", *sum_speech(with_calendar, f"{is_resident} AND participant IS NULL")
        ),
        FlowRow("Left out: on days of absence", *sum_speech(with_calendar, "is_absent")),
        FlowRow(sparse_title, *sum_days(days.filter(days["too_little_data"]))),
        FlowRow("Kept for mood and voice", *sum_days(days.filter(pc.invert(days["too_little_data"]))), is_total=True),
    ]
    return [row for row in rows if row.seconds or row.is_total]


def _list_versions(context: ReportContext) -> list[tuple[Any, ...]]:
    """Returns each component and version, with its first and last day, and its numbers of homes and utterances."""
    sql = """
        SELECT split_part(item, '=', 1), split_part(item, '=', 2), min(day), max(day),
            count(DISTINCT home), sum(segments)
        FROM (SELECT *, unnest(string_split(models, ' ')) AS item FROM speech WHERE day BETWEEN ? AND ?)
        WHERE item != '' GROUP BY ALL ORDER BY 1, 3, 2"""
    return context.summaries.query_rows(sql, context.first, context.last)


def _count_settings(context: ReportContext) -> dict[str, Counter[str]]:
    """Returns, for each setting, the number of homes with each value, from their tables and their latest parcels."""
    settings = defaultdict[str, Counter[str]](Counter)
    for home in context.summaries.homes.values():
        health = load_contact(home).health
        feature_sets = ", ".join(sorted(path.name for path in home.path.glob("features/*"))) or "none"
        reported = {key: health[key] for key in _REPORTED_KEYS if key in health} | health.get("settings", {})
        for name, value in ({"feature sets stored": feature_sets} | reported).items():
            settings[name][str(value)] += 1
    return dict(settings)


def write_methods_page(context: ReportContext, days: pa.Table) -> None:
    """`days` has all participants' rows of `DailyTable.query_days` for the report's period."""
    context.write_page(
        context.paths.methods,
        "methods.html",
        software_version=__version__,
        home_count=len(context.summaries.homes),
        participant_count=len(days["participant"].unique()),
        day_count=len(days),
        usable_day_count=len(days) - pc.sum(days["too_little_data"], min_count=0).as_py(),
        absent_day_count=pc.sum(days["is_absent"], min_count=0).as_py(),
        flow=_compute_flow(context, days),
        versions=_list_versions(context),
        settings=_count_settings(context),
        measures=codebook.list_trend_measures(context.labels),
        change_points=change_points,
        daily_series=daily_series,
        slopes=slopes,
        trends=trends,
    )
