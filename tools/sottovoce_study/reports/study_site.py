"""A study's report: a first page, a page for each participant, the methods, and the table of days."""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from sottovoce.commands.terminal import show_progress
from sottovoce.storage.label_database import LABELS_PATH, LabelStore
from sottovoce_study.annotation.agreement import summarise_agreement
from sottovoce_study.fleet.device_status import DeviceStatus
from sottovoce_study.participants.diary import Event
from sottovoce_study.reports import methods, table_export, wording
from sottovoce_study.reports.daily_table import split_by_participant
from sottovoce_study.reports.day_rows import build_day_rows
from sottovoce_study.reports.findings import ParticipantFindings, compute_findings
from sottovoce_study.reports.participant_profile import Panel, ParticipantProfile
from sottovoce_study.reports.report_context import ReportContext
from sottovoce_study.reports.weekly_means import Period
from sottovoce_study.reports.wording import ChangeDescription


@dataclass(frozen=True)
class Overview:
    """What the first page shows of one participant."""

    findings: ParticipantFindings
    homes: str
    link: str
    status_text: str
    events: list[Event]
    weekly_levels: dict[str, list[int | None]]
    changed_panels: dict[str, Panel]  # by measure

    @property
    def ongoing_kinds(self) -> set[str]:
        return {change.kind for change in self.findings.changes if change.status == "ongoing"}

    @property
    def changes_by_kind(self) -> list[tuple[ChangeDescription, list[ChangeDescription]]]:
        """For each kind, its first measure in the codebook that has changed, and the others. The newest comes first."""
        groups = defaultdict[str, list[ChangeDescription]](list)
        measures = list(self.findings.trends)
        for change in self.findings.unresolved_changes:
            groups[change.kind].append(wording.describe_change(change, self.findings))
        primaries = (min(group, key=lambda item: measures.index(item.change.measure)) for group in groups.values())
        return [
            (primary, [item for item in groups[primary.change.kind] if item is not primary]) for primary in primaries
        ]


def _get_file_name(participant: str) -> str:
    """Returns a name that is safe in a path and in a link, and differs between ids that differ only in case."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', participant)[:60]}-{zlib.crc32(participant.encode()):08x}.html"


def _write_participant_page(
    context: ReportContext, findings: ParticipantFindings, days: pa.Table, hours: pa.Table | None
) -> Overview:
    profile = ParticipantProfile(findings, hours, context.table.events.get(findings.participant, []), context)
    homes = ", ".join(dict.fromkeys(home for joined in days["home"].to_pylist() for home in joined.split("+")))
    rows = build_day_rows(days, hours, context.labels, context.first, context.last)
    path = context.paths.participants / _get_file_name(findings.participant)
    context.write_page(path, "participant.html", profile=profile, rows=rows, homes=homes)
    changed_panels = {name: panel for name, panel in profile.measure_panels.items() if panel.has_changed}
    link = quote(f"{path.parent.name}/{path.name}")
    return Overview(
        findings, homes, link, profile.status_text, profile.events, profile.compute_weekly_levels(), changed_panels
    )


def _summarise_annotation(study_directory: Path) -> dict[str, Any]:
    if not (study_directory / LABELS_PATH).exists():
        return summarise_agreement([], ()) | {"chosen": 0, "waiting": 0, "withdrawn": 0}
    with LabelStore(study_directory, in_memory=True) as store:
        chosen = store.get_inclusion_probabilities().keys()
        answered = {answer.clip for answer in store.list_answers()}
        counts = {
            "chosen": len(chosen),
            "waiting": len(chosen - answered),
            "withdrawn": len(store.get_withdrawn_clips()),
        }
        return (
            summarise_agreement(store.list_answers(include_set_aside=True), store.get_set_aside_annotators()) | counts
        )


def write_study_site(context: ReportContext, devices: list[DeviceStatus]) -> None:
    """Deletes an earlier report's participant pages first, since one may be of someone who has been erased."""
    for path in context.paths.participants.glob(f"*-{'[0-9a-f]' * 8}.html"):
        path.unlink()
    participants = compute_findings(context.table, *context.requested_period, context.baseline_from)
    all_days = context.table.query_days(context.first, context.last)
    overviews = []
    days = split_by_participant(all_days)
    hours = split_by_participant(context.table.query_hours())
    with show_progress() as add_bar, add_bar("Drawing", len(participants)) as advance:
        for findings in participants:
            name = findings.participant
            overviews.append(_write_participant_page(context, findings, days[name], hours.get(name)))
            advance(1)
    table, columns = table_export.select_public_columns(
        all_days, context.labels, context.scores, *context.requested_period, weeks=False
    )
    table_export.write_table_files(table, columns, context.paths)
    context.write_answers()
    methods.write_methods_page(context, all_days)
    changed = [overview for overview in overviews if overview.findings.unresolved_changes]
    context.write_page(
        context.paths.page,
        "study.html",
        name=context.summaries.path.resolve().name,
        home_count=len(context.summaries.homes),
        shared_ids=context.summaries.shared_ids,
        status_text=wording.describe_study(participants),
        overviews=overviews,
        changed=sorted(changed, key=lambda overview: overview.findings.unresolved_changes[0].since, reverse=True),
        failing=[device for device in devices if device.reasons],
        warned=[device for device in devices if device.warnings],
        mondays=Period(context.first, context.last).mondays.tolist(),
        annotation=_summarise_annotation(context.summaries.path),
    )
