import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.analysis.speech import direction
from sottovoce.analysis.speech.activity import SpeechMask
from sottovoce.analysis.speech.beamformer import Beamformer, compute_spectra
from sottovoce.analysis.speech.utterances import UtteranceExtractor
from sottovoce.audio.samples import compute_percentile, to_pcm
from sottovoce.capture.presets import PRESETS
from sottovoce.capture.segment import Segment
from sottovoce.errors import SottovoceError
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, Bundle
from sottovoce.inference.network import Encoder, Network
from support import DISHES, RATE, create_noise, get_demo_slots, simulate_direction

EXTRACTOR = UtteranceExtractor(Bundle(), ENCODER := Encoder(Bundle().read_model("encoder")), 0.5)


def extract_utterances(samples):
    return list(EXTRACTOR(Segment(to_pcm(samples).data.cast("B"), 1, (), 0, 0, 0)))


def test_speech_between_noises_is_detected_and_trimmed():
    samples = np.concatenate([get_demo_slots(DISHES)[: 4 * RATE], get_demo_slots(0), create_noise(2, -30)])
    assert [utterance.turn.span_s for utterance in extract_utterances(samples)] == [pytest.approx((5, 10.2), abs=0.3)]


@pytest.mark.parametrize(
    ("samples", "utterance_count", "encoder_call_count"),
    [(create_noise(6.5, -30), 0, 0), (get_demo_slots(0), 1, 1), (get_demo_slots(0) + create_noise(6.5, -28), 1, 2)],
    ids=["noise", "speech", "speech in noise"],
)
def test_encoder_runs_once_for_clean_speech_and_twice_for_noisy_speech(samples, utterance_count, encoder_call_count):
    with mock.patch.object(ENCODER, "encode_mels", wraps=ENCODER.encode_mels) as encode:
        assert (len(extract_utterances(samples)), encode.call_count) == (utterance_count, encoder_call_count)


def test_verifier_rejects_a_false_alarm_of_the_spotter():
    with mock.patch.object(
        EXTRACTOR._detector._spotter, "run_windowed", lambda rows: np.full((len(rows), 21), 20, "float32")
    ):
        assert EXTRACTOR.detect_speech(get_demo_slots(DISHES)[None]).find_spans(0.5)
        assert not extract_utterances(get_demo_slots(DISHES))


@pytest.mark.parametrize("azimuth_deg", [0, 115, 250])
def test_direction_is_estimated_and_the_beamformer_attenuates_noise(azimuth_deg):
    voice = simulate_direction(get_demo_slots(1), azimuth_deg).T.astype("float32")
    noise = (
        simulate_direction(create_noise(6.5, -34, seed=1), azimuth_deg + 100).T + create_noise(52).reshape(8, -1)
    ).astype("float32")
    activity = EXTRACTOR.detect_speech(voice + noise)
    (span,) = activity.find_spans(0.5)
    frames, spectra = slice(*(round(time_s * 50) for time_s in span)), compute_spectra(voice + noise)
    beamformer = Beamformer(spectra, activity, frames)
    sample_range = slice(*(round(time_s * RATE) for time_s in span))
    assert (
        direction.estimate_direction(
            direction.compute_direction_votes(spectra, activity, PRESETS["matrix-creator"].positions_mm), frames
        )
        == azimuth_deg
    )
    assert beamformer.apply(compute_spectra(noise), frames).std() < noise[0, sample_range].std() / 3
    assert np.corrcoef(beamformer.apply(compute_spectra(voice), frames), voice[0, sample_range])[0, 1] > 0.95


def test_corrupt_or_mismatched_bundle_is_rejected(tmp_path):
    directory = shutil.copytree(BUILT_IN_DIRECTORY, tmp_path / "bundle")
    (directory / "speech.tflite").write_bytes(b"x")
    manifest = json.loads((directory / "bundle.json").read_text())
    manifest["models"]["emotion"]["encoder"] = "another"
    (directory / "bundle.json").write_text(json.dumps(manifest))
    for name, message in (("speech", "damaged"), ("emotion", "another encoder"), ("none", "has no none model")):
        with pytest.raises(SottovoceError, match=message):
            Bundle(directory).read_model(name)


def test_bundle_is_under_25_mb_and_each_model_has_a_card():
    assert sum(path.stat().st_size for path in BUILT_IN_DIRECTORY.iterdir()) < 25e6
    assert {path.stem for path in BUILT_IN_DIRECTORY.glob("*.md")} == set(Bundle().models)


def test_device_imports_no_heavy_library():
    script = """
import sys, sottovoce.cli, sottovoce.daemon.daemon
from sottovoce import config
from sottovoce.worker.session import AnalysisSession
AnalysisSession(config.Config())
print(*sys.modules)
"""
    module_names = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "pandas", "scipy", "sklearn", "sottovoce_lab"} & set(module_names)


@given(st.lists(st.floats(-1e3, 1e3), min_size=1), st.integers(0, 100))
def test_compute_percentile_matches_numpy(values, percent):
    assert compute_percentile(np.array(values), percent) == pytest.approx(np.percentile(values, percent), abs=1e-9)


def test_windowed_inference_matches_unwindowed_inference():
    network = Network(Bundle().get_model_path("revoice"))
    rows = np.random.default_rng(0).standard_normal((2345, network.input_width), np.float32)
    expected = network(rows)
    assert np.abs(network.run_windowed(rows) - expected).mean(axis=1).max() < 0.05 * expected.std()


@pytest.mark.parametrize(("sigh_s", "end_s"), [(None, 2.44), (2.8, 3.0), (3.4, 2.44)])
def test_span_includes_a_weak_tail_soon_after_the_last_word(sigh_s, end_s):
    speech = np.zeros(250)
    speech[50:100] = 1
    if sigh_s:
        speech[round(50 * sigh_s) :][:10] = 0.1
    assert SpeechMask(speech, None).find_spans(0.5) == [pytest.approx((0.8, end_s))]


@given(st.lists(st.tuples(st.sampled_from([0, 0.1, 0.5, 1]), st.integers(1, 60)), min_size=1, max_size=12))
def test_spans_never_overlap(runs):
    speech = np.repeat(*zip(*runs, strict=True))
    edges_s = [0, *np.ravel(SpeechMask(speech, None).find_spans(0.5)), len(speech) * 0.02]
    assert (np.diff(edges_s) > -1e-9).all()
