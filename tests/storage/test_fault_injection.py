"""Each operation is interrupted at each of its writes in turn. The state is then the one before it, or after it."""

import errno
import itertools
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import pyrage
import pytest
from msgspec.structs import replace

import fault_injection
from samples import NOON, PROVENANCE, add_totals, add_utterance, create_utterance, enrol_resident, open_store
from sottovoce.records import ConversationTotals
from sottovoce.storage import (
    company_table,
    damage,
    database,
    erasure,
    integrity,
    items,
    maintenance,
    outbox,
    pause,
    recordings,
    residents,
)
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.storage.recording_requests import BeginRecording
from sottovoce.voiceprints import Consent
from support import assert_consistent, assert_tables_open

ANN, DIGEST, DAY_S = "r-0000aaaa", "ab" * 16, 86400
SETTINGS = {"storage__retention_days": 2, "storage__reserve_mb": 0}
PUBLIC_KEY = str(pyrage.x25519.Identity.generate().to_public())


def begin_recording(store, *, again):
    BeginRecording(DIGEST, DIGEST, "", NOON + 500, 9, 0, again).apply(store)


def add_from_recording(store, start_s):
    utterance = replace(create_utterance(speaker=ANN), start_s=start_s, end_s=start_s + 2)
    store.add_utterance(
        utterance, PROVENANCE, recordings.create_capture(DIGEST, NOON + 500, start_s, start_s + 2), DIGEST
    )


def seal_all_days(store):
    store.seal_to(PUBLIC_KEY)
    for day in maintenance.list_unsealed_days(store):
        list(maintenance.seal_day(store, day))


def import_from_sender(store):
    sender = DataDirectory(store.data_directory.path.parent / "sender")
    store.import_items([items.validate_item(item, "sender") for _, item in outbox.ItemReader(sender).read_outbox()])


OPERATIONS = {
    "add": lambda store: add_utterance(store, NOON + 100, speaker=ANN, voice={"pitch_st": 2.0}),
    "add on a new day": lambda store: add_utterance(store, NOON + DAY_S, speaker=ANN),
    "add from a recording": lambda store: add_from_recording(store, 4),
    "totals": lambda store: add_totals(store, [ConversationTotals(0, turns=1)]),
    "listening": lambda store: store.add_listening_span(NOON + 5, NOON + 6, "listening"),
    "release clips": lambda store: store.acknowledge_items(0, 2**62, release_clips=True),
    "pause": lambda store: pause.set_pause(store.data_directory, pause.FOREVER),
    "enrol": lambda store: enrol_resident(store, "Bea", "r-0000bbbb"),
    "late consent": lambda store: store.merge_register(
        {ANN: ParticipantEntry(consents=[Consent(NOON + 1, "features")])}
    ),
    "erase a span": lambda store: store.erase(Selection(spans=((NOON - 5, NOON + 5),))),
    "erase a resident": lambda store: store.erase(erasure.select_resident(ANN)),
    "process again": lambda store: begin_recording(store, again=True),
    "expire": lambda store: store.delete_expired(),
    "seal": seal_all_days,
    "import": import_from_sender,
    "rebuild": lambda store: (store.writer.rebuild(), store.repair()),
}
# These take several transactions, and the study or the next start repeats them.
REPEATED = "late consent", "expire", "seal"


def read_model(store):
    """Returns all that a user relies on. Utterances are told by their times, since their ids are random."""
    data_directory = store.data_directory
    return (
        sorted((result.time, result.speaker, result.has_clip) for result in data_directory.read_results()),
        [hour.turns for hour in company_table.read_hourly_totals(data_directory)],
        [row["start"] for row in data_directory.read_rows("listening")],
        len(list(data_directory.read_rows("voice"))),
        [(resident.name, resident.scope) for resident in residents.load_residents(data_directory)],
        bool(store.get_pause_end()),
    )


