import numpy as np
import pytest
import torch

from sottovoce.analysis.disguise.perturbation import build_warp_matrix
from sottovoce.analysis.disguise.vocoder import BAND_COUNT, synthesise_speech
from sottovoce.audio.spectrum import compute_log_mel
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce_lab.data.rooms import change_speed
from sottovoce_lab.train.conversion import VoiceConverter
from sottovoce_lab.train.perceptual import MelVocoder
from sottovoce_lab.train.real_speech import EncodedAudio, SpeechExample
from sottovoce_lab.train.revoice_targets import remove_accent, transfer_emotion
from sottovoce_lab.train.target_voice import extract_envelopes_db
from support import MAN, WOMAN, get_demo_slots

ENCODER = Encoder(Bundle().get_model_path("encoder"))


def analyse_speech(samples):
    encoding = EncodedAudio.from_samples(samples, ENCODER)
    pitch_hz = encoding.pitch.hz.repeat(2)
    return encoding, np.column_stack([extract_envelopes_db(samples, pitch_hz), pitch_hz > 0]).astype("float32")


def test_mel_vocoder_matches_the_device_vocoder():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 200, dtype="float32")
    bands = np.arange(BAND_COUNT, dtype="float32")
    envelopes_db = 10 * np.sin(9 * times[:, None] + bands / 5) - bands / 2
    pitch_hz, voicing, breath_db = 140 + 80 * times, (times < 0.7).astype("float32"), 20 * times - 5
    expected = compute_log_mel(synthesise_speech(envelopes_db, pitch_hz, voicing, breath_db, rng))
    batch = torch.tensor(envelopes_db)[None], pitch_hz[None], torch.tensor(voicing)[None], torch.tensor(breath_db)[None]
    error_db = 40 * np.abs(MelVocoder()(*batch, rng)[0].numpy() - expected).mean()
    assert error_db < 3.5  # the two draw different noise


def test_actor_target_keeps_emotion_offset_and_removes_warp_and_channel():
    encodings, neutral_targets = zip(*(analyse_speech(get_demo_slots(slot)) for slot in MAN), strict=True)
    channel_db, emotion_db = np.linspace(8, -8, BAND_COUNT), 5 * np.cos(np.linspace(0, 2 * np.pi, BAND_COUNT))
    actor_examples = []
    for encoding, target, is_neutral in zip(encodings, neutral_targets, (True, True, False), strict=True):
        envelopes_db = (target[:, :BAND_COUNT] + (0 if is_neutral else emotion_db)) @ build_warp_matrix(1.15)
        actor_examples.append(SpeechExample("actor", is_neutral, [encoding], "", envelopes_db + channel_db))
    reader_examples = [
        SpeechExample("reader", True, [analyse_speech(get_demo_slots(slot))[0]], "", None) for slot in WOMAN
    ]
    converter = VoiceConverter(actor_examples + reader_examples, list(encodings), 0)
    targets = transfer_emotion(actor_examples, list(neutral_targets), converter)
    neutral_offsets_db, _, acted_offsets_db = (
        (target - neutral)[neutral[:, BAND_COUNT] > 0, :BAND_COUNT]
        for target, neutral in zip(targets, neutral_targets, strict=True)
    )
    assert np.abs(neutral_offsets_db).mean() < 1.2
    assert acted_offsets_db.mean(axis=0)[:55] == pytest.approx(emotion_db[:55], abs=1.5)


def test_learner_target_is_the_reading_aligned_to_the_learner():
    encoding, neutral = analyse_speech(get_demo_slots(0))
    reading_encoding, reading = analyse_speech(change_speed(get_demo_slots(0), 1.12))
    accent_db = np.linspace(6, -6, BAND_COUNT)
    reading[:, :BAND_COUNT] += accent_db
    example = SpeechExample("learner", True, [encoding], "", None)
    target = remove_accent(example, neutral, (reading_encoding.frames, reading))
    assert np.corrcoef(target[:, :BAND_COUNT].mean(axis=1), neutral[:, :BAND_COUNT].mean(axis=1))[0, 1] > 0.97
    mean_offset_db = (target - neutral)[neutral[:, BAND_COUNT] > 0, :BAND_COUNT].mean(axis=0)
    assert np.corrcoef(mean_offset_db, accent_db)[0, 1] > 0.5
