"""Each kind of file is damaged in each way. The device must go on, keep what is intact, say so, and still erase."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import fault_injection
from samples import (
    NOON,
    PROVENANCE,
    Study,
    add_totals,
    add_utterance,
    create_utterance,
    enrol_resident,
    find_directories_naming,
    open_store,
)
from sottovoce.health.client import query_status
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY
from sottovoce.records import ConversationTotals
from sottovoce.storage import damage, database, erasure, installed_models, integrity, pause, recordings, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.label_database import LABELS_PATH, Answer, LabelStore
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.voiceprints import Consent
from support import assert_consistent, assert_tables_open, create_settings, parse_json_lines, run_sottovoce

ANN, BEA, DIGEST = "r-0000aaaa", "r-0000bbbb", "ab" * 16
FILE_PATTERNS = [
    *("store.sqlite", "backup.sqlite", "results/*", "features/*/*", "voice/*", "listening/*", "company/*", "clips/*/*"),
    *("home.json", "spare/home.*", "tombstones/*", LABELS_PATH, "voiceprints/*.model", "updates/installed.json"),
]


def flip_bit(data, offset, bit):
    return data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :]


CORRUPTIONS = {
    "emptied": lambda data, _: b"",
    "truncated": lambda data, _: data[: len(data) // 2 if data.startswith(b"SQLite") else -min(40, len(data) // 2)],
    "flipped": lambda data, rng: flip_bit(data, rng.randrange(len(data)), rng.randrange(8)),
}


def store_speech(store, time=NOON):
    return add_utterance(store, time, speaker=ANN, voice={"pitch_st": 7.25}).segment


def store_from_recording(store):
    capture = recordings.create_capture(DIGEST, NOON + 99, 0, 2)
    return store.add_utterance(create_utterance(speaker=ANN), PROVENANCE, capture, DIGEST)


@pytest.fixture(scope="module")
def _template(tmp_path_factory):
    with open_store(box := tmp_path_factory.mktemp("template") / "box", home__id="elm") as store:
        enrol_resident(store)
        enrol_resident(store, "Bea", BEA)
        store.merge_register({BEA: ParticipantEntry(consents=[Consent(NOON + 1, "none")])})
        segments = [store_speech(store, NOON + 10 * index) for index in range(6)]
        segments.append(store_from_recording(store).segment)
        add_totals(store, [ConversationTotals(0, 1), ConversationTotals(3600, 2)])
        for index in range(3):
            store.add_listening_span(NOON + index, NOON + index + 1, "listening")
        with LabelStore(box) as labels:
            labels.record_answers(Answer(segment, "ann", "anger", None, None, NOON) for segment in segments)
        with installed_models.edit_state(store.config.data) as state:
            state.rejected["1-0000abcd"] = "by hand"
        store.erase(Selection(segments=frozenset([segments.pop(0)])))
        store.set_pause(pause.FOREVER)
    return box, set(segments)


@pytest.fixture
def device(_template, tmp_path, monkeypatch):
    """A paused device that holds six segments of Ann's. Bea has withdrawn her consent."""
    fault_injection.install(monkeypatch)
    return DataDirectory(shutil.copytree(_template[0], tmp_path / "box")), _template[1]


def read_segments(data_directory):
    return {result.segment for result in data_directory.read_results()}


def read_narrow_tables(data_directory):
    return [list(data_directory.read_rows(table)) for table in ("results", "voice", "company", "listening")]


