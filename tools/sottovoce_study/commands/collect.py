"""The command `lab collect`. `--data` is the study's directory."""

from pathlib import Path

import click

from sottovoce.commands.common import PATH, CommandContext
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.storage.data_directory import DATASET_DIRECTORY
from sottovoce.storage.sealing import StudyKey
from sottovoce.system.files import lock_directory
from sottovoce_study.commands.common import command, print_findings, scheduler_option

_NOTHING_COLLECTED = "no parcel or data folder could be collected"


@command("collect")
@click.argument("paths", metavar="[SOURCES]...", nargs=-1, type=PATH)
@click.option("--key", type=PATH, metavar="FILE", help="The study's secret key, for parcels and sealed folders.")
@click.option("--arff", "with_arff", is_flag=True, help="Write the data set as ARFF too, until it next changes.")
@click.option("--rebuild", is_flag=True, help="Pass nothing over: check, take and write everything anew.")
@scheduler_option
def collect_data(context: CommandContext, paths: list[Path], key: Path | None, with_arff: bool, rebuild: bool) -> None:
    """Merge parcels, or copies of data folders, into the study; leave receipts, and update the labelled data set."""
    from sottovoce_study.dataset import builder
    from sottovoce_study.fleet.plan import read_plan
    from sottovoce_study.ingest import ledger
    from sottovoce_study.ingest.collect import Collector
    from sottovoce_study.ingest.sources import find_sources

    study_directory = context.data_directory.path
    sources = find_sources(paths)
    if context.data_directory.read_identity():
        raise InvalidInputError(f"{study_directory} is one home's data folder; give the study its own with --data")
    if sources.inboxes and not key:
        raise InvalidInputError("parcels need the study's secret key: give --key")
    if not (study_directory / "homes").exists():
        if not (sources.inboxes or sources.copies):
            if paths and read_plan(study_directory).homes:
                return print_notice("No provisioned box has sent a parcel yet.")
            raise NotFoundError(_NOTHING_COLLECTED)
        print_notice(f"Starting a new study in {study_directory}")
    collector = Collector(study_directory, StudyKey.read(key))
    with lock_directory(study_directory):
        if rebuild:
            (study_directory / ledger.FILE).unlink(missing_ok=True)
        collector.run(sources, context.settings.storage.retention_days)
        for path, message in collector.failures.items():
            print_notice(f"error: {path}: {message}")
        for message in [*collector.warnings, *_list_open_questions(study_directory)]:
            print_notice(f"warning: {message}")
        if collector.undecrypted_count:
            print_notice(
                f"warning: the clips or features of {format_count(collector.undecrypted_count, 'segment')} are sealed"
                " to another key, and were left out; with that key added to the file of --key, collect takes them"
            )
        if not collector.snapshots:
            raise NotFoundError(_NOTHING_COLLECTED)
        scanned = {home: snapshot.days for home, snapshot in collector.snapshots.items()}
        segments, labelled = builder.update_dataset(study_directory, scanned, with_arff=with_arff, rebuild=rebuild)
    line = {"new": collector.new_count, "segments": segments, "labelled": labelled}
    line |= {"undecrypted": collector.undecrypted_count} if collector.undecrypted_count else {}
    print_findings(context, [line | {"dataset": str(study_directory / DATASET_DIRECTORY)}])
    raise SystemExit(bool(collector.failures))


def _list_open_questions(study_directory: Path) -> list[str]:
    """Returns a line for each thing that only the researcher can decide. Every collection repeats it until then."""
    from sottovoce_study.fleet.devices import list_devices
    from sottovoce_study.participants import changes, conflicts, requests
    from sottovoce_study.participants.roster import Roster

    roster = Roster(study_directory, scan_tables=False)
    devices = list_devices(study_directory)
    lines = [
        f"{request.describe()}; run `participants confirm {request.id}` or `participants dismiss {request.id}`"
        for request in requests.list_requests(roster, devices)
    ]
    for person in roster.list_people():
        if homes := conflicts.find_reporting_homes(person, devices):
            lines.append(conflicts.describe_conflict(person, homes))
        lines += changes.describe_unconfirmed_scopes(person)
    return lines
