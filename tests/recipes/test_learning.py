"""After a few steps, each recipe's model beats a constant or the untrained network on audio that it has not seen.

That audio has the demo's two voices: counting, or resampled as other speakers than those of the training split.
"""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from sottovoce.analysis.digits import DigitRecogniser
from sottovoce.analysis.disguise.vocoder import BAND_COUNT
from sottovoce.analysis.emotion import EmotionModel
from sottovoce.analysis.measures.timing import MAX_SYLLABLES_PER_FRAME
from sottovoce.analysis.speech.activity import build_spotter_input, build_verifier_input
from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel
from sottovoce.config import EMOTIONS
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import LAYER_WIDTH, Encoder, Network, sigmoid
from sottovoce.speakers.models import subtract_speech_mean
from sottovoce.speakers.scoring import normalise_l2
from sottovoce_lab.compute import cache
from sottovoce_lab.data.corpus import load_corpus
from sottovoce_lab.data.rooms import RoomSimulator, add_white_noise, change_speed, compute_rms
from sottovoce_lab.data.syllables import detect_speech_frames
from sottovoce_lab.evaluate.conditions import synthesise_lpc_whisper
from sottovoce_lab.evaluate.metrics import compute_equal_error_rate, compute_uar
from sottovoce_lab.train import (
    digits,
    embedder,
    emotion,
    emotion_data,
    encoder,
    expression,
    loop,
    overlap,
    phonation,
    real_speech,
    revoice,
    revoice_finetuning,
    speaker,
    speech,
    talker,
    target_voice,
    timing,
)
from sottovoce_lab.train.head import dequantise_frames
from sottovoce_lab.train.revoice_network import export_network
from sottovoce_lab.train.scale import use_scale
from support import MAN, RATE, ROOT, WOMAN, create_noise, get_demo_slots

ENCODER_MODEL = Bundle().read_model("encoder")
ENCODER = Encoder(ENCODER_MODEL)
COUNTING = [
    soundfile.read(ROOT / f"tests/enrolment/counting-{name}.flac", dtype="float32")[0] for name in ("man", "woman")
]


