"""The data set is always what a rebuild would give, and only what has changed is rewritten."""

import random
import shutil
from datetime import datetime

import duckdb
import pandas
import pyarrow.parquet
import pytest
from distributed import LocalCluster
from msgspec.structs import replace

from samples import NOON, PROVENANCE, Study, add_utterance, create_utterance, enrol_resident, open_store, run_in_process
from sottovoce.records import Emotion
from sottovoce.storage.erasure import Selection
from sottovoce.storage.label_database import NAMES_SOMEONE, Answer, LabelStore
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.sync import outbox, parcel
from sottovoce_study.dataset import builder, columnar

DAY_S, ANN = 86400, "r-0000aaaa"


def read_rows_by_segment(study, table="segments"):
    rows = pyarrow.parquet.read_table(study / f"dataset/{table}.parquet").to_pylist()
    return {row["segment"]: row for row in rows}


def stat_files(directory):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()}


def find_changed_files(study, before):
    after = stat_files(study)
    return {
        str(path.relative_to(study)) for path in after.keys() | before.keys() if after.get(path) != before.get(path)
    }


@pytest.fixture
def elm_segments(tmp_path):
    """Two homes, each with a segment in March and one in April. Returns the ids of elm's segments."""
    for name in ("oak", "elm"):
        with open_store(tmp_path / "boxes" / name, home__id=name) as store:
            enrol_resident(store, name, pseudonym := ANN if name == "elm" else "r-0000bbbb")
            segments = [
                add_utterance(store, NOON + day * DAY_S, speaker=pseudonym, voice={"pause_s": 0.25}).segment
                for day in (0, 30)
            ]
    return segments


def test_only_the_month_and_home_with_something_new_are_written(tmp_path, elm_segments):
    collect = "lab", "collect", tmp_path / "boxes", "--data", (study := tmp_path / "study")
    assert run_in_process(*collect, "--arff")[0]["new"] == 4
    names = "home", "month", "participant", "local_time", "pause_s", "answers"
    assert [read_rows_by_segment(study)[elm_segments[0]][name] for name in names] == [
        "elm",
        "2027-03",
        ANN,
        datetime.fromisoformat("2027-03-03 12:00"),
        0.25,
        0,
    ]
    before = stat_files(study)
    assert (run_in_process(*collect)[0]["segments"], find_changed_files(study, before) - {"collected.sqlite"}) == (
        4,
        set(),
    )
    with open_store(tmp_path / "boxes/elm") as store:
        add_utterance(store, NOON + 31 * DAY_S, speaker=ANN)
    assert run_in_process(*collect)[0]["segments"] == 5
    assert {
        name for name in find_changed_files(study, before) if name.startswith("dataset/") and "index/elm" not in name
    } == {
        "dataset/segments.parquet/home=elm/month=2027-04/part.parquet",
        "dataset/ComParE_2016-disguised.parquet/home=elm/month=2027-04/2027-04-03.parquet",
        "dataset/segments.arff",
        "dataset/ComParE_2016-disguised.arff",
    }
    assert not list(study.glob("dataset/*.arff"))


def test_forgetting_at_the_study_leaves_other_homes_untouched(tmp_path, elm_segments):
    run_in_process("lab", "collect", tmp_path / "boxes", "--data", study := tmp_path / "study")
    with LabelStore(study) as labels:
        labels.record_answers([Answer(elm_segments[0], "ann", "fear", 2, 4, 0)])
    assert run_in_process("lab", "collect", "--data", study)[0]["labelled"] == 1
    before = stat_files(study)
    run_in_process("forget", "--clip", elm_segments[0], "--yes", "--data", study)
    assert not [name for name in find_changed_files(study, before) if "oak" in name]
    assert all(
        elm_segments[0] not in read_rows_by_segment(study, table)
        for table in ("segments", "ComParE_2016-disguised", "labels")
    )
    assert [row["day"] for row in run_in_process("days", "--data", study) if row["home"] == "elm"] == ["2027-04-02"]
    run_in_process("lab", "collect", tmp_path / "boxes", "--data", study)
    assert (
        len(read_rows_by_segment(study)),
        [name for name in find_changed_files(study, before) if "oak" in name],
    ) == (3, [])


