"""How far a room can move a measure while the person stays the same.

Without a direction, the rows cannot show that a chair has moved, so a step must be larger than this. The sizes lie just
above the largest that another seat caused for CREMA-D's training and development actors, in simulated rooms.
"""

import math

from sottovoce_study.reports.codebook import Measure

# A seat or a fan moves this emotion model's shares further than a rise in sad speech from 5 to 25 % does.
ROOM_SENSITIVE_MODEL = "c37a64027125"
_MAX_SHARE_EFFECT, _MAX_SADNESS_EFFECT = 0.25, 0.06
_FLUENCY_FACTOR = 2.5  # not measured, since those actors speak single sentences: it is about that of rate and pauses
_MAX_EFFECTS = {
    "arousal": 0.17, "valence": 0.17, "speaking_rate_hz": 0.9, "articulation_rate_hz": 1.2, "pause_share": 0.08,
    "pause_s": 0.35, "loudness_sd_db": 1.5, "pitch_sd_change_st": 0.8,
    "pitch_change_st": math.inf,  # a seat moves some voices' tracked pitch further than any real change would
}  # fmt: skip


def get_max_room_effect(measure: Measure, emotion_model: str | None, *, is_sadder: bool) -> float:
    """Returns a size in the unit of `measure.min_change`, and never below it.

    A seat can add as much to the share of sadness as a sadder person does, but it then seldom lowers valence too. So
    the limit is lower if `is_sadder`, which means that the share rose and valence did not.
    """
    if measure.kind == "fluency":
        return _FLUENCY_FACTOR * measure.min_change
    if measure.scale != "share":
        return _MAX_EFFECTS.get(measure.name, measure.min_change)
    if emotion_model == ROOM_SENSITIVE_MODEL:
        return math.inf
    return _MAX_SADNESS_EFFECT if measure.name == "share_sadness" and is_sadder else _MAX_SHARE_EFFECT
