"""Health and a pause switch over MQTT, with Home Assistant discovery. A slow broker blocks no other thread."""

import contextlib
import json
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from sottovoce import config
from sottovoce.errors import ConfigError, SottovoceError
from sottovoce.health.types import Status
from sottovoce.storage.pause import FOREVER

HEARTBEAT_INTERVAL_S = 30
# By key of the health message: platform, name, and further options of Home Assistant's discovery message.
_ENTITIES: dict[str, tuple[str, str, dict[str, str]]] = {
    "state": ("sensor", "State", {}),
    "problem": ("binary_sensor", "Problem", {"device_class": "problem"}),
    "paused": ("switch", "Paused", {}),
    "stored_today": ("sensor", "Stored today", {}),
    "days_left": ("sensor", "Disk days left", {"unit_of_measurement": "d"}),
    "temperature_c": ("sensor", "Temperature", {"device_class": "temperature", "unit_of_measurement": "°C"}),
    "emotion": ("sensor", "Latest emotion", {}),
}


def build_health_message(status: Status, *, include_emotion: bool) -> dict[str, Any]:
    return {
        "room": status.room,
        "state": status.state,
        "problem": "OFF" if status.well else "ON",
        "problems": status.problems,
        "warnings": status.warnings,
        "paused": "ON" if status.paused_until else "OFF",
        "stored_today": status.today.stored,
        "dropped_today": status.today.dropped,
        "days_left": status.disk.days_left,
        "temperature_c": status.temperature_c and round(status.temperature_c),
        "models": status.models,
    } | ({"emotion": status.latest_emotion} if include_emotion else {})


class MqttBridge:
    def __init__(
        self,
        settings: config.MqttSettings,
        get_status: Callable[[], Status],
        pause: Callable[[float], None],
        set_warning: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._get_status = get_status
        self._pause = pause
        self._set_warning = set_warning
        initial_status = get_status()
        self._client_id = f"sottovoce_{initial_status.home}"
        self._topic = f"sottovoce/{initial_status.home}"
        self._room = initial_status.room
        self._wake_event = threading.Event()
        self._is_closing = False
        self._is_refused = False
        client = self._client = paho.Client(CallbackAPIVersion.VERSION2, client_id=self._client_id)
        try:
            if settings.tls:
                client.tls_set(ca_certs=settings.ca_file or None)
            if settings.username:
                password = Path(settings.password_file).read_text().strip() if settings.password_file else None
                client.username_pw_set(settings.username, password)
        except OSError as error:
            raise ConfigError(f"mqtt.ca_file or mqtt.password_file cannot be used: {error}") from error
        client.will_set(f"{self._topic}/availability", "offline", retain=True)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        connection_error = f"MQTT: no connection to {settings.host}:{settings.port}"
        client.on_connect_fail = lambda *_: set_warning(
            f"{connection_error}: {sys.exception()}"
        )  # paho calls it inside its except block
        client.on_disconnect = lambda *_: (
            None
            if self._is_closing or self._is_refused
            else set_warning(f"{connection_error}: it closed the connection")
        )
        client.connect_async(settings.host, settings.port, keepalive=HEARTBEAT_INTERVAL_S)
        client.loop_start()
        threading.Thread(target=self._publish_health, daemon=True).start()

    def close(self) -> None:
        """Does not join the network thread, which may be blocked in a handshake."""
        self._is_closing = True
        self._wake_event.set()
        with contextlib.suppress(RuntimeError):
            self._client.publish(f"{self._topic}/availability", "offline", retain=True).wait_for_publish(1)
        self._client.disconnect()

    def _on_connect(self, client: paho.Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        self._is_refused = reason.is_failure
        self._set_warning(f"MQTT: the broker refuses: {reason}" if self._is_refused else "")
        if self._is_refused:
            return
        device = {"identifiers": [self._client_id], "name": f"Sottovoce {self._room}".strip()}
        for key, (platform, name, options) in _ENTITIES.items():
            entity = {
                "name": name,
                "unique_id": f"{self._client_id}_{key}",
                "device": device,
                "state_topic": f"{self._topic}/health",
                "availability_topic": f"{self._topic}/availability",
                "value_template": f"{{{{ value_json.{key} }}}}",
            } | ({"command_topic": f"{self._topic}/pause"} if platform == "switch" else options)
            payload = json.dumps(entity) if key != "emotion" or self._settings.emotion else ""
            client.publish(f"homeassistant/{platform}/{self._client_id}/{key}/config", payload, retain=True)
        client.subscribe(f"{self._topic}/pause")
        client.publish(f"{self._topic}/availability", "online", retain=True)
        self._wake_event.set()

    def _on_message(self, _client: paho.Client, _data: Any, message: paho.MQTTMessage) -> None:
        """Ignores a retained command, which would undo the resident's pause at each reconnection."""
        if not message.retain and (command := message.payload.strip().upper()) in (b"ON", b"OFF"):
            with contextlib.suppress(OSError):
                self._pause(FOREVER if command == b"ON" else 0)
            self._wake_event.set()

    def _publish_health(self) -> None:
        """Publishes only while connected with an empty send buffer, so that memory stays bounded."""
        last_message, elapsed_s = "", 0
        while not self._is_closing:
            elapsed_s += HEARTBEAT_INTERVAL_S if self._wake_event.wait(2) else 2
            self._wake_event.clear()
            if self._client.is_connected() and not self._client.want_write():
                try:
                    message = json.dumps(
                        build_health_message(self._get_status(), include_emotion=self._settings.emotion)
                    )
                except (SottovoceError, OSError) as error:
                    message = json.dumps({"problem": "ON", "problems": [str(error)]})
                if message != last_message or elapsed_s >= HEARTBEAT_INTERVAL_S:
                    self._client.publish(f"{self._topic}/health", message, retain=True)
                    last_message, elapsed_s = message, 0
