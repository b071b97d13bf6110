"""Detects whispered speech, which has no pitch and whose emotion no model here has learned.

Periodicity alone cannot tell. The pitch tracker locks on to a whisper's ringing first formant, and reports a voice as
high and as periodic as that of a frightened speaker across a room.
"""

import numpy as np
from numpy.typing import NDArray

from sottovoce.analysis.pitch import PitchTrack, track_pitch
from sottovoce.audio.samples import FloatArray, RawAudio
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Network, sigmoid

SMOOTHING_FRAMES = 25
MIN_WHISPER_SHARE = 0.7  # of the speech, for the whole utterance to count as whispered
MIN_LOCAL_MARGIN = 0.3  # of the probability of a whisper over that of other speech, for a part of one


class WhisperDetector:
    def __init__(self, bundle: Bundle) -> None:
        """It detects nothing if `bundle` has no phonation model for its encoder."""
        self._network = Network(bundle.get_model_path("phonation")) if "phonation" in bundle.models else None

    def __call__(self, frames: FloatArray) -> NDArray[np.bool_]:
        """Returns whether each encoder frame is whispered. All are if most of the speech is."""
        if not self._network:
            return np.zeros(len(frames), bool)
        whispered, other_speech = sigmoid(self._network.run_windowed(frames)).T
        if whispered.sum() > MIN_WHISPER_SHARE * (whispered + other_speech).sum():
            return np.ones(len(frames), bool)
        smoothed = np.convolve(whispered - other_speech, np.ones(SMOOTHING_FRAMES))[SMOOTHING_FRAMES // 2 :][
            : len(frames)
        ]
        return np.asarray(smoothed > MIN_LOCAL_MARGIN * SMOOTHING_FRAMES)


def track_unwhispered_pitch(voice: RawAudio, is_whispered: NDArray[np.bool_]) -> PitchTrack:
    """Tracks the pitch of `voice`, and marks the frames in `is_whispered` as unvoiced."""
    pitch = track_pitch(voice.samples)
    return PitchTrack(pitch.hz * ~is_whispered, pitch.periodicity * ~is_whispered)
