import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce import DEMO
from sottovoce.analysis.measures.table import build_voice_row
from sottovoce.analysis.measures.voice import VOICE_MEASURES, measure_voice
from sottovoce.analysis.pitch import track_pitch
from sottovoce.audio.samples import RawAudio
from sottovoce.enrolment.baseline import add_baseline
from sottovoce.records import VoiceSample
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.voiceprints import Resident
from support import RATE, create_noise, read_results, run_sottovoce

TIME_S = np.arange(RATE) / RATE


def measure_samples(samples):
    return measure_voice(RawAudio(samples), track_pitch(samples))


def create_harmonic_tone(pitch_st=0, vibrato_st=0, slope=1.0, tremolo_db=0):
    phase = 2 * np.pi * np.cumsum(100 * 2 ** ((pitch_st + vibrato_st * np.sin(2 * np.pi * TIME_S)) / 12)) / RATE
    wave = sum(np.sin(harmonic * phase) / harmonic**slope for harmonic in range(1, 14))
    return (0.1 * wave * 10 ** (tremolo_db * np.sin(6 * np.pi * TIME_S) / 20)).astype("float32")


@given(st.floats(-3, 18), st.floats(0, 2), st.floats(0.01, 2))
def test_pitch_and_its_deviation_are_correct_at_any_level(pitch_st, vibrato_st, gain):
    measures = measure_samples(gain * create_harmonic_tone(pitch_st, vibrato_st))
    expected = pitch_st, vibrato_st / np.sqrt(2)
    assert (measures["pitch_st"], measures["pitch_sd_st"]) == pytest.approx(expected, abs=0.3)


def test_tilt_loudness_and_harmonicity_follow_the_voice():
    reference = measure_samples(create_harmonic_tone(6))
    assert measure_samples(create_harmonic_tone(6, slope=2))["tilt_db"] < reference["tilt_db"] - 10
    assert measure_samples(create_harmonic_tone(6, tremolo_db=5))["loudness_sd_db"] > reference["loudness_sd_db"] + 2
    assert measure_samples(create_harmonic_tone(6) + create_noise(1, -28))["hnr_db"] < reference["hnr_db"] - 5
    assert measure_samples(create_noise(2, -20)) == {}


def test_ringing_formant_of_a_creaky_voice_is_not_measured_as_its_pitch():
    random, pulses = np.random.default_rng(0), np.zeros(RATE)
    pulses[np.cumsum(random.integers(RATE // 70, RATE // 35, 35))] = 1
    formant = np.sin(2 * np.pi * 450 * TIME_S[:800]) * np.exp(-np.pi * 80 * TIME_S[:800])
    creak = (0.1 * np.convolve(pulses, formant)).astype("float32")
    assert np.median(track_pitch(creak).hz) > 400
    assert measure_samples(creak) == {}
    assert measure_samples(create_harmonic_tone(26))["pitch_st"] == pytest.approx(26, abs=0.3)


def test_identifying_measures_are_stored_only_relative_to_enrolment():
    measures = dict.fromkeys(VOICE_MEASURES, 7.0) | {"delay_s": 0.4}
    assert build_voice_row(measures, {"pitch_st": 5})["pitch_change_st"] == 2
    assert {name for name, value in build_voice_row(measures, {}).items() if value} == {"delay_s", "loudness_sd_db"}


def test_later_enrolment_adds_missing_traits_and_changes_no_existing_one():
    earlier = Resident(1, "A", "r-1", [], "m", [], 10, "e", [1.0], {"pitch_st": 3})
    samples = [
        VoiceSample(length_s, [], [9.0], traits=traits)
        for length_s, traits in ((1, {"pitch_st": 8, "tilt_db": 4}), (3, {"tilt_db": 8}), (9, {}))
    ]
    later = add_baseline(earlier, samples, earlier)
    assert (later.baseline, later.usual_voice) == ([1], {"pitch_st": 3, "tilt_db": 7})


def test_resident_is_measured_and_visitor_is_not(tmp_path, enrolled_directory, create_options):
    data_directory = shutil.copytree(enrolled_directory, tmp_path / "data")
    run_sottovoce("process", DEMO, *create_options('visitors = "keep"'))
    rows = list(DataDirectory(data_directory).read_rows("voice"))
    speakers = {row["segment"]: row["speaker"] for row in read_results(data_directory)}
    assert "visitor" in speakers.values()
    assert [speakers[row["segment"]][:2] for row in rows] == ["r-"] * 3
    assert all(3 < float(row["speaking_rate_hz"]) < 6 and abs(float(row["pitch_change_st"])) < 3 for row in rows)
