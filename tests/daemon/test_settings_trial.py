import time
from contextlib import suppress

import pytest

from sottovoce.daemon import settings_trial
from sottovoce.daemon.settings_trial import SettingsTrial
from sottovoce.errors import ModelError
from sottovoce.health.client import query_status
from sottovoce.storage import remote_settings
from sottovoce.storage.data_directory import SYNC_DIRECTORY
from sottovoce.system.files import lock_directory
from support import create_settings, wait_until


@pytest.fixture
def config(tmp_path):
    """A box on which a quota of 8 GB is confirmed, and one of 2 GB is on trial."""
    config = create_settings(tmp_path / "data")
    remote_settings.apply_requested_settings(config, {"storage.quota_gb": 8})
    with SettingsTrial(config).guard_run():
        pass
    remote_settings.apply_requested_settings(config, {"storage.quota_gb": 2})
    return config


def test_error_at_start_rolls_back_until_the_study_changes_the_settings(config):
    with (trial := SettingsTrial(config)).guard_run():
        raise ModelError("the worker did not start")
    assert (trial.config.storage.quota_gb, trial.needs_restart) == (2, True)
    remote_settings.apply_requested_settings(config, {"storage.quota_gb": 2})
    status = query_status(remote_settings.load_effective_config(config))
    assert (status.settings, status.settings_state) == ({"storage.quota_gb": 8}, "rejected")
    assert "the worker did not start" in " ".join(status.warnings)
    with pytest.raises(ModelError), SettingsTrial(config).guard_run():
        raise ModelError("an error outside a trial is the caller's")
    remote_settings.apply_requested_settings(config, {"storage.quota_gb": 3})
    assert SettingsTrial(config).config.storage.quota_gb == 3


def test_one_kill_is_tolerated_and_two_roll_back(config):
    quotas = []
    for _ in range(3):
        with suppress(SystemExit), (trial := SettingsTrial(config)).guard_run():
            quotas.append(trial.config.storage.quota_gb)
            raise SystemExit  # like a kill, it runs none of the trial's handlers
    assert quotas == [2, 2, 8]


def test_corrupt_state_falls_back_to_the_local_settings_until_the_next_sync(config, tmp_path):
    (tmp_path / "data" / remote_settings.STATE_FILE).write_bytes(b"\xff")
    assert SettingsTrial(config).config == config
    remote_settings.apply_requested_settings(config, {"storage.quota_gb": 2})
    assert SettingsTrial(config).config.storage.quota_gb == 2


def test_running_daemon_restarts_with_new_quiet_hours_once_the_sync_has_ended(box, soundcard):
    box.start('visitors = "keep"').wait_for_state("listening")
    with lock_directory(box.data / SYNC_DIRECTORY):
        remote_settings.apply_requested_settings(create_settings(box.data), {"resident.quiet_hours": ["00:00-24:00"]})
        time.sleep(2 * settings_trial.POLL_INTERVAL_S)
        assert ((status := box.get_status()).state, status.settings_state) == ("listening", "pending")
    status = box.wait_for_state("quiet_hours")
    assert (status.settings, status.settings_state) == ({"resident.quiet_hours": ["00:00-24:00"]}, "applied")
    box.stop()
    wait_until(lambda: "Today:" in box.read_log())  # the new process kept its standard error
    assert remote_settings.read_state(box.data).fallback is None
