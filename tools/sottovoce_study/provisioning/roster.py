"""Reads the spreadsheet of homes from which boxes are provisioned."""

import difflib
import re
import zoneinfo
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from sottovoce.config import Config, override_config
from sottovoce.errors import InvalidInputError, SottovoceError
from sottovoce.storage.participants import validate_participant_id
from sottovoce_study.sheets.table_reader import read_table

MAX_HOME_COUNT = 1000
REQUIRED_COLUMNS = "home", "participant", "timezone"
# By a header's letters alone, so that "Wi-Fi password" and "time_zone" are found.
_COLUMNS = {
    **{name: name for name in (*REQUIRED_COLUMNS, "room")},
    "participantid": "participant",
    **dict.fromkeys(["wifissid", "wifi", "wifiname", "wifinetwork", "ssid"], "wifi_ssid"),
    **dict.fromkeys(["wifipassword", "wifipassphrase", "wifipsk", "wifikey", "password"], "wifi_password"),
    "wificountry": "wifi_country",
}


@dataclass(frozen=True)
class WifiNetwork:
    ssid: str
    password: str  # empty for an open network
    country: str  # ISO 3166 code, which sets the permitted channels


@dataclass(frozen=True)
class Home:
    name: str
    timezone: str
    room: str
    wifi: WifiNetwork | None
    participants: tuple[str, ...] = field(compare=False)


def read_roster(path: Path) -> list[Home]:
    """Returns the homes in the CSV or xlsx file `path`. A home with several participants has a row for each."""
    homes: dict[str, Home] = {}  # by lower-case name, since a file system may ignore case
    line_by_participant: dict[str, int] = {}
    for line, row in read_table(path, "home").items():
        try:
            cells = _normalise_columns(row)
            first_row = homes.get(cells["home"].lower())
            home = _parse_home(cells, first_row)
            participant = home.participants[-1]
            if (other_line := line_by_participant.setdefault(participant.lower(), line)) != line:
                raise InvalidInputError(f"participant {participant!r} is on line {other_line} too")
            if first_row and first_row != home:
                raise InvalidInputError(
                    f"home {home.name!r} has an earlier row with another spelling, zone, room or Wi-Fi"
                )
        except SottovoceError as error:
            raise InvalidInputError(f"{path}, line {line}: {error}") from error
        homes[home.name.lower()] = home
    if not 0 < len(homes) <= MAX_HOME_COUNT:
        raise InvalidInputError(f"{path} has {len(homes)} homes; expected 1 to {MAX_HOME_COUNT}")
    return list(homes.values())


def _normalise_columns(row: dict[str, str]) -> dict[str, str]:
    """Returns a value for each known column. Others are ignored, unless they seem to be about Wi-Fi."""
    cells: dict[str, str] = {}
    for header, value in row.items():
        letters = re.sub(r"[^a-z]", "", header)
        if (column := _COLUMNS.get(letters)) and column in cells:
            raise InvalidInputError(f"two columns mean {column!r}; keep one")
        if column:
            cells[column] = value
        elif re.search("wifi|wlan|ssid", letters):
            raise InvalidInputError(f"unknown column {header!r}; expected wifi_ssid, wifi_password or wifi_country")
    for column in REQUIRED_COLUMNS:
        if column not in cells:
            raise InvalidInputError(f"there is no column {column!r}")
    for column, value in cells.items():
        if re.search(r"[\x00-\x1f\x7f]", value):
            raise InvalidInputError(f"{column} holds a line break or another control character")
    return dict.fromkeys(_COLUMNS.values(), "") | cells


def _parse_home(cells: dict[str, str], first_row: Home | None) -> Home:
    """A later row of a home takes the cells that it leaves empty from `first_row`."""
    for column in REQUIRED_COLUMNS[: 2 if first_row else 3]:
        if not cells[column]:
            raise InvalidInputError(f"{column} is empty")
    override_config(Config(), home__id=cells["home"], home__room=cells["room"])
    participant = validate_participant_id(cells["participant"])
    home = first_row or Home(cells["home"], "", "", None, ())
    timezone = _parse_timezone(cells["timezone"]) if cells["timezone"] else home.timezone
    return replace(
        home,
        name=cells["home"],
        timezone=timezone,
        room=cells["room"] or home.room,
        wifi=_parse_wifi(cells, timezone) or home.wifi,
        participants=(*home.participants, participant),
    )


@cache
def _list_timezones() -> dict[str, str]:
    """By lower-case name. Abbreviations and fixed offsets are omitted: they would ignore summer time."""
    names = zoneinfo.available_timezones()
    return {name.lower(): name for name in names if name == "UTC" or ("/" in name and not name.startswith("Etc/GMT"))}


def _parse_timezone(text: str) -> str:
    timezones, key = _list_timezones(), text.lower().replace(" ", "_")
    if key not in timezones:
        raise InvalidInputError(f"unknown timezone {text!r}; expected a name such as {_find_similar(key, timezones)!r}")
    return timezones[key]


def _find_similar(key: str, keys: Collection[str]) -> str:
    cities = [other for other in keys if other.endswith(f"/{key}")]
    return _list_timezones()[next(iter(cities or difflib.get_close_matches(key, keys, 1)), "europe/london")]


@cache
def _list_countries() -> dict[str, str]:
    """The country code of each time zone, from the system's zone database."""
    tables = (path for directory in zoneinfo.TZPATH if (path := Path(directory, "zone.tab")).exists())
    rows = (line.split("\t") for table in tables for line in table.read_text().splitlines() if line[:1] != "#")
    return {row[2]: row[0] for row in rows}


def _parse_wifi(cells: dict[str, str], timezone: str) -> WifiNetwork | None:
    ssid, password = cells["wifi_ssid"], cells["wifi_password"]
    if not ssid:
        if password:
            raise InvalidInputError("wifi_password is set, but wifi_ssid is empty")
        return None
    if "\N{NO-BREAK SPACE}" in ssid + password:
        raise InvalidInputError(
            "wifi_ssid or wifi_password holds a no-break space, as pasted text often does; retype it"
        )
    if len(ssid.encode()) > 32:
        raise InvalidInputError(f"wifi_ssid {ssid!r} has {len(ssid.encode())} bytes; the limit is 32")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", password, re.IGNORECASE):
        raise InvalidInputError("wifi_password was rounded by the spreadsheet; format the column as text and retype it")
    if password and not (8 <= len(password.encode()) <= 63 or re.fullmatch(r"[0-9a-fA-F]{64}", password)):
        raise InvalidInputError(f"wifi_password has {len(password)} characters; expected 8 to 63")
    country = cells["wifi_country"].upper() or _list_countries().get(timezone, "")
    if country not in (_list_countries().values() or [country]) or not re.fullmatch("[A-Z]{2}", country):
        raise InvalidInputError(f"wifi_country is {country!r}; expected an ISO 3166 code such as GB")
    return WifiNetwork(ssid, password, country)
