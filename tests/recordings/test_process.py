import os
import shutil
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import opensmile
import pytest
import soundfile
import soxr

from samples import copy_enrolments
from sottovoce.storage import arff
from sottovoce.storage.data_directory import DataDirectory
from support import (
    COMMAND,
    DISHES,
    RATE,
    assert_consistent,
    create_noise,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    simulate_array,
    wait_until,
    write_audio,
)


def test_demo_stores_six_utterances_and_no_noise(create_options):
    lines = parse_json_lines(run_sottovoce("run", "--demo", "--json", *create_options()))
    assert [int(line["start"] // 6) for line in lines] == [0, 1, 3, 4, 5, 6]
    assert_consistent(create_options()[-1])


def test_results_do_not_depend_on_the_number_of_cores(tmp_path, enrolled_directory, create_options):
    recording = write_audio(tmp_path / "talk.wav", simulate_array(get_demo_slots(0, 1, 3, 4)))

    def read_stored(core_count, *command):
        """Returns each utterance's fields and clip in the order of storage, and the features without their ids."""
        data = shutil.copytree(enrolled_directory, tmp_path / f"{command[0]}-{core_count}")
        options = create_options('visitors = "keep"', data)
        environment = os.environ | {"PYTHON_CPU_COUNT": str(core_count)}
        lines = parse_json_lines(run_sottovoce(*command, recording, "--json", *options, env=environment))
        assert len(lines) >= 4
        features = [row | {"segment": 0} for row in DataDirectory(data).read_rows("features/eGeMAPSv02")]
        assert len(features) == len(lines)
        return [line | {"segment": 0, "clip": Path(line["clip"]).read_bytes()} for line in lines], features

    assert read_stored(1, "process") == read_stored(4, "process") == read_stored(4, "run", "--source")


def test_all_file_formats_give_the_same_segments(tmp_path, create_options):
    speech, input_directory = get_demo_slots(0, DISHES, 1), tmp_path / "in"
    input_directory.mkdir()
    for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"):
        write_audio(input_directory / f"{subtype}.wav", speech, subtype=subtype)
    for name in ("Café à deux.WAV", "a.flac", "a.ogg", "a.mp3"):
        write_audio(input_directory / name, 0.9 * speech)
    for rate, channels in ((8000, 1), (44100, 2), (96000, 16)):
        write_audio(
            input_directory / f"{rate}.wav", np.tile(soxr.resample(speech, RATE, rate)[:, None], channels), rate
        )
    write_audio(input_directory / "array.wav", simulate_array(speech))
    write_audio(input_directory / "left only.wav", np.column_stack([speech, 0 * speech]))
    write_audio(input_directory / "opposed.wav", np.column_stack([speech, -speech]))
    spans = {str(path): [] for path in input_directory.iterdir()}
    for line in parse_json_lines(
        run_sottovoce("process", input_directory, "--json", *create_options("[features]\nsets = []"))
    ):
        spans[line["source"]] += line["start"], line["end"]
    assert len(expected := spans[str(input_directory / "PCM_16.wav")]) == 4
    assert spans == dict.fromkeys(spans, pytest.approx(expected, abs=0.15))


def test_features_match_the_public_api_on_the_saved_clip(tmp_path, create_options):
    arguments = create_options('[features]\nsets = ["eGeMAPSv02", "ComParE_2016", "emobase", "IS13"]')
    (line,) = parse_json_lines(
        run_sottovoce("process", write_audio(tmp_path / "a.wav", get_demo_slots(1)), "--json", *arguments)
    )
    assert soundfile.info(line["clip"]).subtype == "PCM_16"
    for name, count in {"eGeMAPSv02": 88, "ComParE_2016": 6373, "emobase": 988, "IS13": 6373}.items():
        expected = opensmile.Smile(opensmile.FeatureSet[name]).process_file(line["clip"])
        (table,) = DataDirectory(tmp_path / "data").list_table_files(f"features/{name}")
        (row,) = arff.read_rows(table)
        assert arff.read_metadata(table)["set"] == name
        assert list(row) == ["segment", *expected.columns]
        assert len(row) == count + 1
        np.testing.assert_allclose(np.array(list(row.values())[1:], float), expected.to_numpy()[0], rtol=6e-6)


def test_invalid_files_print_one_error_each_and_valid_files_are_stored_once(tmp_path, create_options):
    valid_file = write_audio(tmp_path / "good.wav", get_demo_slots(0))
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.mp3").write_text("no sound here")
    result = run_sottovoce(
        "process", tmp_path / "empty.wav", tmp_path / "notes.mp3", valid_file, "--json", *create_options(), check=False
    )
    assert result.returncode == 1
    assert [result.stderr.count(name) for name in ("empty.wav", "notes.mp3")] == [1, 1]
    assert len(parse_json_lines(result)) == 1
    again = run_sottovoce(
        "process", valid_file, shutil.copy(valid_file, tmp_path / "copy.wav"), "--json", *create_options()
    )
    assert (again.stdout, again.stderr.count("stored already")) == ("", 2)
    assert run_sottovoce("run", "--source", valid_file, *create_options()).stdout == ""
    assert len(read_results(tmp_path / "data")) == 1


def test_recording_is_dated_by_name_and_again_applies_a_later_enrolment(tmp_path, create_options, enrolled_directory):
    path = write_audio(tmp_path / "20261201_193000.WAV", get_demo_slots(0, 1))
    first = run_sottovoce("process", path, "--json", *create_options())
    assert "dated 2026-12-01 19:30:00" in first.stderr
    assert "by its name" in first.stderr
    assert [line["speaker"] for line in parse_json_lines(first)] == [None, None]
    copy_enrolments(enrolled_directory, tmp_path / "data")
    (line,) = parse_json_lines(
        run_sottovoce("process", path, "--again", "--start", "2026-12-02 10:00", "--json", *create_options())
    )
    (row,) = (row for row in read_results(tmp_path / "data") if row["emotion"] != "?")
    assert (line["speaker"], int(row["segment"])) == ("Alf Ó", line["segment"])
    assert float(row["time"]) == pytest.approx(
        datetime.fromisoformat("2026-12-02 10:00").timestamp() + line["start"], abs=0.01, rel=0
    )
    assert_consistent(tmp_path / "data")


@pytest.mark.parametrize("command", [["process"], ["run", "--source"]])
def test_truncated_file_stores_its_readable_part_and_fails(tmp_path, create_options, command):
    path = write_audio(tmp_path / "cut.wav", get_demo_slots(0, 1))
    path.write_bytes(path.read_bytes()[: 44 + 2 * 11 * RATE])
    result = run_sottovoce(*command, path, "--json", *create_options(), check=False)
    assert (result.returncode, len(parse_json_lines(result)), result.stderr.count("cut.wav")) == (1, 2, 1)
    assert "cut off at 11.0 s" in result.stderr


def test_killed_process_resumes(tmp_path, create_options):
    arguments = (
        "process",
        write_audio(tmp_path / "long.wav", get_demo_slots(0, 1, 3, 4, 5, 6)),
        "--start",
        "2027-02-03 10:00",
        *create_options(),
    )
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        first.kill()
    run_sottovoce(*arguments)
    starts = [
        float(row["time"]) - datetime.fromisoformat("2027-02-03 10:00").timestamp()
        for row in read_results(tmp_path / "data")
    ]
    assert [int(start // 6.5) for start in starts] == [0, 1, 2, 3, 4, 5]
    assert_consistent(tmp_path / "data")


def test_features_only_and_original_features_are_stored_as_such(tmp_path, create_options):
    arguments = create_options('keep_clips = false\n[features]\nsource = "original"')
    (line,) = parse_json_lines(
        run_sottovoce("process", write_audio(tmp_path / "a.wav", get_demo_slots(0)), "--json", *arguments)
    )
    assert line["clip"] is None
    assert not list(tmp_path.rglob("*.flac"))
    (table,) = DataDirectory(tmp_path / "data").list_table_files("features/eGeMAPSv02")
    assert arff.read_metadata(table)["source"] == "original"
    assert (
        float(next(arff.read_rows(table))["F0semitoneFrom27.5Hz_sma3nz_percentile50.0"]) < 27
    )  # a man's, under 130 Hz


@pytest.mark.parametrize(
    ("create_audio", "utterance_count"),
    [
        pytest.param(
            lambda: np.concatenate([get_demo_slots(0), create_noise(60, -40)]), 1, id="a sentence, then a minute of fan"
        ),
        pytest.param(
            lambda: np.concatenate([np.zeros(60 * RATE), get_demo_slots(0)]), 1, id="a minute of digital silence"
        ),
        pytest.param(
            lambda: np.concatenate([get_demo_slots(0), create_noise(0.02, -10)]), 1, id="a 20 ms burst ends the stream"
        ),
        pytest.param(lambda: (get_demo_slots(0) * 30).clip(-1, 1), 1, id="input at full scale"),
        pytest.param(lambda: simulate_array(get_demo_slots(0)) * np.int16([0] + 7 * [1]), 1, id="channel 0 is dead"),
        pytest.param(
            lambda: simulate_array(get_demo_slots(0) / 4) + np.int16(range(-4000, 4000, 1000)),
            1,
            id="each has its own DC",
        ),
        pytest.param(lambda: create_noise(0.02, -10), 0, id="nothing but a burst"),
    ],
)
def test_edge_case_audio(tmp_path, create_options, create_audio, utterance_count):
    lines = parse_json_lines(
        run_sottovoce("process", write_audio(tmp_path / "a.wav", create_audio()), "--json", *create_options())
    )
    assert len(lines) == utterance_count
    for line in lines:
        assert 3 < line["end"] - line["start"] < 6
        assert 0.05 < np.abs(soundfile.read(line["clip"])[0]).max() < 0.995


def test_watch_waits_until_a_file_is_complete(tmp_path, create_options):
    (watched_directory := tmp_path / "drop").mkdir()
    write_audio(watched_directory / "before.wav", get_demo_slots(0))
    data = write_audio(tmp_path / "slow.wav", get_demo_slots(1, 3)).read_bytes()
    watcher = subprocess.Popen(
        [*COMMAND, "process", "--watch", watched_directory, *create_options()], stderr=subprocess.PIPE
    )
    try:
        wait_until(lambda: len(read_results(tmp_path / "data")) == 1)
        with (watched_directory / "slow.wav").open("wb", buffering=0) as file:
            file.write(data[:300_000])
            time.sleep(3)
            file.write(data[300_000:])
        wait_until(lambda: len(read_results(tmp_path / "data")) == 3)
    finally:
        watcher.send_signal(signal.SIGTERM)
    assert b"error" not in watcher.communicate(timeout=30)[1]
    assert watcher.returncode == 0


def test_forget_asks_for_confirmation_and_reprocessing_does_not_restore_the_clip(tmp_path, create_options):
    recording = write_audio(tmp_path / "a.wav", get_demo_slots(0, 1))
    erased, kept = parse_json_lines(run_sottovoce("process", recording, "--json", *create_options()))
    refused = run_sottovoce("forget", "--clip", erased["clip"], *create_options(), input=b"n\n", check=False)
    assert (refused.returncode, len(read_results(tmp_path / "data"))) == (1, 2)
    assert "Erase 1 segment " in refused.stderr
    assert (
        "no such clip: 12.flac"
        in run_sottovoce("forget", "--clip", "12.flac", "-y", *create_options(), check=False).stderr
    )
    run_sottovoce("forget", "--clip", erased["clip"], *create_options(), input=b"y\n")
    run_sottovoce("process", recording, *create_options())
    assert [int(row["segment"]) for row in read_results(tmp_path / "data")] == [kept["segment"]]
    assert_consistent(tmp_path / "data")
