"""Detects that the gate drops more speech than it used to, or most of it, and names the likely cause."""

from collections.abc import Mapping

from sottovoce.errors import GATE_CAUSES, DropCause
from sottovoce.storage.data_directory import DailyCounts

MIN_TURNS_TODAY = 3
MIN_TURNS_FOR_DRIFT = 30
DRIFT_THRESHOLD = 0.2  # a rise in the dropped share


def compute_dropped_share(
    days: list[DailyCounts], min_turn_count: int = 1, causes: tuple[DropCause, ...] = GATE_CAUSES
) -> float | None:
    """Returns the share of gated turns that were dropped for `causes`, or None below `min_turn_count` turns."""
    turn_count = sum(day.stored + sum(day.dropped.get(cause, 0) for cause in GATE_CAUSES) for day in days)
    dropped = sum(day.dropped.get(cause, 0) for day in days for cause in causes)
    return round(dropped / turn_count, 3) if turn_count >= min_turn_count else None


def get_drift_warnings(recent: list[DailyCounts], baseline: list[DailyCounts]) -> list[str]:
    """Compares the days in `recent`, which begins with today, with those in `baseline`."""
    explanation = explain_high_drop_rate(recent[0].stored, recent[0].dropped, MIN_TURNS_TODAY)
    return _detect_drift(recent, baseline) + ([f"today, {explanation}"] if explanation else [])


def _detect_drift(recent: list[DailyCounts], baseline: list[DailyCounts]) -> list[str]:
    """A hoarse week shows as a rise; a poor enrolment shows as many borderline scores from the first day."""
    recent_share = compute_dropped_share(recent, MIN_TURNS_FOR_DRIFT)
    baseline_share = compute_dropped_share(baseline, MIN_TURNS_FOR_DRIFT)
    if recent_share is not None and baseline_share is not None and recent_share - baseline_share >= DRIFT_THRESHOLD:
        rise = f"up from {baseline_share:.0%}"
        return [f"{recent_share:.0%} of the last three days' speech was dropped as not a resident's, {rise}"]
    if (
        borderline_share := compute_dropped_share(recent, MIN_TURNS_FOR_DRIFT, (DropCause.BORDERLINE,)) or 0
    ) >= DRIFT_THRESHOLD:
        return [f"{borderline_share:.0%} of the last three days' speech was borderline: add to the enrolment"]
    return []


_REASONS = {
    DropCause.NARROW_BAND: "the sound's bandwidth is narrow, as at 8 kHz: use 16 kHz, or enrol through this channel",
    DropCause.CLIPPED: "the sound is clipped: lower the gain, or move the microphone away",
    DropCause.NOISY: "the noise is louder than the speech: move the microphone nearer, or away from the noise",
    DropCause.BORDERLINE: "the voice is only somewhat like a resident's: if it is theirs, add it with `enrol`",
    DropCause.VISITOR: "the voices are unlike every resident's, as those of visitors or a television are",
}


def explain_high_drop_rate(stored: int, dropped: Mapping[str, int], min_turn_count: int = 1) -> str:
    """Returns the likely cause if the gate dropped over half of at least `min_turn_count` turns, else "".

    `stored` and `dropped` are turn counts, the latter by cause. An impairment of the audio takes precedence.
    """
    counts = {cause: dropped.get(cause, 0) for cause in GATE_CAUSES}
    if (dropped_count := sum(counts.values())) <= stored or dropped_count + stored < min_turn_count:
        return ""
    reason = next(
        (message for cause, message in _REASONS.items() if counts[cause] >= dropped_count / 3),
        _REASONS[DropCause.VISITOR],
    )
    return f"{dropped_count} of {dropped_count + stored} turns were dropped as not surely a resident's: {reason}"
