"""Gives each resident at most one of the clusters that take turns together, whatever the fitted model believes.

Only the speech of one exchange is compared. A visitor who takes the resident's seat resembles the resident's earlier
speech from there, so a cluster that reaches back in time would borrow the resident's score.
"""

import numpy as np

from sottovoce.speakers.diarisation import Clusters
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.windows import WindowArrays

# All are set on the dev scenes. A rival is another cluster of the exchange, with at least `MIN_RIVAL_S` of speech.
MIN_RIVAL_S = 2.5
CERTAIN_RIVAL_PROBABILITY, LIKELY_RIVAL_PROBABILITY = 0.05, 0.3  # of having the same speaker, at most
LOG_ODDS_PER_LEAD = 40
# The resident is likelier at home than in training, and likelier still to be the best match of a conversation.
RESIDENT_LOG_ODDS, LEADER_LOG_ODDS = 0.75, 1.8
# Any voice scores about this much higher from where the resident enrolled, since the room colours it alike.
USUAL_POSITION_GAIN, SAME_POSITION_SIMILARITY = 0.09, 0.55


def rank_against_rivals(
    log_odds: Array, windows: WindowArrays, clusters: Clusters, scores: Array, position_similarities: Array
) -> Array:
    """Returns each window's final `log_odds` of being the resident: at most 0 if a certain rival matches as well.

    `scores` and `position_similarities` compare each window with the resident's voiceprint and usual position.
    """
    weights_s = clusters.weights_s * windows.is_concurrent
    durations_s = weights_s.sum(axis=1)
    scores = scores - USUAL_POSITION_GAIN * (position_similarities > SAME_POSITION_SIMILARITY)
    cluster_scores = weights_s @ scores / durations_s

    def find_best_rival_scores(max_probability: float) -> Array:
        """Gives minus infinity for a window with no rival."""
        is_rival = windows.is_concurrent & (clusters.same_speaker < max_probability) & (durations_s > MIN_RIVAL_S)
        return np.asarray(np.where(is_rival, cluster_scores, -np.inf).max(axis=1))

    rival_scores = find_best_rival_scores(LIKELY_RIVAL_PROBABILITY)
    is_leader = np.isfinite(rival_scores) & (cluster_scores > rival_scores)
    limits = LOG_ODDS_PER_LEAD * (cluster_scores - find_best_rival_scores(CERTAIN_RIVAL_PROBABILITY))
    return np.asarray(np.minimum(log_odds + RESIDENT_LOG_ODDS + LEADER_LOG_ODDS * is_leader, limits))
