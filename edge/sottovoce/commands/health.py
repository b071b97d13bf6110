"""The diagnostic commands: `status`, `check` and `doctor`."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator

import click

from sottovoce import config
from sottovoce.commands.common import CommandContext, command, seal_remaining_days
from sottovoce.commands.terminal import escape_control_characters, format_count, format_counts, print_notice
from sottovoce.health.client import query_status
from sottovoce.health.types import Status
from sottovoce.storage import damage, installed_models, integrity, label_repair, requests
from sottovoce.storage.client import connect_store
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory
from sottovoce.system.files import lock_directory

WATCH_INTERVAL_S = 2


def _format_sorted_counts(counts: dict[str, int]) -> str:
    return format_counts(sorted(counts.items()))


def _format_status_rows(status: Status) -> Iterator[tuple[str, str]]:
    today, disk = status.today, status.disk
    state = status.state.replace("_", " ") + (f", paused until {status.paused_until}" if status.paused_until else "")
    yield "OK" if status.well else "UNWELL", state.replace("paused, paused", "paused")
    yield from (("PROBLEM", text) for text in status.problems)
    yield from (("WARNING", text) for text in status.warnings)
    yield "home", f"{status.home or 'nothing stored yet'}  {status.room}"
    for index, microphone in enumerate(status.microphones):
        bar = "#" * round(max(0, microphone.level_dbfs + 90) / 3)
        yield f"mic {index}", f"{microphone.level_dbfs:6.1f} dBFS  {microphone.health:8}{bar}"
    yield "today", f"{today.stored} stored, {today.speech_s / 60:.1f} min of speech"
    yield "emotions", _format_sorted_counts(today.emotions)
    yield "dropped", _format_sorted_counts(today.dropped)
    if status.share_dropped:
        yield "others", f"{status.share_dropped:.0%} of today's utterances were not surely a resident's"
    if today.clips_not_kept:
        yield "no clip", _format_sorted_counts(today.clips_not_kept)
    if status.delay_s is not None:
        yield "delay", f"{status.delay_s:.1f} s; {status.waiting_s:.0f} s of audio waits"
    days_left = f", about {disk.days_left} days left" if disk.days_left is not None else ""
    no_clip_reason = f" ({disk.why_no_clips.replace('_', ' ')})" if disk.why_no_clips else ""
    yield (
        "disk",
        f"{disk.free_bytes / 1e9:.1f} GB free{days_left}; storing {disk.storing.replace('_', ' ')}{no_clip_reason}",
    )
    yield "release", f"software {status.version}, models {status.release}"
    yield "models", ", ".join(f"{name.removesuffix('_model')} {version}" for name, version in status.models.items())
    yield from (("setting", f"{key} = {json.dumps(value)}, from the study") for key, value in status.settings.items())
    supply = {None: "no voltage sensor", True: "UNDER-VOLTAGE", False: "supply good"}[status.under_voltage]
    yield "board", f"{'no thermometer' if status.temperature_c is None else f'{status.temperature_c:.0f} C'}, {supply}"


def _print_status(context: CommandContext, *, clear: bool) -> bool:
    status = query_status(context.settings)
    if context.as_json:
        context.print_result(status, "")
    else:
        colours = {"OK": "green", "UNWELL": "red", "PROBLEM": "red", "WARNING": "yellow"}
        lines = [
            click.style(f"{name:10}", fg=colours.get(name)) + escape_control_characters(text)
            for name, text in _format_status_rows(status)
        ]
        click.echo(("\033[H\033[J" if clear else "") + "\n".join(lines))
    return status.well


@command("status")
@click.option("--watch", is_flag=True, help="Repeat until Ctrl-C.")
def show_status(context: CommandContext, watch: bool) -> None:
    """Health and today's counts. Exits with 1 when the box is unwell or the daemon is down."""
    is_well = _print_status(context, clear=watch and sys.stdout.isatty())
    with contextlib.suppress(KeyboardInterrupt):
        while watch:
            time.sleep(WATCH_INTERVAL_S)
            is_well = _print_status(context, clear=sys.stdout.isatty())
    raise SystemExit(not is_well)


