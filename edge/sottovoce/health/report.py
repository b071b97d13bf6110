"""The part of a box's status that is sent to the study. Its keys are those of `lab fleet --json`."""

from typing import Any

from sottovoce.config import Config
from sottovoce.health.client import query_status
from sottovoce.storage import remote_settings


def build_health_report(local_config: Config) -> dict[str, Any]:
    status = query_status(remote_settings.load_effective_config(local_config))
    return {
        "state": status.state,
        "problems": status.problems,
        "warnings": status.warnings,
        "share_dropped": status.share_dropped,
        "models": status.models,
        "release": status.release,
        "free_bytes": status.disk.free_bytes,
        "days_left": status.disk.days_left,
        "software_version": status.version,
        "software_release": status.software_release,
        "update_problem": status.software_problem or status.update_problem,
        "settings": status.settings,
        "settings_state": status.settings_state,
        "requested_settings": remote_settings.read_state(local_config.data).requested,
    }
