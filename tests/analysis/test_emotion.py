import shutil

import numpy as np
import pytest

from sottovoce import DEMO
from sottovoce.analysis.emotion import EmotionModel
from sottovoce.audio.samples import RawAudio
from sottovoce.config import EMOTIONS
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, Bundle
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.pipeline.file_emotion import FileEmotionRecogniser
from sottovoce_lab.data.rooms import change_speed
from sottovoce_lab.evaluate.conditions import CONDITIONS
from sottovoce_lab.export import bundles
from sottovoce_lab.export.tflite_builder import build_linear_model
from support import (
    DISHES,
    MAN,
    RATE,
    WOMAN,
    create_noise,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    write_audio,
)

RECOGNISER = FileEmotionRecogniser(Bundle(), "revoice")
ENCODER = Encoder(Bundle().get_model_path("encoder"))
MODEL = EmotionModel.from_bundle(Bundle(), "revoice")
FRAGMENT = get_demo_slots(0)[round(1.3 * RATE) :][: round(0.3 * RATE)]
SOUNDS_WITHOUT_EVIDENCE = {
    "zeros": np.zeros(3 * RATE, "float32"),
    "one sample": np.float32([0.5]),
    "noise floor": create_noise(3),
    "loud noise": create_noise(3, -15),
    "tone": np.sin(2 * np.pi * 220 * np.arange(3 * RATE, dtype="float32") / RATE),
    "dishes": get_demo_slots(DISHES),
    "speech fragment": np.concatenate([create_noise(1), FRAGMENT, create_noise(1)]),
}


@pytest.mark.parametrize("name", SOUNDS_WITHOUT_EVIDENCE)
def test_model_abstains_without_evidence(name):
    emotion = RECOGNISER(RawAudio(SOUNDS_WITHOUT_EVIDENCE[name]))
    assert (emotion.label, emotion.arousal, emotion.valence) == ("uncertain", None, None)
    assert emotion.scores == dict.fromkeys(EMOTIONS, pytest.approx(1 / 7, abs=1e-3))


def test_model_abstains_on_an_outlier_even_if_it_is_detected_as_speech():
    assert MODEL.predict_from_frames(ENCODER(SOUNDS_WITHOUT_EVIDENCE["tone"])).arousal is None


def test_plain_speech_of_the_demo_is_neutral(recorded_directory):
    rows = read_results(recorded_directory)
    assert [row["emotion"] for row in rows] == ["neutral"] * 6
    assert all(abs(float(row[name])) < 0.35 for row in rows for name in ("arousal", "valence"))


@pytest.mark.parametrize("slot", [MAN[0], WOMAN[0]])
def test_gain_and_surrounding_silence_do_not_change_the_dimensions(slot):
    samples = get_demo_slots(slot)
    expected = RECOGNISER(RawAudio(samples))
    for changed in (samples / 20, np.concatenate([create_noise(8), samples, create_noise(8)])):
        emotion = RECOGNISER(RawAudio(changed))
        assert (emotion.arousal, emotion.valence) == pytest.approx((expected.arousal, expected.valence), abs=0.05)


def test_arousal_is_relative_to_the_baseline():
    def encode_sentences(speed):
        return [ENCODER(change_speed(get_demo_slots(slot)[RATE:], speed)) for slot in WOMAN]

    def predict_arousal(test, enrolment):
        baseline = np.mean([pool_statistics(frames) for frames in enrolment[1:]], axis=0)
        return MODEL.predict_from_frames(test[0], baseline).arousal

    fast, slow = encode_sentences(1.15), encode_sentences(0.85)
    assert predict_arousal(slow, fast) < predict_arousal(slow, slow) - 0.05
    assert predict_arousal(fast, slow) > predict_arousal(fast, fast) + 0.05


@pytest.mark.parametrize("name", sorted(CONDITIONS.keys() - {"whisper", "unchanged"}))
@pytest.mark.parametrize("slots", [MAN, WOMAN])
def test_change_of_phonation_or_channel_since_enrolment_is_not_an_emotion(slots, name):
    def record(slot, condition):
        random = np.random.default_rng(slot)
        speech = condition.phonation(get_demo_slots(slot)[RATE : 5 * RATE], random)
        return ENCODER(condition.channel(speech + create_noise(4, -55), random))

    baseline = pool_statistics(record(slots[0], CONDITIONS["unchanged"]))
    emotion = MODEL.predict_from_frames(record(slots[1], CONDITIONS[name]), baseline)
    assert emotion.label in ("neutral", "uncertain")


def test_command_uses_a_residents_baseline_as_the_pipeline_does(tmp_path, enrolled_directory):
    data_directory = shutil.copytree(enrolled_directory, tmp_path / "data")
    arguments = write_audio(tmp_path / "a.wav", get_demo_slots(MAN[0])), "--json", "--data", data_directory
    (unknown,) = parse_json_lines(run_sottovoce("emotion", *arguments))
    (enrolled,) = parse_json_lines(run_sottovoce("emotion", *arguments, "--resident", "alf ó"))
    (stored,) = parse_json_lines(run_sottovoce("process", *arguments))
    assert enrolled["scores"] != unknown["scores"]
    assert (enrolled["arousal"], enrolled["valence"]) == pytest.approx((stored["arousal"], stored["valence"]), abs=0.03)
    refused = run_sottovoce("emotion", *arguments, "--resident", "Bo", check=False)
    assert (refused.returncode, "nobody is enrolled as 'Bo'" in refused.stdout + refused.stderr) == (1, True)


def test_linear_emotion_model_of_release_0_2_0_runs_in_the_pipeline(tmp_path, create_options):
    directory = shutil.copytree(BUILT_IN_DIRECTORY, tmp_path / "bundle")
    model = build_linear_model(np.zeros(3072), np.ones(3072), np.zeros((2, 3072)), np.array([3.0, 0]))
    settings = {"labels": ["fear", "neutral"], "threshold": 0.4, "hears": "original", "adaptation": 0, "calm": []}
    bundles.write_model(directory, "emotion", model, settings)
    options = create_options(f"[analysis]\nmodels = '{directory}'")
    results = parse_json_lines(run_sottovoce("process", DEMO, "--json", *options))
    assert {(result["emotion"], result["arousal"]) for result in results} == {("fear", None)}
