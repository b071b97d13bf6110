import numpy as np
import pytest
from msgspec.structs import replace
from scipy.signal import fftconvolve

from samples import create_resident
from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.measures.voice import MIN_VOICED_FRAMES, VOICE_MEASURES
from sottovoce.analysis.phonation import WhisperDetector
from sottovoce.analysis.pitch import track_pitch
from sottovoce.analysis.speech.utterances import RawUtterance
from sottovoce.audio.samples import RawAudio, to_floats
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import FRAME_S, Encoder
from sottovoce.pipeline.describe import Describer
from sottovoce.pipeline.file_emotion import FileEmotionRecogniser
from sottovoce.records import Turn
from sottovoce_lab.data import augmentation
from sottovoce_lab.evaluate.conditions import synthesise_lpc_whisper
from support import MAN, RATE, WOMAN, create_noise, create_settings, get_demo_slots

ENCODER, DETECTOR = Encoder(Bundle().get_model_path("encoder")), WhisperDetector(Bundle())


def get_sentence(slot):
    return get_demo_slots(slot)[RATE : 5 * RATE]


def create_whisper(slot):
    """Returns it in a reverberant room, where the pitch tracker alone finds a voice in it."""
    time_s = np.arange(int(0.4 * RATE)) / RATE
    room_mode = 0.3 * np.sin(2 * np.pi * 430 * time_s)
    response = 0.05 * (create_noise(0.4, 0) + room_mode) * np.exp(-time_s / 0.075)
    whisper = synthesise_lpc_whisper(get_sentence(slot), np.random.default_rng(0))
    return fftconvolve(whisper, np.append(1, response))[: len(whisper)].astype("float32")


@pytest.mark.parametrize("slot", [MAN[0], WOMAN[0]])
def test_whisper_is_detected_and_voiced_speech_is_not(slot):
    assert DETECTOR(ENCODER(create_whisper(slot))).all()
    assert not DETECTOR(ENCODER(get_sentence(slot))).any()


def test_whispered_part_of_an_utterance_is_marked():
    samples = np.concatenate([get_sentence(MAN[0]), create_whisper(MAN[1])[: 2 * RATE]])
    voiced, whispered = np.split(DETECTOR(ENCODER(samples)), [round(4 / FRAME_S)])
    assert voiced.mean() < 0.1 < 0.6 < whispered.mean()


def test_whisper_gets_no_emotion_and_no_voice_quality_but_has_timing():
    voice, resident = RawAudio(create_whisper(WOMAN[0])), create_resident()
    assert track_pitch(voice.samples).voiced.sum() > MIN_VOICED_FRAMES
    frames, describer = ENCODER(voice.samples), Describer(create_settings("", features__sets=[]), Bundle(), ENCODER)
    raw = RawUtterance(voice, frames, np.ones(len(frames)), Turn(0, 0, 4, None, (0, 4)))
    resident = replace(resident, usual_voice=dict.fromkeys(VOICE_MEASURES, 0))
    utterance = describer.finish_draft(describer.create_draft(raw, resident, is_visitor=False), with_clip=False)
    assert utterance.emotion == FileEmotionRecogniser(Bundle(), "revoice")(voice)
    assert (utterance.emotion.label, utterance.emotion.arousal) == ("uncertain", None)
    assert [value for name, value in utterance.voice.items() if name.endswith(("_st", "_db"))] == [None] * 5
    assert 3 < utterance.voice["articulation_rate_hz"] < 6


@pytest.mark.parametrize("method", ["revoice", "wordless"])
def test_disguise_keeps_a_whisper_unvoiced(method):
    def measure_voiced_share(samples):
        clip = to_floats(Disguiser(method, Bundle())(RawAudio(samples), ENCODER(samples)).pcm)
        return np.mean(track_pitch(clip).periodicity > 0.8)

    assert measure_voiced_share(create_whisper(WOMAN[0])) < 0.03 < 0.3 < measure_voiced_share(get_sentence(WOMAN[0]))


@pytest.mark.parametrize(
    "augment", [augmentation.simulate_whisper, *augmentation.IRREGULAR_PHONATIONS, *augmentation.CHANNELS]
)
def test_augmentation_changes_the_sound_but_not_its_length_or_level(augment):
    samples = get_sentence(MAN[0]) + create_noise(4, -45)
    augmented = augment(samples, np.random.default_rng(0))
    assert (augmented.shape, augmented.dtype) == (samples.shape, np.float32)
    assert augmented.std() == pytest.approx(samples.std(), rel=0.02)
    assert np.std(augmented - samples) > 0.02 * samples.std()
