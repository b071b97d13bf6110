"""What `sottovoce forget` does in a study's directory. The command loads this module by name."""

import click

from sottovoce import clock
from sottovoce.commands.common import CommandContext
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.storage.data_directory import DataDirectory, generate_id
from sottovoce.storage.erasure import Erasure, Selection
from sottovoce_study.commands.editing import edit_roster
from sottovoce_study.participants.erasure import erase_from_home, order_erasure


def forget_participant(context: CommandContext, name: str, *, yes: bool) -> None:
    """Erases the person with the id or pseudonym `name`. Asks first unless `yes`."""
    with edit_roster(context) as roster:
        person = roster.find_person(name)
        if not yes:
            held_count = sum(summary.segment_count for _, summary in roster.summarise_segments(person))
            homes = ", ".join(home.path.name for home in roster.list_homes(person))
            question = (
                f"Erase {person.name}'s {format_count(held_count, 'segment')} in {homes}, and on the boxes, for good?"
            )
            click.confirm(question, abort=True, err=True)
        segment_count = order_erasure(roster, person.entries, max(clock.get_time(), person.history.named))
    context.print_result({"erased": segment_count}, f"Erased {format_count(segment_count, 'segment')}.")
    print_notice(f"Each box follows at its next sync: see `participants`, and `participants recipients {person.name}`.")


def erase_selections(context: CommandContext, selections: list[tuple[DataDirectory, Selection]]) -> int:
    """Erases each selection from its home, the data set and that home's boxes. Returns the number of segments."""
    with edit_roster(context) as roster:
        segment_count = sum(
            erase_from_home(roster, home.path.resolve().name, Erasure(generate_id(), clock.get_time(), selection))
            for home, selection in selections
        )
    print_notice("The study's data set has lost it too, and the box follows at its next sync.")
    return segment_count
