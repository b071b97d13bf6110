"""Finds an id that is active in two homes at once, as when a box has enrolled someone under a mistyped id."""

import itertools

from sottovoce_study.fleet.devices import Device
from sottovoce_study.participants.roster import Person, Roster

_MAX_SYNC_GAP_S = 2 * 86400  # two boxes whose latest reports are this close both count as in use


def find_reporting_homes(person: Person, devices: list[Device]) -> list[str]:
    """Returns the homes whose boxes are in use and have `person` enrolled, if there are several."""
    times = {}
    for device in devices:
        if report := device.report:
            entries = (report.entries.get(pseudonym) for pseudonym in person.active_pseudonyms)
            if any(entry and not entry.forgotten for entry in entries):
                times[device.home] = report.time
    homes = sorted(home for home, time in times.items() if time >= max(times.values()) - _MAX_SYNC_GAP_S)
    return homes if len(homes) > 1 else []


def find_conflicting_homes(roster: Roster, person: Person, devices: list[Device]) -> list[str]:
    """Returns those homes, and any in which the periods of their speech overlap. This reads the homes' segments."""
    homes = set(find_reporting_homes(person, devices))
    for (first_home, first), (second_home, second) in itertools.combinations(roster.summarise_segments(person), 2):
        is_one_box = any(first_home in device.homes and second_home in device.homes for device in devices)
        overlaps = first.first_time <= second.last_time and second.first_time <= first.last_time
        if overlaps and first_home != second_home and not is_one_box:
            homes |= {first_home, second_home}
    return sorted(homes)


def describe_conflict(person: Person, homes: list[str]) -> str:
    return (
        f"{person.name} is active in more than one home: {', '.join(homes)};"
        " if that id was mistyped, correct it with `participants assign PSEUDONYM ID --replace`"
    )
