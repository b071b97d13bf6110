"""A study, its boxes and its waiting parcels, as release 0.3.0 really wrote them; see make_study.py.

The study has collected elm (Ann, Bob) and oak (Cat), and has erased Bob. Elm has not fetched that order. A new segment
of each box waits in a parcel, as does the erasure of Ann's first segment. Ann's last segment has not been sent.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from samples import run_in_process
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from support import assert_consistent
from trial import ANN, BOB, Box, list_clips, list_segments


@pytest.fixture(autouse=True)
def segments(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("study-0.3.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("segments.json").read_text())


def collect(*sources, study="study"):
    return run_in_process("lab", "collect", *sources, "--key", "study.key", "--data", study)[0]


def sync(box):
    return run_in_process("sync", "inbox", "--config", "box.toml", "--data", box)[0]


def get_states():
    people = run_in_process("participants", "--data", "study")
    return {person["participant"]: [box["state"] for box in person["boxes"]] for person in people}


def read_tables(path):
    home = DataDirectory(path)
    return {table: list(home.read_rows(table)) for table in ("results", "features/*", "listening", "company")}


def test_the_study_opens_whole():
    before = read_tables("study/homes/elm"), list_clips(Path("study"))
    assert get_states() == {"P017": ["up_to_date"], "P018": ["erasure_waiting"], "P019": ["up_to_date"]}
    assert collect("--rebuild")["segments"] == 4
    assert (read_tables("study/homes/elm"), list_clips(Path("study"))) == before
    assert all(before[0].values())
    assert_consistent("study/homes/elm")


@pytest.mark.parametrize("study", ["study", "new study"])
def test_waiting_parcels_are_collected_with_their_erasures(segments, study):
    collect("stick", "inbox", study=study)
    expected = segments["ann"][1:4] + segments["cat"] + (segments["bob"] if study == "new study" else [])
    assert list_segments(Path(study)) == list_clips(Path(study)) == sorted(expected)
    tables = read_tables(f"{study}/homes/oak")
    assert tables["results"] == read_tables("oak")["results"]
    assert [row["mfcc_sma[0]_quartile1.0"] for row in tables["features/*"]] == [".123457"] * 2
    assert run_in_process("participants", "requests", "--data", study) == []


def test_a_box_that_is_not_upgraded_yet_still_gets_its_orders_and_receipts():
    (path := next(Path("inbox").glob("*.orders"))).unlink()
    collect("inbox")
    key = json.loads(Path("elm/sync/key.json").read_text())["key"]
    orders = json.loads(Fernet(key).decrypt(path.read_bytes()))
    assert (orders["format"], "forgotten" in orders["entries"][BOB]) == (1, True)
    assert all(path.with_name(f"{path.name}.receipt").exists() for path in Path("inbox").glob("*.age"))


@pytest.mark.parametrize("is_stick_lost", [False, True])
def test_an_upgraded_box_is_the_same_box_and_takes_the_waiting_order(segments, is_stick_lost):
    image = Box(shutil.copytree("elm", "image"), "elm")
    box_ids = [line["box"] for line in run_in_process("lab", "devices", "--data", "study")]
    assert sync("elm")["segments"] == 2  # those that have no receipt
    collect("inbox", *["stick"] * (not is_stick_lost))
    assert list_segments(Path("study/homes/elm")) == list_segments(Path("elm")) == sorted(segments["ann"][1:])
    assert get_states()["P018"] == ["erased"]

    Box(Path("elm"), "elm").restore(image)  # and an image from before the upgrade is that box too
    run_in_process("forget", "--from", "2026-11-30", "--to", "2026-12-01", "--yes", "--data", "elm")
    sync("elm")
    collect("inbox")
    assert list_segments(Path("study/homes/elm")) == list_segments(Path("elm")) == sorted(segments["ann"][3:])
    devices = run_in_process("lab", "devices", "--data", "study")
    assert [(line["box"], line["key"]) for line in devices] == list(zip(box_ids, ["pinned", "unsigned"], strict=True))


def test_a_stranger_erases_none_of_the_rows_from_before_the_upgrade():
    collect("inbox")
    held = list_clips(Path("study"))
    with Box(Path("stranger"), "elm").open() as store:
        store.erase(Selection(spans=((0, 4e9),), segments=frozenset(held), speakers=(ANN,)))
    sync("stranger")
    collect("stranger")  # which admits it
    collect("inbox")
    assert list_segments(Path("study")) == list_clips(Path("study")) == held
