"""Training data in the target voice: synthesised sentences, their vocoder analysis, and augmented copies."""

from dataclasses import dataclass

import numpy as np
import pyworld
from rich.progress import track

from sottovoce.analysis.disguise.vocoder import BAND_COUNT, BAND_HZ, compute_level_db
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import HOP_LENGTH
from sottovoce.inference.network import LAYER_WIDTH, Encoder
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import voices
from sottovoce_lab.data.rooms import RoomSimulator, apply_random_filter, change_speed, compute_rms
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.alignment import generate_sentences
from sottovoce_lab.train.head import FrameSet, quantise_frames

# The eSpeak languages that phonemise the sentences, in rotation. The words are English, but the phones vary.
LANGUAGES = ("en-us",) * 16 + ("cs", "de", "es", "fi", "fr", "hu", "it", "nl", "pl", "pt", "sv", "tr")
SILENCE_DB = -62.0
SILENCE_FRAME = np.append(np.full(BAND_COUNT, SILENCE_DB), 0)  # a row of `Sentence.analysis`
_FFT_SIZE = 512


@dataclass(frozen=True)
class Sentence:
    samples: FloatArray
    analysis: FloatArray  # (frames, BAND_COUNT + 1), every 10 ms: the envelope in dB, then 1 if voiced


def extract_envelopes_db(samples: FloatArray, pitch_hz: FloatArray) -> FloatArray:
    """Returns WORLD's CheapTrick envelope for each 10 ms frame of `pitch_hz`, in dB relative to the loud frames."""
    times_s = np.arange(len(pitch_hz)) * HOP_LENGTH / SAMPLE_RATE
    power = pyworld.cheaptrick(
        samples.astype(np.float64), pitch_hz.astype(np.float64), times_s, SAMPLE_RATE, fft_size=_FFT_SIZE
    )
    bins_hz = np.linspace(0, SAMPLE_RATE / 2, _FFT_SIZE // 2 + 1)
    envelopes_db = np.stack([np.interp(BAND_HZ, bins_hz, frame_db) for frame_db in 10 * np.log10(power + 1e-12)])
    envelopes_db -= np.percentile(compute_level_db(envelopes_db), 90)
    return np.asarray(np.logaddexp(envelopes_db / 4, SILENCE_DB / 4) * 4, np.float32)


def _analyse_speech(samples: FloatArray) -> FloatArray:
    pitch_hz, _ = pyworld.dio(samples.astype(np.float64), SAMPLE_RATE, 110, 450, frame_period=10, allowed_range=0.2)
    return np.column_stack([extract_envelopes_db(samples, pitch_hz), pitch_hz > 0]).astype(np.float32)


@cached
def synthesise_sentences(count: int, seed: int) -> list[Sentence]:
    sentences = []
    for index, text in enumerate(track(generate_sentences(count, seed), "Synthesising")):
        samples = voices.synthesise_text(voices.TARGET_VOICE, f"{text}.", seed, LANGUAGES[index % len(LANGUAGES)])
        sentences.append(Sentence(samples, _analyse_speech(samples)))
    return sentences


@cached
def synthesise_readings(texts: list[str], encoder_model: bytes, seed: int) -> dict[str, tuple[Array, FloatArray]]:
    """Returns, for each text in the target voice, the encoder's top two layers, quantised, and the analysis."""
    encoder, readings = Encoder(encoder_model), {}
    for text in track(texts, "Synthesising"):
        samples = voices.synthesise_text(voices.TARGET_VOICE, f"{text}.", seed)
        readings[text] = quantise_frames(encoder(samples)[:, 2 * LAYER_WIDTH :]), _analyse_speech(samples)
    return readings


def _augment_sentence(
    sentence: Sentence, rooms: RoomSimulator, encoder: Encoder, rng: np.random.Generator
) -> tuple[Array, Array]:
    samples, speed = sentence.samples, rng.uniform(0.8, 1.14)
    if rng.random() < 0.8:
        samples = voices.perturb_voice(samples, rng, rng.uniform(0.8, 1.1) / speed**0.5)
    leading_frames, trailing_frames = rng.integers(50, size=2) * (rng.random(2) < 0.3)
    samples = np.pad(change_speed(samples, speed), (leading_frames * HOP_LENGTH, trailing_frames * HOP_LENGTH))
    samples = rooms.simulate_far_field(samples, rng) if rng.random() < 0.3 else apply_random_filter(samples, rng, 3)
    frames = encoder(samples)[:, 2 * LAYER_WIDTH :]
    positions = (np.arange(2 * len(frames)) - leading_frames) * speed
    target_columns = [
        np.interp(positions, np.arange(len(column)), column, silence, silence)
        for column, silence in zip(sentence.analysis.T, SILENCE_FRAME, strict=True)
    ]
    return quantise_frames(frames), np.stack(target_columns, axis=1).astype(np.float16).reshape(len(frames), -1)


@cached
def augment_sentences(
    sentences: list[Sentence], rooms: RoomSimulator, encoder_model: bytes, copy_count: int, seed: int
) -> FrameSet:
    """Returns the encoder's frames for `sentences` in random voices and rooms, with the clean analysis as target."""
    rng, encoder = np.random.default_rng(seed), Encoder(encoder_model)
    copies = track(sentences * copy_count, "Augmenting")
    return FrameSet.from_examples([_augment_sentence(sentence, rooms, encoder, rng) for sentence in copies])


@cached
def build_noise_examples(sentences: list[Sentence], rooms: RoomSimulator, encoder_model: bytes, seed: int) -> FrameSet:
    """Returns the encoder's frames for background noise, alone or after speech, with silence as target."""
    rng, encoder, examples = np.random.default_rng(seed), Encoder(encoder_model), []
    for index, sentence in enumerate(track(sentences * 2, "Adding noise")):
        sample_count = int(rng.integers(2 * SAMPLE_RATE, 4 * SAMPLE_RATE))
        noise = rooms.sample_stationary_noise(sample_count, rng) * 10 ** -rng.uniform(0, 2)
        if rng.random() < 0.75:
            noise += rooms.sample_noise(sample_count, rng)
        speech = rooms.simulate_far_field(sentence.samples[: 2 * SAMPLE_RATE], rng)
        noise *= compute_rms(speech) / compute_rms(noise) * 10 ** rng.uniform(-0.8, 0.3)
        samples = noise if index % 3 else np.append(speech, noise)
        frames = encoder(samples.astype(np.float32))[-sample_count // (2 * HOP_LENGTH) :, 2 * LAYER_WIDTH :]
        examples.append((quantise_frames(frames), np.tile(SILENCE_FRAME, (len(frames), 2)).astype(np.float16)))
    return FrameSet.from_examples(examples)
