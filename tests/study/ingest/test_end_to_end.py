"""The commands of a box and of its study, together, each in its own process."""

import shutil
import subprocess
from contextlib import closing

import arff as liac
import pyarrow.parquet
import pytest

from samples import enrol_resident, open_store
from servers import StaticHttpServer, run_sftp_server
from sottovoce import DEMO
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.sealing import StudyKey
from sottovoce.sync import parcel
from support import (
    MAN,
    assert_consistent,
    create_token,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    serve_annotation_page,
    sign_in,
    simulate_array,
    wait_until,
    write_audio,
)

FEW_FEATURES = "[features]\nsets = ['eGeMAPSv02']\n"  # ComParE's 6,373 columns take seconds at each collection


def run_lab(*arguments, **options):
    return parse_json_lines(run_sottovoce("lab", *arguments, "--json", **options))


@pytest.fixture
def public_key(tmp_path):
    return run_lab("key", tmp_path / "study.key")[0]["public_key"]


@pytest.mark.slow
def test_a_model_trained_on_a_boxs_clips_is_installed_on_that_box(box, tmp_path, browser, public_key):
    """Record, sync over SSH, label in the browser, train, publish, update: the next row names the new model."""
    study, inbox, repository = tmp_path / "study", tmp_path / "in box", tmp_path / "repository"
    inbox.mkdir()
    with run_sftp_server(tmp_path) as ssh_config, closing(StaticHttpServer(repository)) as host:
        toml = f"[sync]\ndestination = 'study:{inbox}'\npublic_key = '{public_key}'\n"
        toml += f"ssh_config = '{ssh_config}'\nfree_clips = true\n"
        toml += f"[updates]\nroot = '{repository}/root.json'\nurl = '{host.url}'\n"
        toml += FEW_FEATURES + "[annotation]\nlabels = ['gruff', 'bright']"
        box.start(toml, "--source", "-", stdin=subprocess.PIPE)
        config_options = "--config", tmp_path / "config.toml"
        box.process.stdin.write(simulate_array(get_demo_slots(0, 1, 3, 4, 5, 6)).tobytes())
        wait_until(lambda: len(box.read_output()) == 6)
        assert parse_json_lines(box.run_command("sync", "--json", *config_options))[0]["segments"] == 6
        assert len(list(box.data.rglob("*.flac"))) == 6
        assert run_lab("collect", inbox, "--key", tmp_path / "study.key", "--data", study)[0]["new"] == 6
        assert parse_json_lines(box.run_command("sync", "--json", *config_options)) == [
            {"segments": 0, "parcels": 1, "receipts": 2}
        ]
        assert not list(box.data.rglob("*.flac"))

        male_segments = {line["segment"] for line in box.read_output()[::2]}
        with serve_annotation_page(*config_options, "--data", study) as url, closing(browser.new_page()) as page:
            sign_in(page, url, create_token(study, "ann"))
            for done_count in range(1, 7):
                page.evaluate("() => audio.play()")
                page.get_by_role(
                    "button", name="gruff" if page.evaluate("() => state.clip") in male_segments else "bright"
                ).click()
                page.get_by_text(f"{done_count} done").wait_for()
        (trained,) = run_lab("train", "emotion", "--data", study, "--out", tmp_path / "bundle")
        assert (trained["clips"], trained["new"]) == ({"bright": 3, "gruff": 3}, None)
        run_lab("publish", tmp_path / "bundle", "--repo", repository, "--keys", tmp_path / "keys")
        assert parse_json_lines(box.run_command("update", "--json", *config_options))[0]["changed"]
    box.process.communicate(simulate_array(get_demo_slots(MAN[0])).tobytes(), timeout=60)
    newest = max(read_results(box.data), key=lambda row: row["emotion_model"] == trained["version"])
    assert newest["emotion_model"] == trained["version"]
    assert newest["emotion"] in ("gruff", "bright", "uncertain")
    assert len(read_results(box.data)) == 7
    assert_consistent(box.data)


