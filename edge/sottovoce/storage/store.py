"""The only writer of a data directory."""

import errno
from collections.abc import Mapping, Sequence
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import DropCause
from sottovoce.records import (
    Clip,
    ConversationTotals,
    ListeningState,
    Outcome,
    StoredSpeakerModel,
    Utterance,
    VoiceprintAdaptation,
)
from sottovoce.storage import (
    catalogue,
    database,
    disk_space,
    indexing,
    insertion,
    integrity,
    items,
    label_repair,
    participants,
    pause,
    recordings,
    registration,
    residents,
    retention,
    sealing,
)
from sottovoce.storage.data_directory import generate_id
from sottovoce.storage.erasure import Erasure, Selection
from sottovoce.storage.insertion import ImportCounts
from sottovoce.storage.items import SegmentItem, ValidItem
from sottovoce.storage.participants import ParticipantEntries, ParticipantEntry
from sottovoce.storage.recordings import StoredSpan
from sottovoce.storage.session import StoreSession, exclusive
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.storage.transaction import Transaction
from sottovoce.voiceprints import VISITOR, ConsentScope, Resident


class StoredUtterance(Struct, frozen=True):
    segment: int
    clip: str | None  # its path
    resident: str | None  # their name


class Store(StoreSession):
    """Any thread may call it. A write that fails raises OSError and changes nothing."""

    # What the pipeline produces

    @exclusive
    def add_utterance(
        self, utterance: Utterance, provenance: Outcome, capture: CaptureInterval, digest: str = ""
    ) -> StoredUtterance | None:
        """Stores as much of `utterance` as the policy permits. `provenance` gives the labels and model versions.

        Returns None if nothing is permitted, or if this part of the recording `digest` is stored already.
        """
        if not isinstance(utterance.clip, Clip | None):
            raise TypeError(f"only a disguised clip can be stored, not {type(utterance.clip).__name__}")
        if disk_space.is_full(self.config):
            raise OSError(errno.ENOSPC, "The disk is nearly full")
        with self.begin([capture.start]) as transaction:
            digest = digest and recordings.find_original_digest(transaction, digest)
            if digest and recordings.is_stored(transaction, digest, utterance.start_s, utterance.end_s):
                return None
            item = self._create_segment(utterance, provenance, capture)
            record = items.describe_item(item)
            # The gate lets every voice pass until someone has enrolled, which can happen during the analysis.
            is_unidentified = record.kind == "segment" and utterance.speaker not in (*self.policy.names, VISITOR)
            if is_unidentified and residents.has_enrolment(self.data_directory):
                self.count_drop(DropCause.FORGOTTEN, capture.start)
                return None
            if not self.policy.is_permitted(record.speaker, capture, items.get_data_kind(record)):
                if self.policy.is_erased(record.speaker, capture):
                    self.count_drop(DropCause.FORGOTTEN, capture.start)
                return None
            has_clip = bool(item.clip) and (
                self.policy.is_permitted(record.speaker, capture, items.get_clip_kind(item.result))
                and insertion.make_room_for_clip(transaction, self.config, record)
            )
            insertion.insert_item(transaction, item if has_clip else replace(item, clip=None), record, is_queued=True)
            if digest:
                span = StoredSpan(utterance.start_s, utterance.end_s, item.id)
                recordings.add_stored_spans(transaction, digest, [span])
            if utterance.emotion:
                transaction.state.disguise = item.result.columns["disguise"]
        clip_path = str(self.data_directory.path / self.data_directory.get_clip_name(item.id)) if has_clip else None
        return StoredUtterance(item.id, clip_path, self.policy.names.get(utterance.speaker or ""))

    def _create_segment(self, utterance: Utterance, provenance: Outcome, capture: CaptureInterval) -> SegmentItem:
        segment, public_key = generate_id(), self.identity.sealed_to
        rows = [self.tables.create_feature_row(segment, features) for features in utterance.features]
        clip = utterance.clip.flac if utterance.clip else None
        if public_key:
            rows = [sealing.seal_row(row, public_key) for row in rows]
            clip = clip and sealing.seal_bytes(clip, public_key)
        if utterance.voice:
            rows.append(self.tables.create_voice_row(segment, utterance.voice))
        rows.append(self.tables.create_result_row(segment, capture, utterance, provenance, sorted(self.policy.names)))
        return SegmentItem(segment, capture, clock.get_time(), rows, clip)

    @exclusive
    def add_conversation_totals(self, totals: list[ConversationTotals], origin: CaptureInterval) -> None:
        """Adds each turn to the totals of its hour. Their times count from the start of `origin`."""
        if totals:
            with self.begin(origin.start + turn.time_s for turn in totals) as transaction:
                self.put_conversation_totals(transaction, totals, origin)

    def put_conversation_totals(
        self, transaction: Transaction, totals: list[ConversationTotals], origin: CaptureInterval
    ) -> None:
        def is_permitted(turn: ConversationTotals) -> bool:
            capture = origin.crop(turn.time_s, turn.time_s + max(turn.other_speech_s, turn.doubtful_s))
            return self.policy.is_permitted(None, capture, "company")

        insertion.add_to_hours(transaction, self.tables, filter(is_permitted, totals), origin)

    @exclusive
    def add_listening_span(self, start: float, end: float, state: ListeningState, *, running: bool = True) -> None:
        """Records that the daemon was in `state` from `start` to `end`, in Unix seconds."""
        self._archive_pauses()
        with self.begin([start]) as transaction:
            transaction.state.accounted_until, transaction.state.running = end, running
            if start < end:
                self.put_listening_span(transaction, start, end, state)

    def put_listening_span(
        self, transaction: Transaction, start: float, end: float, state: ListeningState, recording: int | None = None
    ) -> None:
        item = items.create_table_item(self.tables.create_listening_row(start, end, state, recording), clock.get_time())
        record = items.describe_item(item)
        if not catalogue.select_records(transaction.connection, "day = ? AND id = ?", record.day, record.id):
            insertion.insert_item(transaction, item, record, is_queued=True)

    @exclusive
    def save_learned(self, adaptation: VoiceprintAdaptation, capture: CaptureInterval, revision: int) -> bool:
        """Saves what the voiceprints of `revision` learned from the audio of `capture`.

        Returns False if the policy forbids that, or the voiceprints have changed. The pipeline must then discard it.
        """
        with self.begin() as transaction:
            resident = transaction.read_document("resident", Resident, adaptation.pseudonym)
            is_current = (
                resident and resident.model == adaptation.model and revision == residents.get_revision(transaction)
            )
            is_permitted = bool(is_current) and self.policy.is_permitted(adaptation.pseudonym, capture, "voiceprint")
            if is_permitted:
                transaction.put_document("learned", adaptation.pseudonym, adaptation)
        return is_permitted

    # Policy

    def get_pause_end(self) -> float:
        """Returns the end of the pause by the present clock, or 0. It takes no lock."""
        return max((interval.end for interval in self.policy.list_pauses()), default=0)

    def set_pause(self, end_time: float) -> None:
        """Pauses until the Unix `end_time`, or resumes if that is 0. It takes no lock, and holds even if it raises."""
        self.policy.pauses = [interval.stop() for interval in self.policy.pauses]
        try:
            pause.set_pause(self.data_directory, end_time)
        except OSError:
            self.policy.pauses = [*self.policy.pauses, pause.Pause.begin(end_time)]
            raise

    def _archive_pauses(self) -> None:
        """Moves finished pauses from their files to the database, and writes any that the disk had refused."""
        for unsaved in [interval for interval in self.policy.pauses if interval.end]:
            pause.write_pause_file(self.data_directory.path, unsaved)
            self.policy.pauses = [interval for interval in self.policy.pauses if interval != unsaved]
        pause.renew_pauses(self.data_directory)
        for path, interval in pause.read_pause_files(self.data_directory).items():
            if not interval.end:
                with self.begin() as transaction:
                    transaction.put_document("pause", path.name, interval)
                path.unlink(missing_ok=True)

    @exclusive
    def enrol_resident(
        self, resident: Resident, model: StoredSpeakerModel | None, *, replace: bool = False, participant: str = ""
    ) -> None:
        """Saves a voiceprint, a change of consent, or the study's id `participant`. Earlier consents always stay.

        With `replace`, what the voiceprint had learned goes. Raises ConflictError if the resident has been erased
        or the name has been taken since `resident` was read.
        """
        self._run_with_reserve(
            lambda: registration.enrol_resident(self, resident, model, replaces=replace, participant=participant)
        )

    @exclusive
    def merge_register(self, entries: Mapping[str, ParticipantEntry]) -> int:
        """Merges `entries` into the register, and deletes what they forbid. Returns the number of segments affected."""
        return self._run_with_reserve(lambda: registration.merge_register(self, entries))

    @exclusive
    def flag_clips(self, segments: frozenset[int], time: float) -> None:
        """Withholds those clips in place of the ones flagged before, unless the list of that `time` is the older."""
        register = participants.read_register(self.data_directory)
        flagged = frozenset(segment for segment in segments if self.data_directory.get_clip_sizes([segment]))
        if time > register.flagged_at and (flagged or register.flagged):
            registration.save_register(self, replace(register, flagged=flagged, flagged_at=time))

    @exclusive
    def set_unconfirmed_scopes(self, scopes: dict[str, ConsentScope]) -> None:
        """Replaces `Register.unconfirmed_scopes`."""
        registration.save_register(
            self, replace(participants.read_register(self.data_directory), unconfirmed_scopes=scopes)
        )

    def erase(self, selection: Selection) -> int:
        """Erases `selection` at this device's own request. Returns the number of segments."""
        erasure = Erasure(
            generate_id(), clock.get_time(), selection, boot=clock.get_boot_id(), uptime_s=clock.get_uptime_s()
        )
        return self.run_exclusively(lambda: self._erase(erasure, is_local=True))

    @exclusive
    def apply_erasure(self, erasure: Erasure) -> int:
        """Carries out an erasure that was made elsewhere, unless it is known. Returns the number of segments."""
        return self._erase(erasure, is_local=False)

    # Replication

    @exclusive
    def import_items(
        self, incoming: Sequence[ValidItem], applied_entries: ParticipantEntries | None = None
    ) -> ImportCounts:
        """Stores, in one transaction, as much as the policy permits of what a device sent.

        `applied_entries` is the device's register at the time. Repeating the call restores a missing row or clip.
        """
        self._index_days({date.fromisoformat(record.day) for _, record in incoming})
        with self.begin() as transaction:
            counts, withheld = insertion.import_items(transaction, self.policy, incoming, applied_entries)
            if withheld:  # before the clips appear
                withheld |= participants.read_withheld_clips([self.data_directory])
                participants.write_withheld_clips(self.data_directory, withheld)
        return counts

    @exclusive
    def acknowledge_items(self, first: int, last: int, *, release_clips: bool = False) -> None:
        """Takes the sequence numbers from `first` to `last` out of the outbox. `release_clips` deletes their clips."""
        with self.begin() as transaction:
            condition = "sequence BETWEEN ? AND ?"
            if release_clips:
                for record in catalogue.select_records(
                    transaction.connection, f"{condition} AND clip_bytes", first, last
                ):
                    transaction.drop_clip(record)
            transaction.connection.execute(f"UPDATE items SET sequence = NULL WHERE {condition}", (first, last))

    # Maintenance

    @exclusive
    def delete_expired(self) -> None:
        self._run_with_reserve(lambda: retention.delete_expired(self.writer, self.config.storage.retention_days))

    @exclusive
    def repair_files(self) -> None:
        """Repairs everything but the tables and the clips."""
        integrity.repair_files(self.data_directory)
        label_repair.repair_labels(self.data_directory)
        self.save_identity(self.identity)
        self.writer.synchronise_backup()

    @exclusive
    def repair_day(self, day: date) -> None:
        """Repairs the tables and clips of the UTC `day`."""
        if day in self.unindexed_days:
            self._index_days({day})
        else:
            integrity.repair_day(self.writer, day)

    @exclusive
    def quarantine_stray_clips(self) -> None:
        indexing.quarantine_stray_clips(self.writer)

    def _repair_database(self) -> None:
        """Checks every page of the database, and rebuilds it if one is corrupt."""
        with self.lock, self._track_work(), database.translate_errors():
            if integrity.is_database_corrupt(self.data_directory):
                self.writer.rebuild()
            self.writer.needs_recovery = True  # which looks for missing and unindexed files

    def repair(self) -> None:
        """Repairs everything. It releases the lock between days, so that the daemon can store meanwhile."""
        self._repair_database()
        self.repair_files()
        for day in self.data_directory.list_days():
            self.repair_day(day)
        while self.index_next_day():  # the database may have been rebuilt on the way
            pass
        self.quarantine_stray_clips()
        self.run_exclusively(lambda: participants.update_withheld_clips(self.data_directory))

    def run_startup_maintenance(self) -> None:
        """Deletes what has expired, and repairs what is quick to read."""
        with disk_space.suppress_disk_full():
            self.delete_expired()
        with disk_space.suppress_disk_full():
            self.repair_files()
            if not (self.data_directory.path / participants.WITHHELD).exists():
                self.run_exclusively(lambda: participants.update_withheld_clips(self.data_directory))
            for day in list(integrity.list_recent_days(self.data_directory)):
                self.repair_day(day)
