"""Speech synthesis with Piper, and voice perturbation with Praat."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
import parselmouth
import piper_tts
import soxr
from huggingface_hub import hf_hub_download

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data.pretrained import PIPER_VOICES, PIPER_VOICES_REVISION

TARGET_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
MALE_VOICE = "en/en_US/john/medium/en_US-john-medium"
FEMALE_VOICE = "en/en_GB/cori/high/en_GB-cori-high"


@cache
def _load_voice(voice: str, seed: int) -> Any:
    model_path, config_path = (
        hf_hub_download(PIPER_VOICES, voice + suffix, revision=PIPER_VOICES_REVISION)
        for suffix in (".onnx", ".onnx.json")
    )
    synthesiser = piper_tts.PiperVoice.load(model_path, config_path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # several threads would draw random numbers in a non-deterministic order
    onnxruntime.set_seed(seed)
    synthesiser.session = onnxruntime.InferenceSession(model_path, options)
    return synthesiser


def synthesise_text(voice: str, text: str, seed: int, language: str = "") -> FloatArray:
    """Returns samples with 0.2 s of silence at each end. `language` overrides the voice's eSpeak phonemisation."""
    synthesiser = _load_voice(voice, seed)
    if language:
        synthesiser = replace(synthesiser, config=replace(synthesiser.config, espeak_voice=language))
    chunks = list(synthesiser.synthesize(text, piper_tts.SynthesisConfig(noise_scale=0.5, noise_w_scale=0.6)))
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    samples = soxr.resample(samples, chunks[0].sample_rate, SAMPLE_RATE)
    return np.pad(0.5 * samples, SAMPLE_RATE // 5).astype(np.float32)


def perturb_voice(samples: FloatArray, rng: np.random.Generator, formant_ratio: float) -> FloatArray:
    """Scales the formants by `formant_ratio`, and gives the pitch a random median and range. The length is kept."""
    parselmouth.praat.run(f"random_initializeWithSeedUnsafelyButPredictably: {rng.integers(1 << 30)}")
    median_hz, range_factor = np.exp(rng.uniform(np.log(80), np.log(340))), rng.uniform(0.5, 1.5)
    sound = parselmouth.Sound(samples.astype(np.float64), SAMPLE_RATE)
    try:
        perturbed = parselmouth.praat.call(sound, "Change gender", 75, 500, formant_ratio, median_hz, range_factor, 1)
    except parselmouth.PraatError:  # no usable pitch
        return samples
    return np.resize(perturbed.values[0], len(samples)).astype(np.float32)
