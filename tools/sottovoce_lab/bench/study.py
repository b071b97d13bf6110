"""Times collecting and reading a large study.

One home is simulated and converted, and the others are hard links to its files. Every command still opens each of them.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from sottovoce.storage import documents
from sottovoce.storage.data_directory import DATASET_DIRECTORY, FORMAT, HOME_FILE, DataDirectory, HomeIdentity
from sottovoce.storage.label_database import LabelStore
from sottovoce.sync import parcel
from sottovoce_lab.bench.measure import SOTTOVOCE, Finding, time_command
from sottovoce_lab.simulation.homes import SimulatedHome
from sottovoce_lab.simulation.residents import FIRST_DAY, SimulatedResident, UtterancePool
from sottovoce_study.dataset import builder, home_index
from sottovoce_study.dataset.segments import load_participant_ids
from sottovoce_study.ingest.ledger import Ledger, ParcelRecord, Snapshot
from sottovoce_study.participants.roster import open_home_store

DAY_COUNT = 361  # so that the next day ends a month, which is the most to rewrite
UTTERANCES_PER_DAY = 1450  # with the days lost, 50 million in a hundred homes
PARCELS_PER_DAY = 15
SENDING_HOME_COUNT = 10  # those that have a new day
_HOME_PATHS = (
    "homes/{}",
    f"{DATASET_DIRECTORY}/segments.parquet/home={{}}",
    f"{DATASET_DIRECTORY}/{home_index.INDEX_DIRECTORY}/{{}}",
)


def _simulate_home(name: str, day_count: int, pseudonym: str | None = None) -> SimulatedHome:
    """Without a `pseudonym` nobody has enrolled there, so that its participant goes by the home's name."""
    random = np.random.default_rng(0)
    resident = SimulatedResident(random, day_count + 1, UTTERANCES_PER_DAY).apply_scenario("sadness", DAY_COUNT // 2)
    resident.listening_fraction[-1], resident.utterance_rate[-1] = 1, UTTERANCES_PER_DAY
    return SimulatedHome(name, pseudonym, resident, UtterancePool.generate(random))


def _write_home(study_directory: Path, name: str, day_count: int, pseudonym: str | None = None) -> None:
    """Writes the home's tables, and indexes them in its database as collecting would have."""
    _simulate_home(name, day_count, pseudonym).write_days(path := study_directory / "homes" / name, range(day_count))
    with open_home_store(DataDirectory(path)) as store:
        store.index_days(date.min)


def _build_study(study_directory: Path, names: list[str], day_count: int) -> int:
    """Writes the study that collecting `day_count` days would have left. Returns the number of segments."""
    _write_home(study_directory, first := names[0], day_count)
    with LabelStore(study_directory):  # as collecting creates it, or the next run would see a change of labels
        pass
    segment_count, _ = builder.update_dataset(study_directory)
    contents = home_index.HomeIndex(study_directory, first).load_contents()
    for name in names[1:]:
        for template in _HOME_PATHS:
            source, target = (study_directory / template.format(home_name) for home_name in (first, name))
            shutil.copytree(source, target, copy_function=os.link)
        (home := DataDirectory(study_directory / "homes" / name)).path.joinpath(HOME_FILE).unlink()
        (home.path / HOME_FILE).write_bytes(documents.encode_document(HomeIdentity(FORMAT, name, name)))
        for path in home.path.glob("*.sqlite*") if name in names[:SENDING_HOME_COUNT] else ():
            path.unlink()  # it is changed in place, so a link would not do
            shutil.copy(study_directory / "homes" / first / path.name, path)
        contents.participants = load_participant_ids(home, name)
        home_index.HomeIndex(study_directory, name).save_contents(contents)
    with closing(Ledger(study_directory)) as ledger:
        for name in names:
            ledger.set_snapshot(f"homes/{name}", Snapshot.take(DataDirectory(study_directory / "homes" / name)))
        ledger.commit()
    return segment_count * len(names)


def _fill_inbox(study_directory: Path, inbox: Path, names: list[str], day_count: int) -> int:
    """Writes parcels that count as collected, and returns their number. They are empty, since nothing opens them."""
    inbox.mkdir()
    days = [str(FIRST_DAY + timedelta(offset)) for offset in range(day_count)]
    senders = [(name, day) for name in names for day in days for _ in range(PARCELS_PER_DAY)]
    records = [
        ParcelRecord(str(inbox), f"parcel-{number:016x}.age", name, day, day, False)
        for number, (name, day) in enumerate(senders)
    ]
    for record in records:
        os.mknod(path := f"{inbox}/{record.name}")
        os.link(path, path + parcel.RECEIPT_SUFFIX)
    with closing(Ledger(study_directory)) as ledger:
        ledger.add_parcels(records)
        ledger.commit()
    return len(records)


def _time_erasure(study_directory: Path) -> Finding:
    """Adds a home with a year of one participant, erases them, and counts the changed files of other homes."""

    def list_other_files() -> set[tuple[str, int]]:
        paths = (f"{directory}/{name}" for directory, _, names in os.walk(study_directory) for name in names)
        return {(path, os.lstat(path).st_mtime_ns) for path in paths if re.search(r"[/=]home\d{3}/", path)}

    _write_home(study_directory, "leaving", DAY_COUNT, pseudonym := "r-00000001")
    builder.update_dataset(study_directory)
    before = list_other_files()
    timing = time_command(*SOTTOVOCE, "forget", "--participant", pseudonym, "--yes", "--data", study_directory)
    changed = {path for path, _ in before ^ list_other_files()}
    return timing | {"other_homes_files": len(before), "of_them_changed": len(changed)}


def time_study(work_directory: Path, home_count: int, inbox_days: int) -> Iterator[Finding]:
    """`inbox_days` is how many days of collected parcels lie in the inbox."""
    names = [f"home{number:03}" for number in range(home_count)]
    senders, inbox, key_file = names[:SENDING_HOME_COUNT], work_directory / "inbox", work_directory / "key"
    time_command(*SOTTOVOCE, "lab", "key", key_file)
    for day_count in (7, DAY_COUNT):
        study_directory, copies = work_directory / f"study{day_count}", work_directory / f"new{day_count}"
        size = {"homes": home_count, "days": day_count, "segments": _build_study(study_directory, names, day_count)}
        for name in senders:
            _simulate_home(name, day_count).write_days(copies / name, [day_count])
        collect = *SOTTOVOCE, "lab", "collect", copies, "--data", study_directory
        yield {"what": f"collect a new day of {len(senders)} homes"} | size | time_command(*collect)
    yield {"what": "collect nothing new"} | size | time_command(*collect)
    if parcel_count := _fill_inbox(study_directory, inbox, names, inbox_days):
        timing = time_command(*collect, inbox, "--key", key_file)
        yield {"what": f"the same, beside {parcel_count} old parcels"} | size | timing
    outputs = {"days": ("--out", work_directory / "days"), "trends": (), "report": ("--out", work_directory / "site")}
    for name, options in outputs.items():
        yield {"what": name} | size | time_command(*SOTTOVOCE, name, *options, "--data", study_directory)
    yield {"what": "forget a participant"} | size | _time_erasure(study_directory)