def test_forgetting_a_participant_touches_only_their_homes(tmp_path, elm_segments):
    with open_store(tmp_path / "boxes/ash", home__id="ash") as store:
        enrol_resident(store, "Ann", "r-0000cccc", participant="P017")
        own_segments = [*elm_segments, add_utterance(store, speaker="r-0000cccc").segment]
    run_in_process("lab", "collect", tmp_path / "boxes", "--data", study := tmp_path / "study")
    run_in_process("participants", "assign", ANN, "P017", "--data", study)
    before = stat_files(study)
    assert run_in_process("forget", "--participant", "P017", "--yes", "--data", study) == [{"erased": 3}]
    assert not any(
        set(own_segments) & read_rows_by_segment(study, table).keys()
        for table in ("segments", "ComParE_2016-disguised")
    )
    run_in_process("lab", "collect", tmp_path / "boxes", "--data", study)
    homes = {home for name in find_changed_files(study, before) for home in ("ash", "elm", "oak") if home in name}
    assert (homes, {row["home"] for row in run_in_process("days", "--data", study)}) == ({"ash", "elm"}, {"oak"})


def test_numeric_home_ids_keep_their_names_in_pandas(tmp_path):
    def read_homes(table):
        return sorted(pandas.read_parquet(study / f"dataset/{table}.parquet")["home"])

    for name in ("007", "7"):
        with open_store(tmp_path / "boxes" / name, home__id=name) as store:
            segment = add_utterance(store).segment
    run_in_process("lab", "collect", tmp_path / "boxes", "--arff", "--data", study := tmp_path / "study")
    assert read_homes("segments") == read_homes("ComParE_2016-disguised") == ["007", "7"]
    assert duckdb.sql(f"SELECT home FROM '{study}/dataset/segments.parquet/*/*/*.parquet' ORDER BY 1").fetchall() == [
        ("007",),
        ("7",),
    ]
    assert "@attribute home {007,7}" in (study / "dataset/segments.arff").read_text()
    run_in_process("forget", "--clip", segment, "--yes", "--data", study)
    assert read_homes("segments") == ["007"]
    with open_store(tmp_path / "boxes/elm", home__id="elm") as store:
        add_utterance(store)
    run_in_process("lab", "collect", tmp_path / "boxes", "--data", study)
    assert {path.name for path in study.glob("dataset/*.parquet/*")} == {"home=007", "home=elm"}


def test_a_parcel_is_opened_again_only_if_an_erasure_may_concern_it(tmp_path, elm_segments, monkeypatch):
    study, days, unzip_parcel = Study(tmp_path), set(), parcel.unzip_parcel

    def record_days(*arguments):
        files = unzip_parcel(*arguments)
        days.update(name[8:15] for name in files if name.startswith("results/"))
        return files

    with open_store(tmp_path / "boxes/elm") as store:
        monkeypatch.setattr(outbox, "MAX_PARCEL_SEGMENTS", 1)
        study.deliver(store)
        monkeypatch.setattr(parcel, "unzip_parcel", record_days)
        study.collect()
        assert not days
        store.erase(Selection(segments=frozenset(elm_segments[:1])))
        study.deliver(store)
    assert days == {"2027-03"}


