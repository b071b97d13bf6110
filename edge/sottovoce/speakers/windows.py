"""The gate's unit of speech, and the recent history of them. Neither holds audio."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.records import Turn
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.scoring import normalise_l2

MAX_WINDOWS = 120  # about three minutes of speech
MAX_GAP_S = 5  # a longer silence ends an exchange
OVERLAP_FEATURE_NAMES = "network", "second_eigenvalue", "third_eigenvalue", "second_direction"


@dataclass(frozen=True, eq=False)
class Window:
    """Up to 2.5 s of speech with no detected change of speaker."""

    turn: Turn
    duration_s: float  # of the audio behind the embeddings
    embedding: FloatArray  # by the built-in speaker model, for diarisation
    voiceprint_embeddings: Mapping[str, FloatArray]  # by the version of each model that a voiceprint uses
    signature: FloatArray | None  # the spatial signature; None without an array
    overlap_features: Mapping[str, float]


def compare_signatures(first: FloatArray | None, second: FloatArray | None) -> float:
    """Returns their dot product, or NaN if they are not comparable, as after a microphone has failed."""
    return np.nan if first is None or second is None or len(first) != len(second) else float(first @ second)


@dataclass(frozen=True)
class WindowArrays:
    """Windows as arrays, with one row for each. What only an array of microphones gives is NaN without one."""

    spans_s: Array  # (windows, 2): from the first word to the last
    durations_s: Array
    embeddings: Array
    overlap_features: Array  # (windows, OVERLAP_FEATURE_NAMES)
    directions_deg: Array
    signature_similarities: Array  # (windows, windows), with NaN on the diagonal

    def __len__(self) -> int:
        return len(self.durations_s)

    @cached_property
    def gaps_s(self) -> Array:
        """(windows, windows): the time between the speech of any two."""
        gaps_s = np.subtract.outer(*self.spans_s.T)
        return np.asarray(np.maximum(gaps_s, gaps_s.T).clip(0))

    @cached_property
    def is_concurrent(self) -> Array:
        """(windows, windows): whether no silence of over `MAX_GAP_S` lies between two."""
        run_indices = np.cumsum(np.pad(self.gaps_s.diagonal(1), (1, 0)) > MAX_GAP_S)
        return np.asarray(run_indices[:, None] == run_indices)


class WindowHistory:
    """The last `MAX_WINDOWS` windows in time order."""

    arrays: WindowArrays  # set once there is a window

    def __init__(self) -> None:
        self.windows: list[Window] = []
        self._signature_similarities = np.zeros((0, 0), np.float32)  # updated incrementally: signatures are long

    def extend(self, windows: Sequence[Window]) -> None:
        old_count = len(self.windows)
        self.windows = [*self.windows, *windows]
        similarities = np.pad(self._signature_similarities, (0, len(windows)), constant_values=np.nan)
        for index, window in enumerate(windows, old_count):
            if window.signature is not None:
                similarities[index, :index] = similarities[:index, index] = self.match_signature(window.signature)[
                    :index
                ]
        count = max(MAX_WINDOWS, len(windows))
        self.windows, self._signature_similarities = self.windows[-count:], similarities[-count:, -count:]
        self.arrays = self._create_arrays()

    def match_signature(self, signature: FloatArray) -> Array:
        """Returns the cosine of each window's spatial signature with `signature`, or NaN if not comparable."""
        signature = normalise_l2(signature)
        return np.array([compare_signatures(window.signature, signature) for window in self.windows])

    def get_embeddings(self, model_version: str) -> FloatArray:
        """Returns (windows, dimensions) embeddings by the speaker model `model_version`."""
        return np.array([window.voiceprint_embeddings[model_version] for window in self.windows])

    def _create_arrays(self) -> WindowArrays:
        windows = self.windows
        return WindowArrays(
            np.array([window.turn.speech_span_s for window in windows]),
            np.array([window.duration_s for window in windows]),
            np.array([window.embedding for window in windows]),
            np.array(
                [[window.overlap_features.get(name) for name in OVERLAP_FEATURE_NAMES] for window in windows], float
            ),
            np.array([window.turn.direction_deg for window in windows], float),
            self._signature_similarities,
        )
