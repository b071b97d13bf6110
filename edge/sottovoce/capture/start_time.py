"""Finds a recording's start time: from its metadata, else its name, else the file's modification time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from sottovoce import clock
from sottovoce.errors import InvalidInputError

DateOrder = Literal["ymd", "dmy", "mdy"]
# A recorder whose clock was never set says 1904, 1970, 1980 or 2000.
_PLAUSIBLE_YEARS = range(2001, 2100)
_MAX_TIME_S = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_TIME_TOLERANCE_S = 5

# A minus sign starts an offset only after a time with colons: in 193000-0030 it more likely starts a counter.
_SIGN = r"(?:\+|(?:(?<=:\d\d)|(?<=:\d\d\.\d{3})|(?<=:\d\d\.\d{6}))-)"
_ZONE = rf"(?P<zone> ?\(?(?:Z|UTC|GMT)(?:[+-]\d\d?(?::?\d\d)?)?(?![a-z])|{_SIGN}(?:[01]\d:?|\d:)\d\d(?!\d))?"
_TIME = (
    r"(?P<clock>(?P<hour>\d\d|\d(?=[.:h]))[-_.:h ]?(?P<minute>\d\d)"
    r"(?:[-_.:m ]?(?P<second>\d\d)(?:[.,]?\d{3,6})?)?)"
    r"(?!\d)s?(?:[\s_]?(?P<half>[ap])\.?m(?![a-z]))?" + _ZONE
)
_DATE = (
    r"(?<!\d)(?P<date>\d{4}[-_.:/ ]\d\d?[-_.:/ ]\d\d?(?!\d)"
    r"|\d\d?[-_./]\d\d?[-_./](?:\d{4}|\d\d)(?!\d)|\d{8}|\d{6}(?!\d))"
)
_DATE_AND_TIME = re.compile(_DATE + r"(?:[-_\s,.T@]{0,3}|[ _](?:at|um|à)[ _])" + _TIME, re.IGNORECASE)
_AUDIOMOTH = re.compile(r"Recorded at (?P<time>[\d:.]+) (?P<date>\d\d/\d\d/\d{4}) \((?P<zone>UTC[-+:\d]*)\)")
_GUANO_TIMESTAMP = re.compile(r"^\s*Timestamp\s*:(.*)", re.MULTILINE)
_ZONE_ABBREVIATION = re.compile(r"[ _(-]*((?:[A-Z]{1,2}[SD]|[CEW]E)T)(?![A-Za-z])")
_MONTH = "jan|feb|mar|mär|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez"
# Spellings of a time that `_parse_datetimes` does not accept.
_OTHER_TIME = re.compile(
    rf"""(?<![a-z])(?:{_MONTH})[a-z]{{0,6}}[-_., ]*\d{{1,2}}(?:st|nd|rd|th)?[-_., ]+\d  # Dec 1 2026
    | \d(?:st|nd|rd|th)?[-_. ]*(?:{_MONTH})[a-z]{{0,6}}[-_., ]*\d                     # 1 December 2026
    | (?<![\d.])(?:[01]?\d|2[0-3])[:.h][0-5]\d(?!\d)                                # 19.30
    | \d\s?[ap]m(?![a-z])                                                           # 7pm
    | (?<!\d)(?:1[5-9]|2\d)\d{{8}}(?:\d{{3}})?(?!\d)                                  # Unix seconds or milliseconds
    | ^[5-7][\dA-F]{{7}}$                                                            # the same in hexadecimal
    | (?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d[-_ T]?\d\d[-_.]?\d\d[-_.]?\d\d              # an impossible date or time
    """,
    re.IGNORECASE | re.VERBOSE,
)


class StartTime(NamedTuple):
    time: float
    source: str  # completes "dated ... by"
    warning: str = ""

    def __str__(self) -> str:
        return f"dated {clock.to_local_datetime(self.time):%Y-%m-%d %H:%M:%S %Z} by {self.source}"


def from_option(moment: float) -> StartTime:
    if not 0 <= moment < _MAX_TIME_S:
        raise InvalidInputError("--start must lie between 1970 and 2099")
    return StartTime(moment, "--start")


def find_start_time(path: Path, tags: dict[str, str], length_s: float, order: DateOrder | None = None) -> StartTime:
    name_times = _parse_datetimes(path.stem, order)
    for source, text, text_order in _iter_tag_times(tags):
        if candidates := _parse_datetimes(text, text_order):
            start = _create_start_time(candidates[0], source)
            # Android writes the container when the recording ends, and the name when it begins.
            is_end = (
                len(name_times) == 1
                and abs(name_times[0].timestamp() + length_s - start.time) < _TIME_TOLERANCE_S < length_s
            )
            return _create_start_time(name_times[0], "its name") if is_end else start
    if len(name_times) == 1:
        start = _create_start_time(name_times[0], "its name")
        return start._replace(warning=_describe_unknown_zone(path.stem, name_times[0]) or start.warning)
    start_s = path.stat().st_mtime - length_s
    if not (0 < start_s < _MAX_TIME_S and clock.to_local_datetime(start_s).year in _PLAUSIBLE_YEARS):
        raise InvalidInputError(
            f"{path}: nothing says when it was recorded, and the file's date is impossible; give --start"
        )
    return StartTime(
        start_s, "the file's date, taken as its end", _describe_ambiguity(path.stem, name_times, start_s, order)
    )


def _iter_tag_times(tags: dict[str, str]) -> Iterator[tuple[str, str, DateOrder]]:
    """Yields (source, text, date order) for each tag that may hold the start time, most reliable first."""
    day, created = tags.get("date", ""), tags.get("creation_time", "")
    if timestamp := _GUANO_TIMESTAMP.search(tags.get("guano", "")):
        yield "its GUANO timestamp", timestamp[1], "ymd"
    if "time_reference" in tags:  # FFmpeg gives the bext chunk's date and time under these two names
        yield "its broadcast WAV header", f"{day} {created}", "ymd"
    if comment := _AUDIOMOTH.search(tags.get("comment", "")):
        yield "AudioMoth's comment", f"{comment['date']} {comment['time']} {comment['zone']}", "dmy"
    for text in (tags.get("com.apple.quicktime.creationdate", ""), created, day):
        yield "its creation time", text, "ymd"


def _parse_datetimes(text: str, order: DateOrder | None) -> list[datetime]:
    """Returns each interpretation of the first date and time in `text`. A time without a zone is local."""
    for match in _DATE_AND_TIME.finditer(text):
        hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
        if match["half"] and hour <= 12:
            hour = hour % 12 + 12 * (match["half"].lower() == "p")
        is_counter = re.fullmatch(r"00\d\d", match["clock"])  # as in 261201_0012.wav
        with suppress(ValueError):
            moment = time(hour, minute, second, tzinfo=_parse_zone(match["zone"]))
            if not is_counter and (days := _parse_dates(match["date"], order)):
                return [datetime.combine(day, moment) for day in days]
    return []


def _parse_dates(text: str, order: DateOrder | None) -> list[date]:
    """Returns each interpretation of the date `text`, or only the one in `order` if that is valid."""
    dates_by_order = {}
    for candidate_order in get_args(DateOrder):
        year = r"\d{4}" if re.search(r"^\d{8}$|\d{4}\D|\D\d{4}", text) else r"\d\d"
        parts = {"y": f"(?P<y>{year})", "m": r"(?P<m>\d\d?)", "d": r"(?P<d>\d\d?)"}
        if match := re.fullmatch(("" if text.isdigit() else r"\D").join(parts[part] for part in candidate_order), text):
            with suppress(ValueError):
                day = date(int(match["y"]) + 2000 * (len(match["y"]) == 2), int(match["m"]), int(match["d"]))
                if day.year in _PLAUSIBLE_YEARS:
                    dates_by_order[candidate_order] = day
    return [dates_by_order[order]] if order in dates_by_order else sorted(set(dates_by_order.values()))


def _parse_zone(text: str | None) -> timezone | None:
    if not (offset := re.search(r"([+-])(\d\d?):?(\d\d)?$", text or "")):
        return UTC if text else None
    return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))


def _create_start_time(moment: datetime, source: str) -> StartTime:
    if moment.timestamp() < moment.replace(fold=1).timestamp():
        return StartTime(
            moment.timestamp(), source, "that time is ambiguous, as the clocks went back: it is the earlier"
        )
    return StartTime(moment.timestamp(), source)


def _describe_ambiguity(name: str, candidates: list[datetime], start: float, order: DateOrder | None) -> str:
    if candidates:
        choices = " or ".join(str(candidate.date()) for candidate in candidates)
        return f"the date in its name is ambiguous ({choices}; see --date-order)"
    days = [day for match in re.finditer(_DATE, name) for day in _parse_dates(match["date"], order)]
    if days and clock.to_local_datetime(start).date() not in days:
        return "its name seems to hold another date, but no time of day"
    if _OTHER_TIME.search(name):
        return "its name seems to hold a time that was not understood"
    return ""


def _describe_unknown_zone(name: str, start: datetime) -> str:
    """Warns of a zone abbreviation after the time in `name`, unless it is the local zone's."""
    match = _DATE_AND_TIME.search(name)
    abbreviation = match and _ZONE_ABBREVIATION.match(name, match.end())
    if not abbreviation or start.tzinfo or abbreviation[1] == start.astimezone().tzname():
        return ""
    return f"the time zone {abbreviation[1]} in its name was not understood, so the time was read as local"
