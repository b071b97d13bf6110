"""Brings parcels and copied data directories into a study, and skips what it has taken before."""

import re
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from sottovoce.errors import SottovoceError
from sottovoce.storage import database, label_database, label_repair
from sottovoce.storage.data_directory import HOME_FILE, DataDirectory
from sottovoce.storage.sealing import StudyKey
from sottovoce.storage.study_directory import mark_study_directory
from sottovoce.sync import parcel
from sottovoce.sync.parcel import Parcel
from sottovoce.system.files import set_private_umask
from sottovoce_study import workers
from sottovoce_study.fleet import desired_states
from sottovoce_study.fleet.devices import Device
from sottovoce_study.fleet.registry import RevokedDeviceError, UnknownDeviceError
from sottovoce_study.ingest import copies, expiry, homes, inbox, labels
from sottovoce_study.ingest.delivery import Delivery, Shipment, import_delivery
from sottovoce_study.ingest.ledger import Ledger, Snapshot
from sottovoce_study.ingest.reports import ReportProcessor
from sottovoce_study.ingest.sources import Sources
from sottovoce_study.participants.erasure import erase_labels

MAX_BATCH_PARCELS = 20_000  # their reports are held in memory together, at a few kB each
_ABANDONED_TRANSFER_S = 3600
_MIN_PARALLEL_JOBS = 30  # fewer parcels or days take less time than starting workers does
_COPY_FILES = HOME_FILE, database.FILE, label_database.LABELS_PATH, "participants.json"
_PARCEL_NAME = re.compile(rf"parcel-\w+{re.escape(parcel.SUFFIX)}")


