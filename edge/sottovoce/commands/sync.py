"""The command `sync`."""

from functools import partial

import click

from sottovoce import config
from sottovoce.commands.common import CommandContext, command, seal_remaining_days
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import ConfigError
from sottovoce.health.report import build_health_report
from sottovoce.storage import remote_settings, requests, sealing
from sottovoce.storage.client import connect_store
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory
from sottovoce.system.files import lock_directory, set_private_umask


@command("sync")
@click.argument("destination", required=False)
@click.option("--again", is_flag=True, help="Also what was sent and has no receipt.")
def sync_with_study(context: CommandContext, destination: str | None, again: bool) -> None:
    """Send what is new to the study, encrypted: to user@host:folder, or a folder. Voiceprints and names never go."""
    from sottovoce.sync.exchange import exchange_with_study

    settings = config.override_config(context.settings, sync__destination=destination)
    data_directory = DataDirectory(settings.data).require_initialised()
    if not settings.sync.destination:
        raise ConfigError("name a destination, or set sync.destination")
    sealing.parse_recipient(settings.sync.public_key)
    set_private_umask()
    with lock_directory(data_directory.path / SYNC_DIRECTORY), connect_store(settings) as send_request:
        send_request(requests.GetLiveStatus())  # with no daemon this opens the store, which completes an erasure
        seal_remaining_days(settings, send_request)
        apply_settings = partial(remote_settings.apply_requested_settings, context.local_settings)
        build_health = partial(build_health_report, context.local_settings)
        result = exchange_with_study(settings, send_request, apply_settings, build_health, resend=again)
    if result.erased_pseudonyms:
        print_notice(f"Erased {', '.join(result.erased_pseudonyms)}, as the study ordered.")
    line = {"segments": result.segment_count, "parcels": result.parcel_count, "receipts": result.receipt_count}
    segments, parcels, receipts = (format_count(count, name.removesuffix("s")) for name, count in line.items())
    context.print_result(line, f"Sent {segments} in {parcels}; took {receipts}.")
