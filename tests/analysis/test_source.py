"""The speaker's contours reach the disguise, and noise, reverberation and background talkers do not."""

import numpy as np
import pytest
import scipy.signal

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.disguise.expression import TraitOffsets
from sottovoce.analysis.disguise.source import transfer_source
from sottovoce.analysis.disguise.target import predict_target_frames
from sottovoce.analysis.disguise.traits import TRAIT_NAMES
from sottovoce.analysis.disguise.vocoder import BAND_COUNT, synthesise_speech
from sottovoce.analysis.pitch import track_pitch
from sottovoce.audio.samples import SAMPLE_RATE, RawAudio, to_floats
from sottovoce.audio.spectrum import compute_mel_power
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder, Network
from support import MAN, WOMAN, create_noise, get_demo_slots

ENCODER = Encoder(Bundle().get_model_path("encoder"))
NETWORK = Network(Bundle().get_model_path("revoice"))
NO_OFFSETS = TraitOffsets.from_vector(np.zeros(len(TRAIT_NAMES)))
TARGET = predict_target_frames(NETWORK, ENCODER(get_demo_slots(1)))
TIMES_S = np.arange(len(TARGET.level_db), dtype="float32") / 100
IS_LOUD = TARGET.is_vowel & (TARGET.level_db > -12)
IS_LATE = np.percentile(TIMES_S[IS_LOUD], 70) < TIMES_S


def synthesise_speaker(pitch_st=0, voicing=1, gain_db=0):
    """Returns TARGET's utterance from a speaker with these contours."""
    pitch_hz = 200 * 2 ** ((3 * np.sin(2 * TIMES_S) + pitch_st) / 12)
    envelopes_db = TARGET.envelopes_db + np.reshape(gain_db, (-1, 1)) * np.ones(BAND_COUNT, "float32")
    return synthesise_speech(envelopes_db, pitch_hz, TARGET.voicing * voicing, 0 * TIMES_S, np.random.default_rng(0))


def compute_source(samples):
    samples = np.asarray(samples, "float32")
    return transfer_source(TARGET, TARGET.level_db, compute_mel_power(samples), track_pitch(samples), NO_OFFSETS)


def test_tremor_is_passed():
    tremor_st = 0.7 * np.sin(2 * np.pi * 7 * TIMES_S)
    steady, trembling = (compute_source(synthesise_speaker(pitch_st)) for pitch_st in (0, tremor_st))
    passed_st = 12 * np.log2(trembling.pitch_hz / steady.pitch_hz)
    assert np.polyfit(tremor_st[IS_LOUD], passed_st[IS_LOUD], 1)[0] > 0.5  # the smoothed contour alone gives 0.2


def test_breathy_ending_is_passed_but_constant_breathiness_is_not():
    modal, breathy_ending, breathy = (
        compute_source(synthesise_speaker(voicing=voicing)).voicing for voicing in (1, np.where(IS_LATE, 0.7, 1), 0.7)
    )
    assert (modal - breathy_ending)[IS_LOUD & IS_LATE].mean() > 0.08
    assert abs((modal - breathy)[IS_LOUD].mean()) < 0.03


def test_trailing_off_is_passed():
    steady, fading = (compute_source(synthesise_speaker(gain_db=gain_db)) for gain_db in (0, -10 * IS_LATE))
    change_db = fading.level_db - steady.level_db
    assert change_db[IS_LOUD & IS_LATE].mean() - change_db[IS_LOUD & ~IS_LATE].mean() == pytest.approx(-7.5, abs=2)


@pytest.mark.parametrize("interference", ["noise", "reverberation"])
def test_interference_is_not_passed_as_breathiness(interference):
    dry = synthesise_speaker()
    if interference == "noise":
        degraded = dry + dry.std() * create_noise(len(dry) / SAMPLE_RATE, dbfs=-5)
    else:
        tail = create_noise(0.5, dbfs=0) * 10 ** (-6 * np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE)
        degraded = dry + scipy.signal.fftconvolve(dry, tail / np.linalg.norm(tail))[: len(dry)]
    assert abs((compute_source(dry).voicing - compute_source(degraded).voicing)[IS_LOUD].mean()) < 0.03


@pytest.mark.parametrize("method", ["revoice", "wordless"])
def test_background_talker_in_a_pause_is_muted(method):
    speech, background = (get_demo_slots(slot)[int(1.3 * SAMPLE_RATE) : 4 * SAMPLE_RATE] for slot in (MAN[0], WOMAN[0]))
    background = background * (speech.std() / background.std() * 10 ** (-28 / 20))
    samples = np.concatenate([speech, background, speech]).astype("float32")
    clip = to_floats(Disguiser(method, Bundle())(RawAudio(samples), ENCODER(samples)).pcm)
    foreground, pause, _ = np.split(clip, 3)
    assert 20 * np.log10(pause[SAMPLE_RATE // 4 : -SAMPLE_RATE // 4].std() / foreground.std()) < -30
