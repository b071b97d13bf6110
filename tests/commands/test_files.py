import pytest
import soundfile

from support import RATE, create_noise, get_demo_slots, parse_json_lines, run_sottovoce, write_audio


def test_disguise_keeps_stem_and_length_and_never_overwrites(tmp_path):
    (tmp_path / "other").mkdir()
    files = (
        write_audio(tmp_path / "a b.wav", get_demo_slots(0)),
        write_audio(tmp_path / "other/a b.ogg", get_demo_slots(1)),
        write_audio(tmp_path / "c.flac", get_demo_slots(1)),
    )
    before = files[2].read_bytes()
    result = run_sottovoce("disguise", *files, "--out", tmp_path, check=False)
    assert (result.returncode, result.stderr.count("would overwrite")) == (1, 2)
    assert soundfile.info(tmp_path / "a b.flac").frames == 6.5 * RATE
    assert files[2].read_bytes() == before


def test_pitch_fails_closed_on_unvoiced_audio(tmp_path):
    noise_file = write_audio(tmp_path / "hiss.wav", create_noise(2, -20))
    result = run_sottovoce("disguise", noise_file, "--out", tmp_path / "out", "--method", "pitch", check=False)
    assert result.returncode == 1
    assert "hiss.wav: unvoiced" in result.stderr
    assert not list((tmp_path / "out").iterdir())


def test_emotion_gives_seven_probabilities_and_stores_nothing(tmp_path, create_options):
    (line,) = parse_json_lines(
        run_sottovoce("emotion", write_audio(tmp_path / "a.wav", get_demo_slots(0)), "--json", *create_options())
    )
    assert set(line["scores"]) == {"anger", "boredom", "disgust", "fear", "happiness", "sadness", "neutral"}
    assert sum(line["scores"].values()) == pytest.approx(1, abs=0.01)
    assert line["emotion"] in (max(line["scores"], key=line["scores"].get), "uncertain")
    assert not (tmp_path / "data").exists()


def test_status_reports_a_stopped_daemon_and_the_pitch_method(create_options):
    result = run_sottovoce("status", *create_options('method = "pitch"'), check=False)
    assert result.returncode == 1
    assert "the daemon is not running" in result.stdout
    assert 'method = "pitch" is in use' in result.stdout


def test_doctor_checks_the_sound_card_and_fails_without_one(soundcard, create_options, monkeypatch):
    monkeypatch.setenv("HOME", str(soundcard.home))
    checks = {
        line["check"]: line
        for line in parse_json_lines(run_sottovoce("doctor", "--json", *create_options(), check=False))
    }
    assert checks["microphones"]["detail"] == "8 of 8 work"
    assert "s for a second of speech" in checks["pipeline"]["detail"]
    result = run_sottovoce("doctor", "--source", "no such card", *create_options(), check=False)
    assert result.returncode == 1
    assert "FAIL  microphones no free input device matches 'no such card'" in result.stdout
