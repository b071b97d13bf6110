import json
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from sottovoce import clock
from sottovoce.analysis.speech import activity
from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.enrolment import prompts
from sottovoce.errors import ConflictError
from sottovoce.inference.bundle import Bundle
from sottovoce.records import SampleRequest
from sottovoce.speakers.models import SpeakerModel
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.worker.session import AnalysisSession
from support import (
    COMMAND,
    DISHES,
    RATE,
    ROOT,
    create_noise,
    create_settings,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    simulate_array,
    write_audio,
)


def synthesise_digits(digits, voice="man"):
    """Splices `digits` from a synthetic voice that counts from 0 to 9, one digit per second."""
    counting = soundfile.read(ROOT / f"tests/enrolment/counting-{voice}.flac", dtype="float32")[0].reshape(10, RATE)
    samples = np.concatenate(
        [np.zeros(RATE), *(counting[int(digit), : int(0.8 * RATE)] for digit in digits), np.zeros(RATE)]
    )
    return samples + create_noise(len(samples) / RATE + 1)[: len(samples)]


@pytest.fixture
def data(tmp_path, enrolled_directory):
    """Alf has added some counting to his enrolment, as the manual advises."""
    data_directory = shutil.copytree(enrolled_directory, tmp_path / "data")
    run_sottovoce(
        "enrol",
        "Alf Ó",
        write_audio(tmp_path / "count.wav", synthesise_digits("01234567899753186420111114444400")),
        "--data",
        data_directory,
    )
    return data_directory


def test_digits_are_recognised_and_other_speech_or_noise_gives_none(tmp_path):
    signals = (
        synthesise_digits("7"),
        synthesise_digits("4190552", "woman"),
        get_demo_slots(1),
        get_demo_slots(DISHES),
        np.zeros(RATE),
    )
    files = [write_audio(tmp_path / f"{index}.wav", samples) for index, samples in enumerate(signals)]
    assert [
        line["digits"] for line in parse_json_lines(run_sottovoce("digits", *files, "--language", "en", "--json"))
    ] == [
        "7",
        "4190552",
        "",
        "",
        "",
    ]
    assert [
        line["digits"] for line in parse_json_lines(run_sottovoce("digits", *files[2:], "--language", "ar", "--json"))
    ] == [
        "",
        "",
        "",
    ]


def test_digits_are_recognised_when_voice_activity_detection_misses_them(tmp_path, monkeypatch):
    monkeypatch.setattr(activity, "SPEECH_THRESHOLD", 1)
    config, model = create_settings(tmp_path), SpeakerModel.load_configured("", Bundle())
    segments = Segmenter(config.segments).split_blocks(
        sources.read_file(write_audio(tmp_path / "a.wav", synthesise_digits("626")), "auto")
    )
    outcomes = [
        AnalysisSession(config).pipeline.extract_samples(segment, SampleRequest(model.serialised, "en"))
        for segment in segments
    ]
    assert "".join(sample.digits for outcome in outcomes for sample in outcome.samples) == "626"


def test_resident_passes_and_an_impostor_or_a_replay_fails(tmp_path, data):
    def run_challenge(*arguments):
        return run_sottovoce("challenge", "Alf Ó", *arguments, "--data", data, "--json", check=False)

    def answer_prompt(voice):
        (issued,) = parse_json_lines(run_challenge("--prompt"))
        return run_challenge(write_audio(tmp_path / f"{voice}.wav", synthesise_digits(issued["prompt"], voice)))

    assert parse_json_lines(passed := answer_prompt("man"))[0]["result"] == "passed"
    assert "no prompt is open" in run_challenge(tmp_path / "man.wav").stderr
    assert parse_json_lines(failed := answer_prompt("woman"))[0]["result"] == "wrong_voice"
    run_challenge("--prompt")
    assert parse_json_lines(run_challenge(tmp_path / "man.wav"))[0]["result"] == "wrong_digits"
    assert (passed.returncode, failed.returncode, read_results(data)) == (0, 1, [])
    (record,) = data.glob("checks/*.json")
    assert [check["result"] for check in json.loads(record.read_text())["checks"]] == [
        "passed",
        "wrong_voice",
        "wrong_digits",
    ]


def test_challenge_uses_the_running_daemon_which_stores_nothing(box, soundcard, data):
    box.start().wait_for_state("listening")
    with subprocess.Popen(
        [*COMMAND, "challenge", "Alf Ó", "--json", "--data", box.data], stdout=subprocess.PIPE
    ) as check:
        prompt = json.loads(check.stdout.readline())["prompt"]
        box.wait_for_state("on_request")
        soundcard.play(simulate_array(synthesise_digits(prompt)))
        assert json.loads(check.stdout.readline())["passed"]
    box.stop()
    assert read_results(box.data) == []


def test_prompt_expires_and_failures_cause_exponential_backoff(tmp_path, monkeypatch):
    data_directory, now = DataDirectory(tmp_path), [2e9]
    monkeypatch.setattr(clock, "get_time", lambda: now[0])
    prompt = prompts.issue_prompt(data_directory, "r-1", "en")
    now[0] += prompts.PROMPT_LIFETIME_S + 1
    assert (
        prompts.record_result(
            data_directory, "r-1", prompts.consume_prompt(data_directory, "r-1"), prompt, 1, is_theirs=True
        )
        == "expired"
    )
    assert (
        len(
            {
                prompt,
                prompts.issue_prompt(data_directory, "r-1", "en"),
                prompts.issue_prompt(data_directory, "r-1", "en"),
            }
        )
        == 3
    )
    for backoff_s in (30, 60, 120):
        with pytest.raises(ConflictError, match=f"try again in {backoff_s} s"):
            prompts.issue_prompt(data_directory, "r-1", "en")
        now[0] += backoff_s
        prompts.issue_prompt(data_directory, "r-1", "en")