def check_device_goes_on(data_directory, segments):
    """Returns what `status` said of damage once the device had started again."""
    query_status(create_settings(data_directory.path))
    with open_store(data_directory.path) as store:
        store.run_startup_maintenance()
        problems = [problem for problem in query_status(store.config).problems if "damage" in problem]
        assert store.get_pause_end() == pause.FOREVER
        assert data_directory.read_identity().id == "elm"
        assert {resident.name: resident.scope for resident in residents.load_residents(data_directory)} == {
            "Ann": "clips",
            "Bea": "none",
        }
        assert "1-0000abcd" in installed_models.read_state(store.config.data).rejected
        assert (store_from_recording(store), add_utterance(store, speaker=BEA)) == (None, None)
        new_segment = store_speech(store, NOON + 200)
        assert read_segments(data_directory) == {*segments, new_segment}
        assert_tables_open(data_directory.path)
        assert store.erase(erasure.select_resident(ANN)) == len(segments) + 1
        store.repair()
        assert integrity.find_damage(data_directory) == []
    for segment in (*segments, new_segment):
        assert find_directories_naming(data_directory.path, segment) <= {"tombstones", "store.sqlite", "backup.sqlite"}
    for path in data_directory.path.glob("*.sqlite*"):
        assert b'"Ann"' not in path.read_bytes() and b",7.25\n" not in path.read_bytes()
    assert_consistent(data_directory.path)
    return problems


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", FILE_PATTERNS)
def test_the_device_goes_on(device, pattern, corruption):
    path = max(device[0].path.glob(pattern), key=lambda path: path.stat().st_size)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes(), random.Random(pattern)))
    problems = check_device_goes_on(*device)
    # A flipped bit can hit a page's free space, and an empty backup looks like one that was not made yet.
    assert problems or (pattern.endswith(".sqlite") and corruption == "flipped") or pattern == database.BACKUP_FILE


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_a_flipped_bit_in_the_databases_content_costs_nothing(device, seed):
    data, rng = (path := device[0].path / database.FILE).read_bytes(), random.Random(seed)
    page_headers = [page + offset for page in range(0, len(data), 4096) for offset in range(24)]
    offset = rng.choice([index for index, byte in enumerate(data) if byte] if seed % 2 else page_headers)
    path.write_bytes(flip_bit(data, offset, rng.randrange(8)))
    check_device_goes_on(*device)


@pytest.mark.parametrize("corruption", ["emptied", "truncated", "deleted"])
def test_the_database_is_rebuilt_while_the_device_runs(device, corruption):
    data_directory, segments = device
    expected, path = read_narrow_tables(data_directory), data_directory.path / database.FILE
    with open_store(data_directory.path) as store:
        path.unlink() if corruption == "deleted" else path.write_bytes(CORRUPTIONS[corruption](path.read_bytes(), None))
        assert residents.require_resident(data_directory, "Bea").scope == "none"  # a reader uses the backup
        store.erase(Selection(segments=frozenset([store_speech(store, NOON + 200)])))
    assert (read_narrow_tables(data_directory), read_segments(data_directory)) == (expected, segments)
    assert [report.file for report in damage.read_reports(data_directory)] == [database.FILE]


def test_with_the_database_and_its_backup_lost_no_voice_is_stored(device):
    data_directory, segments = device
    for name in (database.FILE, database.BACKUP_FILE):
        (data_directory.path / name).write_bytes(b"not a database" * 99)
    with open_store(data_directory.path) as store:
        assert (add_utterance(store), add_utterance(store, speaker=ANN)) == (None, None)
        assert "must enrol again" in " ".join(query_status(store.config).problems)
        assert store.erase(Selection(spans=((NOON, NOON + 999),))) == len(segments)


def test_no_flipped_bit_of_a_table_goes_unnoticed_or_costs_a_second_row(device, tmp_path):
    rng = random.Random(0)
    for name in ("results/2027-03-03.arff", "features/ComParE_2016/2027-03-03.arff"):
        data = (device[0].path / name).read_bytes()
        newlines = [offset for offset, byte in enumerate(data) if byte == 10][-7:]
        for index, offset in enumerate((*newlines, *rng.sample(range(len(data)), 8))):
            path = shutil.copytree(device[0].path, tmp_path / f"{name[0]}{index}") / name
            path.write_bytes(flip_bit(data, offset, rng.randrange(8)))
            with open_store(tmp_path / f"{name[0]}{index}") as store:
                assert [report.file for report in integrity.find_damage(store.data_directory)] == [name]
                store.run_startup_maintenance()
            lost_lines = set(data.splitlines()) ^ set(path.read_bytes().splitlines())
            assert len(lost_lines) <= (name.startswith("features") and offset not in newlines)


