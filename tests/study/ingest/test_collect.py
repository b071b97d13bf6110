"""An erasure reaches every copy at the study, whatever became of the box's name or of a parcel."""

import shutil
import subprocess

import pytest

from samples import Study, add_utterance, find_directories_naming, open_store
from sottovoce.storage import label_database
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from support import COMMAND, assert_consistent, read_results
from trial import START, list_clips, list_segments

EVERYTHING = Selection(spans=((START - 9, START + 999),))


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def list_home_names(study):
    return sorted(path.name for path in study.path.glob("homes/*"))


@pytest.mark.parametrize(("first_name", "homes"), [("", ["elm"]), ("oak", ["elm", "oak"])])
def test_a_renamed_box_is_the_same_box(tmp_path, study, first_name, homes):
    with open_store(tmp_path / "box", home__id=first_name) as store:
        segments = [add_utterance(store, START).segment]
        study.deliver(store)
    old_parcels = shutil.copytree(study.inbox, tmp_path / "old")
    with open_store(tmp_path / "box", home__id="elm") as store:
        segments.append(add_utterance(store, START + 9).segment)
        study.deliver(store)
        study.collect(store.data_directory.path)
        assert (list_home_names(study), list_clips(study.path)) == (homes, sorted(segments))
        store.erase(EVERYTHING)
        study.deliver(store)
    study.collect(old_parcels)
    assert list_home_names(study) == homes
    assert list_segments(study.path) == list_clips(study.path) == []
    assert not any(
        "features" in find_directories_naming(study.path / "homes" / homes[-1], segment) for segment in segments
    )


def test_a_second_box_under_one_name_adds_to_its_home_and_takes_nothing_along(tmp_path, study):
    for name, room in (("first", "Parlour"), ("second", "Kitchen")):
        with open_store(tmp_path / name, home__id="elm", home__room=room) as store:
            add_utterance(store, START)
            study.sync(store)
        study.collect(tmp_path / name)
    study.collect()
    assert len(read_results(study.path / "homes/elm")) == 2
    with open_store(tmp_path / "second", home__id="oak") as store:
        store.erase(EVERYTHING)
        study.deliver(store)
    assert read_results(study.path / "homes/elm") == read_results(tmp_path / "first")
    assert_consistent(study.path / "homes/elm")


@pytest.mark.parametrize("has_synced", [False, True])
def test_a_copy_of_a_card_counts_as_its_box(trial, has_synced):
    if has_synced:
        trial.send(trial.elm)
    trial.collect(trial.elm.clone(trial.root / "copy").path)
    assert trial.get_states() == {"elm": "unreachable"}
    trial.elm.run("forget", "--from", "2026-11-30", "--yes")
    trial.exchange()
    assert (list_segments(trial.path), len(trial.run("lab", "devices"))) == ([], 1)


def test_no_parcel_or_part_of_one_keeps_a_forgotten_clip_or_its_label(trial):
    erased, kept = trial.ann_segments
    with label_database.LabelStore(trial.elm.path) as label_store:
        label_store.record_answers(
            label_database.Answer(clip, "ann", "fear", None, None, START) for clip in (kept, erased)
        )
    trial.exchange()
    shutil.copy2(trial.list_parcels()[-1], trial.inbox / ".parcel-0123456789abcdef.age.part")
    trial.elm.run("forget", "--clip", erased, "--yes")
    trial.exchange()
    assert [name for name, data in trial.list_parcel_files().items() if b"%d" % erased in data] == ["erasures.json"]
    assert not list(trial.inbox.glob("*.part"))
    with label_database.LabelStore(trial.path) as label_store:
        assert [answer.clip for answer in label_store.list_answers()] == [kept]


def test_a_parcel_of_format_1_with_a_torn_row_gives_its_valid_rows(trial):
    source = trial.elm.data_directory
    files = {source.get_relative_name(path): path.read_bytes() for path in source.list_segment_files()}
    name = next(name for name in files if name.startswith("features"))
    trial.write_unsigned_parcel(files | {name: files[name][:-9]})
    trial.collect()
    assert list_segments(trial.path) == list_segments(source.path)
    features = DataDirectory(trial.path / "homes/elm").read_rows("features/*")
    assert [int(row["segment"]) for row in features] == trial.ann_segments


def test_a_damaged_row_does_not_travel(trial):
    (path,) = trial.elm.data_directory.list_table_files("features/*")
    path.write_bytes(path.read_bytes()[:-2] + b"0\n")
    trial.exchange()
    assert len(list(DataDirectory(trial.path / "homes/elm").read_rows("features/*"))) == 2


@pytest.mark.parametrize("name", ["results/2026-12-01.arff", "features/ComParE_2016/2026-12-01.arff", "."])
def test_what_the_study_has_lost_comes_back_from_the_inbox(trial, name):
    trial.exchange()
    home = DataDirectory(trial.path / "homes/elm")
    before = read_results(home.path), list(home.read_rows("features/*"))
    shutil.rmtree(home.path) if name == "." else (home.path / name).write_bytes((home.path / name).read_bytes()[:-20])
    trial.collect()
    assert (read_results(home.path), list(home.read_rows("features/*"))) == before


def test_two_collections_at_once_make_no_duplicates(tmp_path, recorded_directory):
    command = [*COMMAND, "lab", "collect", recorded_directory, "--arff", "--data", tmp_path / "study"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert (tmp_path / "study/dataset/eGeMAPSv02-disguised.arff").read_text().count(",elm,") == 6
