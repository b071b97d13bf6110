"""The summaries of a study's homes, or of one home, in an in-memory database."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.records import ListeningState
from sottovoce.storage import erasure, participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset import columnar, home_index
from sottovoce_study.dataset.segments import load_participant_ids
from sottovoce_study.dataset.sources import is_study_directory, map_homes
from sottovoce_study.dataset.summaries import (
    BORDERLINE_SPEAKER,
    DEVICE_SCORER,
    SCHEMAS,
    UNENROLLED_SPEAKER,
    Summaries,
    build_date_sql,
)
from sottovoce_study.participants import diary
from sottovoce_study.reports import codebook, participation
from sottovoce_study.reports.codebook import SHARE_PREFIX
from sottovoce_study.reports.participation import ParticipationPeriod

log = logging.getLogger(__name__)
SYNTHETIC_VERSION = "synthetic"  # of every model, in simulated rows
_TIMELINE_SCHEMA = pa.schema({"home": "string", "start": "double", "stop": "double", "is_erased": "bool"})
# Seconds listened in each local hour, by the UTC offset that the home stored. Overlapping recordings count once.
# Erased time does not count, or it would look like silence.
_SELECT_HOURS = f"""
    WITH listening AS (
        SELECT home, counts_company, utc_offset_s, greatest(start, max(stop) OVER earlier) AS start, stop
        FROM spans WHERE state = '{ListeningState.LISTENING}' AND {build_date_sql("start")} IS NOT NULL
        WINDOW earlier AS (PARTITION BY home ORDER BY start, stop ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)),
    pieces AS (
        SELECT home, counts_company, is_erased, greatest(listening.start, timeline.start) + utc_offset_s AS start,
            least(listening.stop, timeline.stop) + utc_offset_s AS stop
        FROM listening JOIN timeline USING (home)
        WHERE greatest(listening.start, timeline.start) < least(listening.stop, timeline.stop))
    SELECT home, {build_date_sql("hour_index * 3600")} AS day, hour_index % 24 AS hour,
        bool_or(counts_company) FILTER (NOT is_erased) AS counts_company,
        sum(if(is_erased, 0, least(stop, hour_index * 3600 + 3600) - greatest(start, hour_index * 3600))) AS listening_s
    FROM (SELECT *, unnest(range(floor(start / 3600)::BIGINT, ceil(stop / 3600)::BIGINT)) AS hour_index FROM pieces)
    GROUP BY ALL"""
_CREATE_EXTENT = """
    CREATE TABLE extent AS SELECT home, min(day) AS first, max(day) AS last
    FROM (SELECT home, day FROM hours UNION ALL SELECT home, day FROM speech) WHERE day IS NOT NULL GROUP BY home"""
# A speaker whom the latest results header still names is enrolled to the end, so that silence shows as silence.
_SELECT_ENROLMENTS = f"""
    SELECT home, speaker, first_spoken,
        greatest(last_spoken, if(last_named = max(last_named) OVER (PARTITION BY home), extent.last, last_named))
    FROM (SELECT home, speaker, min(day) AS first_spoken, max(day) AS last_spoken FROM speech GROUP BY ALL)
    FULL JOIN (SELECT home, speaker, max(utc_day) AS last_named FROM enrolled GROUP BY ALL) USING (home, speaker)
    JOIN extent USING (home)
    QUALIFY first_spoken IS NOT NULL AND speaker NOT IN ('{VISITOR}', '{BORDERLINE_SPEAKER}') ORDER BY ALL"""


def _split_timeline(home_id: str, home: DataDirectory) -> Iterator[dict[str, object]]:
    """Yields rows of _TIMELINE_SCHEMA that cover all time without overlap. An end of 23:59:59.999 is rounded up."""
    time = 0.0
    for start, end in erasure.list_erased_intervals(home):
        if (stop := math.ceil(end)) > time:
            yield {"home": home_id, "start": time, "stop": start, "is_erased": False}
            yield {"home": home_id, "start": max(time, start), "stop": stop, "is_erased": True}
            time = stop
    yield {"home": home_id, "start": time, "stop": math.inf, "is_erased": False}


class SummaryDatabase:
    """Has the tables of `summaries.SCHEMAS` with a column `home`, and `hours` and `extent` as defined above.

    With `model`, emotions, arousal and valence are those that `lab rescore` computed with it. With `first` or `last`,
    the tables of a single home may lack the days outside that range.
    """

    def __init__(
        self, path: Path, model: str | None = None, first: date | None = None, last: date | None = None
    ) -> None:
        self.path = path
        self.model = model
        self.homes = map_homes(path)
        self.is_study = is_study_directory(path)
        models = sorted({directory.name for home in self.homes.values() for directory in home.path.glob("rescored/*")})
        if model and not (model.isalnum() and model in models):
            used = ", ".join(models) or "none"
            raise NotFoundError(
                f"{path} has not been rescored with {model!r}; `sottovoce lab rescore` has used: {used}"
            )
        self.database = columnar.connect_database()
        summaries = {home_id: self._read_home(home_id, first, last) for home_id in self.homes}
        for name in SCHEMAS:
            tables = (
                item[name].append_column("home", pa.repeat(key, len(item[name]))) for key, item in summaries.items()
            )
            columnar.create_table(self.database, name, columnar.concatenate_tables(tables))
        is_emotion = f"(starts_with(name, '{SHARE_PREFIX}') OR name IN ('arousal', 'valence'))"
        scorers = [model or DEVICE_SCORER, DEVICE_SCORER]
        self.database.execute(f"DELETE FROM means WHERE scorer != if({is_emotion}, ?, ?)", scorers)
        intervals = [row for home_id, home in self.homes.items() for row in _split_timeline(home_id, home)]
        timeline = pa.Table.from_pylist(intervals, _TIMELINE_SCHEMA)
        columnar.create_table(
            self.database, "hours", columnar.run_query(self.database, _SELECT_HOURS, timeline=timeline)
        )
        self.database.execute(_CREATE_EXTENT)
        shares = self.query_rows(f"SELECT DISTINCT name FROM means WHERE starts_with(name, '{SHARE_PREFIX}')")
        self.labels = codebook.sort_labels(name.removeprefix(SHARE_PREFIX) for (name,) in shares)
        synthetic_rows = self.query_rows(f"SELECT 1 FROM speech WHERE contains(models, '={SYNTHETIC_VERSION}') LIMIT 1")
        self.is_synthetic = bool(synthetic_rows)

    def _read_home(self, home_id: str, first: date | None, last: date | None) -> Summaries:
        if self.is_study:
            index = home_index.HomeIndex(self.path, home_id)
            return home_index.read_indexed_summaries(self.database, self.homes[home_id], index)
        return home_index.read_summaries(self.database, self.homes[home_id], first, last)

    def query_rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.database.execute(sql, parameters).fetchall()

    def list_enrolments(self) -> list[ParticipationPeriod]:
        """Returns each speaker's period from their first speech, under the id that their home's register gives."""
        ids = {home_id: load_participant_ids(home, home_id) for home_id, home in self.homes.items()}
        return [
            ParticipationPeriod(ids[home_id].get(speaker, speaker), home_id, speaker, first, last)
            for home_id, speaker, first, last in self.query_rows(_SELECT_ENROLMENTS)
        ]

    @cached_property
    def shared_ids(self) -> dict[str, list[str]]:
        """The homes of each id that is active in two at once."""
        rows = self.query_rows(
            "SELECT home, speaker, list(DISTINCT day) FROM speech WHERE day IS NOT NULL GROUP BY ALL"
        )
        speech_days = {(home_id, speaker): set(days) for home_id, speaker, days in rows}
        shared_ids = participation.find_shared_ids(self.list_enrolments(), speech_days)
        for participant, homes in shared_ids.items():
            log.warning(
                "warning: %s is active in %s at once, so each home has its own rows", participant, " and ".join(homes)
            )
        return shared_ids

    @cached_property
    def participation_periods(self) -> list[ParticipationPeriod]:
        """The enrolments without days that lack consent. One of `shared_ids` becomes "ID (HOME)" in each home."""
        entries = {home_id: participants.read_register(home).entries for home_id, home in self.homes.items()}
        periods = list[ParticipationPeriod]()
        for period in self.list_enrolments():
            if period.participant in self.shared_ids:
                period = replace(period, participant=f"{period.participant} ({period.home})")
            periods += participation.exclude_withdrawals(period, entries[period.home].get(period.speaker))
        return periods

    def list_participants(self) -> set[str]:
        return {period.participant for period in self.participation_periods}

    def load_events(self) -> dict[str, list[diary.Event]]:
        """Returns each participant's diary."""
        enrolments = defaultdict[str, list[tuple[DataDirectory, str]]](list)
        for period in self.participation_periods:
            if period.speaker != UNENROLLED_SPEAKER:
                enrolments[period.participant].append((self.homes[period.home], period.speaker))
        return {participant: diary.load_events(items) for participant, items in enrolments.items()}

    def resolve_period(self, first: date | None, last: date | None) -> tuple[date, date]:
        """Returns `first` and `last`, with the first or last stored day in place of None."""
        if first and last and first > last:
            raise InvalidInputError(f"the first day, {first}, is after the last, {last}")
        stored_days = "(SELECT day FROM hours UNION SELECT day FROM speech) WHERE day BETWEEN ? AND ?"
        sql = f"SELECT min(day), max(day) FROM {stored_days}"
        ((earliest, latest),) = self.query_rows(sql, first or date.min, last or date.max)
        if not earliest and not (first and last):
            raise NotFoundError(f"{self.path}: nothing was stored on those days")
        return first or earliest, last or latest
