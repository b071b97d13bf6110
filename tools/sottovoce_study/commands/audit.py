"""The audit log's command."""

from pathlib import Path

import click

from sottovoce import clock
from sottovoce.commands.common import CommandContext, command
from sottovoce.commands.terminal import format_count, print_error, print_notice
from sottovoce.errors import CorruptDataError
from sottovoce.storage import audit
from sottovoce.storage.data_directory import list_homes

_MAX_LISTED_PSEUDONYMS = 3


@command("audit")
@click.option("--participant", metavar="ID", help="Only what concerns them.")
def show_audit_log(context: CommandContext, participant: str | None) -> None:
    """Each export, download, erasure, change of consent and release, with who and when."""
    from sottovoce_study.participants.roster import Roster

    events = audit.read_events(root := context.study_directory or context.data_directory.path)
    if participant:
        person = (roster := Roster(root)).find_person(participant)
        segments = {record.id for record in roster.iter_segments(person)}
        events = [
            event
            for event in events
            if person.entries.keys() & event.pseudonyms or segments & (audit.read_clip_list(root, event) or set())
        ]
    elif not events:
        print_notice(f"Nothing is on record for {format_count(len(list_homes(root)), 'home')}.")
    for event in events:
        time = clock.to_local_datetime(event.time).isoformat(" ", "seconds")
        line = {"time": time} | {key: getattr(event, key) for key in ("action", "who", "what", "pseudonyms", "to")}
        pseudonyms = f" ({', '.join(event.pseudonyms)})" if 0 < len(event.pseudonyms) <= _MAX_LISTED_PSEUDONYMS else ""
        context.print_result(line, f"{time}  {event.action:8}  {event.who}: {event.what}{pseudonyms}")
    exit_if_log_changed(root)


def exit_if_log_changed(root: Path) -> None:
    for fault in (faults := audit.verify_log(root)):
        print_error(CorruptDataError(f"the audit log is not as it was written: {fault}"))
    if faults:
        raise SystemExit(1)
