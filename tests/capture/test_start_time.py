import os
from datetime import UTC, datetime

import pytest

from sottovoce.capture import start_time
from sottovoce.errors import InvalidInputError

MODIFIED_S = datetime(2027, 1, 10, 12, tzinfo=UTC).timestamp()
pytestmark = pytest.mark.usefixtures("london_timezone")


@pytest.fixture
def find_start(tmp_path):
    def find_start(name, tags=None, order=None, modified_s=MODIFIED_S):
        (path := tmp_path / name).touch()
        os.utime(path, (modified_s, modified_s))
        start = start_time.find_start_time(path, tags or {}, 60, order)
        return datetime.fromtimestamp(start.time, UTC).strftime("%F %T"), start.source, start.warning

    return find_start


@pytest.mark.parametrize(
    ("name", "utc"),
    [
        ("20261201_193000.WAV", "2026-12-01 19:30:00"),
        ("20260701_193005.WAV", "2026-07-01 18:30:05"),
        ("20260701T193005Z.flac", "2026-07-01 19:30:05"),
        ("2026-07-01T19:30:05+02:00.wav", "2026-07-01 17:30:05"),
        ("SMM01234_20261201_193000.wav", "2026-12-01 19:30:00"),
        ("248D9B045EC9EE79_20261201_193000.WAV", "2026-12-01 19:30:00"),
        ("20261201_193000_001.wav", "2026-12-01 19:30:00"),
        ("20261201_193000-0030.wav", "2026-12-01 19:30:00"),
        ("20261201_193000-20261201_203000.wav", "2026-12-01 19:30:00"),
        ("PXL_20261201_193000123.mp4", "2026-12-01 19:30:00"),
        ("REC20261201193000.mp3", "2026-12-01 19:30:00"),
        ("20261201_1930.wav", "2026-12-01 19:30:00"),
        ("20261201_000000.wav", "2026-12-01 00:00:00"),
        ("2026-12-01 19-30-00.mkv", "2026-12-01 19:30:00"),
        ("2026_12_01_19_30_00.wav", "2026-12-01 19:30:00"),
        ("kitchen 2026-12-01_19h30m15s.wav", "2026-12-01 19:30:15"),
        ("2026-12-01_19.30 amber.wav", "2026-12-01 19:30:00"),
        ("WhatsApp Audio 2026-12-01 at 19.30.00.opus", "2026-12-01 19:30:00"),
        ("Recording 2026-12-01 at 7.30.00\u202fPM.m4a", "2026-12-01 19:30:00"),
        ("Recording 2026-12-01 at 12.30.00 AM.m4a", "2026-12-01 00:30:00"),
        ("25.12.2026 19.30.m4a", "2026-12-25 19:30:00"),
        ("12-25-2026 19-30.m4a", "2026-12-25 19:30:00"),
    ],
)
def test_date_and_time_are_parsed_from_the_name(find_start, name, utc):
    assert find_start(name) == (utc, "its name", "")


@pytest.mark.parametrize(
    ("name", "expected_warning"),
    [
        ("ZOOM0001.WAV", ""),
        ("1272-128104-0000.flac", ""),
        ("20261301_193000.wav", "not understood"),
        ("19700101_000500.WAV", "not understood"),
        ("Dec 1, 2026 at 19-30.m4a", "not understood"),
        ("1st December 2026.m4a", "not understood"),
        ("kitchen 19.30.wav", "not understood"),
        ("20270110 7pm.wav", "not understood"),
        ("rec_1796153400.wav", "not understood"),
        ("6B0F2038.WAV", "not understood"),
        ("Margaret 2.wav", ""),
        ("take 1.2.wav", ""),
        ("20270110 kitchen.wav", ""),
        ("01-12-2026 19.30.wav", "ambiguous (2026-01-12 or 2026-12-01;"),
        ("261201_193000.m4a", "ambiguous (2001-12-26 or 2026-12-01;"),
        ("01122026_193000.wav", "ambiguous"),
        ("PTT-20261201-WA0001.opus", "no time of day"),
        ("20261201_0012.wav", "no time of day"),
        ("2026-12-01_001.wav", "no time of day"),
        ("20261201_256100.wav", "no time of day"),
    ],
)
def test_other_names_fall_back_to_the_modification_time(find_start, name, expected_warning):
    utc, source, warning = find_start(name)
    assert (utc, source) == ("2027-01-10 11:59:00", "the file's date, taken as its end")
    assert expected_warning in warning if expected_warning else not warning