@pytest.mark.parametrize("table", ["results", "features/*"])
def test_a_table_truncated_while_the_device_runs_gets_no_row_joined_to_it(tmp_path, table):
    with open_store(tmp_path) as store:
        segments = [add_utterance(store).segment for _ in range(2)]
        (path,) = store.data_directory.list_table_files(table)
        path.write_bytes(path.read_bytes()[:-20])
        assert "damage was found" in " ".join(query_status(store.config).problems)
        segments.append(add_utterance(store).segment)
        store.run_startup_maintenance()
        expected = segments if table == "results" else segments[::2]
        assert [int(row["segment"]) for row in store.data_directory.read_rows(table)] == expected
        assert not integrity.find_damage(store.data_directory)


def test_a_resident_is_erased_though_the_labels_are_damaged_and_other_labels_are_kept(device):
    data_directory, path = device[0], device[0].path / LABELS_PATH
    with LabelStore(data_directory.path) as labels:
        labels.record_answers(Answer(clip, "ann", "fear", None, None, NOON) for clip in range(1, 2000))
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE type = 'index' AND tbl_name = 'answers'"
        (root_page,) = connection.execute(query).fetchone()
    path.write_bytes(flip_bit(path.read_bytes(), (root_page - 1) * 4096, 3))
    with open_store(data_directory.path) as store:
        store.erase(erasure.select_resident(ANN))
    with LabelStore(data_directory.path) as labels:
        assert [answer.clip for answer in labels.list_answers()] == list(range(1, 2000))
    assert not damage.list_quarantined(data_directory)


def test_a_study_is_repaired_from_its_parcels_and_check_covers_it(device, tmp_path):
    study = Study(tmp_path)
    with open_store(device[0].path) as store:
        study.deliver(store)
    home = DataDirectory(study.path / "homes/elm")
    (features,) = home.list_table_files("features/*")
    features.write_bytes(features.read_bytes()[:-20])
    (study.path / LABELS_PATH).write_bytes(b"not a database")
    reports = parse_json_lines(run_sottovoce("check", "--json", "--data", study.path, check=False))
    assert [report["file"] for report in reports] == [f"homes/elm/{home.get_relative_name(features)}", LABELS_PATH]
    study.collect()
    assert {int(row["segment"]) for row in home.read_rows("features/*")} == device[1]
    with LabelStore(study.path) as labels:
        assert len(labels.list_answers()) == len(device[1])


@pytest.mark.parametrize("file", ["bundle.json", "emotion.tflite"])
def test_a_damaged_bundle_is_given_up_and_not_held_against_its_release(tmp_path, file):
    config, bundle = create_settings(tmp_path), installed_models.get_release_directory(str(tmp_path), "1-0000abcd")
    bundle.mkdir(parents=True)
    for path in BUILT_IN_DIRECTORY.iterdir():
        (bundle / path.name).write_bytes(b"") if path.name == file else (bundle / path.name).symlink_to(path)
    with installed_models.edit_state(config.data) as state:
        state.active = bundle.name
    assert query_status(config).release == bundle.name
    installed_models.discard_corrupt_releases(config)
    assert (query_status(config).release, installed_models.read_state(config.data).rejected) == ("built-in", {})
    assert "are damaged" in query_status(config).update_problem


def test_a_rollback_works_when_the_record_of_updates_is_lost(tmp_path):
    (tmp_path / installed_models.UPDATES_DIRECTORY).mkdir()
    (tmp_path / installed_models.STATE_FILE).write_bytes(b"")
    assert installed_models.roll_back(str(tmp_path), "by hand") == installed_models.BUILT_IN_RELEASE
