"""One home's report: a page with each resident's profile and each voice's days, a CSV file, and the methods."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from sottovoce.errors import CorruptDataError
from sottovoce.storage import arff
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset.summaries import BORDERLINE_SPEAKER, UNENROLLED_SPEAKER
from sottovoce_study.reports import methods, table_export
from sottovoce_study.reports.codebook import SHARE_PREFIX
from sottovoce_study.reports.daily_table import DailyTable, split_by_participant
from sottovoce_study.reports.day_rows import build_day_rows
from sottovoce_study.reports.findings import compute_findings
from sottovoce_study.reports.participant_profile import ParticipantProfile
from sottovoce_study.reports.participation import ParticipationPeriod
from sottovoce_study.reports.report_context import ReportContext

ALL_VOICES = "all voices"


def _read_room_name(home: DataDirectory) -> str:
    for path in reversed(home.list_table_files("listening") + home.list_table_files("results")):
        try:
            return str(arff.read_metadata(path).get("room", ""))
        except CorruptDataError:
            continue
    return ""


class HomeReport:
    def __init__(self, context: ReportContext) -> None:
        ((self.id, home),) = context.summaries.homes.items()
        self._context = context
        self.room = _read_room_name(home)
        self.model_changes = self._find_model_changes()
        sql = "SELECT sum(if(day BETWEEN ? AND ?, clock_unset, 0)), sum(if(day IS NULL, segments, 0)) FROM speech"
        ((unset_count, undated_count),) = context.summaries.query_rows(sql, context.first, context.last)
        self.undated_count = undated_count or 0
        self.clock_unset_count = (unset_count or 0) + self.undated_count
        self._voice_table = DailyTable(context.summaries, self._list_voice_periods())
        self._voice_days = split_by_participant(self._voice_table.query_days(context.first, context.last))

    def _list_voice_periods(self) -> list[ParticipationPeriod]:
        """Returns periods for all voices together, for visitors, and for each pseudonym while it was enrolled."""
        summaries, first, last = self._context.summaries, self._context.first, self._context.last
        sql = f"SELECT DISTINCT speaker FROM speech WHERE speaker != '{BORDERLINE_SPEAKER}' AND day BETWEEN ? AND ?"
        speakers = {UNENROLLED_SPEAKER, *(speaker for (speaker,) in summaries.query_rows(sql, first, last))}
        periods = [ParticipationPeriod(ALL_VOICES, self.id, speaker, first, last) for speaker in speakers]
        periods += [ParticipationPeriod(VISITOR, self.id, VISITOR, first, last)] * (VISITOR in speakers)
        residents = (period for period in summaries.participation_periods if period.speaker != UNENROLLED_SPEAKER)
        return periods + [replace(period, participant=period.speaker) for period in residents]

    def _find_model_changes(self) -> dict[date, list[str]]:
        sql = "SELECT day, models FROM speech WHERE day <= ? GROUP BY ALL ORDER BY day, min(first_s)"
        changes = defaultdict[date, list[str]](list)
        versions = dict[str, str]()
        rescored = {"emotion_model": self._context.model} if self._context.model else {}
        for day, models in self._context.summaries.query_rows(sql, self._context.last):
            current = dict(item.split("=") for item in models.split()) | rescored
            current.pop("disguise", None)  # it can differ between residents, and moves no measure
            changes[day] += [
                f"{name} {old} to {current[name]}" for name, old in versions.items() if current.get(name, old) != old
            ]
            versions |= current
        return dict(changes)

    def _iterate_csv_rows(self) -> Iterator[list[object]]:
        """Yields a header, and a row for each day and voice. An unknown value is empty, never 0."""
        measures = ["speech_s", "segments", *(SHARE_PREFIX + label for label in self._context.labels)]
        trailing = ["share_dropped", "too_little_data"]
        yield ["day", "home", "room", "speaker", "listening_h", *measures, "model_changes", *trailing]
        voices = {name: {row["day"]: row for row in table.to_pylist()} for name, table in self._voice_days.items()}
        for day, total in voices[ALL_VOICES].items():
            listening_h = round((total["listening_s"] or 0) / 3600, 3)
            changes = "; ".join(self.model_changes.get(day, ()))
            for name in (ALL_VOICES, *sorted(voices.keys() - {ALL_VOICES})):
                row = voices[name].get(day, {})
                yield [
                    day,
                    self.id,
                    self.room,
                    name,
                    listening_h,
                    *map(row.get, measures),
                    changes,
                    *map(row.get, trailing),
                ]

    def write(self) -> None:
        """The page has each participant, then visitors and all voices together unless those are one participant."""
        context = self._context
        all_days = context.table.query_days(context.first, context.last)
        days = split_by_participant(all_days)
        hours = split_by_participant(context.table.query_hours())
        profiles = {
            (name := findings.participant): ParticipantProfile(
                findings, hours.get(name), context.table.events.get(name, []), context
            )
            for findings in compute_findings(context.table, *context.requested_period, context.baseline_from)
        }
        if len(days) != 1 or VISITOR in self._voice_days:
            days |= {name: self._voice_days[name] for name in (VISITOR, ALL_VOICES) if name in self._voice_days}
            hours = split_by_participant(self._voice_table.query_hours()) | hours
        rows = {
            name: build_day_rows(table, hours.get(name), context.labels, context.first, context.last)
            for name, table in days.items()
        }
        context.write_page(context.paths.page, "home.html", home=self, rows=rows, profiles=profiles)
        table_export.write_csv_file(context.paths.csv, self._iterate_csv_rows())
        context.write_answers()
        methods.write_methods_page(context, all_days)