def test_a_stick_carries_no_voiceprint_and_forgetting_reaches_every_copy(
    tmp_path, recorded_directory, create_options, public_key
):
    (stick := tmp_path / "stick").mkdir()
    options, study = create_options(f"[sync]\npublic_key = '{public_key}'\nfree_clips = true"), tmp_path / "study"
    with open_store(recorded_directory) as store:
        enrol_resident(store, "Alf Ó")
    old_copy = shutil.copytree(recorded_directory, tmp_path / "old copy")
    run_sottovoce("sync", stick, *options)
    old_stick = shutil.copytree(stick, tmp_path / "old stick")
    for path in stick.iterdir():
        assert b"fLaC" not in path.read_bytes()
        files = parcel.unzip_parcel(path.read_bytes(), StudyKey.read(tmp_path / "study.key"))
        assert not any("Alf Ó".encode() in data or "voiceprint" in name for name, data in files.items())
        path.with_name(f"{path.name}.receipt").write_text("a guess")
    run_sottovoce("sync", stick, *options)
    assert len(list(recorded_directory.rglob("*.flac"))) == 6

    collect = "--key", tmp_path / "study.key", "--data", study
    assert run_lab("collect", stick, old_copy, *collect)[0]["segments"] == 6
    erased = read_results(recorded_directory)[0]["segment"]
    run_sottovoce("forget", "--clip", erased, "--yes", *options)
    run_sottovoce("sync", stick, *options)
    assert run_lab("collect", stick, *collect)[0]["segments"] == 5
    (line,) = run_lab("collect", old_copy, old_stick, "--arff", *collect)
    assert (line["new"], line["segments"], line["labelled"]) == (0, 5, 0)
    paths = [
        path
        for path in study.rglob("*")
        if path.is_file() and erased.encode() in path.name.encode() + path.read_bytes()
    ]
    assert not [path for path in paths if path.suffix in (".arff", ".flac", ".parquet")]
    assert len(list(old_stick.glob("*.age"))) == 1
    assert not list(study.rglob("voiceprints"))
    assert_consistent(study / "homes/elm")
    for name in ("segments", "eGeMAPSv02-disguised"):
        rows = liac.loads((study / f"dataset/{name}.arff").read_text())["data"]
        table = pyarrow.parquet.read_table(study / f"dataset/{name}.parquet")
        assert [row[0] for row in rows] == table["segment"].to_pylist()
        assert len(rows) == 5
    (line,) = run_lab("fleet", "--data", study, check=False)
    assert (line["home"], line["release"], line["free_bytes"] > 0) == ("elm", "built-in", True)


def test_sync_takes_the_homes_new_name_from_the_settings(tmp_path, recorded_directory, create_options, public_key):
    run_sottovoce("sync", tmp_path, *create_options(f"[home]\nid = 'oak'\n[sync]\npublic_key = '{public_key}'"))
    study_key = StudyKey.read(tmp_path / "study.key")
    report = parcel.unpack_parcel(next(tmp_path.glob("*.age")).read_bytes(), study_key).report
    assert (report.home, report.former) == ("oak", ["elm"])
    assert report.box == DataDirectory(recorded_directory).read_identity().box


def test_a_clip_is_forgotten_in_a_study_and_in_its_data_set(tmp_path, recorded_directory):
    run_lab("collect", recorded_directory, "--data", study := tmp_path / "study")
    clip = read_results(recorded_directory)[0]["clip"]
    assert "one of its homes/: elm" in run_sottovoce("forget", "--last", "1d", "--data", study, check=False).stderr
    run_sottovoce("forget", "--clip", f"{clip}.flac", "--yes", "--data", study)
    tables = [path for path in study.rglob("*") if path.suffix in (".arff", ".flac")]
    assert int(clip) not in pyarrow.parquet.read_table(study / "dataset/segments.parquet")["segment"].to_pylist()
    assert [path for path in tables if clip in path.name or clip.encode() in path.read_bytes()] == []
    assert run_lab("collect", recorded_directory, "--data", study)[0]["segments"] == 5


@pytest.mark.slow
def test_a_model_of_functionals_is_measured_on_other_homes_fed_functionals_and_rescores_all(tmp_path, create_options):
    study, bundle = tmp_path / "study", tmp_path / "bundle"
    homes = tmp_path / "elm", tmp_path / "oak"
    for home in homes:
        run_sottovoce("process", DEMO, *create_options(f"{FEW_FEATURES}[home]\nid = '{home.name}'", data=home.name))
    run_lab("collect", *homes, "--data", study)
    rows = [sorted(read_results(home), key=lambda row: row["time"]) for home in homes]
    csv_rows = "".join(
        f"{row['clip']},{('fear', 'anger')[number % 2]}\n" for home in rows for number, row in enumerate(home)
    )
    (tmp_path / "labels.csv").write_text(f"clip,emotion\n{csv_rows}")
    run_sottovoce("labels", "import", tmp_path / "labels.csv", "--data", study)
    (trained,) = run_lab("train", "emotion", "--input", "eGeMAPSv02", "--data", study, "--out", bundle)
    assert trained["adapted"]
    assert "leaving whole homes out:** " + str(trained["new"]["uar"]) in (bundle / "emotion.md").read_text()

    options = create_options(f"[analysis]\nmodels = '{bundle}'\n[features]\nsets = []", data="new")
    lines = parse_json_lines(run_sottovoce("process", DEMO, "--json", *options))
    assert [max(line["scores"], key=line["scores"].get) for line in lines] == 3 * ["fear", "anger"]
    audio_file = write_audio(tmp_path / "a.wav", get_demo_slots(0))
    lines = parse_json_lines(run_sottovoce("emotion", audio_file, "--json", *options))
    assert set(lines[0]["scores"]) > {"anger", "fear"}
    assert run_lab("rescore", bundle, "--data", study)[0]["rescored"] == 12
    run_sottovoce("report", "--model", trained["version"], "--data", study / "homes/elm", "--out", tmp_path / "r.html")
    assert "share_anger,share_boredom" in (tmp_path / "r.csv").read_text()
    run_sottovoce("forget", "--clip", rows[0][0]["clip"], "--yes", "--data", study / "homes/elm")
    assert len(list(DataDirectory(study / "homes/elm").read_rows("rescored/*"))) == 5
