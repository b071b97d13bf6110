"""The resident's button: a press pauses or resumes, a long press erases."""

import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import gpiod
from gpiod.line import Bias, Direction, Edge

from sottovoce.errors import ConfigError

LONG_PRESS_S = 3.0
ERASE_SPAN_S = 15 * 60
DEVICE_DIRECTORY = Path("/dev")
_POLL_INTERVAL_S = 0.5  # bounds how long `close` waits for the thread
_PULL_UP_INPUT = gpiod.LineSettings(
    direction=Direction.INPUT,
    bias=Bias.PULL_UP,
    edge_detection=Edge.BOTH,
    debounce_period=timedelta(milliseconds=50),
)


class Button:
    """A button between the BCM pin `gpio` and ground. `on_long_press` receives the seconds to erase."""

    def __init__(self, gpio: int, on_press: Callable[[], None], on_long_press: Callable[[float], None]) -> None:
        try:
            self._line = _request_line(gpio)
        except OSError as error:
            raise ConfigError(f"the button on GPIO {gpio} cannot be used: {error.strerror}") from error
        self._on_press = on_press
        self._on_long_press = on_long_press
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._watch_edges, daemon=True)
        self._thread.start()

    def _watch_edges(self) -> None:
        while not self._close_event.is_set():
            if self._wait_for_edge(_POLL_INTERVAL_S) is not gpiod.EdgeEvent.Type.FALLING_EDGE:
                continue
            if self._wait_for_edge(LONG_PRESS_S) is None:
                self._on_long_press(ERASE_SPAN_S)
            else:
                self._on_press()

    def _wait_for_edge(self, timeout_s: float) -> gpiod.EdgeEvent.Type | None:
        return self._line.read_edge_events(1)[0].event_type if self._line.wait_edge_events(timeout_s) else None

    def close(self) -> None:
        self._close_event.set()
        self._thread.join()
        self._line.release()


def _request_line(gpio: int) -> gpiod.LineRequest:
    """Finds the header's chip by its label, since its number depends on the model of Pi and on the kernel."""
    for path in sorted(DEVICE_DIRECTORY.glob("gpiochip*")):
        with gpiod.Chip(str(path)) as chip:
            if chip.get_info().label.startswith("pinctrl-"):
                return chip.request_lines({gpio: _PULL_UP_INPUT}, consumer="sottovoce")
    raise ConfigError("resident.button_gpio is set, but this computer has no GPIO header")
