"""Prometheus metrics: health and counts, and no emotion."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

from sottovoce import config
from sottovoce.errors import ConfigError
from sottovoce.health.types import Status


class MetricsServer:
    def __init__(self, settings: config.MetricsSettings, get_status: Callable[[], Status]) -> None:
        self._get_status = get_status
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(settings.port, settings.address, registry)
        except OSError as error:
            raise ConfigError(f"metrics cannot use {settings.address}:{settings.port}: {error.strerror}") from error

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self._get_status()
        gauges = {
            "well": ("1 if status finds no problem", status.well),
            "stored_today": ("Segments stored since local midnight", status.today.stored),
            "speech_today_seconds": ("Speech stored since local midnight", status.today.speech_s),
            "delay_seconds": ("From end of speech to stored result, 95th percentile", status.delay_s),
            "disk_free_bytes": ("Free space under the data directory", status.disk.free_bytes),
            "disk_days_left": ("Days until nothing can be stored", status.disk.days_left),
            "temperature_celsius": ("Temperature of the board", status.temperature_c),
            "under_voltage": ("1 if the supply is too low", status.under_voltage),
        }
        for name, (description, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"sottovoce_{name}", description, float(value))
        microphones = {str(index): microphone for index, microphone in enumerate(status.microphones)}
        labelled_gauges: dict[str, tuple[str, str, dict[str, float]]] = {
            "state": ("The listening state", "state", {status.state: 1}),
            "dropped_today": ("Dropped since local midnight", "cause", dict(status.today.dropped)),
            "microphone_dbfs": (
                "Level of each microphone",
                "microphone",
                {key: microphone.level_dbfs for key, microphone in microphones.items()},
            ),
            "microphone_ok": (
                "1 if in use",
                "microphone",
                {key: microphone.health == "ok" for key, microphone in microphones.items()},
            ),
        }
        for name, (description, label, values) in labelled_gauges.items():
            family = GaugeMetricFamily(f"sottovoce_{name}", description, labels=[label])
            for key, value in values.items():
                family.add_metric([key], float(value))
            yield family
        info = GaugeMetricFamily("sottovoce_info", "The home and its models", labels=["home", "room", *status.models])
        info.add_metric([status.home or "", status.room, *status.models.values()], 1)
        yield info
