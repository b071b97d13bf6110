"""Reads a copy of a device's data directory as if its device had sent it. The copy is never changed."""

from contextlib import suppress

import msgspec

from sottovoce.errors import CorruptDataError, NotFoundError
from sottovoce.storage import documents, erasure, identity, label_database, label_repair, participants
from sottovoce.storage.data_directory import HOME_FILE, DataDirectory
from sottovoce.sync.identity import Identity, get_card_key, list_identities
from sottovoce.sync.parcel import DeviceReport, Parcel


def describe_copy(copy: DataDirectory) -> Parcel:
    """Returns its report and its erasures. The sender is the identity under which it last synced, or else its card."""
    if not ((stored := copy.read_identity()) and stored.id):
        raise CorruptDataError("it does not say which home it is; run `sottovoce check --repair` on it")
    identities = list_identities(copy)
    with suppress(NotFoundError):  # a directory that has not been migrated has no secret
        identities.insert(0, Identity("", get_card_key(copy)))
    *former, latest = identities or [Identity("", "")]
    report = DeviceReport(
        time=0,
        home=stored.id,
        former=identity.resolve_identity(copy).former,
        box=stored.box,
        public_key=latest.public_key,
        state_key=latest.state_key,
        former_keys=[other.state_key for other in former],
        entries=participants.read_register(copy).entries,
    )
    # Only decoding validates a report, and the home's name becomes a path.
    report = documents.decode_document(copy.path / HOME_FILE, msgspec.json.encode(report), DeviceReport)
    return Parcel(report, "", erasures=erasure.list_erasures_to_send(copy))


def read_labels(copy: DataDirectory) -> bytes:
    if not (copy.path / label_database.LABELS_PATH).exists():
        return b""
    if label_repair.find_label_damage(copy):
        raise CorruptDataError("its labels are damaged, and were left out; run `sottovoce check --repair` on it")
    with label_database.LabelStore(copy.path, in_memory=True) as label_store:
        return label_store.dump_json()
