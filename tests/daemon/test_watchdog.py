"""Long work in the store holds off systemd's watchdog and start timeout, and a hang does not."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from samples import NOON, add_utterance, open_store
from sottovoce.daemon import systemd
from sottovoce.storage import database, integrity
from sottovoce.storage.erasure import Selection
from sottovoce.storage.store import Store
from support import create_settings

EVERYTHING = Selection(spans=((0, NOON + 9),))


@pytest.fixture
def service_manager(tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "PROGRESS_CHECK_INTERVAL_S", 0.01)
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(tmp_path / "notify"))
        receiver.setblocking(False)
        yield receiver


def receive_messages(receiver):
    messages = []
    while True:
        try:
            messages += receiver.recv(99).decode().split()
        except BlockingIOError:
            return messages


@pytest.mark.parametrize("operation", ["erasure", "repair", "erasure resumed at start"])
def test_a_long_operation_notifies_the_watchdog(tmp_path, service_manager, monkeypatch, operation):
    def work_until_notified(*_):
        deadline_s = time.monotonic() + 20
        while not (new_messages := receive_messages(service_manager)) and time.monotonic() < deadline_s:
            time.sleep(0.001)
        messages.extend(new_messages)

    with open_store(data := tmp_path / "data") as store:
        add_utterance(store)
        if operation == "erasure resumed at start":
            monkeypatch.setattr(database, "wipe_unused_space", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                store.erase(EVERYTHING)
            store.writer.needs_recovery = False  # or closing would try again
    messages = []
    monkeypatch.setattr(database, "wipe_unused_space", work_until_notified)
    monkeypatch.setattr(integrity, "is_database_corrupt", work_until_notified)
    with (
        closing(systemd.ProgressMonitor()) as monitor,
        closing(Store(create_settings(data), monitor.track_work)) as store,
    ):
        {"erasure": lambda: store.erase(EVERYTHING), "repair": store.repair}.get(operation, lambda: None)()
    assert set(messages) == {"WATCHDOG=1", "EXTEND_TIMEOUT_USEC=120000000"}


def test_a_hung_operation_does_not(tmp_path, service_manager):
    def hang():
        started_event.set()
        release_event.wait()

    started_event, release_event = threading.Event(), threading.Event()
    with (
        closing(systemd.ProgressMonitor()) as monitor,
        closing(Store(create_settings(tmp_path / "data"), monitor.track_work)) as store,
        ThreadPoolExecutor() as executor,
    ):
        executor.submit(store.run_exclusively, hang)
        started_event.wait()
        is_idle = store.wait_until_idle(0.5)
        receive_messages(service_manager)  # of the work until then
        time.sleep(0.2)
        messages = receive_messages(service_manager)
        release_event.set()
        assert (is_idle, messages, store.wait_until_idle(20)) == (False, [], True)
