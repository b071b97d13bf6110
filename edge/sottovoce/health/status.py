"""Builds a box's status from its data directory, and from the daemon if it is running."""

from collections.abc import Sequence
from datetime import timedelta

from sottovoce import __version__, clock
from sottovoce.board import sensors
from sottovoce.config import Config
from sottovoce.health import drift
from sottovoce.health.types import DiskStatus, LiveStatus, Status
from sottovoce.records import ListeningState
from sottovoce.storage import damage, disk_space, installed_models, pause, remote_settings, residents
from sottovoce.storage.data_directory import DailyCounts, DataDirectory
from sottovoce.system import memory
from sottovoce.system.installation import find_installation

DAMAGE_PROBLEM_DURATION_S = 7 * 86400  # after that, or after `check --repair`, damage is only a warning
PITCH_WARNING = 'method = "pitch" is in use: software can still tell who speaks in the clips'
NO_ENROLMENT_WARNING = "nobody has enrolled in this data directory, so every voice is kept, disguised"


def _get_disk_status(config: Config, data_directory: DataDirectory, days: list[DailyCounts]) -> DiskStatus:
    today = clock.to_local_datetime(clock.get_time()).date()
    clip_bytes = data_directory.read_state().clip_bytes
    daily_bytes = [day.bytes for day in days if day.bytes]
    free_bytes = disk_space.get_free_bytes(data_directory.path)
    days_left = (
        int(max(0, free_bytes - config.storage.reserve_mb * 1e6) * len(daily_bytes) / sum(daily_bytes))
        if daily_bytes
        else None
    )
    reason = disk_space.get_no_clip_reason(config, clip_bytes, today)
    storing = "nothing" if disk_space.is_full(config) else "no_clips" if reason else "everything"
    return DiskStatus(free_bytes, clip_bytes, days_left, storing, reason)


def _get_model_versions(config: Config) -> dict[str, str]:
    """Returns no versions while the installed bundle is corrupt. The daemon discards that bundle when it starts."""
    return (
        {}
        if installed_models.is_corrupt(config, verify_hashes=False)
        else installed_models.load_active_bundle(config).get_versions(config.method)
    )


def _describe_damage(
    data_directory: DataDirectory, repaired: list[damage.DamageReport], unrepaired: Sequence[damage.DamageReport]
) -> list[str]:
    problems = [
        f"the voiceprint of {pseudonym} is damaged: enrol them anew, or `forget --resident {pseudonym}`"
        for pseudonym in residents.list_lost_voiceprints(data_directory)
    ]
    for reports, message in ((unrepaired, "damage was found"), (repaired, "damage was set aside")):
        if reports:
            suffix = f", and {len(reports) - 3} more" if len(reports) > 3 else ""
            problems.append(f"{message} ({'; '.join(map(str, reports[:3]))}{suffix}): run `sottovoce check --repair`")
    return problems


