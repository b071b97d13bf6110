"""The colours of emotions and of hours. An emotion has the same one in every report, whichever labels a model has."""

import zlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_EMOTION_COLOURS = {
    "anger": "#d55e00", "boredom": "#cc79a7", "disgust": "#009e73", "fear": "#6a3d9a", "happiness": "#f0c400",
    "sadness": "#0072b2", "neutral": "#9ecae1", "uncertain": "#d9d9d9",
}  # fmt: skip
HOUR_COLOURS = "transparent", "#e3edf7", "#8fb8dc", "#3d7fbd", "#08306b"  # not listening, silent, then more speech
_SPEECH_THRESHOLDS_S = 30, 180
_MIN_LISTENING_S = 1800  # for an hour without speech to count as silent


def get_emotion_colour(label: str) -> str:
    """A study's own label gets a colour from a hash of its name."""
    hashed = "".join(f"{48 + byte * 5 // 8:02x}" for byte in zlib.crc32(label.encode()).to_bytes(4)[:3])
    return _EMOTION_COLOURS.get(label, f"#{hashed}")


def classify_hours(hours: pa.Table | None, first: np.datetime64, day_count: int) -> NDArray[np.int64]:
    """Returns indices into HOUR_COLOURS, of shape (day_count, 24). `hours` has rows of `DailyTable.query_hours`."""
    levels = np.zeros((day_count, 24), np.int64)
    if hours:
        rows = (hours["day"].to_numpy() - first).astype(int)
        speech_s = hours["speech_s"].to_numpy()
        was_listening = hours["listening_s"].to_numpy() >= _MIN_LISTENING_S
        hour_levels = np.where(speech_s > 0, 2 + np.digitize(speech_s, _SPEECH_THRESHOLDS_S), was_listening)
        is_inside = (rows >= 0) & (rows < day_count)
        levels[rows[is_inside], hours["hour"].to_numpy()[is_inside]] = hour_levels[is_inside]
    return levels
