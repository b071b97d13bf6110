"""Trains the revoice network, which maps the encoder's frames for any speaker to the target voice's vocoder parameters.

It is pretrained to recover the target voice from augmented copies of that voice. `revoice_finetuning` then trains it
on real speech, in many languages and emotions.
"""

from pathlib import Path

import numpy as np
import torch

from sottovoce.analysis.disguise import perturbation
from sottovoce.analysis.disguise.source import compute_intonation
from sottovoce.analysis.disguise.target import compute_speech_weights
from sottovoce.analysis.disguise.vocoder import BAND_COUNT, compute_level_db, synthesise_speech
from sottovoce.analysis.pitch import track_pitch
from sottovoce.audio.spectrum import HOP_LENGTH
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import LAYER_WIDTH, Encoder, Network
from sottovoce_lab.data.rooms import RoomSimulator
from sottovoce_lab.train import expression, real_speech, revoice_targets, target_voice
from sottovoce_lab.train.conversion import VoiceConverter
from sottovoce_lab.train.encoder import load_frozen_encoder
from sottovoce_lab.train.head import FrameSet, Head, get_weight_matrices
from sottovoce_lab.train.loop import Losses, train_network
from sottovoce_lab.train.real_speech import EncodedAudio
from sottovoce_lab.train.revoice_finetuning import FineTuner
from sottovoce_lab.train.revoice_network import (
    compute_spectral_losses,
    predict_vocoder_parameters,
)
from sottovoce_lab.train.scale import scale_count

SENTENCE_COUNT, AUGMENTED_COPIES = 336, 4
PRETRAINING_STEPS, PRETRAINING_BATCH_SIZE, CROP_FRAMES = 1000, 32, 80
Settings = dict[str, list[float]]


def train_revoice_models(corpora_directory: Path, bundle: Bundle, seed: int) -> tuple[Head, Settings, bytes]:
    """Returns the revoice network, its settings, and the model `expression`, all for the encoder of `bundle`."""
    encoder_model, frozen_encoder = bundle.read_model("encoder"), load_frozen_encoder(bundle)
    sentences = target_voice.synthesise_sentences(scale_count(SENTENCE_COUNT, minimum=2), seed)
    rooms = RoomSimulator(corpora_directory)
    head = _pretrain(target_voice.augment_sentences(sentences, rooms, encoder_model, AUGMENTED_COPIES, seed), seed)
    examples = real_speech.load_examples(corpora_directory, encoder_model, seed)
    expression_model = expression.train_expression_model(examples)
    converter = VoiceConverter(examples, _encode_vocoded(sentences, encoder_model), seed)
    texts = sorted({example.text for example in examples if example.text})
    readings = target_voice.synthesise_readings(texts, encoder_model, seed)
    pairs = revoice_targets.build_training_pairs(examples, head, converter, readings, Network(expression_model))
    noise_examples = target_voice.build_noise_examples(sentences, rooms, encoder_model, seed)
    FineTuner(head, pairs, noise_examples, converter, frozen_encoder, expression_model).fit(seed + 1)
    return head, _compute_settings(sentences), expression_model


def _compute_settings(sentences: list[target_voice.Sentence]) -> Settings:
    """`spreads_db` is the standard deviation of each cepstral coefficient in the target voice's speech."""
    envelopes_db = np.concatenate([sentence.analysis[:, :BAND_COUNT] for sentence in sentences])
    speech_weights = compute_speech_weights(compute_level_db(envelopes_db))
    variances = np.cov((envelopes_db @ perturbation.get_dct_basis()).T, aweights=speech_weights).diagonal()
    return {"spreads_db": np.sqrt(variances).round(2).tolist()}


def _encode_vocoded(sentences: list[target_voice.Sentence], encoder_model: bytes) -> list[EncodedAudio]:
    """Encodes the target voice as the disguise can produce it: through the vocoder, at the disguise's pitch."""
    encoder = Encoder(encoder_model)
    rng = np.random.default_rng(0)
    encodings = []
    for sentence in sentences:
        pitch = track_pitch(sentence.samples[: len(sentence.analysis) // 2 * 2 * HOP_LENGTH])
        analysis = sentence.analysis[: 2 * len(pitch.hz)]
        envelopes_db, voicing = analysis[:, :BAND_COUNT], analysis[:, BAND_COUNT]
        pitch_hz, _ = compute_intonation(pitch, voicing > 0, 0, 0)
        samples = synthesise_speech(envelopes_db, pitch_hz, voicing, np.zeros_like(pitch_hz), rng)
        encodings.append(EncodedAudio.from_samples(samples, encoder))
    return encodings


def _pretrain(augmented: FrameSet, seed: int) -> Head:
    torch.manual_seed(seed)
    head = Head(2 * LAYER_WIDTH, 256, [1, 2, 1, 3, 1, 1], 2 * (BAND_COUNT + 2))

    def compute_losses(rng: np.random.Generator) -> Losses:
        frames, targets = augmented.sample_crops(PRETRAINING_BATCH_SIZE, CROP_FRAMES, rng)
        return compute_spectral_losses(predict_vocoder_parameters(head, frames), targets)

    train_network(
        head,
        compute_losses,
        steps=PRETRAINING_STEPS,
        learning_rate=2e-3,
        seed=seed,
        name="revoice-pretraining",
        data=augmented,
        muon_parameters=get_weight_matrices(head),
    )
    return head
