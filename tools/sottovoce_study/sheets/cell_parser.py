"""Parses dates and numbers as users and spreadsheets write them. Ambiguous values are rejected."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from dateutil import parser

from sottovoce.errors import InvalidInputError

_BLANK_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "-", "\u2013", "\u2014", ".", "?"}
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_PARSER_OPTIONS = {"dmy": {"dayfirst": True}, "mdy": {}, "ymd": {"yearfirst": True}}
_MAX_DATE_LENGTH = 100  # dateutil's time is quadratic in the length


def is_blank(text: str) -> bool:
    """Returns whether `text` is empty or a common placeholder for a missing value."""
    return text.lower() in _BLANK_VALUES


def parse_number(text: str) -> float | None:
    """Accepts a decimal point or comma. Returns None for anything else, and for "1,234", which is ambiguous."""
    text = text.removeprefix("'").replace("\u2212", "-")
    is_number = re.fullmatch(r"[-+]?(\d{1,30}([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?", text, re.IGNORECASE)
    return float(text.replace(",", ".")) if is_number and not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text) else None


def parse_dates(locations: Mapping[str, str], order: str | None) -> dict[str, date]:
    """Returns the date of each key of `locations`, whose values name the file and line for error messages.

    `order` is "dmy", "mdy" or "ymd". If it is None, it is the one order in which all keys are valid dates.
    """
    orders = [order] if order else ["dmy", "mdy"]
    readings = [{text: _parse_date(text, candidate) for text in locations} for candidate in orders]
    best_reading = max(readings, key=lambda reading: sum(map(bool, reading.values())))
    is_order_undecided = all(all(reading.values()) for reading in readings)
    for text, location in locations.items():
        if not best_reading[text]:
            raise InvalidInputError(f"{location}: {text!r} is not a date like the others; write it as 2027-03-14")
        if is_order_undecided and (day_first := readings[0][text]) != (month_first := readings[-1][text]):
            raise InvalidInputError(f"{location}: {text!r} could be {day_first} or {month_first}; give --date-order")
    return {text: day for text, day in best_reading.items() if day}


def _parse_date(text: str, order: str) -> date | None:
    """Returns None unless `text` is a complete date in `order`, in ISO order, or a spreadsheet's serial number."""
    if len(text) > _MAX_DATE_LENGTH:
        return None
    if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(int(text[:5]))
    order = "ymd" if re.match(r"\d{4}", text) else order
    with suppress(ValueError, OverflowError):
        # An omitted component comes from the default, so an incomplete date gives two different results.
        day, control_day = (
            parser.parse(text, default=default, ignoretz=True, **_PARSER_OPTIONS[order]).date()  # type: ignore[call-overload]
            for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
        )
        # dateutil swaps day and month if the requested order gives no valid date.
        first_component = re.match(r"(\d\d?)[-/. ]+\d\d?[-/. ]", text)
        expected_first = {"dmy": day.day, "mdy": day.month, "ymd": day.year % 100}[order]
        is_in_order = not first_component or int(first_component[1]) == expected_first
        if day == control_day and is_in_order and 2000 <= day.year < 2200:
            return date(day.year, day.month, day.day)
    return None
