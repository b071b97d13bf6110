"""Which of a study's devices need a visit. `lab fleet` and the report both ask as of the present time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import msgspec

from sottovoce import clock
from sottovoce.records import ListeningState
from sottovoce.storage import participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.voiceprints import VISITOR
from sottovoce_study.dataset.summaries import BORDERLINE_SPEAKER, build_date_sql
from sottovoce_study.fleet.plan import FleetPlan, HomePlan, read_plan
from sottovoce_study.reports.summary_database import SummaryDatabase

CONTACT_FILE = "contact.json"
DAY_S = 86400
MAX_SILENT_DAYS = 3  # for a device that still syncs
RECENT_DAYS = 7
MAX_RECENT_FAULT_S = 12 * 3600
MAX_DROPPED_SHARE = 0.2
MIN_DISK_DAYS = 30
_MAX_DAYS_AHEAD = 2  # a home's time zone can be over a day ahead of the workstation's


class Contact(msgspec.Struct):
    """What `lab collect` keeps of a home's latest parcel."""

    time: float = 0
    health: dict[str, Any] = {}
    box: str = ""


class _HealthSchema(msgspec.Struct):
    """The keys of a health report that the study interprets. A box's version decides which are present."""

    problems: list[str] = []
    warnings: list[str] = []
    models: dict[str, str] = {}
    settings: dict[str, Any] = {}
    share_dropped: float | None = None
    free_bytes: float = 0
    days_left: float | None = None


def load_contact(home: DataDirectory) -> Contact:
    contact = home.load_valid_document(CONTACT_FILE, Contact) or Contact()
    try:
        msgspec.convert(contact.health, _HealthSchema)
    except msgspec.ValidationError as error:
        contact.health = {"problems": [f"its health report is malformed: {error}"]}
    return contact


@dataclass
class DeviceStatus:
    """The device of one home. None is expected in a home that is retired or has been renamed."""

    home: str
    contact: Contact
    renamed_to: str | None = None
    is_retired: bool = False
    is_overdue: bool = False
    reasons: list[str] = field(default_factory=list)  # for a visit
    warnings: list[str] = field(default_factory=list)  # these need no visit


def assess_devices(
    summaries: SummaryDatabase, time: float, overdue_s: float, retired: Collection[str] = ()
) -> list[DeviceStatus]:
    """Returns each home's status at the Unix `time`. It is overdue with neither a parcel nor a row in `overdue_s`."""
    plan = read_plan(summaries.path)
    retired = {*retired, *plan.list_retired_homes(time)}
    devices = [
        DeviceStatus(name, load_contact(home), is_retired=name in retired) for name, home in summaries.homes.items()
    ]
    latest_homes = {device.contact.box: device.home for device in sorted(devices, key=lambda item: item.contact.time)}
    today = clock.to_local_datetime(time).date()
    last_listening = _find_last_listening(summaries, time, today)
    recent_faults = [*_find_lost_hours(summaries, today), *_find_dropped_speech(summaries, today)]
    last_days = dict[str, date](summaries.query_rows("SELECT home, last FROM extent"))
    for device in devices:
        has_only_future_rows = device.home in last_days and device.home not in last_listening
        if device.contact.box and latest_homes[device.contact.box] != device.home:
            device.renamed_to = latest_homes[device.contact.box]
        elif not device.is_retired:
            if device.contact.time or not has_only_future_rows:
                listening_time, listening_day = last_listening.get(device.home, (0, None))
                _assess_contact(device, listening_time, listening_day, time, overdue_s)
                device.reasons += [reason for home, reason in recent_faults if home == device.home]
            if (last_days.get(device.home, today) - today).days > _MAX_DAYS_AHEAD:
                device.warnings.append(f"its rows are dated up to {last_days[device.home]}: check its clock")
            if device.home in plan.homes:
                device.warnings += _find_missing_participants(summaries.homes[device.home], plan.homes[device.home])
    return [*devices, *list_unsynced_devices(plan, time, retired, summaries.homes)]


def list_unsynced_devices(
    plan: FleetPlan, time: float, retired: Collection[str], collected_homes: Collection[str] = ()
) -> list[DeviceStatus]:
    """Returns the status of each home that was provisioned by the Unix `time`, and from which nothing has come."""
    devices = []
    for name, home in sorted(plan.homes.items()):
        if name not in collected_homes and home.provisioned_at and home.provisioned_at <= time:
            is_expected = name not in retired and name not in plan.list_retired_homes(time)
            reasons = ["it has never synced"] if is_expected else []
            devices.append(DeviceStatus(name, Contact(), None, not is_expected, is_expected, reasons))
    return devices


