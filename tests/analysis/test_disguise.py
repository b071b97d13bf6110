import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.disguise.expression import ExpressionEstimator
from sottovoce.analysis.disguise.traits import TRAIT_NAMES, measure_traits
from sottovoce.analysis.pitch import track_pitch
from sottovoce.audio.samples import SAMPLE_RATE, RawAudio, to_decibels, to_floats, to_pcm
from sottovoce.audio.spectrum import compute_mel_power
from sottovoce.errors import SegmentDropped
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from support import DISHES, MAN, WOMAN, create_noise, get_demo_slots, run_sottovoce, write_audio

ENCODER = Encoder(Bundle().read_model("encoder"))
REVOICE = Disguiser("revoice", Bundle())


def disguise_samples(samples, disguiser=REVOICE, usual_voice=None):
    samples = np.asarray(samples, "float32")
    return to_floats(disguiser(RawAudio(samples), ENCODER(samples), usual_voice=usual_voice).pcm)


def compute_median_pitch(samples):
    pitch = track_pitch(samples)
    return np.median(pitch.hz[pitch.voiced])


def compute_level_db(samples):
    return to_decibels(compute_mel_power(samples).sum(axis=1))


def compute_traits(samples):
    return measure_traits(RawAudio(samples), track_pitch(samples))


@pytest.mark.parametrize("engine", ["", "praat_nogui"])
def test_pitch_method_doubles_pitch_and_keeps_length_without_clipping(monkeypatch, engine):
    monkeypatch.setenv("SOTTOVOCE_PRAAT", engine)
    full_scale = get_demo_slots(0) / np.abs(get_demo_slots(0)).max()
    doubled = disguise_samples(full_scale, Disguiser("pitch", Bundle()))
    assert len(doubled) == len(full_scale)
    assert compute_median_pitch(doubled) / compute_median_pitch(full_scale) == pytest.approx(2, rel=0.04)
    assert np.abs(doubled).max() < 0.995


def test_revoice_does_not_need_praat(monkeypatch):
    monkeypatch.setenv("SOTTOVOCE_PRAAT", "no-such-program")
    speech = get_demo_slots(1)
    assert np.array_equal(disguise_samples(speech, Disguiser("revoice", Bundle())), disguise_samples(speech))


def test_male_and_female_speakers_converge_in_pitch_and_spectrum():
    def measure_voice(samples):
        spectrum_db = to_decibels(compute_mel_power(samples).mean(axis=0).reshape(16, 5).mean(axis=1))
        return 12 * np.log2(compute_median_pitch(samples)), spectrum_db - spectrum_db.mean()

    def compute_distances(transform, gains):
        """Each gain gives another random perturbation, so that the mean shows the systematic difference."""
        (male_st, male_db), (female_st, female_db) = (
            measure_voice(np.concatenate([transform(gain * get_demo_slots(slot)) for slot in slots for gain in gains]))
            for slots in (MAN, WOMAN)
        )
        return abs(female_st - male_st), np.abs(female_db - male_db).mean()

    pitch_before, spectrum_before = compute_distances(np.asarray, [1])
    pitch_after, spectrum_after = compute_distances(disguise_samples, np.linspace(0.9, 1, 5))
    assert pitch_after < 2.5 < 7 < pitch_before
    assert spectrum_after < 0.6 * spectrum_before


def test_revoice_keeps_words_timing_and_intonation():
    speech = get_demo_slots(1)
    clip = disguise_samples(speech)
    assert len(clip) == len(speech)
    assert np.corrcoef(compute_level_db(clip), compute_level_db(speech))[0, 1] > 0.9
    before = track_pitch(speech)
    after = track_pitch(clip)
    both_voiced = before.voiced & after.voiced
    assert np.corrcoef(np.log(after.hz[both_voiced]), np.log(before.hz[both_voiced]))[0, 1] > 0.6

    def encode_content(samples):
        frames = ENCODER(samples)[60:230, -384:]
        return (frames - frames.mean(axis=0)).ravel()

    assert np.corrcoef(encode_content(clip), encode_content(speech))[0, 1] > 0.7
    assert np.corrcoef(encode_content(clip), encode_content(get_demo_slots(4)))[0, 1] < 0.3


@pytest.mark.parametrize(
    ("trait", "offset", "minimum", "maximum"),
    [("pitch_st", 3, 2.5, 3.5), ("log_range", -0.5, 0.25, 0.7), ("level_db", -6, 0.7, 3), ("3500_hz_db", -5, 0.4, 3)],
)
def test_offset_from_usual_voice_is_passed(trait, offset, minimum, maximum):
    speech = get_demo_slots(1)
    name = f"disguise_{trait}"
    usual_voice = compute_traits(speech)
    without_offset = compute_traits(disguise_samples(speech, usual_voice=usual_voice))
    with_offset = compute_traits(disguise_samples(speech, usual_voice=usual_voice | {name: usual_voice[name] - offset}))
    assert minimum < (with_offset[name] - without_offset[name]) * np.sign(offset) < maximum


def compute_pause_depth_db(clip):
    """Returns how far the first second of a demo slot, which is a pause, lies under the whole clip."""
    return 20 * np.log10(clip.std() / clip[:SAMPLE_RATE].std())


