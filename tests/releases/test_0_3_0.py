"""All that release 0.3.0 stored opens whole. The archive is what that release really wrote; see make_0_3_0.sh.

Its device processed the demo with Alf (P001) enrolled and visitors kept, and the sixth clip was erased; `plain` is
a copy from that moment. `box` was then sealed, and its first day reached `study`. A second day's parcel waits in
`inbox`, Alf has narrowed his consent to features, and the device is paused.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from archives import extract_release, find_weights

from samples import open_store, run_in_process
from sottovoce import DEMO
from sottovoce.storage import damage, integrity, outbox, participants, pause, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import select_resident
from sottovoce.storage.items import SegmentItem
from support import MAN, assert_consistent, get_demo_slots, parse_json_lines, read_results, run_sottovoce, write_audio

PLAIN = "--config", "plain.toml", "--data", "plain"
OLD_FILES = "journal*", "state.json", "participants.json", "counts", "checksums", "recordings", "voiceprints/r-*"


@pytest.fixture(autouse=True)
def _extracted(tmp_path, monkeypatch):
    extract_release("0.3.0", tmp_path)
    monkeypatch.chdir(tmp_path)
    for path in tmp_path.glob("*/voiceprints/*.model"):
        path.write_bytes(
            re.sub(rb"<weights (\w+)>", lambda match: find_weights(match[1].decode()).read_bytes(), path.read_bytes())
        )


@pytest.fixture
def printed():
    """What 0.3.0 printed for each utterance."""
    return [json.loads(line) for line in Path("heard.jsonl").read_text().splitlines()]


def read_everything(name):
    data_directory = DataDirectory(name)
    paths = (*data_directory.path.glob("clips/*/*"), *data_directory.list_all_table_files())
    documents = residents.load_voiceprint_set(data_directory), participants.read_register(data_directory)
    return {path: path.read_bytes() for path in paths}, documents, pause.read_pause(data_directory).end


@pytest.mark.parametrize("name", ["plain", "box", "study/homes/elm"])
def test_the_migration_changes_no_table_clip_voiceprint_consent_or_pause(name):
    before = read_everything(name)
    assert not integrity.find_damage(DataDirectory(name))
    with open_store(name) as store:
        store.repair()
    assert read_everything(name) == before
    assert not [path for pattern in OLD_FILES for path in Path(name).glob(pattern)]
    assert not damage.read_reports(DataDirectory(name)) and not integrity.find_damage(DataDirectory(name))
    assert_consistent(name)


def test_a_device_goes_on_where_it_was(printed):
    assert not parse_json_lines(run_sottovoce("process", DEMO, "--json", *PLAIN))
    later = write_audio("later.wav", get_demo_slots(MAN[1]))
    lines = parse_json_lines(run_sottovoce("process", later, "--start", "2026-12-01 16:00", "--json", *PLAIN))
    [new] = [line for line in lines if line["end"] - line["start"] > 1]  # the gate may split off a first word
    assert (new["speaker"], new["pseudonym"]) == ("Alf", printed[0]["pseudonym"])
    again = parse_json_lines(run_sottovoce("process", DEMO, "--again", "--json", *PLAIN))
    assert len(again) == 5  # the erased clip stays away
    run_in_process("forget", "--participant", "P001", "--yes", *PLAIN)
    assert {row["speaker"] for row in read_results("plain")} == {"visitor"}
    assert_consistent("plain")


def test_only_what_has_no_receipt_is_in_the_outbox(printed):
    with open_store("box") as store:
        store.repair()
    items = (item for _, item in outbox.ItemReader(store.data_directory).read_outbox())
    assert [item.id for item in items if isinstance(item, SegmentItem)] == [printed[-1]["segment"]]
    assert len(participants.read_withheld_clips([store.data_directory])) == 4
    assert run_in_process("resume", "--data", "box") and not pause.read_pause(store.data_directory).end


def test_an_erasure_needs_no_day_to_be_migrated_first(printed):
    with open_store("plain") as store:
        assert store.unindexed_days
        assert store.erase(select_resident(printed[0]["pseudonym"])) == 3
    assert [row["speaker"] for row in read_results("plain")] == ["visitor"] * 2
    assert not damage.read_reports(store.data_directory)
    assert_consistent("plain")


def test_what_only_the_old_journal_held_is_kept():
    with open_store("crashed") as store:
        store.repair()
    assert len(read_results("crashed")) == 3
    assert_consistent("crashed")


def test_damage_from_before_the_migration_is_not_taken_for_valid(printed):
    (results,), (features,) = (DataDirectory("plain").list_table_files(table) for table in ("results", "features/*"))
    results.write_bytes(results.read_bytes().replace(b",visitor,", b",%s," % printed[0]["pseudonym"].encode(), 1))
    features.write_bytes(features.read_bytes().replace(b"@attribute segment", b"@attribute segmenu"))
    shutil.copy(*(f"plain/{DataDirectory.get_clip_name(printed[index]['segment'])}" for index in (0, 2)))
    with open_store("plain") as store:
        store.repair()
    assert [row["clip"] != "?" for row in read_results("plain")] == [True, False, True, True]
    assert len(damage.list_quarantined(store.data_directory)) == 4
    assert_consistent("plain")
