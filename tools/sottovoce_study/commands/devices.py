"""The keys by which a study knows its boxes."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sottovoce.commands.common import CommandContext
from sottovoce.commands.terminal import print_notice
from sottovoce.errors import NotFoundError
from sottovoce.system.files import lock_directory, set_private_umask
from sottovoce_study.commands.editing import InvokableGroup, format_time, require_study_directory

if TYPE_CHECKING:
    from sottovoce_study.fleet.devices import Device


def _print_device(context: CommandContext, study_directory: Path, device: Device) -> None:
    from sottovoce_study.fleet import devices

    if devices.get_status(study_directory, *device.sources) == "revoked":
        key_status = "revoked"
    else:
        key_status = "provisioned" if device.is_provisioned else "pinned" if device.public_key else "unsigned"
    synced = format_time(device.report.time if device.report else None)
    original = None if device.card == device.id else device.card
    line = {"device": device.id, "box": device.box or None, "home": device.home, "key": key_status}
    line |= {"public_key": device.public_key or None, "cloned_from": original, "synced": synced}
    text = f"{device.id}  {device.home:16} {key_status:11} {f'last sync {synced}' if synced else 'never synced'}"
    context.print_result(line, text + (f"; a clone of {original}" if original else ""))


def list_devices(context: CommandContext) -> None:
    """The same as with no command."""
    from sottovoce_study.fleet import devices

    if not click.get_current_context().invoked_subcommand:
        for device in (all_devices := devices.list_devices(study_directory := require_study_directory(context))):
            _print_device(context, study_directory, device)
        if not all_devices:
            print_notice("No box has been collected from.")


group = InvokableGroup(
    "devices",
    callback=list_devices,
    help="List the boxes that the study knows by their keys, or revoke or admit one.",
    invoke_without_command=True,
)
group.command("list")(list_devices)


@group.command("revoke")
@click.argument("name", metavar="DEVICE")
def revoke_device(context: CommandContext, name: str) -> None:
    """Take no more parcels from a box, given by its id or its home. What it has sent stays."""
    from sottovoce_study.fleet import devices

    set_private_umask()
    with lock_directory(study_directory := require_study_directory(context)):
        devices.revoke_device(study_directory, (device := devices.find_device(study_directory, name)).id)
    _print_device(context, study_directory, device)


@group.command("admit")
@click.argument("name", metavar="DEVICE")
def admit_device(context: CommandContext, name: str) -> None:
    """Lift a revocation, or accept a box that `lab collect` has refused, by the id that it printed."""
    from sottovoce_study.fleet import devices

    set_private_umask()
    with lock_directory(study_directory := require_study_directory(context)):
        try:
            sources = devices.find_device(study_directory, name).sources
        except NotFoundError:
            if not devices.ID_PATTERN.fullmatch(name):
                raise
            sources = (name,)
        devices.admit_device(study_directory, *sources)
    context.print_result(
        {"device": sources[0]}, f"Admitted {sources[0]}. Its parcels go in with the next `lab collect`."
    )
