"""Which participant a speaker is, and on which days they took part."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from itertools import combinations

from sottovoce import clock
from sottovoce.storage.participants import ParticipantEntry


@dataclass(frozen=True)
class ParticipationPeriod:
    """The local days, inclusive, on which one speaker of one home counts as `participant`."""

    participant: str
    home: str
    speaker: str
    first: date
    last: date


def exclude_withdrawals(period: ParticipationPeriod, entry: ParticipantEntry | None) -> Iterator[ParticipationPeriod]:
    """Yields `period` without the whole days that have no consent in `entry`, which would look silent."""
    first, parts = period.first, []
    for start, end in entry.get_withdrawn_intervals() if entry else ():
        parts.append((first, min(period.last, clock.to_utc_date(start))))
        first = max(first, clock.to_utc_date(end)) if end < math.inf else date.max
    parts.append((first, period.last))
    return (replace(period, first=start, last=end) for start, end in parts if start <= end)


def find_shared_ids(
    periods: Iterable[ParticipationPeriod], speech_days: Mapping[tuple[str, str], set[date]]
) -> dict[str, list[str]]:
    """Returns the homes of each participant id that has speech in two homes on one day, other than a day of moving.

    Such an id is probably mistyped in one of them. `speech_days` is keyed by home and speaker.
    """
    days_by_home = defaultdict[str, dict[str, set[date]]](dict)
    for period in periods:
        days_by_home[period.participant].setdefault(period.home, set()).update(speech_days[period.home, period.speaker])
    return {
        participant: sorted(homes)
        for participant, homes in days_by_home.items()
        if any(
            one & other and min(one) < max(other) and min(other) < max(one)
            for one, other in combinations(homes.values(), 2)
        )
    }
