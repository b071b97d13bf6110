"""The daemon: threads that capture, analyse and store, and the main thread, which does the periodic maintenance."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from sottovoce import clock
from sottovoce.board.ring import LedRing, select_pattern
from sottovoce.capture import recording
from sottovoce.config import Config
from sottovoce.daemon import systemd
from sottovoce.daemon.capture_loop import CaptureLoop
from sottovoce.daemon.fault_tracker import FaultTracker
from sottovoce.daemon.listening_log import ListeningLog
from sottovoce.daemon.segment_processor import SegmentProcessor, StoredCallback
from sottovoce.daemon.segment_queue import SegmentQueue
from sottovoce.health.status import build_status
from sottovoce.health.types import LiveStatus, MicrophoneStatus, Status
from sottovoce.records import ListeningState
from sottovoce.storage import client, disk_space, installed_models, requests, timeline
from sottovoce.storage.erasure import Selection
from sottovoce.storage.maintenance import Maintenance
from sottovoce.storage.pause import FOREVER
from sottovoce.storage.store import Store
from sottovoce.system import memory

TICK_INTERVAL_S = 1
STORAGE_CHECK_INTERVAL_S = 2
MAINTENANCE_BUDGET_S = 0.5  # for each storage check


class Daemon:
    """`on_stored` is called for each stored utterance. With `needs_resident`, capture waits for an enrolment."""

    def __init__(
        self, config: Config, store: Store, on_stored: StoredCallback, *, needs_resident: bool = False
    ) -> None:
        self._config, self._store, self._needs_resident = config, store, needs_resident
        self._maintenance = Maintenance(store)
        store.run_startup_maintenance()
        with disk_space.suppress_disk_full():
            installed_models.discard_corrupt_releases(config)
        self._queue = SegmentQueue(config.analysis.queue_s)
        self._faults = FaultTracker(store)
        self._listening_log = ListeningLog(store)
        self._capture = CaptureLoop(
            config,
            self._queue,
            self._get_closed_reason,
            self._was_paused_since,
            self._faults.record_drop,
            lambda: self._processor.is_urgent(),
        )
        recording_digest = (
            recording.compute_digest(Path(config.capture.source)) if self._capture.source_kind == "file" else ""
        )
        self._processor = SegmentProcessor(
            store, self._faults, on_stored, self._is_awaiting_enrolment, recording_digest
        )
        self._ring = LedRing(config)
        self._ring_off_until = self._next_storage_check = 0.0

    def run(self) -> None:
        """Blocks until `stop` is called, or a file or standard input ends."""
        processor, change_event = self._processor, self._capture.change_event
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.closing(processor)).start()
            stack.enter_context(client.serve_requests(self._config.data, self._handle_request))
            stack.callback(self._ring.show_pattern, "off")
            for integration in self._start_integrations():
                stack.callback(integration.close)
            capture_future = self._start_thread(self._capture.run)
            processing_future = self._start_thread(lambda: processor.run(self._queue))
            systemd.notify("READY=1")
            while not processing_future.done():
                self._tick()
                change_event.wait(TICK_INTERVAL_S)
                change_event.clear()
            with contextlib.suppress(OSError):
                self._listening_log.record_state(ListeningState.STOPPED)
        processing_future.result()
        capture_future.result()

    @property
    def is_stopping(self) -> bool:
        return self._capture.stop_event.is_set()

    def stop(self) -> None:
        systemd.notify("STOPPING=1")
        self._processor.stop()
        self._capture.stop_event.set()

    def pause(self, until: float) -> None:
        """Pauses capture until the Unix time `until`. 0 resumes."""
        self._store.set_pause(until)

    def forget(self, selection: Selection) -> int:
        """Erases `selection`, including speech that is not stored yet. Returns the number of segments erased."""
        self._processor.latest_emotion = None
        return self._store.erase(selection)

    def get_live_status(self) -> LiveStatus:
        capture, meter = self._capture, self._capture.segmenter.meter
        microphones = []
        if meter and capture.state in (ListeningState.LISTENING, ListeningState.SILENT):
            microphones = list(map(MicrophoneStatus, meter.get_levels_dbfs(), meter.get_channel_health(), strict=True))
        return LiveStatus(
            state=self._get_state(),
            detail=self._faults.storage_fault or capture.detail,
            config=self._config,
            paused_until=self._store.get_pause_end(),
            microphones=microphones,
            today=self._store.get_today_counts(),
            faults=self._faults.get_recent_faults(),
            delay_s=self._processor.delay_s,
            waiting_s=round(self._queue.queued_s + self._processor.writer.queued_s, 1),
            versions=self._processor.worker.versions,
            latest_emotion=self._processor.latest_emotion,
            may_swap=memory.can_swap(),
            needs_resident=self._needs_resident,
            warnings=list(filter(None, [*self._faults.warnings.copy().values(), self._ring.problem])),
        )

    def get_status(self) -> Status:
        return build_status(self._config, self.get_live_status())

    def _handle_request(self, request: requests.Request[Any]) -> object:
        """Handles the control socket's requests that need the daemon, and passes the others to the store."""
        match request:
            case requests.GetLiveStatus():
                return self.get_live_status()
            case requests.EraseSelection(selection):
                return self.forget(selection)
            case requests.GetSamples(sample_request):
                return self._processor.lease.request_samples(sample_request)
        return request.apply(self._store)

    def _start_thread(self, target: Callable[[], object]) -> Future[object]:
        """Runs `target` in a daemon thread. An executor's thread would block the process's exit."""
        future = Future[object]()

        def run_target() -> None:
            try:
                future.set_result(target())
            except BaseException as error:  # noqa: BLE001  (raised again by the main thread)
                future.set_exception(error)
            self._queue.close()
            self._capture.change_event.set()

        threading.Thread(target=run_target, daemon=True).start()
        return future

    def _get_closed_reason(self) -> ListeningState | None:
        """Returns the state that requires the microphone to be closed now, or None."""
        now = clock.get_time()
        if self._store.get_pause_end():
            return ListeningState.PAUSED
        if clock.is_within_hours(self._config.resident.quiet_hours, now):
            return ListeningState.QUIET_HOURS
        return (
            ListeningState.NO_RESIDENT
            if self._is_awaiting_enrolment() and not self._processor.lease.is_active
            else None
        )

    def _was_paused_since(self, monotonic_s: float) -> bool:
        interval = timeline.CaptureInterval.from_monotonic(monotonic_s, time.monotonic() - monotonic_s)
        return self._store.policy.is_paused_during(interval)

    def _is_awaiting_enrolment(self) -> bool:
        return self._needs_resident and not self._store.policy.names

    def _get_state(self) -> ListeningState:
        state = self._capture.state
        if state != ListeningState.LISTENING:
            return state
        return (
            ListeningState.ON_REQUEST
            if self._processor.lease.is_active
            else ListeningState.STORAGE_FAULT
            if self._faults.storage_fault
            else state
        )

    def _tick(self) -> None:
        now = time.monotonic()
        state = self._get_state()
        pattern = (
            "off" if now < self._ring_off_until else select_pattern(state, hearing=self._capture.segmenter.is_active)
        )
        self._ring.show_pattern(pattern, dim=clock.is_within_hours(self._config.resident.dim_hours, clock.get_time()))
        if not self._store.wait_until_idle(TICK_INTERVAL_S):
            return  # the ring must follow a pause during a long erasure; `ProgressMonitor` notifies the watchdog
        try:
            self._listening_log.record_state(state)
            if now > self._next_storage_check:
                self._next_storage_check = now + STORAGE_CHECK_INTERVAL_S
                self._check_storage()
        except OSError as error:
            self._faults.storage_fault = f"cannot write: {error.strerror}"
        hang_timeout_s = 60 + 4 * self._config.analysis.timeout_s
        last_progress = min(self._capture.last_heartbeat, self._processor.busy_since or now)
        if self._processor.stopped_at or now - last_progress < hang_timeout_s:
            systemd.notify("WATCHDOG=1")

    def _check_storage(self) -> None:
        if self._faults.storage_fault:
            self._store.flush()  # fails while the fault lasts
        self._faults.storage_fault = "the disk is nearly full" if disk_space.is_full(self._config) else ""
        self._maintenance.advance(MAINTENANCE_BUDGET_S)

    def _start_integrations(self) -> Iterator[Any]:
        """Imports and starts those that are enabled. A failure of the button is fatal; the others only warn."""
        config = self._config
        if config.resident.button_gpio:
            from sottovoce.board.button import Button

            yield Button(config.resident.button_gpio, self._toggle_pause, self._erase_recent)
        if config.metrics.port:
            from sottovoce.daemon.metrics import MetricsServer

            with self._faults.convert_error_to_warning("metrics"):
                yield MetricsServer(config.metrics, self.get_status)
        if config.mqtt.host:
            from sottovoce.daemon.mqtt import MqttBridge

            with self._faults.convert_error_to_warning("mqtt"):
                yield MqttBridge(config.mqtt, self.get_status, self.pause, partial(self._faults.set_warning, "mqtt"))

    def _toggle_pause(self) -> None:
        with contextlib.suppress(OSError):  # the pause takes effect even if it cannot be written
            self.pause(0 if self._store.get_pause_end() else FOREVER)

    def _erase_recent(self, duration_s: float) -> None:
        """Erases the last `duration_s` seconds, and turns the ring off briefly as confirmation."""
        try:
            epochs = self._store.data_directory.read_state().clock
            self.forget(Selection(spans=timeline.find_recent_spans(epochs, duration_s)))
            self._ring_off_until = time.monotonic() + 2
        except OSError as error:
            self._faults.storage_fault = f"cannot erase: {error.strerror}"
