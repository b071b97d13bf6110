import io
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

import sottovoce
from sottovoce.errors import ConfigError, InvalidInputError, NotFoundError
from support import RATE, ROOT, get_demo_slots, parse_json_lines, run_sottovoce, write_audio

SPEECH = get_demo_slots(0)


def list_file_states(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


def test_documented_audio_examples_run_and_store_nothing(tmp_path, monkeypatch, enrolled_directory):
    shutil.copytree(enrolled_directory, tmp_path / "data")
    write_audio(tmp_path / "talk.wav", get_demo_slots(0, 1))
    before = list_file_states(tmp_path)
    monkeypatch.chdir(tmp_path)
    audio_sections = (ROOT / "docs/api.md").read_text().partition("## Reading a study")[0]
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", audio_sections, re.DOTALL):
        exec(example, namespace)
    assert (namespace["speakers"], namespace["emotion"].label) == ({"Alf Ó"}, "neutral")
    assert namespace["loudness"] > 0
    assert soundfile.info("disguised.flac").frames == 13 * RATE
    (tmp_path / "disguised.flac").unlink()
    assert list_file_states(tmp_path) == before


def test_analyse_file_yields_what_process_stores(tmp_path, create_options):
    path = write_audio(tmp_path / "a.wav", get_demo_slots(0, 1))
    lines = parse_json_lines(run_sottovoce("process", path, "--json", *create_options()))
    utterances = list(sottovoce.analyse_file(path))
    assert len(utterances) == 2
    for utterance, line in zip(utterances, lines, strict=True):
        assert (utterance.start_s, utterance.end_s) == (line["start"], line["end"])
        assert utterance.emotion.scores == line["scores"]
        assert soundfile.info(io.BytesIO(utterance.clip)).frames == soundfile.info(line["clip"]).frames


def test_damaged_file_yields_its_readable_utterances_and_then_raises(tmp_path):
    path = write_audio(tmp_path / "a.wav", get_demo_slots(0, 1))
    path.write_bytes(path.read_bytes()[: 44 + 2 * 11 * RATE])
    utterances = []
    with pytest.raises(InvalidInputError, match=r"cut off at 11\.0 s"):
        utterances.extend(sottovoce.analyse_file(path))
    assert len(utterances) == 2


@pytest.mark.parametrize(
    ("samples", "rate_hz"),
    [
        pytest.param((SPEECH * 32768).astype(np.int16), RATE, id="int16"),
        pytest.param((SPEECH * 2.0**31).astype(np.int32), RATE, id="int32"),
        pytest.param(np.column_stack([SPEECH, SPEECH]).astype(float), RATE, id="stereo"),
        pytest.param(soxr.resample(SPEECH, RATE, 44100), 44100, id="44.1 kHz"),
    ],
)
def test_sample_type_channels_and_rate_do_not_change_the_emotion(samples, rate_hz):
    expected = sottovoce.recognise_emotion(SPEECH, RATE)
    assert sottovoce.recognise_emotion(samples, rate_hz).scores == pytest.approx(expected.scores, abs=0.03)


@pytest.mark.parametrize(
    ("samples", "rate_hz", "message"),
    [
        (np.zeros((2, RATE)), RATE, r"shape \(2, 16000\); expected \(samples,\) or \(samples, channels\)"),
        ([], RATE, r"shape \(0,\)"),
        (SPEECH, 16, "rate_hz is 16;"),
        (np.zeros(601 * 8000, np.int16), 8000, "the limit is 600 s"),
        (np.ones(RATE, np.int64), RATE, "dtype int64"),
        (np.full(RATE, np.nan), RATE, "NaN"),
    ],
)
def test_invalid_array_error_names_the_cause(samples, rate_hz, message):
    with pytest.raises(InvalidInputError, match=message):
        sottovoce.disguise_audio(samples, rate_hz)


def test_unknown_method_and_resident_are_rejected():
    with pytest.raises(ConfigError, match="did you mean 'pitch'"):
        sottovoce.disguise_audio(SPEECH, RATE, method="pich")
    with pytest.raises(NotFoundError, match="needs a config with a data directory"):
        sottovoce.Analyser().recognise_emotion(SPEECH, RATE, resident="Ann")


def test_importing_the_package_loads_no_numpy():
    code = "import sys, sottovoce; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
