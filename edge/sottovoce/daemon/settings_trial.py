"""Restarts the daemon when the study changes its settings, and rolls them back if it cannot run with them."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sottovoce.capture.sources import get_source_kind
from sottovoce.config import Config
from sottovoce.daemon.daemon import Daemon
from sottovoce.records import ListeningState
from sottovoce.storage import remote_settings
from sottovoce.storage.data_directory import SYNC_DIRECTORY
from sottovoce.system.files import lock_directory

log = logging.getLogger(__name__)
TRIAL_S = 60  # for which the daemon must run before new settings are confirmed
MAX_START_COUNT = 2  # in a trial, since one start may be cut short by a power failure
POLL_INTERVAL_S = 2
MAX_RESTART_DELAY_S = 600  # for which a restart waits for the segment queue to empty


class SettingsTrial:
    """One run of the daemon. `config` is `local_config` with the remote values that it is to use."""

    def __init__(self, local_config: Config) -> None:
        self._data_directory = local_config.data
        if remote_settings.read_state(self._data_directory).start_count >= MAX_START_COUNT:
            self._roll_back(f"it was killed or crashed at {MAX_START_COUNT} starts")
        self._values = remote_settings.read_state(self._data_directory).active
        self.config = remote_settings.load_effective_config(local_config)
        self.needs_restart = False

    @contextmanager
    def guard_run(self) -> Iterator[None]:
        """Wraps the daemon's start and run. During a trial, an error rolls the settings back and asks for a restart."""
        if self._is_on_trial() or remote_settings.read_state(self._data_directory).loaded != self._values:
            with suppress(OSError), remote_settings.edit_state(self._data_directory) as state:
                state.loaded = self._values
                state.start_count += state.fallback is not None
        try:
            yield
        except Exception as error:
            if not (self._is_on_trial() and self._roll_back(str(error))):
                raise
            self.needs_restart = True
        else:
            self._confirm()

    def watch_settings(self, daemon: Daemon) -> None:
        """Starts a thread that confirms the settings after TRIAL_S, and stops `daemon` when they change.

        A file would be processed twice, and standard input would lose its frame alignment, so neither is restarted.
        """
        can_restart = get_source_kind(self.config.capture.source) not in ("file", "stdin")
        threading.Thread(target=self._poll_settings, args=(daemon, can_restart), daemon=True).start()

    def _poll_settings(self, daemon: Daemon, can_restart: bool) -> None:
        start_time = last_current_time = time.monotonic()
        while not daemon.is_stopping:
            time.sleep(POLL_INTERVAL_S)
            if time.monotonic() > start_time + TRIAL_S:
                self._confirm()
            if not can_restart or remote_settings.read_state(self._data_directory).active == self._values:
                last_current_time = time.monotonic()
            elif _is_idle(daemon) or time.monotonic() > last_current_time + MAX_RESTART_DELAY_S:
                self._stop_daemon(daemon)

    def _stop_daemon(self, daemon: Daemon) -> None:
        """Waits for the sync that brought the settings, which is still using the daemon."""
        with lock_directory(Path(self._data_directory, SYNC_DIRECTORY)):
            if not daemon.is_stopping:
                log.info("restarting with the study's new settings")
                self.needs_restart = True
                daemon.stop()

    def _is_on_trial(self) -> bool:
        state = remote_settings.read_state(self._data_directory)
        return state.fallback is not None and state.active == self._values

    def _confirm(self) -> None:
        if self._is_on_trial():
            with suppress(OSError), remote_settings.edit_state(self._data_directory) as state:
                if state.active == self._values:
                    state.fallback, state.start_count = None, 0

    def _roll_back(self, reason: str) -> bool:
        """Returns False if the state cannot be written."""
        log.warning("rolling back the study's settings: %s", reason)
        try:
            with remote_settings.edit_state(self._data_directory) as state:
                state.failed, state.problem = state.active, f"the daemon could not run with them: {reason}"
                state.active, state.fallback, state.start_count = state.fallback or {}, None, 0
        except OSError:
            return False
        return True


def restart_process() -> None:
    """Replaces this process with a new run of its command. Under systemd it returns, since exiting has that effect."""
    if "NOTIFY_SOCKET" not in os.environ:
        sys.stdout.flush()
        os.dup2(sys.stderr.fileno(), 2)  # the command line has redirected descriptor 2
        os.execv(sys.executable, sys.orig_argv)


def _is_idle(daemon: Daemon) -> bool:
    status = daemon.get_live_status()
    return not status.waiting_s and status.state != ListeningState.ON_REQUEST
