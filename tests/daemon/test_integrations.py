"""The button, the ring, Prometheus and MQTT."""

import json
import socket
import subprocess
import threading
import urllib.request
from contextlib import closing

import paho.mqtt.client as paho
import pytest
from prometheus_client.parser import text_string_to_metric_families

import support
from pins import FakeGpioHeader
from samples import add_utterance
from sottovoce import clock
from sottovoce.board import button
from sottovoce.board.ring import PATTERNS, render_frame
from sottovoce.daemon.daemon import Daemon
from sottovoce.storage.store import Store
from support import create_settings, find_free_port, get_demo_slots, read_results, simulate_array, wait_until

ROOM = 'Gran\'s "front" room,　100%'
HOME = f"[home]\nid = 'h1'\nroom = {json.dumps(ROOM)}\n"


def test_ring_patterns_are_distinct_and_dimmer_at_night():
    for dim in (False, True):
        assert len({render_frame(pattern, 35, dim=dim) for pattern in PATTERNS}) == len(PATTERNS)
    assert 0 < sum(render_frame("listening", 35, dim=True)) < sum(render_frame("listening", 35, dim=False)) / 5


def test_a_press_pauses_and_resumes_and_a_long_press_erases_15_minutes(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(button, "LONG_PRESS_S", 1)
    header = FakeGpioHeader(tmp_path_factory.mktemp("pi") / "dev", monkeypatch)

    def press(until=lambda: True):
        header.press_button()
        wait_until(until)
        header.release_button()

    with closing(Store(create_settings(tmp_path, resident__button_gpio=17, capture__source="no such card"))) as store:
        old, _ = add_utterance(store, clock.get_time() - 16 * 60), add_utterance(store, clock.get_time() - 14 * 60)
        daemon = Daemon(store.config, store, print)
        (thread := threading.Thread(target=daemon.run)).start()
        try:
            wait_until(lambda: daemon.get_live_status().state == "no_device")
            press()
            wait_until(lambda: daemon.get_live_status().state == "paused")
            press()
            wait_until(lambda: daemon.get_live_status().state != "paused")
            press(until=lambda: len(read_results(tmp_path)) == 1)
            assert store.get_pause_end() == 0
        finally:
            daemon.stop()
            thread.join()
    assert [int(row["segment"]) for row in read_results(tmp_path)] == [old.segment]


def test_prometheus_gets_health_and_no_emotion(box, soundcard):
    box.start(f"{HOME}[metrics]\nport = {(port := find_free_port())}").wait_for_state("listening")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = {family.name: family.samples for family in text_string_to_metric_families(response.read().decode())}
    assert families["sottovoce_well"][0].value == 1
    assert len(families["sottovoce_microphone_dbfs"]) == 8
    assert families["sottovoce_info"][0].labels["room"] == ROOM
    assert not [name for name in families if "emotion" in name]


def test_a_busy_port_or_an_absent_broker_is_a_warning_and_the_box_listens(box, soundcard):
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        box.start(
            f"[metrics]\nport = {busy_socket.getsockname()[1]}\n[mqtt]\nhost = '127.0.0.1'\nport = {find_free_port()}"
        )
        box.wait_for_state("listening")
        for cause in ("metrics cannot use", "Connection refused"):
            wait_until(lambda cause=cause: cause in " ".join(box.get_status().warnings))


@pytest.fixture
def broker(tmp_path):
    """Mosquitto with TLS and a password. Yields the box's settings, a client, and what that client has received."""
    port, (certificate, key) = find_free_port(), support.create_certificate(tmp_path)
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "box", "sesame"], check=True)
    (tmp_path / "password").write_text("sesame\n")
    (tmp_path / "broker.conf").write_text(
        f"user root\nlistener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\npassword_file {tmp_path}/users\n"
    )
    server = subprocess.Popen(["/usr/sbin/mosquitto", "-c", tmp_path / "broker.conf"], stderr=subprocess.DEVNULL)
    client, last_messages = paho.Client(paho.CallbackAPIVersion.VERSION2), {}
    client.tls_set(certificate)
    client.username_pw_set("box", "sesame")
    client.on_connect = lambda *_: client.subscribe("#")
    client.on_message = lambda _client, _data, message: last_messages.update({message.topic: message.payload})
    client.connect_async("127.0.0.1", port)
    client.loop_start()
    try:
        wait_until(client.is_connected)
        toml = f"host = '127.0.0.1'\nport = {port}\nca_file = '{certificate}'\nusername = 'box'"
        toml += f"\npassword_file = '{tmp_path}/password'"
        yield f"{HOME}[mqtt]\n{toml}\n", client, last_messages
    finally:
        client.loop_stop()
        server.kill()
        server.wait()


@pytest.mark.parametrize("emotion", [False, True])
def test_home_assistant_discovery_pause_and_last_will(box, soundcard, broker, emotion):
    toml, client, last_messages = broker
    client.publish("sottovoce/h1/pause", "ON", retain=True).wait_for_publish()
    box.start(f"{toml}emotion = {json.dumps(emotion)}")
    switch = json.loads(wait_until(lambda: last_messages.get("homeassistant/switch/sottovoce_h1/paused/config")))

    def read_health():
        return json.loads(last_messages.get(switch["state_topic"], "{}"))

    wait_until(lambda: read_health().get("state") == "listening")  # the old, retained command was ignored
    assert (switch["device"]["name"], read_health()["room"]) == (f"Sottovoce {ROOM}", ROOM)
    assert (
        ("emotion" in read_health())
        is bool(last_messages["homeassistant/sensor/sottovoce_h1/emotion/config"])
        is emotion
    )
    client.publish(switch["command_topic"], "ON")
    box.wait_for_state("paused")
    wait_until(lambda: read_health()["paused"] == "ON")
    assert last_messages[switch["availability_topic"]] == b"online"
    box.close()
    wait_until(lambda: last_messages[switch["availability_topic"]] == b"offline")


@pytest.mark.parametrize("tls", ["true", "false"])
def test_the_broker_accepts_and_never_answers(box, tls):
    with socket.create_server(("127.0.0.1", 0)) as silent_broker:
        toml = f"[mqtt]\nhost = '127.0.0.1'\nport = {silent_broker.getsockname()[1]}\ntls = {tls}"
        box.start(toml, "--source", "-", stdin=subprocess.PIPE)
        silent_broker.settimeout(40)
        with silent_broker.accept()[0]:
            box.process.stdin.write(simulate_array(get_demo_slots(0)).tobytes())
            wait_until(box.read_output)
            box.stop()
