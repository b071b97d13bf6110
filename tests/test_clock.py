import os
from datetime import UTC, datetime

import pytest

from sottovoce import clock
from sottovoce.errors import InvalidInputError


def to_unix_seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(("text", "seconds"), [("15m", 900), ("1h30m", 5400), (" 2 Hours ", 7200), ("1.5 d", 129600)])
def test_parse_duration(text, seconds):
    assert clock.parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["15", "", "-5m", "soon", "5 ms later"])
def test_a_duration_needs_a_number_and_a_unit(text):
    with pytest.raises(InvalidInputError, match="not a duration"):
        clock.parse_duration_s(text)


def test_an_ambiguous_date_is_refused():
    with pytest.raises(InvalidInputError, match="write it as 2027-03-14"):
        clock.parse_time("01/02/2027")


def test_quiet_hours_cross_midnight_and_follow_summer_time(london_timezone):
    night = ["22:00-07:00"]
    assert [clock.is_within_hours(night, to_unix_seconds(2027, 1, 5, hour, 30)) for hour in (21, 22, 6, 7)] == [
        False,
        True,
        True,
        False,
    ]
    assert [clock.is_within_hours(night, to_unix_seconds(2027, 7, 5, hour, 30)) for hour in (20, 21, 5, 6)] == [
        False,
        True,
        True,
        False,
    ]


def test_date_as_an_end_bound_includes_the_whole_day(london_timezone):
    assert clock.parse_time("2027-07-05", end_of_day=True) == pytest.approx(
        to_unix_seconds(2027, 7, 5, 23), abs=0.01, rel=0
    )


@pytest.mark.parametrize(
    ("elapsed_s", "step_s", "expected"), [(12 * 3600, 0, True), (8 * 86400, 0, False), (60, 3600, False)]
)
def test_a_clock_that_was_set_stays_trusted_without_network(monkeypatch, tmp_path, elapsed_s, step_s, expected):
    def set_state(uptime_s, error_s, *, is_kernel_synchronised):
        monkeypatch.setattr(clock.time, "clock_gettime", lambda _: uptime_s)
        monkeypatch.setattr(clock, "get_time", lambda: to_unix_seconds(2027, 3, 3) + uptime_s + error_s)
        monkeypatch.setattr(clock, "_is_kernel_synchronised", lambda: is_kernel_synchronised)

    monkeypatch.setattr(clock, "_last_synchronisation", {})
    monkeypatch.setattr(clock, "RTC_FILE", tmp_path / "no rtc")
    monkeypatch.setattr(clock, "TIMESYNCD_FILE", marker := tmp_path / "synchronized")
    set_state(0, 0, is_kernel_synchronised=False)
    assert not clock.is_synchronised()
    marker.touch()  # a process that starts during the night has only this to go by
    os.utime(marker, (clock.get_time() - 12 * 3600,) * 2)
    assert clock.is_synchronised()
    set_state(0, 0, is_kernel_synchronised=True)
    assert clock.is_synchronised()
    set_state(elapsed_s, step_s, is_kernel_synchronised=False)
    assert clock.is_synchronised() is expected
