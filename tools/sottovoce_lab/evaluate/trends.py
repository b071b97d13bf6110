"""The detection rate and the false-alarm rate of `trends`, on simulated residents."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from sottovoce.config import EMOTIONS
from sottovoce_lab.simulation.residents import FIRST_DAY, MEASURES, PREDICTED_LABELS, SimulatedResident, UtterancePool
from sottovoce_study import workers
from sottovoce_study.reports import codebook
from sottovoce_study.reports.findings import ParticipantFindings
from sottovoce_study.reports.trends import Change

DETECTION_DAYS = 14
_EXPECTED_KINDS = {"sadness": "mood", "company": "company"}


@dataclass(frozen=True)
class Condition:
    case: str  # a scenario of SimulatedResident
    company_swing: float = 0.35
    has_array: bool = True
    days: int = 182


CONDITIONS = (
    *(Condition("company", swing) for swing in (0.25, 0.35, 0.6)),
    *(Condition("usual", swing) for swing in (0.35, 0.6)),
    *(Condition(case, has_array=has_array) for case in ("sadness", "chair", "fan") for has_array in (True, False)),
    *(Condition(case, has_array=has_array, days=365) for case in ("slowing", "chair") for has_array in (True, False)),
    Condition("usual", days=365),
)


def simulate_days(resident: SimulatedResident, pool: UtterancePool, *, has_array: bool = True) -> pa.Table:
    """Returns what `DailyTable.query_days` would, without writing any file."""
    counts = resident.draw_utterance_counts(pool).astype(float)
    speech_s, listening = counts @ pool.durations_s, resident.listening_fraction
    label_durations_s = pool.durations_s[:, None] * np.eye(len(PREDICTED_LABELS))[pool.predictions]
    with np.errstate(invalid="ignore"):
        shares = counts @ label_durations_s / speech_s[:, None]
        means = counts @ np.nan_to_num(pool.measures) / (counts @ ~np.isnan(pool.measures))
    radians = np.radians(resident.direction_deg) * (1 if has_array else np.nan)
    while_listening = {
        "speech_s": speech_s,
        "conversation_s": resident.conversation_s * listening,
        "other_speech_s": resident.other_speech_s * listening,
        "direction_x": np.cos(radians),
        "direction_y": np.sin(radians),
        "noise_dbfs": resident.noise_dbfs,
    }
    constant_columns = "participant", "home", "pseudonym", "emotion_model", "front_end_models", "timing_method"
    columns = {
        **dict.fromkeys(constant_columns, ["one"] * resident.day_count),
        "day": np.datetime64(FIRST_DAY) + np.arange(resident.day_count).astype("timedelta64[D]"),
        "too_little_data": counts.sum(axis=1) < codebook.MIN_SEGMENTS_PER_DAY,
        "listening_s": 86400 * listening,
        "daytime_listening_s": 50400 * listening,
        **{name: np.where(listening > 0, values, np.nan) for name, values in while_listening.items()},
        **{codebook.SHARE_PREFIX + label: values for label, values in zip(PREDICTED_LABELS, shares.T, strict=True)},
        **dict(zip(MEASURES, resident.vary_measures(means, pool.deviations).T, strict=True)),
    }
    return pa.table(columns)


def find_changes(days: pa.Table) -> list[Change]:
    """Returns what `trends` would list on the last of `days`."""
    return ParticipantFindings(days, list(EMOTIONS), date.min, days["day"][-1].as_py()).changes


def run_trial(pool: UtterancePool, condition: Condition, seed: int) -> Change | None:
    """Returns the change that is listed for one resident, if any.

    Slowing starts on the first day, and counts if the speaking rate has a falling slope on the last. Any other case
    starts after the 28th day. Sadness or company counts if a change of that kind is listed 14 days later. In the
    remaining cases any change is a false alarm, at a look each fortnight.
    """
    random = np.random.default_rng([seed, zlib.crc32(condition.case.encode())])
    onset = 0 if condition.case == "slowing" else int(random.integers(28, condition.days - 32))
    resident = SimulatedResident(random, condition.days, random.uniform(100, 600), condition.company_swing)
    days = simulate_days(resident.apply_scenario(condition.case, onset), pool, has_array=condition.has_array)
    if condition.case == "slowing":
        slopes = (change for change in find_changes(days) if change.shape == "slope" and change.change < 0)
        return next((change for change in slopes if change.measure == "speaking_rate_hz"), None)
    if kind := _EXPECTED_KINDS.get(condition.case):
        for change in find_changes(days.slice(0, onset + DETECTION_DAYS)):
            is_timely = abs(change.since - (FIRST_DAY + timedelta(onset))).days <= DETECTION_DAYS
            if change.kind == kind and is_timely and not change.until:
                return change
        return None
    looks = range(condition.days, 30, -14)
    return next((change for day_count in looks for change in find_changes(days.slice(0, day_count))), None)


def evaluate_trends(pools: list[UtterancePool], resident_count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yields, for each of CONDITIONS, the percentage of residents for whom `run_trial` finds a change."""
    for condition in CONDITIONS:
        jobs = [
            (pools[index % len(pools)], condition, seed * resident_count + index) for index in range(resident_count)
        ]
        changes = list(filter(None, workers.run_jobs(run_trial, jobs, f"Simulating: {condition.case}")))
        yield asdict(condition) | {
            "residents": resident_count,
            "flagged": round(100 * len(changes) / resident_count, 1),
            "by_measure": dict(Counter(change.measure for change in changes).most_common()),
            "by_shape": dict(Counter(change.shape for change in changes)),
        }
