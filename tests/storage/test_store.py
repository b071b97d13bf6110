import math
import os
import stat
import subprocess
from pathlib import Path

import arff as liac
import msgspec
import numpy as np
import pytest
import scipy.io.arff
from hypothesis import given
from hypothesis import strategies as st

from samples import NOON, PROVENANCE, add_totals, add_utterance, create_utterance, enrol_resident, open_store
from sottovoce import clock
from sottovoce.audio.samples import RawAudio
from sottovoce.errors import CorruptDataError, UnsupportedFormatError
from sottovoce.health.status import build_status
from sottovoce.records import ConversationTotals
from sottovoce.storage import arff, client, disk_space, items, outbox
from sottovoce.storage.erasure import Selection
from sottovoce.storage.session import StoreBusyError
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CaptureInterval
from support import assert_consistent, create_settings, read_results

ODD_ROOM = 'Gran\'s "front" room,　100% \\ {here}\n@data'


def test_a_row_holds_what_was_added_and_its_files_are_for_the_group_alone(tmp_path, london_timezone):
    with open_store(tmp_path / "data", home__id="home-7") as store:
        stored = add_utterance(store)
    (row,) = read_results(tmp_path / "data")
    expected = {"home": "home-7", "time": str(NOON), "utc_offset_s": "0", "duration_s": "2.0", "speaker": "?"}
    expected |= {"clip": Path(stored.clip).stem, "disguise": "revoice-abc", "p_anger": "0.25", "emotion": "neutral"}
    assert expected.items() <= row.items()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o027 for path in tmp_path.rglob("*")} == {0}


def test_the_web_users_group_reaches_clips_and_tombstones_and_no_result_or_socket(tmp_path):
    def list_group_accessible():
        return {path.name for path in tmp_path.iterdir() if path.stat().st_mode & 0o070}

    with open_store(tmp_path) as store, client.serve_requests(str(tmp_path), print):
        enrol_resident(store)
        kept, erased = add_utterance(store, speaker="visitor"), add_utterance(store, speaker="visitor")
        store.erase(Selection(segments=frozenset([erased.segment])))
        assert list_group_accessible() == {"clips", "tombstones", "home.json"}
    shared = Path(kept.clip), Path(kept.clip).parent, *tmp_path.glob("tombstones/*")
    assert all(path.stat().st_mode & 0o040 for path in shared)
    (tmp_path / "results").chmod(0o750)  # as release 0.2.0 left it
    with open_store(tmp_path):
        assert list_group_accessible() == {"clips", "tombstones", "home.json"}


def test_raw_audio_is_not_accepted(tmp_path):
    with open_store(tmp_path) as store, pytest.raises(TypeError):
        store.add_utterance(
            msgspec.structs.replace(create_utterance(), clip=RawAudio(np.zeros(9))),
            PROVENANCE,
            CaptureInterval(NOON, NOON),
        )


def test_an_oddly_named_room_stays_text_for_weka_scipy_and_liac(tmp_path):
    with open_store(tmp_path, home__room=ODD_ROOM) as store:
        add_utterance(store, values=[math.nan, -math.inf, 1e-30])
        add_utterance(store)
        store.add_listening_span(NOON, NOON + 1, "listening")
        store.add_listening_span(NOON + 1, NOON + 2, "paused")
    tables = list(tmp_path.rglob("*.arff"))
    assert len(tables) == 3
    for path in tables:
        assert arff.read_metadata(path)["room"] == ODD_ROOM
        assert len(liac.loads(path.read_text())["data"]) == len(scipy.io.arff.loadarff(path)[0]) == 2
        weka = subprocess.run(
            ["java", "-cp", "/usr/share/java/weka.jar", "weka.core.Instances", path], capture_output=True
        )
        assert b"Num Instances:  2" in weka.stdout


@given(st.lists(st.floats(width=32), min_size=1, max_size=8))
def test_any_values_come_back_to_six_digits_or_as_missing(values):
    header = arff.format_header(
        "x", {}, arff.format_numeric_attributes(f"a{number}" for number in range(len(values) + 1))
    )
    ((segment, *read),) = liac.loads((header + arff.format_compact_row(999_999_999_999_999, values)).decode())["data"]
    assert segment == 999_999_999_999_999
    assert read == [pytest.approx(value, rel=6e-6) if math.isfinite(value) else None for value in values]


def test_midnight_summer_time_and_a_new_model_each_leave_valid_tables(tmp_path, london_timezone):
    change = 1_806_195_600  # 2027-03-28 01:00 UTC
    with open_store(tmp_path) as store:
        for time in (change - 3601, change - 1, change + 1):
            add_utterance(store, time)
        add_utterance(store, change + 2, msgspec.structs.replace(PROVENANCE, versions={"disguise": "pitch-x2"}))
        add_utterance(store, change + 3)
    rows = {path.name: [row["utc_offset_s"] for row in arff.read_rows(path)] for path in tmp_path.glob("results/*")}
    assert rows == {"2027-03-27.arff": ["0"], "2027-03-28.arff": ["0", "3600", "3600"], "2027-03-28.2.arff": ["3600"]}
    assert_consistent(tmp_path)