def build_status(config: Config, live: LiveStatus | None, unrepaired: Sequence[damage.DamageReport] = ()) -> Status:
    """`live` is None if no daemon runs; otherwise its settings replace `config`. `unrepaired` is known damage."""
    settings_state = remote_settings.read_state(config.data)
    settings_progress = remote_settings.get_progress(settings_state, is_daemon_running=live is not None)
    is_daemon_current = live and settings_state.loaded == settings_state.active
    settings = remote_settings.get_values(live.config if live and is_daemon_current else config, settings_state.active)
    config = live.config if live else config
    data_directory = DataDirectory(config.data)
    now = clock.get_time()
    identity = data_directory.read_identity()
    state = data_directory.read_state()
    model_state = installed_models.read_state(config.data)
    paused_until = live.paused_until if live else pause.read_pause(data_directory).end
    installation = find_installation()
    software_problem = installation.read_state().problem if installation else ""
    temperature_c, under_voltage = sensors.read_sensors()
    today, *earlier_days = (
        data_directory.read_daily_counts(clock.to_local_datetime(now).date() - timedelta(days_ago))
        for days_ago in range(31)
    )
    today = live.today if live else today
    status = Status(
        well=False,
        running=live is not None,
        state=live.state if live else "down",
        problems=[],
        warnings=[],
        home=identity.id or None if identity else None,
        room=config.home.room,
        method=config.method,
        paused_until=format_pause_end(paused_until) if now < paused_until else None,
        quiet_hours=clock.is_within_hours(config.resident.quiet_hours, now),
        microphones=live.microphones if live else [],
        today=today,
        share_dropped=drift.compute_dropped_share([today]),
        delay_s=live.delay_s if live else None,
        waiting_s=live.waiting_s if live else 0,
        latest_emotion=live.latest_emotion if live else None,
        disk=_get_disk_status(config, data_directory, [today, *earlier_days[:7]]),
        models=live.versions if live else _get_model_versions(config),
        version=__version__,
        release=model_state.active or "built-in",
        software_release=installation.get_active_release() if installation else None,
        update_problem=model_state.problem or None,
        software_problem=software_problem or None,
        settings=settings,
        settings_state=settings_progress,
        clock_set=clock.is_synchronised(),
        temperature_c=temperature_c,
        under_voltage=under_voltage,
        sealed=bool(identity and identity.sealed_to and not identity.unsealed),
    )
    reports = damage.read_reports(data_directory)
    recent_reports = [
        report for report in reports if not report.is_seen and abs(now - report.time) < DAMAGE_PROBLEM_DURATION_S
    ]
    status.problems = _list_problems(status, live) + _describe_damage(data_directory, recent_reports, unrepaired)
    warnings = {
        PITCH_WARNING: config.method == "pitch" or (not live and state.disguise.startswith("pitch")),
        'features.source = "original": the features can identify the speaker': config.features.source == "original",
        memory.SWAP_WARNING: bool(live and live.may_swap),
        "the clock is not known to be right": not status.clock_set,
        f"the card has had damaged files ({len(reports)}), and may be worn": len(reports) > len(recent_reports),
        "some clips and features are not sealed yet": bool(identity and identity.unsealed),
        model_state.problem: bool(model_state.problem),
        software_problem: bool(software_problem),
        f"the study's settings were rejected: {settings_state.problem}": bool(settings_state.problem),
        NO_ENROLMENT_WARNING: not (live and live.needs_resident) and not residents.has_enrolment(data_directory),
    }
    status.warnings = [message for message, applies in warnings.items() if applies] + drift.get_drift_warnings(
        [today, *earlier_days[:2]], earlier_days[2:]
    )
    status.warnings += [
        f"{key} is {value}, since this box's own setting is stricter than the study's"
        for key, value in settings.items()
        if value != settings_state.active[key] and key != "resident.quiet_hours"
    ]
    status.warnings += live.warnings if live else []
    status.well = not status.problems
    return status


def format_pause_end(until: float) -> str:
    """Formats the Unix time `until` to follow the words "paused until"."""
    return "resumed" if until >= pause.FOREVER else clock.to_local_datetime(until).isoformat(" ", "seconds")


def _list_problems(status: Status, live: LiveStatus | None) -> list[str]:
    conditions = {
        "the daemon is not running": not live,
        f"{status.state.replace('_', ' ')}: {live and live.detail}": live and not live.state.is_healthy,
        "the disk is nearly full: nothing is stored": status.disk.storing == "nothing",
        "the quota is reached: clips are no longer kept": status.disk.why_no_clips == "quota",
        "the disk is low: clips are no longer kept": status.disk.why_no_clips == "disk_low",
        "the clock is not set": clock.get_time() < clock.MIN_VALID_TIME_S,
        "under-voltage: use a stronger power supply": status.under_voltage,
        f"the board is at {status.temperature_c} C and slows down": (status.temperature_c or 0)
        >= sensors.THROTTLE_TEMPERATURE_C,
    }
    faulty_microphones = [
        (index, microphone.health) for index, microphone in enumerate(status.microphones) if microphone.health != "ok"
    ]
    conditions |= {
        f"microphone {index} is {health}": status.state != ListeningState.SILENT for index, health in faulty_microphones
    }
    return [message for message, applies in conditions.items() if applies] + (live.faults if live else [])