@pytest.fixture
def initial_directory(tmp_path, monkeypatch, fake_clock):
    fault_injection.install(monkeypatch)
    fake_clock.synchronise()
    with open_store(tmp_path / "initial", **SETTINGS) as store:
        enrol_resident(store)
        fake_clock.advance(1000)
        add_utterance(store, NOON - 9 * DAY_S, speaker=ANN)
        add_utterance(store, NOON, speaker=ANN, voice={"pitch_st": 1.0})
        add_utterance(store, NOON + 10, speaker="visitor")
        begin_recording(store, again=False)
        add_from_recording(store, 0)
        add_totals(store, [ConversationTotals(0, turns=1)])
        store.add_listening_span(NOON, NOON + 1, "listening")
    with open_store(tmp_path / "sender", storage__reserve_mb=0) as sender:
        add_utterance(sender, NOON + 20)
        add_utterance(sender, NOON + DAY_S)
    return tmp_path / "initial"


def check_recovered(store, name, before, after):
    if name in REPEATED:
        OPERATIONS[name](store)
    while store.index_next_day():
        pass
    assert read_model(store) in (before, after)
    store.flush()
    reports = integrity.find_damage(store.data_directory) + damage.read_reports(store.data_directory)
    assert [report for report in reports if name != "rebuild" or report.file != database.FILE] == []
    assert_consistent(store.data_directory.path)


def copy_at_each_write(operation, source, root):
    copies = []
    with fault_injection.before_each_write(
        lambda: copies.append(shutil.copytree(source, root / f"write {len(copies)}"))
    ):
        operation()
    return copies


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_crash_at_each_write(initial_directory, tmp_path, name):
    with open_store(initial_directory, **SETTINGS) as store:
        before = read_model(store)
        copies = copy_at_each_write(lambda: OPERATIONS[name](store), initial_directory, tmp_path)
        after = read_model(store)
    assert (before != after) == (name not in ("seal", "rebuild"))
    for copy in copies:
        assert_tables_open(copy)
        with open_store(copy, **SETTINGS) as store:
            check_recovered(store, name, before, after)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ("import", "rebuild")])
def test_an_io_error_at_each_write(initial_directory, tmp_path, name):
    """The same store goes on, as the daemon's does."""
    with open_store(shutil.copytree(initial_directory, tmp_path / "expected"), **SETTINGS) as store:
        before = read_model(store)
        OPERATIONS[name](store)
        after = read_model(store)
    for failing_index in itertools.count():
        counter, possible_before = itertools.count(), before

        def fail_once(counter=counter, failing_index=failing_index):
            if next(counter) == failing_index:
                raise OSError(errno.EIO, "injected")

        with open_store(shutil.copytree(initial_directory, tmp_path / f"write {failing_index}"), **SETTINGS) as store:
            with suppress(OSError), fault_injection.before_each_write(fail_once):
                OPERATIONS[name](store)
                possible_before = after  # it has been reported as done
            store.flush()
            check_recovered(store, name, possible_before, after)
        if next(counter) <= failing_index:
            break
    assert failing_index


@pytest.mark.parametrize(("release", "name"), [("0.2.0", "box"), ("0.3.0", "plain"), ("0.3.0", "crashed")])
def test_a_migration_can_be_interrupted_at_each_write(tmp_path, monkeypatch, release, name):
    fault_injection.install(monkeypatch)
    with tarfile.open(Path(__file__).parents[1] / f"releases/{release}.tar.xz") as archive:
        archive.extractall(tmp_path / "release", filter="tar")

    def migrate(path):
        with open_store(path, storage__reserve_mb=0) as store:
            while store.index_next_day():
                pass
            return read_model(store), len(erasure.list_erasures(store.data_directory))

    source = tmp_path / "release" / name
    copies = copy_at_each_write(lambda: migrate(source), source, tmp_path)
    expected = migrate(source)
    assert expected[0][0]
    for copy in copies:
        assert migrate(copy) == expected, copy.name
        assert not (copy / damage.REPORTS_FILE).exists()
        assert_consistent(copy)
