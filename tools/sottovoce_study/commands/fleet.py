"""The command `lab fleet`."""

from typing import TYPE_CHECKING, Any

import click

from sottovoce import clock
from sottovoce.commands.common import CommandContext
from sottovoce.storage.remote_settings import Values
from sottovoce_study.commands.common import command
from sottovoce_study.commands.report import add_fleet_options, assess_fleet, require_known_homes
from sottovoce_study.fleet.plan import read_plan

if TYPE_CHECKING:
    from sottovoce_study.fleet.device_status import DeviceStatus


@command("fleet")
@add_fleet_options
@click.option(
    "--notify",
    "notify_urls",
    multiple=True,
    envvar="SOTTOVOCE_NOTIFY",
    show_envvar=True,
    metavar="URL",
    help="Send what is newly wrong or newly well to this Apprise URL; repeatable.",
)
@click.option("--exit-zero", is_flag=True, help="Exit with 1 only on an error.")
def show_fleet(
    context: CommandContext, overdue: str, retired: list[str], notify_urls: list[str], exit_zero: bool
) -> None:
    """Each home's last contact, disk, versions, problems and warnings. Exits with 1 if a box needs a visit."""
    from sottovoce_study.fleet.device_status import list_unsynced_devices
    from sottovoce_study.reports.summary_database import SummaryDatabase

    study_directory, now = context.data_directory.path, clock.get_time()
    plan = read_plan(study_directory)
    if plan.homes and not any(study_directory.glob("homes/*/")):
        require_known_homes(retired, plan.homes)
        devices = list_unsynced_devices(plan, now, retired)
    else:
        devices = assess_fleet(SummaryDatabase(study_directory), now, overdue, retired)
    alerts = {}
    for device in devices:
        record = _build_record(device, plan.get_settings(device.home))
        context.print_result(record, f"{device.home:16} {_format_summary(device, record)}")
        for warning in [] if context.as_json else device.warnings:
            context.print_result(record, f"{'':16} warning: {warning}")
        if not (device.is_retired or device.renamed_to):
            alerts[device.home] = _list_alerts(record)
    if notify_urls:
        from sottovoce_study.fleet.notifications import send_changes

        send_changes(study_directory, notify_urls, alerts)
    raise SystemExit(not exit_zero and any(device.reasons for device in devices))


def _build_record(device: DeviceStatus, desired_settings: Values) -> dict[str, Any]:
    contact_time, health = device.contact.time, dict(device.contact.health)
    has_desired_settings = health.pop("requested_settings", {}) == desired_settings
    return {
        "home": device.home,
        "last_contact": clock.to_local_datetime(contact_time).isoformat(" ", "minutes") if contact_time else None,
        "overdue": device.is_overdue,
        "retired": device.is_retired,
        "software_version": None,
        **{key: value for key, value in health.items() if key not in ("home", "last_contact", "overdue", "retired")},
        "settings_state": health.get("settings_state", "applied") if has_desired_settings else "pending",
        "reasons": device.reasons,
    } | ({"renamed_to": device.renamed_to} if device.renamed_to else {})


def _list_alerts(record: dict[str, Any]) -> list[str]:
    """Returns the reasons for a visit, and the failures that the study can put right from its workstation."""
    failures = {
        "an update failed": record.get("update_problem"),
        "it rejected the study's settings": record["settings_state"] == "rejected",
    }
    return [*record["reasons"], *(message for message, has_failed in failures.items() if has_failed)]


def _format_summary(device: DeviceStatus, record: dict[str, Any]) -> str:
    if device.renamed_to or device.is_retired:
        return f"renamed to {device.renamed_to}" if device.renamed_to else "retired"
    verdict = "; ".join(["OVERDUE"] * device.is_overdue + device.reasons) or "well"
    if not record["last_contact"]:
        return "; ".join(device.reasons) or "never synced  well"
    dropped_share = "-" if record.get("share_dropped") is None else f"{record['share_dropped']:.0%}"
    columns = [
        record["last_contact"],
        f"{record.get('free_bytes', 0) / 1e9:5.1f} GB free",
        f"software {record['software_version'] or '-'}",
        f"settings {record['settings_state']}",
        f"release {record.get('release', '-')}",
        f"emotion {record.get('models', {}).get('emotion_model', '-')}",
        f"dropped {dropped_share}",
        verdict,
    ]
    return "  ".join(columns)
