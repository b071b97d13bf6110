"""The sentences in which `trends` and the pages state a finding."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from sottovoce_study.reports.codebook import MIN_SEGMENTS_PER_DAY, Measure
from sottovoce_study.reports.findings import ParticipantFindings
from sottovoce_study.reports.trends import MIN_TREND_DAYS, Change


@dataclass(frozen=True)
class ChangeDescription:
    change: Change
    title: str  # "Heard as sadness"
    period: str  # "since 2027-02-08"
    movement: str  # "rose from 5 to 25 %"
    size: str  # "by 20, with a 95 % interval of 16 to 24"


def get_display_unit(measure: Measure) -> tuple[float, str]:
    """Returns the factor and the unit with which `measure` is shown."""
    if measure.scale == "amount":
        return 1 / 60, "min a day"
    return (100, "%") if measure.unit == "0 to 1" else (1, "" if measure.kind == "mood" else measure.unit)


def describe_change(change: Change, findings: ParticipantFindings) -> ChangeDescription:
    measure = findings.trends[change.measure].measure
    factor, unit = get_display_unit(measure)
    levels = change.baseline, change.baseline + change.change
    decimals = 2 if factor == 1 else 0 if max(levels) * factor >= 10 else 1
    sizes = np.sort(np.multiply([change.low, change.change, change.high], np.sign(change.change)))
    before, after, low, size, high = (f"{value * factor:z.{decimals}f}" for value in (*levels, *sizes))
    verb = ("rose" if change.change > 0 else "fell") + " gradually" * (change.shape == "slope")
    period = {
        "ongoing": f"since {change.since}",
        "ended": f"{change.since} to {change.until}",
        "data_stopped": f"from {change.since} until the data stopped on {change.last_day}",
    }[change.status]
    movement = f"{verb} from {before} to {after} {unit}".strip()
    return ChangeDescription(
        change, measure.title, period, movement, f"by {size}, with a 95 % interval of {low} to {high}"
    )


def describe_status(findings: ParticipantFindings) -> str:
    """Returns what can be said of one participant now."""
    sentences = []
    if findings.status == "data_stopped":
        sentences.append(f"The data stopped on {findings.last_day}, so nothing is known of the time since.")
    if findings.is_too_early:
        count = findings.usable_day_count
        sentences.append(f"It is too early to say: {count} of the {MIN_TREND_DAYS} days needed have enough data.")
    elif findings.status == "changed":
        sentences.append("A lasting change goes on.")
    elif not findings.changes:
        sentences.append("No lasting change was found" + " until then" * (findings.status == "data_stopped") + ".")
    elif not findings.unresolved_changes:
        sentences.append("Each change that was found has ended.")
    if findings.has_too_little_speech and not findings.is_too_early:
        needed = f"{MIN_TREND_DAYS} days with {MIN_SEGMENTS_PER_DAY} utterances"
        sentences.append(f"Mood and voice cannot be judged yet: that takes {needed}.")
    return " ".join(sentences)


def describe_study(participants: Collection[ParticipantFindings]) -> str:
    """Returns how many participants have each status. Those who cannot be judged are never counted as unchanged."""
    counts = Counter(findings.status for findings in participants)
    judged_count, sentences = counts["changed"] + counts["unchanged"], []
    if judged_count:
        changed_count = counts["changed"] or "none"
        sentences.append(f"A lasting change goes on in {changed_count} of the {judged_count} who can be judged.")
    judged = (findings for findings in participants if findings.status in ("changed", "unchanged"))
    if quiet_count := sum(findings.has_too_little_speech for findings in judged):
        sentences.append(f"For {quiet_count} of them, too little speech was kept to judge mood and voice.")
    if counts["too_early"]:
        reason = f"that takes {MIN_TREND_DAYS} days with enough data"
        sentences.append(f"For {counts['too_early']} of {len(participants)} it is too early to say: {reason}.")
    if counts["data_stopped"]:
        sentences.append(f"For {counts['data_stopped']} of {len(participants)} the data stopped.")
    return " ".join(sentences) or "Nobody took part on those days."
