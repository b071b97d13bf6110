"""One sync: the device applies its desired state, and then reports its actual state and sends its data."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sottovoce.config import Config
from sottovoce.errors import CorruptDataError, StorageError, TransferError
from sottovoce.storage import requests
from sottovoce.storage.client import StoreClient
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory
from sottovoce.storage.migrations import sync_state
from sottovoce.sync.destinations import open_destination
from sottovoce.sync.outbox import Outbox


@dataclass
class SyncResult:
    segment_count: int = 0
    parcel_count: int = 0
    receipt_count: int = 0
    erased_pseudonyms: list[str] = field(default_factory=list)


def exchange_with_study(
    settings: Config,
    send_request: StoreClient,
    apply_settings: Callable[[dict[str, Any]], None],
    build_health: Callable[[], dict[str, Any]],
    *,
    resend: bool = False,
) -> SyncResult:
    """For the holder of the lock on `sync/`. With `resend`, all that has no receipt is sent again.

    If the inbox cannot be read, this still sends, so that the study hears of it, and then raises TransferError.
    """
    data_directory = DataDirectory(settings.data)
    result = SyncResult()
    read_error = None

    def acknowledge(first: int, last: int, is_complete: bool) -> None:
        send_request(requests.AcknowledgeItems(first, last, is_complete and settings.sync.free_clips))

    destination = open_destination(settings.sync, data_directory.path / SYNC_DIRECTORY)
    outbox = Outbox(data_directory, destination, settings.sync)
    try:
        if state := outbox.fetch_desired_state():
            request = requests.ApplyDeviceState(state.entries, state.flagged, state.time, state.erasures)
            result.erased_pseudonyms = send_request(request)
            with suppress(OSError):  # on a full disk the settings stay pending
                apply_settings(state.settings)
        result.receipt_count = outbox.take_receipts(acknowledge)
    except TransferError as error:
        read_error = TransferError(f"the study's orders and receipts cannot be read: {error}")
    with suppress(OSError, StorageError):  # on a full disk, what is indexed already can still be sent
        while send_request(requests.IndexNextDay()):
            pass
        sync_state.remove_parcel_records(data_directory)
    if resend:
        outbox.withdraw_pending()
    health = build_health()
    if read_error:
        health["problems"] = [*health.get("problems", ()), str(read_error)]
    try:
        result.parcel_count, result.segment_count = outbox.send_parcels(health)
    except CorruptDataError:  # the database is damaged, and the next sync must find it rebuilt
        send_request(requests.RepairStore())
        raise
    for day in outbox.damaged_days:
        send_request(requests.RepairDay(day))
    if read_error:
        raise read_error
    return result
