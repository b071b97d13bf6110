import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from sottovoce.analysis.disguise import revoice
from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.disguise.vocoder import BAND_COUNT
from sottovoce.analysis.pitch import track_pitch
from sottovoce.audio.samples import SAMPLE_RATE, RawAudio, is_wordless_clip, to_decibels, to_floats
from sottovoce.audio.spectrum import compute_mel_power
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from support import create_noise, get_demo_slots, run_sottovoce, write_audio

ENCODER = Encoder(Bundle().get_model_path("encoder"))
WORDLESS = Disguiser("wordless", Bundle())
REVOICE = Disguiser("revoice", Bundle())


def disguise_samples(samples, disguiser=WORDLESS):
    samples = np.asarray(samples, "float32")
    return disguiser(RawAudio(samples), ENCODER(samples))


def compute_level_db(samples):
    return to_decibels(compute_mel_power(samples).sum(axis=1))


def test_synthesiser_receives_no_per_frame_spectrum(monkeypatch):
    calls, synthesise_vowel = [], revoice.synthesise_vowel
    monkeypatch.setattr(revoice, "synthesise_vowel", lambda *args: calls.append(args) or synthesise_vowel(*args))
    speech = get_demo_slots(0)
    disguise_samples(speech)
    ((source, timbre_db, _),) = calls
    assert [values.shape for values in vars(source).values()] == [(len(compute_mel_power(speech)),)] * 4
    assert timbre_db.shape == (BAND_COUNT,)


def test_spectrum_does_not_follow_the_words():
    def compute_variation_db(samples):
        """Returns the standard deviation over loud frames of the spectral shape, in bands wider than a harmonic."""
        band_db = to_decibels(compute_mel_power(samples)[:, :64].reshape(-1, 4, 16).sum(axis=2))
        level_db = compute_level_db(samples)
        return (band_db - level_db[:, None])[level_db > level_db.max() - 15].std(axis=0).mean()

    speech = get_demo_slots(1)
    with_words, wordless = (to_floats(disguise_samples(speech, disguiser).pcm) for disguiser in (REVOICE, WORDLESS))
    assert compute_variation_db(wordless) < 2 < 5 < compute_variation_db(with_words)


def test_rhythm_and_intonation_are_kept():
    speech = get_demo_slots(1)
    clip = to_floats(disguise_samples(speech).pcm)
    assert np.corrcoef(compute_level_db(clip), compute_level_db(speech))[0, 1] > 0.85
    before = track_pitch(speech)
    after = track_pitch(clip)
    both_voiced = before.voiced & after.voiced
    assert np.corrcoef(np.log(after.hz[both_voiced]), np.log(before.hz[both_voiced]))[0, 1] > 0.7


def test_noise_alone_gives_a_silent_clip():
    assert np.abs(to_floats(disguise_samples(create_noise(3, -30)).pcm)).max() < 0.01


@settings(max_examples=15)
@given(
    start=st.integers(0, 3 * SAMPLE_RATE),
    length=st.integers(SAMPLE_RATE // 10, 2 * SAMPLE_RATE),
    gain=st.sampled_from([0, 1e-4, 1, 100]),
)
def test_any_input_gives_clip_of_equal_length(start, length, gain):
    with np.errstate(invalid="raise", divide="raise"):
        clip = to_floats(disguise_samples((get_demo_slots(1)[start:][:length] * gain).clip(-1, 1)).pcm)
    assert len(clip) == length
    assert np.abs(clip).max() < 0.96


@pytest.mark.parametrize("method", ["wordless", "revoice"])
def test_command_writes_a_clip_that_is_tagged_only_if_wordless(method, tmp_path):
    input_path = write_audio(tmp_path / "speech.wav", get_demo_slots(0))
    run_sottovoce("disguise", input_path, "--method", method, "--out", tmp_path / "out", "--data", tmp_path / "data")
    clip_path = tmp_path / "out/speech.flac"
    assert is_wordless_clip(clip_path.read_bytes()) == (method == "wordless")
    assert soundfile.info(clip_path).frames == len(get_demo_slots(0))
