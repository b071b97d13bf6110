"""The commands that read a study or one home: `days`, `trends` and `report`."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sottovoce import clock
from sottovoce.commands.common import PATH, CommandContext, add_date_range_options, command
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import NotFoundError
from sottovoce_study import open_study
from sottovoce_study.commands.questionnaire_options import add_questionnaire_options
from sottovoce_study.reports.output_paths import OutputPaths

if TYPE_CHECKING:
    from sottovoce_study.fleet.device_status import DeviceStatus
    from sottovoce_study.reports.summary_database import SummaryDatabase


def _parse_day(_context: object, _option: object, text: str | None) -> date | None:
    return clock.to_local_datetime(clock.parse_time(text)).date() if text else None


_model_option = click.option("--model", metavar="VERSION", help="As `lab rescore` heard it all.")
_baseline_option = click.option(
    "--baseline-from", metavar="DAY", callback=_parse_day, help="Compare with the first weeks from this day."
)


def add_fleet_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options `overdue` and `retired`, for `assess_fleet`."""
    overdue = click.option(
        "--overdue", default="2d", show_default=True, metavar="DURATION", help="How long a box may be silent."
    )
    retired = click.option(
        "--retired", multiple=True, metavar="HOME", help="No box is expected there any more; repeatable."
    )
    return overdue(retired(function))


def require_known_homes(names: Iterable[str], known: Iterable[str], remedy: str = "") -> None:
    """Raises NotFoundError, ending with `remedy`, unless all `names` are among the home ids `known`."""
    by_lower_case = {name.lower(): name for name in known}
    for name in (name for name in names if name not in by_lower_case.values()):
        (nearest,) = difflib.get_close_matches(name.lower(), by_lower_case, 1, cutoff=0)
        raise NotFoundError(f"the study has no home {name!r}; did you mean {by_lower_case[nearest]!r}?{remedy}")


def assess_fleet(summaries: SummaryDatabase, time: float, overdue: str, retired: Collection[str]) -> list[DeviceStatus]:
    """Returns each device's status at the Unix `time`, for `lab fleet` and for the report."""
    from sottovoce_study.fleet import device_status, plan

    require_known_homes(retired, [*summaries.homes, *plan.list_known_homes(summaries.path)])
    return device_status.assess_devices(summaries, time, clock.parse_duration_s(overdue), retired)


@command("days")
@click.option("--out", type=PATH, metavar="FILE", help="The CSV; Parquet and a codebook go beside it. [days.csv]")
@click.option("--weeks", is_flag=True, help="A row for each week, from Monday.")
@add_date_range_options
@_model_option
@add_questionnaire_options
def export_days(
    context: CommandContext,
    out: Path | None,
    weeks: bool,
    first: date | None,
    last: date | None,
    model: str | None,
    questionnaires: Path | None,
    **options: Any,
) -> None:
    """A table of each participant's days: speech, company, mood and voice.

    With --json it prints the rows, and writes files only if --out is given.
    """
    from sottovoce_study.reports import table_export

    study = open_study(context.data_directory.path, model)
    stem = "weeks" if weeks else "days"
    paths = OutputPaths.from_option(out or Path(), stem)
    writes_files = out or not context.as_json
    if writes_files:
        paths.refuse_overwriting([questionnaires, context.config_file], study.path)
    (table, columns), answers = study.query_days(first, last, weeks=weeks, questionnaires=questionnaires, **options)
    if writes_files:
        table_export.write_table_files(table, columns, paths)
    if writes_files and answers:
        table_export.write_table_files(*answers, paths.answers)
        print_notice(
            f"Wrote {format_count(len(answers[0]), 'answer')} with their periods' means to {paths.answers.csv}"
        )
    if context.as_json:
        for row in table_export.iterate_rows(table):
            context.print_result(row, "")
    else:
        rows = f"{format_count(len(table), 'row')} of {format_count(len(table['participant'].unique()), 'participant')}"
        context.print_result(None, f"Wrote {rows} to {paths.csv} and {paths.parquet}; see {paths.codebook}")


@command("trends")
@add_date_range_options
@_baseline_option
@_model_option
def list_trends(
    context: CommandContext, first: date | None, last: date | None, baseline_from: date | None, model: str | None
) -> None:
    """Lasting changes of mood, company, voice and fluency, against each person's own first weeks.

    A change is a prompt to look, never a diagnosis. --from leaves out the changes that were over by then, and --to
    gives what was known on that day.
    """
    from sottovoce_study.reports import codebook, wording
    from sottovoce_study.reports.findings import list_changes

    participants = open_study(context.data_directory.path, model).compute_findings(first, last, baseline_from)
    findings_by_id = {findings.participant: findings for findings in participants}
    for change in list_changes(participants):
        text = wording.describe_change(change, findings_by_id[change.participant])
        line = f"{change.participant}  {change.kind:7}  {text.period}  {text.title}: {text.movement} ({text.size})"
        context.print_result(change, line)
    print_notice(wording.describe_study(participants))
    for findings in participants:
        if findings.status == "data_stopped":
            print_notice(f"{findings.participant}: {wording.describe_status(findings)}")
    for caution, count in Counter(caution for findings in participants for caution in findings.cautions).items():
        print_notice(f"For {format_count(count, 'participant')}: {caution}")
    print_notice(codebook.CAVEAT)


@command("report")
@click.option("--out", type=PATH, default="report.html", metavar="FILE", help="The page; the rest goes beside it.")
@add_date_range_options
@_baseline_option
@_model_option
@add_questionnaire_options
@add_fleet_options
def write_report(
    context: CommandContext,
    out: Path,
    first: date | None,
    last: date | None,
    baseline_from: date | None,
    model: str | None,
    questionnaires: Path | None,
    overdue: str,
    retired: list[str],
    **options: Any,
) -> None:
    """Mood, voice and company over the weeks: a page for a home, or a site for a study, and a CSV."""
    from sottovoce_study.api import read_scores
    from sottovoce_study.reports.home_report import HomeReport
    from sottovoce_study.reports.report_context import ReportContext
    from sottovoce_study.reports.study_site import write_study_site
    from sottovoce_study.reports.summary_database import SummaryDatabase

    summaries = SummaryDatabase(context.data_directory.path, model)
    paths = OutputPaths.from_option(out, "index" if summaries.is_study else "report")
    paths.refuse_overwriting([questionnaires, context.config_file], summaries.path)
    scores = read_scores(summaries, questionnaires, **options)
    report = ReportContext(summaries, paths, scores, first, last, baseline_from)
    if summaries.is_study:
        write_study_site(report, assess_fleet(summaries, report.time, overdue, retired))
    else:
        HomeReport(report).write()
    files = {"html": str(paths.page), "csv": str(paths.csv), "methods": str(paths.methods)}
    context.print_result(files, f"Wrote {paths.page}, {paths.methods} and {paths.csv}")
