"""Recognises spoken digits. It runs on request only: the daemon never transcribes the home."""

from itertools import groupby
from typing import get_args

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.inference.network import LAYER_WIDTH, ModelSource, Network
from sottovoce.records import Language

LANGUAGES = get_args(Language)
OTHER_WORD_INDEX, BLANK_INDEX = 10, 11  # the tokens after the ten digits: any other word, and CTC's blank
FIRST_INPUT_COLUMN = LAYER_WIDTH
_DIGIT_BIAS = np.array([3] * OTHER_WORD_INDEX + [0])  # in logits: callers expect digits, so an ambiguous word is one
MAX_OTHER_WORD_FRACTION = 0.3  # above this, the digits are part of other speech


class DigitRecogniser:
    def __init__(self, model: ModelSource) -> None:
        self._network = Network(model)

    def __call__(self, frames: FloatArray, language: Language) -> str:
        """Decodes the encoder's `frames` greedily. Returns the digits, or "" if most words are not digits."""
        logits = self._network.run_windowed(frames[:, FIRST_INPUT_COLUMN:])
        logits = logits.reshape(len(frames), len(LANGUAGES), BLANK_INDEX + 1)[:, LANGUAGES.index(language)]
        words = [
            int(np.argmax(np.mean(list(run), axis=0)[:BLANK_INDEX] + _DIGIT_BIAS))
            for token, run in groupby(logits, key=np.argmax)
            if token != BLANK_INDEX
        ]
        if words.count(OTHER_WORD_INDEX) > MAX_OTHER_WORD_FRACTION * len(words):
            return ""
        return "".join(str(word) for word in words if word != OTHER_WORD_INDEX)
