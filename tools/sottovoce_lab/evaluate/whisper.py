"""whisper-base as a measuring instrument. No shipped model may be trained from it or against it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.compute.cache import cached
from sottovoce_study import workers

MODEL, REVISION = "openai/whisper-base", "e37978b90ca9030d5170a5c07aadb050351a65bb"
MAX_ENCODED_S, ENCODED_RMS = 10, 0.05
POOLED_LAYER_NUMBERS = 2, 4, 6
MAX_TOKENS = 100


@cache
def _load_model() -> tuple[Any, Any]:
    """Returns the model and its processor."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL, revision=REVISION).eval()
    return model, transformers.WhisperProcessor.from_pretrained(MODEL, revision=REVISION)


def _pool_encoder_layers(samples: FloatArray) -> FloatArray:
    """Runs the layers one by one, since the encoder's own `forward` accepts only inputs padded to 30 s."""
    model, processor = _load_model()
    encoder, samples = model.model.encoder, samples[: MAX_ENCODED_S * SAMPLE_RATE]
    mels = processor.feature_extractor(
        samples * ENCODED_RMS / (samples.std() or 1), sampling_rate=SAMPLE_RATE, padding=False, return_tensors="pt"
    ).input_features
    statistics = []
    with torch.inference_mode():
        gelu = torch.nn.functional.gelu
        hidden = gelu(encoder.conv2(gelu(encoder.conv1(mels)))).transpose(1, 2)
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        for number, layer in enumerate(encoder.layers, 1):
            hidden = layer(hidden, attention_mask=None)
            if number in POOLED_LAYER_NUMBERS:
                statistics += [hidden[0].mean(0), hidden[0].std(0)]
    return np.concatenate([values.numpy() for values in statistics])


@cached
def _encode_chunk(utterances: Sequence[FloatArray]) -> FloatArray:
    return np.array([_pool_encoder_layers(samples) for samples in utterances])


def compute_encoder_statistics(utterances: Sequence[FloatArray]) -> FloatArray:
    """Returns (utterances, 3072): the mean and standard deviation over time of each of POOLED_LAYER_NUMBERS."""
    jobs = [(chunk,) for chunk in workers.split_chunks(utterances)]
    return np.concatenate(workers.map_jobs(_encode_chunk, jobs, "Encoding"))


@cached
def _transcribe_utterance(samples: FloatArray, language: str) -> list[str]:
    model, processor = _load_model()
    mels = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    tokens = model.generate(mels, language=language, max_new_tokens=MAX_TOKENS)
    text = processor.batch_decode(tokens, skip_special_tokens=True)[0]
    return re.sub(r"[^\w' ]", "", text.lower()).split()


def transcribe_utterances(utterances: Sequence[FloatArray], language: str) -> list[list[str]]:
    """Returns the words of each utterance, in lower case and without punctuation."""
    return workers.map_jobs(_transcribe_utterance, [(samples, language) for samples in utterances], "Transcribing")
