"""The diary's commands, which belong to the group `participants`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sottovoce.commands.common import PATH, CommandContext, add_date_range_options, command
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import lock_directory
from sottovoce_study.participants import diary

if TYPE_CHECKING:
    from sottovoce_study.participants.roster import Person, Roster


@contextmanager
def _lock_roster(context: CommandContext) -> Iterator[Roster]:
    """Holds the lock that an erasure takes, so that no event is written for someone who is being erased."""
    from sottovoce_study.participants.roster import Roster

    root = context.study_directory or context.data_directory.require_initialised().path
    with lock_directory(root):
        yield Roster(root)


def _list_enrolments(roster: Roster, person: Person) -> list[tuple[DataDirectory, str]]:
    """Returns each home and pseudonym of `person` that has not been erased."""
    pseudonyms = [pseudonym for pseudonym, entry in person.entries.items() if not entry.forgotten]
    return [(DataDirectory(path), pseudonym) for pseudonym in pseudonyms for path in roster.home_entries[pseudonym]]


def _add_events(context: CommandContext, roster: Roster, events: list[tuple[Person, diary.Event]]) -> None:
    """An event replaces one of the same kind and first day, so that its end or its note can be corrected."""
    enrolments = {person.name: _list_enrolments(roster, person) for person, _ in events}
    if erased := [name for name, items in enrolments.items() if not items]:
        raise ConflictError(f"{erased[0]} has been erased, so nothing can be recorded of them; nothing was changed")
    additions = defaultdict[str, list[diary.Event]](list)
    for person, event in events:
        additions[person.name].append(event)
    for name, added in additions.items():
        replaced = {(event.kind, event.first) for event in added}
        kept = [event for event in diary.load_events(enrolments[name]) if (event.kind, event.first) not in replaced]
        diary.save_events(enrolments[name], {*kept, *added})
    for person, event in events:
        _print_event(context, person, event)


def _print_event(context: CommandContext, person: Person, event: diary.Event) -> None:
    record = {"participant": person.name, "kind": event.kind, "from": event.first, "to": event.last, "note": event.note}
    length = format_count((event.last - event.first).days + 1, "day")
    context.print_result(record, f"{person.name}  {event.kind:11}  {event.period} ({length})  {event.note}".rstrip())


@command("event")
@click.argument("participant")
@click.argument("kind")
@add_date_range_options
@click.option("--note", default="", metavar="TEXT", help="It is shown on their page.")
@click.option("--remove", is_flag=True, help="Delete their event of that kind which begins on that day.")
def record_event(
    context: CommandContext, participant: str, kind: str, first: date | None, last: date | None, note: str, remove: bool
) -> None:
    """Record an event in a participant's diary: absence, hospital, illness, bereavement or medication.

    Without --to it lasts one day. Days of absence or hospital are missing in `days`, and are left out of trends.
    Give the same KIND and --from again to correct an event.
    """
    if not first:
        raise InvalidInputError("give the event's first day, as --from 2027-03-14")
    event = diary.Event(first, last or first, diary.parse_kind(kind), note)
    with _lock_roster(context) as roster:
        person = roster.find_person(participant)
        if not remove:
            return _add_events(context, roster, [(person, event)])
        events = diary.load_events(enrolments := _list_enrolments(roster, person))
        if not (removed := [item for item in events if (item.kind, item.first) == (event.kind, first)]):
            raise NotFoundError(f"{person.name} has no {event.kind} from {first}; `participants events` lists them")
        diary.save_events(enrolments, set(events) - set(removed))
    print_notice(f"Removed {person.name}'s {event.kind} of {removed[0].period}.")


@command("events")
@click.argument("participant", required=False)
def list_events(context: CommandContext, participant: str | None) -> None:
    """List the diary of one participant, or of all."""
    with _lock_roster(context) as roster:
        people = [roster.find_person(participant)] if participant else roster.list_people()
        events = [(person, event) for person in people for event in diary.load_events(_list_enrolments(roster, person))]
    for person, event in events:
        _print_event(context, person, event)
    if not events:
        print_notice("No event is recorded.")


@command("import-events")
@click.argument("sheet", type=PATH)
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Of its dates.")
def import_events(context: CommandContext, sheet: Path, date_order: str | None) -> None:
    """Record the events of a CSV or xlsx SHEET with the columns participant, kind, from, to and note.

    If any row is refused, none is recorded.
    """
    from sottovoce_study.participants.diary_import import read_event_sheet

    with _lock_roster(context) as roster:
        _add_events(context, roster, read_event_sheet(sheet, roster, date_order))


COMMANDS = record_event, list_events, import_events
