"""Marks the windows in which two voices speak at once."""

from typing import NamedTuple

import numpy as np

from sottovoce.speakers.parameters import Array
from sottovoce.speakers.windows import OVERLAP_FEATURE_NAMES, WindowArrays


class _Thresholds(NamedTuple):
    probability: float  # from identification, which discounts what the detector says of all of a room's speech
    detector_log_odds: float  # from the overlap detector alone, since all of the recent speech may be overlapped


# Set on the dev conversations. With one channel, some rooms make all speech look somewhat overlapped.
_ARRAY, _SINGLE_CHANNEL = _Thresholds(0.35, 1.3), _Thresholds(0.8, 1.6)
_MAX_CLEAN_LOG_ODDS, _MAX_ROOM_BIAS = -2.5, 1.2  # the least overlapped windows show how far the room lifts them all
_CONTEXT_S, _SHARE_PER_S = 3, 0.22
_CROSSTALK_CONTEXT_S, _CROSSTALK_SHARE = 15, 0.35


def find_overlapped_windows(windows: WindowArrays, probabilities: Array) -> Array:
    """Returns whether each window is overlapped, given identification's `probabilities` of that."""
    thresholds = _Thresholds(*np.where(np.isnan(windows.directions_deg[:, None]), _SINGLE_CHANNEL, _ARRAY).T)
    detector_log_odds = windows.overlap_features[:, OVERLAP_FEATURE_NAMES.index("network")]
    room_bias = np.clip(np.percentile(detector_log_odds, 10) - _MAX_CLEAN_LOG_ODDS, 0, _MAX_ROOM_BIAS)
    is_detected = probabilities > thresholds.probability
    is_detected |= detector_log_odds - room_bias > thresholds.detector_log_odds

    def compute_detected_share(context_s: float) -> Array:
        nearby_s = (windows.gaps_s < context_s) * windows.durations_s
        return np.asarray(nearby_s @ is_detected / nearby_s.sum(axis=1))

    # A moment in which one voice dominates, amid overlap, still holds the other. The shorter it is, the less overlap
    # around it is needed to mark it too. In sustained crosstalk, a window of any length does.
    is_amid_overlap = compute_detected_share(_CONTEXT_S) > _SHARE_PER_S * windows.durations_s
    return np.asarray(is_detected | is_amid_overlap | (compute_detected_share(_CROSSTALK_CONTEXT_S) > _CROSSTALK_SHARE))
