import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sottovoce.analysis.pitch import FRAME_S, track_pitch
from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce.audio.spectrum import compute_mel_power
from support import create_noise, get_demo_slots


def generate_sawtooth(sample_hz):
    phase = 2 * np.pi * np.cumsum(sample_hz) / SAMPLE_RATE
    return sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9)).astype("float32") / 10


@pytest.mark.parametrize("start_hz", [65, 110, 220, 400])
def test_noisy_glide_is_tracked_within_a_tenth_of_a_semitone(start_hz):
    sample_hz = start_hz * np.linspace(1, 1.4, SAMPLE_RATE)
    noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE).astype("float32")
    pitch = track_pitch(generate_sawtooth(sample_hz) + noise)
    assert np.abs(12 * np.log2(pitch.hz[2:-2] / sample_hz[::320][2:-2])).max() < 0.1
    assert pitch.periodicity[2:-2].min() > 0.9


def test_noise_and_silence_are_unvoiced():
    assert track_pitch(create_noise(2)).voiced.mean() < 0.03
    assert not track_pitch(np.zeros(SAMPLE_RATE, "float32")).voiced.any()


@pytest.mark.parametrize("slot", [0, 1])
def test_pitch_of_speech_agrees_with_praat(slot):
    parselmouth = pytest.importorskip("parselmouth")
    pitch = track_pitch(get_demo_slots(slot))
    praat_pitch = parselmouth.Sound(get_demo_slots(slot).astype(float), SAMPLE_RATE).to_pitch_ac(pitch_floor=60)
    expected_hz = np.array([praat_pitch.get_value_at_time(index * FRAME_S) for index in range(len(pitch.hz))])
    is_voiced = np.isfinite(expected_hz)
    assert np.mean(np.abs(pitch.hz[is_voiced] / expected_hz[is_voiced] - 1) < 0.05) > 0.9


@settings(max_examples=25)
@given(length=st.integers(1, 3000), gain=st.sampled_from([0, 1e-6, 1, 1e3]))
def test_any_input_gets_one_value_per_encoder_frame(length, gain):
    samples = get_demo_slots(0)[2 * SAMPLE_RATE :][:length] * np.float32(gain)
    pitch = track_pitch(samples)
    assert len(pitch.hz) == len(pitch.periodicity) == len(compute_mel_power(samples)) // 2
    assert (pitch.periodicity >= 0).all()
    assert (pitch.periodicity <= 1).all()
