"""A study's homes. One that a box had under its generated name is merged into the home that it was given."""

import itertools
import shutil
from pathlib import Path

from sottovoce.storage import documents, erasure, identity, participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.items import validate_item
from sottovoce.storage.outbox import ItemReader
from sottovoce.sync.outbox import MAX_PARCEL_SEGMENTS
from sottovoce.system.files import write_file_atomically
from sottovoce_study.fleet.device_status import CONTACT_FILE, Contact, load_contact
from sottovoce_study.fleet.registry import DeviceRegistry
from sottovoce_study.participants import consent_forms
from sottovoce_study.participants.roster import open_home_store

_TRASH_DIRECTORY = "leaving"  # a home is moved here to be deleted, so that no half of it is taken for a home


def list_study_homes(study_directory: Path) -> dict[str, DataDirectory]:
    return {path.name: DataDirectory(path) for path in sorted(study_directory.glob("homes/*/"))}


def record_contact(home: DataDirectory, contact: Contact) -> None:
    """Keeps `contact` as the home's last, unless that is later."""
    if contact.time > load_contact(home).time:
        write_file_atomically(home.path / CONTACT_FILE, documents.encode_document(contact))


def merge_renamed_homes(study_directory: Path, registry: DeviceRegistry) -> None:
    """A chosen name may be another box's too, so it keeps its data. So does a name under which a clone has sent."""
    shutil.rmtree(study_directory / _TRASH_DIRECTORY, ignore_errors=True)
    homes = list_study_homes(study_directory)
    for name, home in homes.items():
        former_names = home_identity.former if (home_identity := home.read_identity()) else []
        for former_name in filter(identity.is_generated_name, former_names):
            senders = registry.list_senders(former_name)
            is_movable = len(senders) <= 1 and all(name in sender.homes for sender in senders)
            if is_movable and former_name in homes and homes[former_name].path.exists():
                _copy_home(homes[former_name], home, senders[0].id if senders else "")
                for sender in senders:
                    sender.homes.remove(former_name)
                registry.save()
                homes[former_name].path.rename(study_directory / _TRASH_DIRECTORY)
                shutil.rmtree(study_directory / _TRASH_DIRECTORY)


def _copy_home(source: DataDirectory, target: DataDirectory, device_id: str) -> None:
    reader = ItemReader(source)
    with open_home_store(target) as store:
        for record in erasure.list_erasures(source):
            store.apply_erasure(record)
        store.merge_register(participants.read_register(source).entries)
        for day in source.list_days():
            for items in itertools.batched(reader.read_day(day), MAX_PARCEL_SEGMENTS, strict=False):
                store.import_items([validate_item(item, device_id) for item in items])
    for name in ("diary", consent_forms.DIRECTORY, erasure.TOMBSTONE_DIRECTORY):
        if (source.path / name).is_dir():
            shutil.copytree(source.path / name, target.path / name, dirs_exist_ok=True)
    record_contact(target, load_contact(source))
