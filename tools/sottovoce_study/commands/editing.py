"""What the commands that show and change a study's participants and devices share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sottovoce import clock
from sottovoce.commands.common import Command, CommandContext, Group
from sottovoce.commands.terminal import print_notice
from sottovoce.errors import InvalidInputError
from sottovoce.system.files import lock_directory, set_private_umask

if TYPE_CHECKING:
    from sottovoce_study.participants.roster import Roster


class InvokableGroup(Command, Group):
    """A group that is also a command by itself."""


def format_time(time: float | None) -> str | None:
    return clock.to_local_datetime(time).isoformat(" ", "minutes") if time else None


def require_study_directory(context: CommandContext) -> Path:
    if not context.study_directory:
        path = context.data_directory.path
        raise InvalidInputError(f"{path} is not a study's folder; on a box, use `sottovoce residents`")
    return context.study_directory.resolve()


@contextmanager
def edit_roster(context: CommandContext) -> Iterator[Roster]:
    """Holds the study's lock. Afterwards a change holds for all of a person's pseudonyms, and in the data set.

    It is also in the desired states, which the boxes apply at their next sync.
    """
    from sottovoce_study.dataset import partitions
    from sottovoce_study.fleet.desired_states import publish_desired_states
    from sottovoce_study.participants.changes import propagate_changes
    from sottovoce_study.participants.erasure import erase_labels
    from sottovoce_study.participants.roster import Roster

    study_directory = require_study_directory(context)
    set_private_umask()
    with lock_directory(study_directory):
        yield (roster := Roster(study_directory))
        propagate_changes(roster)
        erase_labels(study_directory, roster.changed_homes.values())
        for home in roster.changed_homes.values():
            partitions.apply_erasures(study_directory, home)
        for device in publish_desired_states(study_directory):
            remedy = f"`lab collect` leaves {device.home}'s orders there when it can"
            print_notice(f"warning: {device.inbox} cannot be written; {remedy}")