@pytest.fixture
def set_budget(monkeypatch, tmp_path):
    """Returns a function that sets each training stage's steps, unless None, and scales the number of examples."""
    monkeypatch.setattr(cache, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(loop, "WARMUP_STEPS", 3)
    with contextlib.ExitStack() as stack:

        def set_values(step_count, example_scale):
            monkeypatch.setattr(loop, "scale_count", lambda count: step_count or count)
            stack.enter_context(use_scale(example_scale))

        yield set_values


@pytest.fixture
def random():
    return np.random.default_rng(0)


def assert_improves(error, baseline_error, max_ratio):
    print(f"error {error:.3f} against {baseline_error:.3f}")
    assert error < max_ratio * baseline_error


def assert_beats_best_constant(logits, targets, max_ratio):
    """Compares cross-entropies. An untrained network cannot pass by chance, since it must also be confident."""
    share = np.mean(targets)
    constant_loss = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert_improves(np.logaddexp(0, np.where(targets, -logits, logits)).mean(), constant_loss, max_ratio)


def add_noise_floor(samples):
    return samples + create_noise(len(samples) / RATE + 1, dbfs=-60)[: len(samples)]


def remove_pauses(samples):
    frames = samples.reshape(-1, 320)
    return frames[frames.std(axis=1) > 0.05 * compute_rms(samples)].ravel()


def test_encoder_brings_noisy_speech_closer_to_clean_speech(corpora, set_budget, monkeypatch, random):
    set_budget(10, 0.1)
    monkeypatch.setattr(encoder, "BATCH_S", 9)
    monkeypatch.setattr(loop, "WARMUP_STEPS", 10)
    # One kind of degradation, since a few steps cannot learn them all.
    monkeypatch.setattr(RoomSimulator, "simulate_far_field", lambda _, samples, rng: add_white_noise(samples, -5, rng))
    trained, untrained = encoder.train(corpora, seed=0), encoder.Encoder().eval()
    untrained.mean, untrained.deviation = trained.mean, trained.deviation
    rooms, close = RoomSimulator(corpora, ["test"]), [remove_pauses(samples)[: 3 * RATE] for samples in COUNTING]
    close_mels, far_mels = (
        torch.tensor(np.stack(list(map(compute_log_mel, clips))))
        for clips in (close, [rooms.simulate_far_field(samples, random) for samples in close])
    )
    with torch.no_grad():
        targets = untrained(close_mels)
        assert_improves(*((network(far_mels) - targets).square().mean() for network in (trained, untrained)), 0.95)


@pytest.mark.parametrize("name", ["spotter", "speech"])
def test_speech_detector_tells_speech_from_noise(name, corpora, set_budget, random):
    set_budget(30, 0.006)
    trained = speech.train_spotter(corpora, 0) if name == "spotter" else speech.train_check(corpora, ENCODER_MODEL, 0)
    network, rooms = Network(trained.export()), RoomSimulator(corpora, ["test"])
    logits, targets = [], []
    for samples in map(remove_pauses, COUNTING):
        noise = rooms.sample_noise(len(samples), random) * compute_rms(samples)
        for sound, is_speech in ((samples, True), (noise, False)):
            mels = compute_log_mel(add_noise_floor(np.pad(sound, RATE)))
            rows = (
                build_spotter_input(mels)
                if name == "spotter"
                else build_verifier_input(ENCODER.encode_mels(mels), mels)
            )
            logits += list(sound_logits := network(rows)[50:-50, 0])
            targets += [is_speech] * len(sound_logits)
    assert_beats_best_constant(np.array(logits), np.array(targets), 0.6)


def test_overlap_detector_tells_two_voices_from_one(corpora, set_budget, monkeypatch):
    set_budget(60, 0.02)
    network = Network(overlap.train_overlap_detector(corpora, 0).export())
    monkeypatch.setattr(
        overlap.corpus, "load_corpus", lambda directory, splits: load_corpus(directory, splits=["test"])
    )
    monkeypatch.setattr(overlap, "EXAMPLE_COUNT", 3000)
    held_out = overlap._create_frame_set(corpora, seed=1)
    examples = dequantise_frames(held_out.frames).numpy().reshape(-1, overlap.EXAMPLE_FRAMES, network.input_width)
    assert_beats_best_constant(np.concatenate([network(rows)[:, 0] for rows in examples]), held_out.targets, 0.85)


def test_timing_model_finds_pauses_and_counts_syllables(corpora, set_budget):
    set_budget(40, 0.012)
    network = Network(timing.train(corpora, ENCODER_MODEL, 0).export())
    counting = add_noise_floor(np.concatenate(COUNTING))
    assert_beats_best_constant(network(ENCODER(counting))[:, 0], detect_speech_frames(counting), 0.7)
    clips = load_corpus(corpora / "readers", splits=["test"])  # each is labelled with two syllables
    logits = [network(ENCODER(clip.read()))[:, 1] for clip in clips]
    error, untrained_error = (
        np.mean([abs(MAX_SYLLABLES_PER_FRAME * sigmoid(gain * values).sum() - 2) for values in logits])
        for gain in (1, 0)
    )
    assert_improves(error, untrained_error, 0.1)


def test_phonation_model_tells_whispers_from_voiced_speech(corpora, set_budget, random):
    set_budget(30, 0.025)
    network = Network(phonation.train(corpora, ENCODER_MODEL, 0).export())
    voiced = np.concatenate(list(map(remove_pauses, COUNTING)))
    whispered = synthesise_lpc_whisper(voiced, random).astype("float32")
    logits = np.array([network(ENCODER(samples)) @ [1, -1] for samples in (voiced, whispered)])
    assert_beats_best_constant(logits, np.broadcast_to([[False], [True]], logits.shape), 0.85)


def test_digit_recogniser_names_digits_at_another_speed(corpora, set_budget, monkeypatch):
    set_budget(120, 0.012)
    spoken = [(digit, samples[digit * RATE :][: int(0.7 * RATE)]) for samples in COUNTING for digit in range(1, 6)]
    material = {"fsdd": [[digits.Recording(samples, "en", (digit,)) for digit, samples in spoken]]}
    monkeypatch.setattr(digits, "KINDS", {"fsdd": (1.0, False)})
    monkeypatch.setattr(digits, "_load_material", lambda *_: material)
    recognise = DigitRecogniser(digits.train(corpora, ENCODER_MODEL, 0).export())
    errors = [recognise(ENCODER(change_speed(samples, 0.83)), "en") != str(digit) for digit, samples in spoken]
    assert_improves(np.mean(errors), 0.8, 0.5)


@pytest.mark.parametrize(("recipe", "normalise"), [(speaker, subtract_speech_mean), (talker, np.asarray)])
def test_embedder_tells_speakers_apart_across_rooms(recipe, normalise, corpora, set_budget, monkeypatch, random):
    set_budget(15, 0.01)
    monkeypatch.setattr(recipe, "RECORDING_COUNTS", {"an4": 600})
    monkeypatch.setattr(embedder, "PAIR_COUNT", 8)
    trained, untrained = recipe.train(corpora, 0), embedder.Embedder(1).eval()
    rooms, rows = RoomSimulator(corpora, ["test"]), []
    for voice in (change_speed(remove_pauses(samples), speed) for samples in COUNTING for speed in (0.88, 1.14)):
        for start in random.integers(len(voice), size=8):
            samples = rooms.simulate_far_field(np.roll(voice, start)[: int(1.6 * RATE)], random, (10, 25))
            rows.append(normalise(compute_log_mel(samples)).reshape(-1, 4 * MEL_BAND_COUNT))

    def measure_error_rate(network):
        embeddings = network(torch.tensor(np.array(rows)), 1).detach().numpy()
        embeddings, (first, second) = normalise_l2(embeddings - embeddings.mean(axis=0)), np.triu_indices(len(rows), 1)
        return compute_equal_error_rate((embeddings @ embeddings.T)[first, second], first // 8 == second // 8)

    assert_improves(measure_error_rate(trained), measure_error_rate(untrained), 0.75)


def test_emotion_model_and_its_network_learn_the_corpus_labels(corpora, set_budget, monkeypatch):
    set_budget(30, 1)
    monkeypatch.setattr(emotion_data, "ACTED_CORPORA", ("crema-d",))
    monkeypatch.setattr(emotion_data, "PLAIN_CORPUS_WEIGHTS", {"readers": 1})
    examples = emotion_data.load_examples(corpora, ENCODER_MODEL, 0)
    # The plain corpus has the acted one's clips, so only those that are neutral in both are kept.
    examples = [example for example in examples if example.is_acted or example.clip.path.stem[-1] in "012"]
    examples += [replace(example) for example in examples if not example.is_acted]  # a reader needs four clips
    held_out = [example for example in examples if example.is_acted and example.clip.split == "test"]
    ensemble = emotion.fit_ensemble([example for example in examples if example not in held_out], 0)
    model = EmotionModel(emotion.calibrate(ensemble, examples), emotion.SETTINGS)
    trials = emotion_data.build_trials(held_out, is_far=False, is_enrolled=False)
    ensemble_logits = [model.network(emotion.build_trial_input(trial))[0] for trial in trials]
    network_logits = [ensemble.network(dequantise_frames(view.steps)[None])[0].detach() for _, view, _ in trials]
    truth = np.array([EMOTIONS.index(example.label) for example, _, _ in trials])
    for logits in (ensemble_logits, network_logits):
        predictions = np.array([int(row[: len(EMOTIONS)].argmax()) for row in logits])
        assert_improves(100 - compute_uar(truth, predictions), 100 - 100 / len(set(truth)), 0.5)


def test_revoice_network_predicts_the_target_voices_envelopes(corpora, set_budget, monkeypatch):
    set_budget(None, 0.012)
    monkeypatch.setattr(revoice, "PRETRAINING_STEPS", 50)
    monkeypatch.setattr(revoice, "PRETRAINING_BATCH_SIZE", 6)
    monkeypatch.setattr(revoice, "get_weight_matrices", lambda _head: [])  # Muon is slow without bfloat16 instructions
    monkeypatch.setattr(revoice_finetuning, "STAGES", [(3, 6e-4, (2, 2, 1))])
    monkeypatch.setattr(real_speech, "FAR_FIELD_FRACTIONS", {"readers": 0, "speechocean": 0, "ravdess": 0})
    monkeypatch.setattr(revoice_finetuning, "UTTERANCE_BATCH_FRAMES", 160)
    network = Network(export_network(revoice.train_revoice_models(corpora, Bundle(), 0)[0]))
    (sentence,) = target_voice.synthesise_sentences(1, seed=1)
    predicted_db = network(ENCODER(sentence.samples)[:, 2 * LAYER_WIDTH :]).reshape(-1, BAND_COUNT + 2)[:, :BAND_COUNT]
    frame_count = min(len(predicted_db), len(sentence.analysis))
    true_db = sentence.analysis[:frame_count, :BAND_COUNT]
    constant_error_db = np.abs(true_db - np.median(true_db, axis=0)).mean()
    assert_improves(np.abs(predicted_db[:frame_count] - true_db).mean(), constant_error_db, 0.7)


def test_expression_model_estimates_a_change_of_pitch():
    def create_examples(sentence_indices):
        for name, slots in (("man", MAN), ("woman", WOMAN)):
            for index, speed in ((index, speed) for index in sentence_indices for speed in (0.8, 1, 1.25)):
                samples = change_speed(get_demo_slots(slots[index])[RATE:], speed)[: int(2.56 * RATE)]
                encoding = real_speech.EncodedAudio.from_samples(samples, ENCODER)
                yield real_speech.SpeechExample(name, speed == 1, [encoding], "", None), 12 * np.log2(speed)

    network = Network(expression.train_expression_model([example for example, _ in create_examples([0, 1])]))
    examples, true_st = zip(*create_examples([2]), strict=True)
    predicted_st = network(np.stack([example.near_field.statistics for example in examples]))[:, 0]
    assert_improves(np.abs(predicted_st - true_st).mean(), np.abs(true_st).mean(), 0.8)
