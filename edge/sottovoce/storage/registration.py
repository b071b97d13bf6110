"""Changes to the residents and the register. Each keeps the list of withheld clips current."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import replace as replace_fields
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import ConflictError
from sottovoce.records import StoredSpeakerModel
from sottovoce.storage import catalogue, database, participants, residents, timeline
from sottovoce.storage.data_directory import generate_id
from sottovoce.storage.erasure import Erasure, Selection, select_resident
from sottovoce.storage.items import ItemRecord
from sottovoce.storage.participants import ParticipantEntries, ParticipantEntry, Register
from sottovoce.storage.policy import ConsentArrival
from sottovoce.storage.state import select_state
from sottovoce.storage.timeline import Epoch
from sottovoce.storage.transaction import Transaction
from sottovoce.voiceprints import Resident

if TYPE_CHECKING:
    from sottovoce.storage.store import Store


def enrol_resident(
    store: Store, resident: Resident, model: StoredSpeakerModel | None, *, replaces: bool, participant: str
) -> None:
    data_directory, pseudonym = store.data_directory, resident.pseudonym
    register = participants.read_register(data_directory)
    entry = register.entries.get(pseudonym, ParticipantEntry())
    _require_enrollable(store, resident, entry, participant)
    for consent in [consent for consent in resident.consents if consent not in entry.consents]:
        entry = entry.with_consent(consent)
    if replaces or pseudonym not in register.entries:
        entry = replace(entry, enrolled=[*entry.enrolled, clock.get_time()])
    register = replace(
        register, entries=register.entries | {pseudonym: entry.with_id(participant) if participant else entry}
    )
    (data_directory.path / residents.MODEL_DIRECTORY).mkdir(0o700, exist_ok=True)
    if model:
        data_directory.write_file_with_spare(residents.get_model_name(resident.model), msgspec.msgpack.encode(model))
    participants.update_withheld_clips(data_directory, register)
    with database.translate_errors(), store.begin() as transaction:
        _put_register(transaction, register)
        if model or pseudonym not in store.policy.names:  # a change of consent or id leaves the voiceprint alone
            transaction.put_document("resident", pseudonym, replace(resident, consents=[]))
        if replaces:
            transaction.put_document("learned", pseudonym, None)
        transaction.advance_revision()
    residents.delete_unused_models(data_directory)


def _require_enrollable(store: Store, resident: Resident, entry: ParticipantEntry, participant: str) -> None:
    """An enrolment takes minutes, in which the study's erasure or another enrolment can arrive."""
    others = [
        other for other in residents.load_residents(store.data_directory) if other.pseudonym != resident.pseudonym
    ]
    if entry.forgotten:
        raise ConflictError(f"{resident.name} has been erased meanwhile; nothing was enrolled")
    if residents.find_resident(others, resident.name):
        raise ConflictError(f"{resident.name} has been enrolled meanwhile; run this again to add to their voiceprint")
    if len(others) >= residents.MAX_RESIDENTS:
        raise ConflictError(f"a box holds at most {residents.MAX_RESIDENTS} residents")
    if participant:
        participants.require_available_id(store.data_directory, participant, resident.pseudonym, may_change=True)


def merge_register(store: Store, entries: Mapping[str, ParticipantEntry]) -> int:
    """The deletions come first, so that the register never confirms what has not been done."""
    count = 0
    for pseudonym, entry in entries.items():
        if entry.forgotten and not any(pseudonym in known.erased_speakers for known in store.policy.erasures):
            count += store.apply_erasure(Erasure(generate_id(), clock.get_time(), select_resident(pseudonym)))
    register = participants.read_register(store.data_directory)
    if (merged := participants.merge_entries(register.entries, entries)) != register.entries:
        count += _enforce_consents(store, merged)
        save_register(store, replace(register, entries=merged))
    return count


def _enforce_consents(store: Store, entries: ParticipantEntries) -> int:
    """Deletes what was stored after a narrower consent that has only now become known.

    That is taken to include all undated speech that the study has not acknowledged.
    """
    policy = replace_fields(store.policy, entries=entries, erasures=[])
    epochs = timeline.extend_epochs(select_state(store.writer.connection).clock)
    forbidden, forbidden_clips = list[ItemRecord](), list[ItemRecord]()
    for pseudonym, entry in entries.items():
        known = store.policy.entries.get(pseudonym, ParticipantEntry()).consents
        narrowings = [consent for consent in entry.consents if consent not in known and consent.scope != "clips"]
        if not narrowings or entry.forgotten:
            continue
        since = 0 if narrowings[0] == entry.consents[0] else narrowings[0].time
        store.index_days(clock.to_utc_date(since))
        for record, is_undated in _select_records_since(store.writer.connection, epochs, pseudonym, since):
            corrected, applied_entries = record.correct_times(epochs), store.policy.entries if is_undated else None
            if not policy.permits_record(corrected, None, applied_entries):
                forbidden.append(record)
            elif record.clip_kind and not policy.permits_record(corrected, record.clip_kind, applied_entries):
                forbidden_clips.append(record)
    if forbidden:  # with its sources named, a device does not send it: the study judges its own copies
        selection = Selection(segments=frozenset(record.id for record in forbidden))
        sources = tuple({record.source for record in forbidden})
        store.apply_erasure(Erasure(generate_id(), clock.get_time(), selection, sources=sources))
    with store.begin() as transaction:
        for record in forbidden_clips:
            transaction.drop_clip(record)
    return len(forbidden) + len(forbidden_clips)


def _select_records_since(
    connection: sqlite3.Connection, epochs: list[Epoch], pseudonym: str, time: float
) -> Iterator[tuple[ItemRecord, bool]]:
    """Yields the speaker's segments that may have been stored from `time` on, each with whether it is undated."""
    queued = catalogue.select_records(connection, "speaker = ? AND sequence IS NOT NULL AND boot != ''", pseudonym)
    undated = {record.id: record for record in queued if timeline.is_undated(epochs, record.capture)}
    yield from ((record, True) for record in undated.values())
    stepped_boots = [epoch.boot for epoch in epochs if sum(other.boot == epoch.boot for other in epochs) > 1]
    condition = "speaker = ? AND (stored_at >= ? OR boot IN (SELECT value FROM json_each(?)))"
    dated = catalogue.select_records(connection, condition, pseudonym, time, json.dumps(stepped_boots))
    yield from ((record, False) for record in dated if record.id not in undated)


def save_register(store: Store, register: Register) -> None:
    participants.update_withheld_clips(store.data_directory, register)
    with store.begin() as transaction:
        _put_register(transaction, register)


def _put_register(transaction: Transaction, register: Register) -> None:
    known, boot = participants.read_register(transaction).entries, clock.get_boot_id()
    arrivals = [
        ConsentArrival(pseudonym, consent.time, boot, clock.get_uptime_s())
        for pseudonym, entry in register.entries.items()
        for consent in entry.consents
        if consent not in known.get(pseudonym, ParticipantEntry()).consents
    ]
    transaction.put_document("register", "", register)
    if arrivals:
        earlier = transaction.read_document("meta", list[ConsentArrival], "consent_arrivals") or []
        transaction.put_document("meta", "consent_arrivals", [*(old for old in earlier if old.boot == boot), *arrivals])
        transaction.advance_revision()
