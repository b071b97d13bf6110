"""Installs the software release that the rollout plan assigns to this home, and rolls it back if it is unhealthy.

Only `venv` and `stable` (see system/installation.py) decide what runs. A run that is interrupted leaves either an
environment that no link names, which the next run deletes, or a trial, which the next run finishes.
"""

import contextlib
import shutil
import time
from pathlib import Path

import msgspec

from sottovoce.config import Config
from sottovoce.errors import ConfigError, SottovoceError, StorageError
from sottovoce.records import ListeningState
from sottovoce.system.files import lock_directory
from sottovoce.system.installation import Installation
from sottovoce.updates import software_check
from sottovoce.updates.repository_client import RepositoryClient, open_repository
from sottovoce.updates.rollout import get_manifest_target
from sottovoce.updates.software_environment import (
    MAX_WHEEL_BYTES,
    SOFTWARE_DIRECTORY,
    CommandError,
    ServiceAccount,
    SoftwareManifest,
    SoftwareRelease,
    build_environment,
    get_wheel_target,
    run_command,
)

TRIAL_S = 120  # for which the new daemon must run without a restart
TRIAL_ATTEMPTS = 2  # remote settings, or a technician, may restart a healthy daemon once
REQUIRED_FREE_BYTES = 2 << 30  # for the environment, the unpacked wheels and the copy of the data
DAEMON_UNIT = "sottovoce.service"
OTHER_UNITS = "sottovoce-web.service", "sottovoce-drop.service"
_HEALTHY_STATES = {state.value for state in ListeningState if state.is_healthy}