def test_any_history_gives_what_a_rebuild_gives(tmp_path):
    """With new labels of a study's own, answers, flags that are lifted, erasures, and days that expire."""
    rng = random.Random(3)
    study = tmp_path / "study"
    segments = []
    own = replace(PROVENANCE, labels=["gruff"]), replace(create_utterance(), emotion=Emotion("gruff", {"gruff": 1}))
    for step in ("add", "add", "flag", "own", "answer", "lift", "forget", "expire", "lose"):
        with open_store(study / "homes" / ("oak" if step == "own" else "elm")) as store, LabelStore(study) as labels:
            if step in ("add", "own"):
                provenance, utterance = own if step == "own" else (PROVENANCE, create_utterance())
                times = (NOON + rng.choice((0, 1, 30, 31)) * DAY_S for _ in range(4))
                segments += [
                    store.add_utterance(utterance, provenance, CaptureInterval(time, time + 2)).segment
                    for time in times
                ]
            elif step in ("flag", "answer"):
                labels.record_answers(
                    [Answer(segments[step == "answer"], "ann", NAMES_SOMEONE if step == "flag" else "fear", 1, 2, 0)]
                )
            elif step == "lift":
                labels.erase_clips(segments[:1])
            elif step == "forget":
                store.erase(Selection(segments=frozenset(segments[2:4])))
            elif step == "expire":
                for path in store.data_directory.list_all_table_files(*[store.data_directory.list_days()[-1]] * 2):
                    path.unlink()
            else:
                next(study.glob("dataset/index/elm/speech.parquet")).write_bytes(b"")
                add_utterance(store)
        counts = builder.update_dataset(study)
        assert (segments[0] in read_rows_by_segment(study)) != (step in ("flag", "own", "answer")) or step in (
            "expire",
            "lose",
        )
    shutil.copytree(study, rebuilt := tmp_path / "rebuilt", ignore=shutil.ignore_patterns("dataset"))
    assert run_in_process("days", "--data", study) == run_in_process("days", "--data", rebuilt)
    assert builder.update_dataset(rebuilt) == counts
    assert all(
        read_rows_by_segment(study, table) == read_rows_by_segment(rebuilt, table)
        for table in ("segments", "ComParE_2016-disguised")
    )
    assert (
        read_rows_by_segment(study)[segments[-1]]["p_gruff"],
        read_rows_by_segment(study)[segments[1]]["label_arousal"],
    ) == (1, 2)


def test_an_interrupted_update_leaves_no_rows_that_were_deleted_since(tmp_path, elm_segments, monkeypatch):
    study = tmp_path / "study"
    shutil.copytree(tmp_path / "boxes/elm", study / "homes/elm")
    builder.update_dataset(study)
    with open_store(study / "homes/elm") as store, monkeypatch.context() as crash, pytest.raises(AttributeError):
        add_utterance(store, NOON + 70 * DAY_S, speaker=ANN)
        crash.delattr("sottovoce_study.dataset.home_index.HomeIndex.save_summaries")
        builder.update_dataset(study)
    for path in study.glob("homes/elm/**/2027-05-*"):
        path.unlink()
    assert (builder.update_dataset(study), sorted(read_rows_by_segment(study))) == ((2, 0), sorted(elm_segments))


def test_a_data_set_of_release_0_2_0_is_replaced(tmp_path, elm_segments):
    (directory := tmp_path / "study/dataset").mkdir(parents=True)
    columnar.write_parquet(directory / "segments.parquet", pyarrow.table({"segment": [1]}))
    run_in_process("lab", "collect", tmp_path / "boxes", "--data", tmp_path / "study")
    assert len(read_rows_by_segment(tmp_path / "study")) == 4


@pytest.mark.slow
def test_collect_and_rescore_run_on_a_dask_cluster(tmp_path, elm_segments, recorded_directory):
    study = tmp_path / "study"
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        options = "--scheduler", cluster.scheduler_address, "--data", study
        assert (
            run_in_process("lab", "collect", tmp_path / "boxes/oak", recorded_directory, *options)[0]["segments"] == 8
        )
        assert (task_count := cluster.scheduler.n_tasks) > 0
        (first,) = run_in_process("lab", "rescore", *options)
        assert cluster.scheduler.n_tasks > task_count
    (again,) = run_in_process("lab", "rescore", "--data", study)
    assert (first["new"] >= 6, again) == (True, first | {"new": 0})
    assert len(read_rows_by_segment(study, f"rescored-{first['model']}")) == first["rescored"]