def test_quieter_voice_than_usual_lies_closer_to_the_room_tone(monkeypatch):
    speech = get_demo_slots(1)

    def compute_depth_db(level_offset_db):
        offsets = level_offset_db * np.eye(len(TRAIT_NAMES))[TRAIT_NAMES.index("disguise_level_db")]
        monkeypatch.setattr(ExpressionEstimator, "__call__", lambda *_: offsets)
        return compute_pause_depth_db(disguise_samples(speech))

    usual_db = compute_depth_db(0)
    assert usual_db - compute_depth_db(-5) > 15
    assert usual_db - compute_depth_db(-1.5) < 2


def test_room_tone_does_not_follow_the_real_noise():
    """Each gain gives another random room tone, so the means are compared."""
    speech = get_demo_slots(1)
    noisy = speech + speech.std() * create_noise(len(speech) / SAMPLE_RATE, dbfs=-15)
    clean_db, noisy_db = (
        np.mean([compute_pause_depth_db(disguise_samples(gain * samples)) for gain in np.linspace(0.9, 1, 8)])
        for samples in (speech, noisy)
    )
    assert noisy_db > 25
    assert noisy_db == pytest.approx(clean_db, abs=6)


def test_usual_pitch_is_not_passed():
    male_hz, female_hz = (
        compute_median_pitch(disguise_samples(speech, usual_voice=compute_traits(speech)))
        for speech in (get_demo_slots(MAN[0]), get_demo_slots(WOMAN[0]))
    )
    assert abs(12 * np.log2(female_hz / male_hz)) < 2.5


def test_incomplete_usual_voice_is_ignored():
    speech = get_demo_slots(0)
    assert np.array_equal(disguise_samples(speech, usual_voice={TRAIT_NAMES[0]: 80.0}), disguise_samples(speech))


def test_background_sound_is_not_passed():
    tone = 0.01 * np.sin(2 * np.pi * 3000 * np.arange(13 * SAMPLE_RATE) / SAMPLE_RATE)
    mixture = get_demo_slots(0, DISHES) + tone
    clip = disguise_samples(mixture)
    assert compute_level_db(clip[7 * SAMPLE_RATE :]).max() < compute_level_db(clip).max() - 25
    assert scipy.signal.coherence(mixture, clip, nperseg=512)[1][96] < 0.05
    assert np.abs(disguise_samples(create_noise(3, -30))).max() < 0.01


def test_whisper_stays_unvoiced():
    speech = get_demo_slots(0)
    speech_stft, noise_stft = (scipy.signal.stft(signal, nperseg=128)[2] for signal in (speech, create_noise(6.5)))
    high_pass = np.linspace(0, 9, 65).clip(0, 1)[:, None]
    clip = disguise_samples(1000 * scipy.signal.istft(np.abs(speech_stft) * noise_stft * high_pass)[1])
    assert clip.std() > 0.01
    assert track_pitch(clip).voiced.sum() < 0.25 * track_pitch(disguise_samples(speech)).voiced.sum()


def test_output_level_is_independent_of_input_gain():
    speech = get_demo_slots(0)
    assert disguise_samples(speech / 20).std() == pytest.approx(disguise_samples(speech * 3).std(), rel=0.2)


def test_same_input_gives_same_clip():
    assert np.array_equal(disguise_samples(get_demo_slots(0)), disguise_samples(get_demo_slots(0)))


@settings(max_examples=15)
@given(
    start=st.integers(0, 3 * SAMPLE_RATE),
    length=st.integers(1, 2 * SAMPLE_RATE),
    gain=st.sampled_from([0, 1e-4, 1, 100]),
    speed=st.floats(0.6, 2),
)
def test_any_input_gives_clip_of_equal_length_or_is_too_short(start, length, gain, speed):
    samples = (soxr.resample(get_demo_slots(1), speed, 1)[start:][:length] * gain).clip(-1, 1)
    try:
        clip = disguise_samples(samples)
    except SegmentDropped as dropped:
        assert (dropped.cause, len(samples) < 0.1 * SAMPLE_RATE) == ("too_short", True)
    else:
        assert len(clip) == len(samples)
        assert np.abs(clip).max() < 0.96


def test_pcm_conversion_saturates():
    assert to_pcm(np.float32([1, -1, 7])).tolist() == [32767, -32768, 32767]


def test_command_uses_the_residents_usual_voice(enrolled_directory, tmp_path):
    """Each gain gives another random pitch offset, with a deviation of 1.5 semitones, so the mean is compared."""
    raised = soxr.resample(get_demo_slots(0), 2 ** (4 / 12), 1)
    paths = [write_audio(tmp_path / f"{index}.wav", raised * (1 - index / 100)) for index in range(9)]
    run_sottovoce("disguise", *paths, "--out", tmp_path / "out", "--resident", "alf ó", "--data", enrolled_directory)
    pitches_hz = [compute_median_pitch(soundfile.read(path, dtype="float32")[0]) for path in tmp_path.glob("out/*")]
    assert 12 * np.log2(np.array(pitches_hz) / 165).mean() == pytest.approx(4, abs=2)
    result = run_sottovoce(
        "disguise", paths[0], "--out", tmp_path, "--resident", "Bo", "--data", enrolled_directory, check=False
    )
    assert result.returncode == 1 and "'Bo'" in result.stderr