def test_date_order_resolves_only_ambiguous_dates(find_start):
    assert find_start("01-12-2026 19.30.wav", order="dmy")[0] == "2026-12-01 19:30:00"
    assert find_start("261201_193000.wav", order="ymd")[0] == "2026-12-01 19:30:00"
    assert find_start("20261201_193000.wav", order="mdy")[0] == "2026-12-01 19:30:00"


@pytest.mark.parametrize(("zone", "has_warning"), [("JST", True), ("CEST", True), ("BST", False), ("Kitchen", False)])
def test_foreign_zone_abbreviation_gives_a_warning(find_start, zone, has_warning):
    utc, _, warning = find_start(f"2026-07-01 19.30 {zone}.wav")
    assert (utc, zone in warning) == ("2026-07-01 18:30:00", has_warning)


def test_repeated_hour_gives_a_warning(find_start):
    utc, _, warning = find_start("20261025_013000.wav")
    assert utc == "2026-10-25 00:30:00"
    assert "ambiguous" in warning


@pytest.mark.parametrize(
    ("tags", "utc", "source"),
    [
        (
            {"time_reference": "0", "date": "2026:07:01", "creation_time": "19-30-00"},
            "2026-07-01 18:30:00",
            "broadcast",
        ),
        ({"comment": "Recorded at 19:30:00 01/07/2026 (UTC) by AudioMoth 24"}, "2026-07-01 19:30:00", "AudioMoth"),
        ({"comment": "Recorded at 19:30:00 01/07/2026 (UTC-3:30) by AudioMoth"}, "2026-07-01 23:00:00", "AudioMoth"),
        ({"comment": "Recorded at 19:30:00.250 01/07/2026 (UTC+1) by AudioMoth"}, "2026-07-01 18:30:00", "AudioMoth"),
        ({"guano": "GUANO|Version: 1.0\nTimestamp: 2026-12-01T19:32:00+09:00\n"}, "2026-12-01 10:32:00", "GUANO"),
        ({"guano": "Timestamp:2026-12-01T19:32:00.250-05:00"}, "2026-12-02 00:32:00", "GUANO"),
        ({"guano": "WA|Timestamp: 1\nTimestamp: 2026-12-01 19:32:00-4:00"}, "2026-12-01 23:32:00", "GUANO"),
        ({"guano": "Timestamp: 2026-07-01T19:32:00"}, "2026-07-01 18:32:00", "GUANO"),
        ({"creation_time": "2026-07-01T19:30:00.000000Z"}, "2026-07-01 19:30:00", "creation"),
        ({"com.apple.quicktime.creationdate": "2026-07-01T19:30:00+0200"}, "2026-07-01 17:30:00", "creation"),
        ({"creation_time": "2026-12-01T19:31:01.000000Z"}, "2026-12-01 19:30:00", "name"),
        ({"creation_time": "1970-01-01T00:00:00.000000Z", "date": "2026"}, "2026-12-01 19:30:00", "name"),
        ({"time_reference": "0", "date": "2000-01-01", "creation_time": "00:04:00"}, "2026-12-01 19:30:00", "name"),
    ],
)
def test_metadata_takes_precedence_over_the_name(find_start, tags, utc, source):
    result = find_start("20261201_193000.wav", tags)
    assert result[0] == utc
    assert source in result[1]


def test_an_impossible_time_is_refused(find_start):
    with pytest.raises(InvalidInputError, match="give --start"):
        find_start("a.wav", modified_s=0)
    with pytest.raises(InvalidInputError, match="between 1970 and 2099"):
        start_time.from_option(1e11)
