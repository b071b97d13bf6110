"""Recognises televisions, radios and voice assistants, which are never residents and never company."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.speakers.cluster_means import ClusterMeans
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.scoring import Calibration, compute_similarity
from sottovoce.voiceprints import Loudspeaker

MIN_POSITION_COSINE = 0.8
MIN_VOICE_SCORE = 0.6  # calibrated; about where a cluster becomes likelier than not to match a voiceprint
# A source that was not enrolled is a loudspeaker once it has spoken on several occasions, each of them brief, from
# one exact position. A person's head moves more than this between visits, and a visit lasts longer.
STATIONARY_COSINE, MIN_OCCASIONS, MIN_OCCASION_GAP_S, MAX_OCCASION_SPEECH_S = 0.93, 4, 600, 60
MAX_TRACKED_SOURCES = 8
_MIN_TRACKED_CLUSTER_S = 4  # a signature from less speech is too noisy to compare so strictly


def match_enrolled_loudspeakers(
    clusters: ClusterMeans,
    loudspeakers: Sequence[Loudspeaker],
    model_version: str,
    calibration: Calibration,
    resident_scores: Array,
) -> Array:
    """Returns whether each window's cluster is one of `loudspeakers`: by position, or else by voice.

    `model_version` and `calibration` describe the windows' embeddings. A voice must match a loudspeaker better than it
    matches any resident, according to the clusters' calibrated `resident_scores`.
    """
    is_match = np.zeros(len(clusters.windows), bool)
    for loudspeaker in loudspeakers:
        cosines = clusters.match_position(np.array(loudspeaker.signature, np.float32))
        is_match |= cosines > MIN_POSITION_COSINE
        if loudspeaker.model == model_version:
            embeddings = clusters.pool_embeddings(clusters.windows.embeddings)
            scores = calibration.calibrate_score(compute_similarity(np.array(loudspeaker.embeddings), embeddings))
            is_match |= np.isnan(cosines) & (scores > np.maximum(resident_scores, MIN_VOICE_SCORE))
    return is_match


@dataclass(eq=False)
class _Source:
    signature: FloatArray
    last_end_s: float
    occasion_count: int = 1
    occasion_speech_s: float = 0


class StationarySourceTracker:
    """Counts the occasions on which a non-resident speaks from each position. It keeps no voice embedding."""

    def __init__(self) -> None:
        self._sources = deque[_Source](maxlen=MAX_TRACKED_SOURCES)

    def match_clusters(self, clusters: ClusterMeans) -> Array:
        """Returns whether each window's cluster is at the position of a stationary source."""
        is_match = np.zeros(len(clusters.windows), bool)
        for source in self._sources:
            if source.occasion_count >= MIN_OCCASIONS:
                is_match |= clusters.match_position(source.signature) > STATIONARY_COSINE
        return is_match

    def add_window(self, clusters: ClusterMeans, index: int) -> None:
        """Records window `index`, which is not a resident's."""
        if clusters.durations_s[index] < _MIN_TRACKED_CLUSTER_S:
            return
        start_s, end_s = clusters.windows.spans_s[index]
        matching = (
            source for source in self._sources if clusters.match_position(source.signature)[index] > STATIONARY_COSINE
        )
        if source := next(matching, None):
            self._sources.remove(source)
        elif (signature := clusters.pool_signatures(index)) is not None:
            source = _Source(signature, end_s)
        else:
            return
        self._sources.append(source)  # the least recently active source is evicted first
        if start_s - source.last_end_s > MIN_OCCASION_GAP_S:
            source.occasion_count, source.occasion_speech_s = source.occasion_count + 1, 0
        source.last_end_s = end_s
        source.occasion_speech_s += clusters.windows.durations_s[index]
        if source.occasion_speech_s > MAX_OCCASION_SPEECH_S:
            source.occasion_count = 0
