"""The Python API for a study's data, on which `days`, `trends` and `report` are built."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from datetime import date, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from sottovoce.errors import AuthenticationError, InvalidInputError, NotFoundError
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import LABELS_PATH, LabelStore
from sottovoce_study.dataset import columnar, fingerprints, segments
from sottovoce_study.dataset.sources import map_homes
from sottovoce_study.dataset.summaries import HomeTables
from sottovoce_study.questionnaires.reader import QuestionnaireOptions, ScoreSeries, read_questionnaires
from sottovoce_study.reports import table_export
from sottovoce_study.reports.codebook import Column
from sottovoce_study.reports.daily_table import DailyTable
from sottovoce_study.reports.summary_database import SummaryDatabase

if TYPE_CHECKING:
    import pandas

    from sottovoce_study.reports.findings import ParticipantFindings

log = logging.getLogger(__name__)
DefinedTable = tuple[pa.Table, list[Column]]  # a table and its codebook
Day = date | str | None  # a string is an ISO date
_SEGMENTS_SCHEMA = pa.schema({"home": "string"} | segments.RESULT_COLUMNS | segments.LABEL_COLUMNS)
_TRENDS_SCHEMA = pa.schema(
    dict.fromkeys(("participant", "kind", "measure", "shape"), "string")
    | {"since": "date32", "until": "date32", "status": "string", "last_day": "date32"}
    | dict.fromkeys(("baseline", "change", "low", "high", "per_year"), "double")
    | {"days": "int64"}
)
_EVENTS_SCHEMA = pa.schema(
    {"participant": "string", "kind": "string", "first": "date32", "last": "date32", "note": "string"}
)


def _parse_day(name: str, day: Day) -> date | None:
    try:
        return date.fromisoformat(day) if isinstance(day, str) else day.date() if isinstance(day, datetime) else day
    except ValueError as error:
        raise InvalidInputError(f"{name} is {day!r}; expected a date such as '2027-03-14'") from error


def _convert_to_frame(table: pa.Table) -> pandas.DataFrame:
    return table.to_pandas(date_as_object=False)


def read_scores(summaries: SummaryDatabase, path: str | PathLike[str] | None, **options: Any) -> list[ScoreSeries]:
    """Returns the scores in the sheet at `path`, if there is one. `options` are the fields of QuestionnaireOptions."""
    if not path:
        if any(options.values()):
            raise InvalidInputError("the options for a sheet's columns, dates and recall periods need --questionnaires")
        return []
    questionnaires = read_questionnaires(Path(path), summaries.list_participants(), QuestionnaireOptions(**options))
    for line in questionnaires.summary:
        log.info("%s", line)
    for line in questionnaires.warnings:
        log.warning("warning: %s", line)
    return questionnaires.series


class Study:
    """A study or one home. Each call reads the homes' tables as they are then, and writes nothing.

    `first` and `last` are local days, and both are included.
    """

    def __init__(self, path: str | PathLike[str], model: str | None = None) -> None:
        self.path = Path(path).expanduser()
        self.model = model
        map_homes(self.path)  # refuses a directory with no data

    def get_days(
        self,
        first: Day = None,
        last: Day = None,
        *,
        weeks: bool = False,
        questionnaires: str | PathLike[str] | None = None,
        **questionnaire_options: Any,
    ) -> pandas.DataFrame:
        """Returns the table of `days`: a row for each participant and day, or week."""
        period = _parse_day("first", first), _parse_day("last", last)
        (table, _), _ = self.query_days(*period, weeks=weeks, questionnaires=questionnaires, **questionnaire_options)
        return _convert_to_frame(table)

    def get_answers(
        self, questionnaires: str | PathLike[str], first: Day = None, last: Day = None, **questionnaire_options: Any
    ) -> pandas.DataFrame:
        """Returns a row for each score in the sheet `questionnaires`, with the means of its recall period."""
        period = _parse_day("first", first), _parse_day("last", last)
        summaries = SummaryDatabase(self.path, self.model)
        scores = read_scores(summaries, questionnaires, **questionnaire_options)
        table, _ = table_export.build_answer_table(
            DailyTable(summaries).query_days(), summaries.labels, scores, *period
        )
        return _convert_to_frame(table)

    def get_trends(self, first: Day = None, last: Day = None, *, baseline_from: Day = None) -> pandas.DataFrame:
        """Returns the lines of `trends`: a row for each lasting change, the newest first."""
        from sottovoce_study.reports.findings import list_changes

        days = _parse_day("first", first), _parse_day("last", last), _parse_day("baseline_from", baseline_from)
        changes = list_changes(self.compute_findings(*days))
        return _convert_to_frame(pa.Table.from_pylist(list(map(asdict, changes)), _TRENDS_SCHEMA))

    def get_events(self) -> pandas.DataFrame:
        """Returns the diary: a row for each participant's event."""
        rows = [
            {"participant": participant} | {name: getattr(event, name) for name in _EVENTS_SCHEMA.names[1:]}
            for participant, events in SummaryDatabase(self.path).load_events().items()
            for event in events
        ]
        return _convert_to_frame(pa.Table.from_pylist(rows, _EVENTS_SCHEMA))

    def get_segments(self, first: Day = None, last: Day = None, *, participant: str | None = None) -> pandas.DataFrame:
        """Returns the data set's table `segments`: a row for each utterance."""
        tables = (table for _, _, table in self._read_segments(first, last, participant))
        return _convert_to_frame(columnar.concatenate_tables(tables, _SEGMENTS_SCHEMA))

    def get_features(
        self,
        feature_set: str = "eGeMAPSv02",
        first: Day = None,
        last: Day = None,
        *,
        participant: str | None = None,
        source: str = "disguised",
    ) -> pandas.DataFrame:
        """Returns the openSMILE features of `get_segments`' rows, with `segment` and `label`.

        `source` is the audio that they were taken from: "disguised", "wordless" or "original".
        """
        homes = map_homes(self.path).values()
        stored_sets = sorted({path.name for home in homes for path in home.path.glob("features/*")})
        if feature_set not in stored_sets:
            raise NotFoundError(f"{self.path} has no feature set {feature_set!r}; it has {stored_sets}")
        tables = []
        other_sources = set[str]()
        for home, days, rows in self._read_segments(first, last, participant):
            if (identity := home.read_identity()) and identity.sealed_to:
                raise AuthenticationError(f"{home.path}: its features are sealed; read them after `lab collect`")
            for table_source, table in segments.read_features(home, feature_set, days, rows):
                tables.append(table) if table_source == source else other_sources.add(table_source)
        if other_sources and not tables:
            raise NotFoundError(f"no features have the source {source!r}; those days have {sorted(other_sources)}")
        return _convert_to_frame(columnar.concatenate_tables(tables, pa.schema({"segment": "int64"})))

    def query_days(
        self,
        first: date | None,
        last: date | None,
        *,
        weeks: bool,
        questionnaires: str | PathLike[str] | None,
        **questionnaire_options: Any,
    ) -> tuple[DefinedTable, DefinedTable | None]:
        """Returns the tables of `get_days` and, if there are `questionnaires`, of `get_answers`."""
        # A recall period can begin before `first`, and a participant may have no speech in the requested days.
        summaries = SummaryDatabase(
            self.path, self.model, None if questionnaires else first, None if questionnaires else last
        )
        scores = read_scores(summaries, questionnaires, **questionnaire_options)
        daily_table = DailyTable(summaries)
        table = daily_table.query_days(*summaries.resolve_period(first, last), weeks=weeks)
        days = table_export.select_public_columns(table, summaries.labels, scores, first, last, weeks=weeks)
        if not scores:
            return days, None
        return days, table_export.build_answer_table(daily_table.query_days(), summaries.labels, scores, first, last)

    def compute_findings(
        self, first: date | None, last: date | None, baseline_from: date | None
    ) -> list[ParticipantFindings]:
        """Returns what `get_trends` lists, with each participant's status."""
        from sottovoce_study.reports.findings import compute_findings  # slow to import, and `days` does not need it

        return compute_findings(DailyTable(SummaryDatabase(self.path, self.model)), first, last, baseline_from)

    def _load_labels(self) -> pa.Table:
        from sottovoce_study.dataset.builder import compute_label_table

        if not (self.path / LABELS_PATH).exists():
            return segments.LABELS_SCHEMA.empty_table()
        with LabelStore(self.path, in_memory=True) as store:
            return compute_label_table(store)

    def _read_segments(
        self, first: Day, last: Day, participant: str | None
    ) -> Iterator[tuple[DataDirectory, list[str], pa.Table]]:
        """Yields a home, a month of its UTC days, and the selected segments of those days."""
        start = _parse_day("first", first)
        end = _parse_day("last", last)
        local_day = pc.field("local_time").cast(pa.date32())
        condition = pc.scalar(True)
        condition &= local_day >= start if start else True
        condition &= local_day <= end if end else True
        condition &= pc.field("participant") == participant if participant else True
        first_utc = str(start - timedelta(1) if start else date.min)
        last_utc = str(end + timedelta(1) if end else date.max)
        homes = map_homes(self.path)
        labels = self._load_labels()
        ids = {home_id: segments.load_participant_ids(home, home_id) for home_id, home in homes.items()}
        if participant:
            homes = {home_id: homes[home_id] for home_id in self._find_homes(participant)}
        with columnar.connect_database() as database:
            for home_id, home in homes.items():
                stored_days = (day for day in fingerprints.scan_home(home) if first_utc <= day <= last_utc)
                for _, days in fingerprints.group_by_month(stored_days):
                    results = HomeTables(database, home, days).results
                    table = segments.build_segments(database, results, labels, ids[home_id])[0].filter(condition)
                    table = table.select([name for name in table.column_names if name != "home"])
                    yield home, days, table.append_column("home", pa.repeat(home_id, len(table)))

    def _find_homes(self, participant: str) -> list[str]:
        periods = SummaryDatabase(self.path).list_enrolments()
        if not (home_ids := sorted({period.home for period in periods if period.participant == participant})):
            raise NotFoundError(f"{self.path} has no speech of the participant {participant!r}")
        return home_ids