class SoftwareUpdater:
    """`source` is the URL or directory of the study's repository. Only root can change `installation`."""

    def __init__(self, installation: Installation, config: Config, config_file: Path, source: str) -> None:
        if not config.updates.software_root:
            raise ConfigError("this box is not provisioned for software updates: updates.software_root is empty")
        if not source:
            raise ConfigError("no repository: set updates.url")
        self._installation, self._config, self._source = installation, config, source
        self._account = ServiceAccount(Path(config.data), config_file.absolute())

    def find_offered_release(self) -> str | None:
        """Returns the release that the plan assigns to this home, and changes nothing."""
        home = self._config.home.id or self._account.query_status(self._installation.active_environment).get("home")
        with self._open_repository() as client:
            return client.download_plan().get_release(home or "")

    def update(self) -> bool:
        """Returns whether the version changed. A failure is recorded for `status`, and raised."""
        installation = self._installation
        with lock_directory(installation.prefix):
            initial_environment = installation.stable_environment
            try:
                if installation.active_environment != installation.stable_environment:
                    self._finish_trial()
                self._delete_leftovers()
                self._install_offered_release()
            except (SottovoceError, OSError) as error:
                with contextlib.suppress(OSError):
                    self._set_problem(f"software update failed: {error}")
                raise
            finally:
                self._delete_leftovers()
            return installation.stable_environment != initial_environment

    def _install_offered_release(self) -> None:
        installation, name = self._installation, self.find_offered_release()
        rejected = installation.read_state().rejected
        if name in rejected:
            return self._set_problem(f"software update failed: {rejected[name]}")
        if name and name != installation.get_active_release():
            if (free_bytes := shutil.disk_usage(installation.prefix).free) < REQUIRED_FREE_BYTES:
                raise StorageError(f"release {name} needs {REQUIRED_FREE_BYTES} free bytes; the disk has {free_bytes}")
            release = self._download_release(name)
            environment = build_environment(installation, release)
            self._start_trial(environment, can_roll_back=self._check_release(release, environment))
            self._finish_trial()
        self._set_problem("")

    def _open_repository(self) -> contextlib.AbstractContextManager[RepositoryClient]:
        settings, source = self._config.updates, f"{self._source.rstrip('/')}/{SOFTWARE_DIRECTORY}"
        work_directory = self._installation.prefix / "repository"
        return open_repository(source, Path(settings.software_root), work_directory, settings.timeout_s)

    def _download_release(self, name: str) -> SoftwareRelease:
        with self._open_repository() as client:
            return SoftwareRelease(
                name,
                msgspec.json.decode(client.download_target(get_manifest_target(name)), type=SoftwareManifest),
                client.download_target(get_wheel_target(name), MAX_WHEEL_BYTES),
            )

    def _check_release(self, release: SoftwareRelease, environment: Path) -> bool:
        """Returns whether a rollback will be possible."""
        try:
            can_roll_back = software_check.check_software(
                self._account, self._installation.stable_environment, environment
            )
        except CommandError as error:
            raise self._reject(release.name, f"was not installed: {error}") from error
        finally:
            software_check.delete_check_directory(self._account)
        if not (can_roll_back or release.manifest.is_one_way):
            raise self._reject(release.name, "was not installed: its migration cannot be undone, and needs --one-way")
        # A version that cannot update would be the box's last. The cause may be the network, so it is not rejected.
        options = "--config", self._account.config_file, "--data", self._account.data_directory, "--from", self._source
        run_command("its updater", [environment / "bin/sottovoce", "update", "--software", "--dry-run", *options])
        return can_roll_back

    def _start_trial(self, environment: Path, *, can_roll_back: bool) -> None:
        state = self._installation.read_state()
        status = self._account.query_status(self._installation.stable_environment)
        state.was_capture_healthy, state.can_roll_back = status.get("state") in _HEALTHY_STATES, can_roll_back
        self._installation.write_state(state)
        self._installation.set_link("venv", environment)

    def _finish_trial(self) -> None:
        """Makes the active version the stable one if its daemon is healthy. Otherwise rolls back, and raises."""
        installation = self._installation
        for _ in range(TRIAL_ATTEMPTS):
            if not (failure := self._observe_daemon()):
                return installation.set_link("stable", installation.active_environment)
        name = installation.get_active_release() or "of the installer"
        if not installation.read_state().can_roll_back:
            error = self._reject(name, f"is unhealthy, and cannot be rolled back: {failure}")
            installation.set_link("stable", installation.active_environment)
            raise error
        error = self._reject(name, f"was rolled back: {failure}")
        installation.set_link("venv", installation.stable_environment)
        _restart_services()
        raise error

    def _observe_daemon(self) -> str:
        """Restarts the daemon, and returns why it is unhealthy after TRIAL_S, or an empty string."""
        if not _restart_services():
            return "the daemon did not start"
        invocation_id = _get_invocation_id()
        time.sleep(TRIAL_S)
        status = self._account.query_status(self._installation.active_environment)
        if not status.get("running") or _get_invocation_id() != invocation_id:
            return f"the daemon did not keep running for {TRIAL_S} s"
        if self._installation.read_state().was_capture_healthy and status["state"] not in _HEALTHY_STATES:
            return f"the daemon's state is {status['state']}"
        return ""

    def _reject(self, name: str, outcome: str) -> CommandError:
        """Records that the release `name` must not be installed again, and returns the error to raise."""
        state = self._installation.read_state()
        state.rejected[name] = f"release {name} {outcome}"
        self._installation.write_state(state)
        return CommandError(state.rejected[name])

    def _set_problem(self, problem: str) -> None:
        if (state := self._installation.read_state()).problem != problem:
            self._installation.write_state(msgspec.structs.replace(state, problem=problem))

    def _delete_leftovers(self) -> None:
        software_check.delete_check_directory(self._account)
        installation = self._installation
        for directory in (*installation.prefix.glob("venv-*"), *installation.prefix.glob("tmp-*")):
            if directory not in (installation.active_environment, installation.stable_environment):
                shutil.rmtree(directory)


def _restart_services() -> bool:
    """Returns whether the daemon reported that it is ready."""
    run_command("systemctl", ["systemctl", "--no-block", "try-restart", *OTHER_UNITS], check=False)
    try:
        run_command("systemctl", ["systemctl", "restart", DAEMON_UNIT])
    except CommandError:
        return False
    return True


def _get_invocation_id() -> str:
    return run_command("systemctl", ["systemctl", "show", "--value", "--property", "InvocationID", DAEMON_UNIT])