@command("check")
@click.option("--repair", is_flag=True, help="Keep all valid data, and move the rest to damaged/.")
def check_data_directory(context: CommandContext, repair: bool) -> None:
    """Read every file of a box's or a study's data directory, and list the damage. Exits with 1 if some is left."""
    root = context.data_directory
    homes = sorted(path for path in context.data_directory.path.glob("homes/*") if path.is_dir())
    repaired_count, unrepaired_count = 0, 0
    for data_directory in [*map(DataDirectory, homes), root] if homes else [root.require_initialised()]:
        check_directory = _check_study if homes and data_directory is root else _check_home
        for report, is_repaired in check_directory(context, data_directory, repair):
            file = str((data_directory.path / report.file).relative_to(root.path))
            record = {"file": file, "problem": report.problem, "repaired": is_repaired}
            context.print_result(record, f"{'REPAIRED' if is_repaired else 'DAMAGED':10}{file}: {report.problem}")
            repaired_count += is_repaired
            unrepaired_count += not is_repaired
    if unrepaired_count:
        outcome = "left" if repair else "found; `sottovoce check --repair` may fix them"
        print_notice(f"{format_count(unrepaired_count, 'fault')} {outcome}.")
    elif repaired_count:
        print_notice(f"{format_count(repaired_count, 'fault')} repaired; no damage is left.")
    else:
        print_notice("No damage was found.")
    raise SystemExit(bool(unrepaired_count))


def _check_home(
    context: CommandContext, data_directory: DataDirectory, repair: bool
) -> list[tuple[damage.DamageReport, bool]]:
    """Returns each damage report, and whether the damage has been repaired."""
    settings = context.get_home_settings(data_directory)
    bundle_damage = (
        [damage.DamageReport(f"{installed_models.UPDATES_DIRECTORY}/bundles", "damaged")]
        if installed_models.is_corrupt(settings)
        else []
    )
    if repair:
        with connect_store(settings) as store_client:
            repaired = store_client(requests.RepairStore()) + bundle_damage
            if settings.sync.public_key or ((home := data_directory.read_identity()) and home.unsealed):
                with lock_directory(data_directory.path / SYNC_DIRECTORY):
                    seal_remaining_days(settings, store_client)
        installed_models.discard_corrupt_releases(settings)
        unrepaired = integrity.find_damage(data_directory, is_thorough=False)
    else:
        repaired = [report for report in damage.read_reports(data_directory) if not report.is_seen]
        unrepaired = integrity.find_damage(data_directory) + bundle_damage
    unrepaired_files = {report.file for report in unrepaired}
    return [(report, True) for report in repaired if report.file not in unrepaired_files] + [
        (report, False) for report in unrepaired
    ]


def _check_study(
    _: CommandContext, data_directory: DataDirectory, repair: bool
) -> list[tuple[damage.DamageReport, bool]]:
    """Checks the labels. The data set needs no check, since `lab collect` rebuilds it."""
    reports = label_repair.repair_labels(data_directory) if repair else label_repair.find_label_damage(data_directory)
    return [(report, repair) for report in reports]


@command("doctor")
@click.option("--source", metavar="S", help="As for `run`.")
def run_doctor(context: CommandContext, source: str | None) -> None:
    """Check, before listening, that everything needed works and keeps up. Stores nothing."""
    from sottovoce.health.doctor import run_checks

    has_failed = False
    for result in run_checks(config.override_config(context.settings, capture__source=source)):
        context.print_result(result, f"{result.verdict.upper():5} {result.check:11} {result.detail}")
        has_failed |= result.verdict == "fail"
    raise SystemExit(has_failed)