def test_a_second_writer_is_refused(tmp_path):
    with open_store(tmp_path), pytest.raises(StoreBusyError, match="in use"):
        Store(create_settings(tmp_path))


def test_a_directory_from_a_later_release_is_left_alone(tmp_path):
    (tmp_path / "home.json").write_text('{"format": 4, "id": "x"}')
    with pytest.raises(UnsupportedFormatError, match="later release"):
        Store(create_settings(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["home.json"]


@pytest.mark.parametrize(
    ("changes", "kept", "reason"),
    [
        ({"storage__quota_gb": 3e-6}, 2, "quota"),
        ({"keep_clips": False}, 0, "features_only"),
        ({"storage__clips_until": "2026-12-31"}, 0, "clips_ended"),
    ],
)
def test_clips_stop_and_rows_go_on(tmp_path, changes, kept, reason):
    with open_store(tmp_path, **changes) as store:
        assert sum(bool(add_utterance(store).clip) for _ in range(4)) == kept
        assert build_status(store.config, None).disk.why_no_clips == reason
        assert store.data_directory.read_daily_counts(clock.to_local_datetime(NOON).date()).clips_not_kept == {
            reason: 4 - kept
        }
    assert len(read_results(tmp_path)) == 4
    assert_consistent(tmp_path)


def test_as_the_disk_fills_clips_stop_and_then_everything(tmp_path, monkeypatch):
    with open_store(tmp_path) as store:
        monkeypatch.setattr(disk_space, "get_free_bytes", lambda _: 3e6)
        assert add_utterance(store).clip is None
        assert "the disk is low: clips are no longer kept" in build_status(store.config, None).problems
        monkeypatch.setattr(disk_space, "get_free_bytes", lambda _: 9e5)
        with pytest.raises(OSError, match="nearly full"):
            add_utterance(store)
        assert build_status(store.config, None).disk.storing == "nothing"
    assert len(read_results(tmp_path)) == 1


def test_a_daily_cap_keeps_a_sample_from_the_whole_day(tmp_path):
    with open_store(tmp_path, storage__clip_minutes_per_day=1) as store:
        for minute in range(120):
            add_utterance(store, NOON + 60 * minute)
    kept = [float(row["time"]) - NOON for row in read_results(tmp_path) if row["clip"] != "?"]
    assert len(kept) == 30
    assert 4 <= sum(time >= 3600 for time in kept) <= 26
    assert_consistent(tmp_path)


@pytest.mark.parametrize(("days", "clock_set", "left"), [(0, True, 3), (30, False, 3), (30, True, 2)])
def test_only_a_retention_period_and_a_set_clock_delete(tmp_path, monkeypatch, days, clock_set, left):
    monkeypatch.setattr(clock, "get_time", lambda: NOON)
    monkeypatch.setattr(clock, "is_synchronised", lambda: clock_set)
    with open_store(tmp_path, storage__retention_days=days) as store:
        for time in (NOON - 40 * 86400, NOON, 500):  # the last is from before the clock was set, and recent
            add_utterance(store, time)
        for path in tmp_path.rglob("1970*"):
            os.utime(path, (NOON, NOON))
        store.delete_expired()
    assert len(read_results(tmp_path)) == left
    assert_consistent(tmp_path)


def test_the_outbox_holds_each_item_until_it_is_acknowledged(tmp_path):
    def list_entries():
        return [(sequence, item.id) for sequence, item in outbox.ItemReader(store.data_directory).read_outbox()]

    with open_store(tmp_path) as store:
        released, erased, kept = (add_utterance(store).segment for _ in range(3))
        add_totals(store, [ConversationTotals(0, 1)])
        first, _, _, hour = list_entries()
        add_totals(store, [ConversationTotals(0, 1)])  # while the hour's first version is on its way
        store.erase(Selection(segments=frozenset([erased])))
        store.acknowledge_items(first[0], first[0], release_clips=True)
        store.acknowledge_items(hour[0], hour[0])
        assert [item_id for _, item_id in list_entries()] == [kept, hour[1]]
        assert [row["clip"] for row in read_results(tmp_path)] == ["?", str(kept)]
        last_sequence = list_entries()[-1][0]
        store.writer.rebuild()
        store.repair()
        assert {item_id for _, item_id in list_entries()} == {released, kept, hour[1]}
        assert list_entries()[0][0] > last_sequence
    assert_consistent(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [{"table": "../results"}, {"table": "rescored/x"}, {"header": b"@data\n"}, {"line": b"1,2\n"}, {"line": b""}],
)
@pytest.mark.parametrize("row_index", [0, 1])
def test_an_invalid_item_from_another_device_changes_nothing(tmp_path, changes, row_index):
    with open_store(tmp_path / "box") as store:
        add_utterance(store)
        ((_, item),) = outbox.ItemReader(store.data_directory).read_outbox()
    item.rows[row_index] = msgspec.structs.replace(item.rows[row_index], **changes)
    with open_store(tmp_path / "home") as store, pytest.raises(CorruptDataError, match=str(item.id)):
        store.import_items([items.validate_item(item)])
    assert not store.data_directory.list_days()