class Collector:
    """One run, for the holder of the lock on the study's directory."""

    def __init__(self, study_directory: Path, study_key: StudyKey) -> None:
        self._study_directory = study_directory.resolve()
        self._study_key = study_key
        self._public_keys = " ".join(sorted(str(identity.to_public()) for identity in study_key.identities))
        self.new_count = self.undecrypted_count = 0  # of segments
        self.failures = dict[Path, str]()
        self.warnings = list[str]()
        self.snapshots = dict[str, Snapshot]()  # of each home, as the run leaves it
        self._deliveries = dict[str, Delivery]()
        self._skipped = dict[Path, str]()  # parcels that stay in the inbox untaken, and why
        self._damaged = dict[Path, float]()  # with the time at which each had last been written
        self._labelled_clips = dict[Path, set[int]]()
        self._erasure_times = dict[Path, float]()  # by inbox, when the last parcel with an erasure arrived

    def run(self, sources: Sources, retention_days: int = 0) -> None:
        """An erasure invalidates the parcels that may hold what it removed. Reading those again deletes them."""
        set_private_umask()
        mark_study_directory(self._study_directory)
        if retention_days:
            try:
                expiry.delete_expired(self._study_directory, retention_days)
            except SottovoceError as error:
                self.failures[self._study_directory] = str(error)
        self._reports = ReportProcessor(self._study_directory)
        known_inboxes = (Path(device.inbox) for device in self._reports.registry.devices if device.inbox)
        self._inboxes = {*sources.inboxes, *known_inboxes}
        with closing(Ledger(self._study_directory)) as self._ledger:
            self._find_changes()
            self._add_copies(sources.copies)
            while True:
                has_more = self._add_parcels(sources.inboxes)
                has_invalidated = bool(self._deliveries) and self._process_deliveries()
                if not (has_more or has_invalidated):
                    break
            self._ledger.set_snapshot(".", self._take_root_snapshot())
            self._ledger.commit()
        if self.snapshots:
            desired_states.publish_desired_states(self._study_directory)
        self._clean_inboxes(sources)
        self.warnings += self._reports.registry.notices
        self.warnings += [
            f"parcels left in the inbox: {count}; {why}" for why, count in Counter(self._skipped.values()).items()
        ]

    def _take_root_snapshot(self) -> Snapshot:
        return Snapshot.take(DataDirectory(self._study_directory), [label_database.LABELS_PATH])

    def _find_changes(self) -> None:
        """What has changed in the study since the last run may be damaged: it is repaired, and read again."""
        if self._study_key.identities:
            self._ledger.invalidate_undecrypted(self._public_keys)
        have_labels_changed = self._take_root_snapshot() != self._ledger.get_snapshot(".")
        if have_labels_changed and label_repair.repair_labels(DataDirectory(self._study_directory)):
            for name in self._ledger.list_homes():
                self._ledger.invalidate_imports(name)
        self.snapshots = {name: self._ledger.get_snapshot(f"homes/{name}") for name in self._ledger.list_homes()}
        changed_days, _ = self._invalidate_changes()
        self._deliveries = {name: Delivery(name, days) for name, days in changed_days.items()}

    def _take_snapshots(self) -> dict[str, Snapshot]:
        """Updates `snapshots` and the ledger's copy of them. Returns the previous ones."""
        previous = self.snapshots
        self.snapshots = {
            name: Snapshot.take(home) for name, home in homes.list_study_homes(self._study_directory).items()
        }
        for name, snapshot in self.snapshots.items():
            if snapshot != previous.get(name):
                self._ledger.set_snapshot(f"homes/{name}", snapshot)
        return previous

    def _invalidate_changes(self) -> tuple[dict[str, set[str]], int]:
        """Returns the UTC days that have changed in each home, and how many parcels are therefore to be read again."""
        previous = self._take_snapshots()
        changed_days = dict[str, set[str]]()
        parcel_count = 0
        for name in previous.keys() - self.snapshots.keys():
            parcel_count += self._ledger.remove_home(name)
        for name, snapshot in self.snapshots.items():
            if snapshot.tombstones - (before := previous.get(name, Snapshot())).tombstones:
                parcel_count += self._ledger.invalidate_labels()
            if days := snapshot.find_changed_days(before):
                changed_days[name] = days
                later_names = (other for sender in self._reports.registry.list_senders(name) for other in sender.homes)
                parcel_count += sum(self._ledger.invalidate_imports(home, days) for home in {name, *later_names})
        return changed_days, parcel_count

    def _add_copies(self, paths: list[Path]) -> None:
        for path in sorted({path for path in paths if path.parent != self._study_directory / "homes"}):
            snapshot = Snapshot.take(copy := DataDirectory(path), _COPY_FILES)
            previous = self._ledger.get_snapshot(str(path))
            if snapshot == previous:
                continue
            try:
                if not self._study_key.identities:
                    self._study_key.require_access([copy])
                days = frozenset(snapshot.find_changed_days(previous))
                device, home = self._add_shipment(path, copies.describe_copy(copy), days)
                self._merge_labels(device, copies.read_labels(copy))
                self._ledger.set_snapshot(str(path), snapshot, home)
            except SottovoceError as error:
                self.failures[path] = str(error)

    def _add_parcels(self, inboxes: dict[Path, dict[str, bool]]) -> bool:
        """Adds the oldest parcels that are to be read. Returns whether there are more than fit in one batch."""
        paths = list[Path]()
        for directory, parcels in inboxes.items():
            taken = self._ledger.list_parcels(directory)
            paths += [directory / name for name, has_receipt in parcels.items() if not (has_receipt and name in taken)]
        paths = [path for path in paths if path not in self.failures and path not in self._skipped]
        arrival_times = inbox.read_arrival_times(paths)
        paths = sorted(arrival_times, key=arrival_times.__getitem__)[:MAX_BATCH_PARCELS]
        jobs = [(chunk, str(self._study_key)) for chunk in workers.split_chunks(paths)]
        is_small = len(paths) < 10 * _MIN_PARALLEL_JOBS
        opened = list[tuple[Path, Parcel]]()
        for outcomes in workers.run_jobs(inbox.inspect_parcels, jobs, "Opening parcels", prefer_in_process=is_small):
            for path, outcome in outcomes.items():
                if isinstance(outcome, Parcel):
                    opened.append((path, outcome))
                else:
                    self._record_failure(path, outcome, arrival_times[path])
        for path, content in sorted(opened, key=lambda pair: pair[1].report.time):
            try:
                device, _ = self._add_shipment(path, content, None)
                inboxes[path.parent][path.name] = True
                if content.erasures:
                    self._erasure_times[path.parent] = max(arrival_times[path], self._erasure_times.get(path.parent, 0))
                if content.labels:
                    self._labelled_clips[path] = self._merge_labels(device, content.labels)
            except SottovoceError as error:
                self._record_failure(path, error, arrival_times[path])
        return len(arrival_times) > len(paths)

    def _add_shipment(self, path: Path, content: Parcel, days: frozenset[str] | None) -> tuple[Device, str]:
        """Returns the sender and the home that it is for. `days` is None for a parcel."""
        content.validate()
        device, home = self._reports.add_report(
            content.report,
            content.erasures,
            path.parent if days is None else None,
            is_from_inbox=not self._inboxes.isdisjoint((path, *path.parents)),
        )
        self._deliveries.setdefault(home, Delivery(home)).shipments.append(
            Shipment(path, device.id, tuple(device.homes), days)
        )
        return device, home

    def _merge_labels(self, device: Device, content: bytes) -> set[int]:
        """Returns the clips that the labels in `content` are about."""
        if not content:
            return set()
        clips, foreign_clips = labels.merge_labels(self._study_directory, self._reports.registry, device, content)
        if foreign_clips:
            self.warnings.append(f"labels from {device.home} left out, for clips of other boxes: {len(foreign_clips)}")
        return clips

    def _record_failure(self, path: Path, error: Exception, arrival_time: float) -> None:
        was_taken = inbox.get_receipt_path(path).exists()
        if isinstance(error, RevokedDeviceError | UnknownDeviceError) and was_taken:  # it may hold erased data
            path.unlink(missing_ok=True)
        elif isinstance(error, RevokedDeviceError) or (isinstance(error, parcel.WrongKeyError) and was_taken):
            self._skipped[path] = str(error)
        elif isinstance(error, parcel.DamagedParcelError) and _PARCEL_NAME.fullmatch(path.name):
            self._damaged[path] = arrival_time
            self.failures[path] = f"{error}; it was removed, and its box sends the content again"
        else:
            self.failures[path] = str(error)

    def _process_deliveries(self) -> bool:
        """Applies the reports, then imports the items. Returns whether some parcel has to be read again."""
        self._reports.apply_reports()
        _, parcel_count = self._invalidate_changes()
        self._import_deliveries()
        homes.merge_renamed_homes(self._study_directory, self._reports.registry)
        parcel_count += sum(map(self._ledger.remove_home, self._take_snapshots().keys() - self.snapshots.keys()))
        if any(snapshot.tombstones for snapshot in self.snapshots.values()):
            erased = erase_labels(self._study_directory, homes.list_study_homes(self._study_directory).values())
            for path in (path for path, clips in self._labelled_clips.items() if clips & erased):
                path.unlink(missing_ok=True)
        return parcel_count > 0

    def _import_deliveries(self) -> None:
        """A renamed box's items can go to several homes, so those deliveries run one at a time."""
        deliveries = list(self._deliveries.values())
        self._deliveries = {}
        shipments = [shipment for delivery in deliveries for shipment in delivery.shipments]
        size = sum(len(shipment.days or "1") for shipment in shipments) + sum(
            len(job.days_to_repair) for job in deliveries
        )
        shared = [job for job in deliveries if any(len(shipment.homes) > 1 for shipment in job.shipments)]
        for group in ([job for job in deliveries if job not in shared], *([job] for job in shared)):
            jobs = [(self._study_directory, delivery, str(self._study_key)) for delivery in group]
            for result in workers.run_jobs(
                import_delivery, jobs, "Collecting", prefer_in_process=size < _MIN_PARALLEL_JOBS
            ):
                self.new_count += result.new_count
                self.failures |= result.failures
                self._ledger.add_parcels(result.parcels)
                for path, count in result.undecrypted.items():
                    self.undecrypted_count += count
                    self._ledger.add_undecrypted(path, self._public_keys)
                for path in {*result.failures, *result.undecrypted}:
                    if path.is_dir():
                        self._ledger.set_snapshot(str(path), Snapshot())

    def _clean_inboxes(self, sources: Sources) -> None:
        for path, written_time in inbox.read_arrival_times(self._damaged).items():
            if written_time == self._damaged[path]:  # or else someone is still copying it in
                inbox.reject_parcel(path)
        for directory in sources.inboxes:
            cutoff = max(self._erasure_times.get(directory, 0), time.time() - _ABANDONED_TRANSFER_S)
            inbox.remove_partial_parcels(directory, cutoff)
