"""Parallel speech: generates texts, synthesises them, and aligns two utterances of one text."""

import numpy as np
import transformers
from rich.progress import track

from sottovoce.audio.samples import FloatArray
from sottovoce.inference.network import LAYER_WIDTH, Encoder
from sottovoce.speakers.scoring import normalise_l2
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import voices
from sottovoce_lab.data.pretrained import WHISPER_TINY, WHISPER_TINY_REVISION
from sottovoce_lab.export.tflite_builder import Array

_STEP_COSTS = np.array([0.08, 0, 0.06, 0.2])  # of advancing the reference by 0 to 3 frames
_PAUSE_ENTRY_COST = 1.0
_ENDPOINT_FRAMES = 12  # a path may start and end this far inside the reference


def generate_sentences(count: int, seed: int) -> list[str]:
    """Returns random strings of common words, to cover phone sequences that the corpora's few sentences lack."""
    tokenizer = transformers.WhisperTokenizer.from_pretrained(WHISPER_TINY, revision=WHISPER_TINY_REVISION)
    tokens = tokenizer.batch_decode([[token_id] for token_id in range(9000)])
    words = [token[1:] for token in tokens if token[:1] == " " and token[1:].isalpha() and token.isascii()]
    weights = 1 / (np.arange(len(words)) + 300)
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(words, rng.integers(6, 16), p=weights / weights.sum())) for _ in range(count)]


@cached
def synthesise_texts(voice: str, texts: list[str], seed: int) -> dict[str, FloatArray]:
    """Returns the samples of each text in the Piper voice `voice`."""
    return {text: voices.synthesise_text(voice, text + ".", seed) for text in track(texts, "Synthesising")}


def align_frames(costs: FloatArray, pause_costs: FloatArray) -> tuple[Array, Array]:
    """Dynamic time warping over `costs` (query frames, reference frames), with pauses that the reference lacks.

    `pause_costs` is the cost of taking each query frame for a pause. Returns, for each query frame, the index of a
    reference frame and whether it is a pause.
    """
    reference_count, max_step = costs.shape[1], len(_STEP_COSTS) - 1
    in_speech = np.where(np.arange(reference_count) < _ENDPOINT_FRAMES, 0, np.inf)  # cumulative costs
    in_pause = np.full(reference_count, np.inf)
    backpointers = []
    for frame_costs, pause_cost in zip(costs, pause_costs, strict=True):
        best = np.pad(np.minimum(in_speech, in_pause), (max_step, 0), constant_values=np.inf)
        options = np.stack([best[max_step - step :][:reference_count] for step in range(max_step + 1)])
        options += _STEP_COSTS[:, None]
        entering_pause = in_speech + _PAUSE_ENTRY_COST
        backpointers.append((options.argmin(axis=0), in_pause < in_speech, in_pause < entering_pause))
        in_speech, in_pause = options.min(axis=0) + frame_costs, np.minimum(in_pause, entering_pause) + pause_cost
    index = reference_count - _ENDPOINT_FRAMES + int(np.minimum(in_speech, in_pause)[-_ENDPOINT_FRAMES:].argmin())
    is_pause, path = in_pause[index] < in_speech[index], []
    for steps, came_from_pause, stayed_in_pause in reversed(backpointers):
        path.append((index, is_pause))
        index = index if is_pause else max(0, index - steps[index])
        is_pause = (stayed_in_pause if is_pause else came_from_pause)[index]
    reference_indices, pause_flags = np.array(path[::-1]).T
    return reference_indices, pause_flags


def compute_frame_distances(query: FloatArray, reference: FloatArray) -> FloatArray:
    """Returns (query frames, reference frames) cosine distances, after mean subtraction to remove each voice."""
    query, reference = (normalise_l2(frames - frames.mean(axis=0)) for frames in (query, reference))
    return np.asarray(1 - query @ reference.T)


def compute_encoder_distances(encoder: Encoder, query_samples: FloatArray, reference_samples: FloatArray) -> FloatArray:
    """Returns `compute_frame_distances` of the encoder's top two layers."""
    query, reference = (encoder(samples)[:, 2 * LAYER_WIDTH :] for samples in (query_samples, reference_samples))
    return compute_frame_distances(query, reference)
