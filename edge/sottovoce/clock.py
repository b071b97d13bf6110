"""The wall clock, which on a Pi is wrong at boot and steps when it is synchronised."""

import ctypes
import re
import time
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path

from sottovoce.errors import InvalidInputError

MIN_VALID_TIME_S = datetime(2025, 1, 1, tzinfo=UTC).timestamp()  # a clock that reads earlier was never set
RTC_FILE = Path("/sys/class/rtc/rtc0/since_epoch")
TIMESYNCD_FILE = Path("/run/systemd/timesync/synchronized")  # touched at each synchronisation, and gone after a reboot
_MAX_HOLDOVER_S = 7 * 86400  # a Pi's crystal drifts by about half a minute in this time
_MAX_OFFSET_CHANGE_S = 5
_last_synchronisation: dict[str, float] = {}  # as this process has seen it
_TIME_ERROR = 5
_UNITS_S = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_UNITS_S |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}


def get_time() -> float:
    return time.time()


def get_local_date() -> date:
    return to_local_datetime(get_time()).date()


def get_uptime_s() -> float:
    """Returns the time since boot, which all processes share and clock steps do not affect."""
    return float(Path("/proc/uptime").read_bytes().split()[0])


@cache
def get_boot_id() -> str:
    """Returns an identifier that is unique to this boot."""
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def is_synchronised() -> bool:
    """Whether the time came from the network or a battery-backed clock."""
    return get_time() >= MIN_VALID_TIME_S and (_was_recently_synchronised() or _matches_rtc())


def _was_recently_synchronised() -> bool:
    """The kernel's flag lapses after nine hours without network, in which a clock drifts by a second or two."""
    now = get_time()
    offset_s = now - time.clock_gettime(time.CLOCK_BOOTTIME)
    if _is_kernel_synchronised():
        _last_synchronisation.update(time=now, offset_s=offset_s)
    if _last_synchronisation:  # a step since then, as by `date --set`, ends the trust
        has_stepped = abs(offset_s - _last_synchronisation["offset_s"]) > _MAX_OFFSET_CHANGE_S
        return not has_stepped and now - _last_synchronisation["time"] < _MAX_HOLDOVER_S
    try:
        return 0 <= now - TIMESYNCD_FILE.stat().st_mtime < _MAX_HOLDOVER_S
    except OSError:
        return False


def _is_kernel_synchronised() -> bool:
    return ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) not in (_TIME_ERROR, -1)


def _matches_rtc() -> bool:
    """A Pi 5's RTC starts at 1970 without a battery, while the system restores a stale time, so the two differ."""
    try:
        return abs(int(RTC_FILE.read_text()) - get_time()) < 60
    except OSError:
        return False


def get_utc_offset_s(time_s: float) -> int:
    return time.localtime(time_s).tm_gmtoff


def to_local_datetime(time_s: float) -> datetime:
    return datetime.fromtimestamp(time_s, UTC).astimezone()


def to_utc_date(time_s: float) -> date:
    return datetime.fromtimestamp(time_s, UTC).date()


def is_within_hours(hours: Iterable[str], time_s: float) -> bool:
    """Whether the local time of `time_s` is in one of the ranges in `hours`, such as "22:00-07:00"."""
    time_of_day = to_local_datetime(time_s).timetuple()[3:5]
    for span in hours:
        start, end = (tuple(map(int, bound.split(":"))) for bound in span.split("-"))
        if start <= time_of_day < end if start < end else not end <= time_of_day < start:
            return True
    return False


def parse_duration_s(text: str) -> float:
    term = rf"(\d{{1,6}}(?:\.\d+)?) *({'|'.join(sorted(_UNITS_S, key=len, reverse=True))})s? *"
    if not re.fullmatch(f"({term})+", text := text.strip().lower()):
        raise InvalidInputError(f"'{text}' is not a duration; write it with a unit, as 15m, 2h or 1h30m")
    return sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(term, text))


def parse_time(text: str, *, end_of_day: bool = False) -> float:
    """Parses ISO 8601 `text` to Unix seconds, as local time unless it has an offset.

    A date without a time means the start of that day, or its end with `end_of_day`.
    """
    return parse_occurrences(text, end_of_day=end_of_day)[0]


def parse_occurrences(text: str, *, end_of_day: bool = False) -> list[float]:
    """Like `parse_time`, but returns both moments for a local time that occurs twice when clocks go back."""
    if end_of_day and re.fullmatch(r"\d{4}-?\d\d-?\d\d", text.strip()):
        text = text.strip() + " 23:59:59.999"
    try:
        moment = datetime.fromisoformat(text.strip())
        first, second = moment.timestamp(), moment.replace(fold=1).timestamp()
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"'{text}' is not a time; write it as 2027-03-14 or '2027-03-14 16:30'") from error
    return [first, second] if second > first else [first]