def _find_missing_participants(home: DataDirectory, home_plan: HomePlan) -> list[str]:
    entries = participants.read_register(home).entries
    missing = (name for name in home_plan.participants if not participants.find_pseudonyms(entries, name))
    return [f"the roster's participant {name} has not enrolled there" for name in missing]


def _assess_contact(
    device: DeviceStatus, listening_time: float, listening_day: date | None, time: float, overdue_s: float
) -> None:
    last_seen = max(listening_time, min(device.contact.time, time))
    device.is_overdue = last_seen < time - overdue_s
    if not last_seen:
        device.reasons.append("it has sent nothing")
    elif not listening_time:
        device.warnings.append("it has not listened yet")
    elif device.is_overdue or last_seen - listening_time > MAX_SILENT_DAYS * DAY_S:
        device.reasons.append(f"nothing heard since {listening_day}")
    if device.is_overdue and not device.reasons:
        device.reasons.append(f"nothing sent since {clock.to_local_datetime(last_seen).date()}")
    device.reasons += device.contact.health.get("problems", ())
    device.warnings += device.contact.health.get("warnings", ())
    if (days_left := device.contact.health.get("days_left")) is not None and days_left < MIN_DISK_DAYS:
        device.reasons.append(f"its card has room for {days_left} more days")


def _find_last_listening(summaries: SummaryDatabase, time: float, today: date) -> dict[str, tuple[float, date]]:
    """Returns, by home, when it last listened, and that local day. A time from speech is off by its UTC offset."""
    sql = f"""
        SELECT home, least(max(time), ?), max(day) FROM (
            SELECT home, stop AS time, {build_date_sql("stop - 1 + utc_offset_s")} AS day
            FROM spans WHERE state = '{ListeningState.LISTENING}' AND start <= ?
            UNION ALL SELECT home, epoch(day) + first_s, day FROM speech WHERE day <= ?)
        GROUP BY home"""
    return {home: (last_time, day) for home, last_time, day in summaries.query_rows(sql, time, time, today)}


def _get_recent_period(today: date) -> tuple[date, date]:
    return today - timedelta(RECENT_DAYS - 1), today


def _find_lost_hours(summaries: SummaryDatabase, today: date) -> Iterator[tuple[str, str]]:
    """Yields a home and a reason for each fault state that lasted too long."""
    faults = [state.value for state in ListeningState if not state.is_healthy and state != ListeningState.CLOCK_JUMP]
    sql = f"""
        SELECT home, state, sum(stop - start) AS lost_s FROM spans
        WHERE list_contains(?, state) AND {build_date_sql("stop + utc_offset_s")} BETWEEN ? AND ?
        GROUP BY ALL HAVING lost_s > {MAX_RECENT_FAULT_S} ORDER BY ALL"""
    for home, state, lost_s in summaries.query_rows(sql, faults, *_get_recent_period(today)):
        yield home, f"{lost_s / 3600:.0f} h were lost of late: {ListeningState(state).description}"


def _find_dropped_speech(summaries: SummaryDatabase, today: date) -> Iterator[tuple[str, str]]:
    """Yields a home and a reason wherever the gate dropped too much as doubtful."""
    sql = f"""
        SELECT home, dropped_s / (dropped_s + kept_s) AS share FROM (
            SELECT home, greatest(sum(borderline_s), sum(doubtful_s)) AS dropped_s, sum(kept_s) AS kept_s FROM (
                SELECT home, day, if(speaker = '{BORDERLINE_SPEAKER}', speech_s, 0) AS borderline_s, 0 AS doubtful_s,
                    if(speaker IN ('{BORDERLINE_SPEAKER}', '{VISITOR}'), 0, speech_s) AS kept_s FROM speech
                UNION ALL SELECT home, day, 0, doubtful_s, 0 FROM company)
            WHERE day BETWEEN ? AND ? GROUP BY home)
        WHERE dropped_s > 60 AND share > {MAX_DROPPED_SHARE}"""
    for home, share in summaries.query_rows(sql, *_get_recent_period(today)):
        yield home, f"{100 * share:.0f} % of the last week's speech was dropped as doubtful: add to the enrolment"
