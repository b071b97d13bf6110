"""A fake of the kernel's GPIO chips, which a test cannot create."""

import errno
import os
import queue
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import gpiod

from sottovoce.board import button


class FakeGpioHeader:
    """A Pi's header as gpiochip1, after another chip, with a button on the requested line."""

    def __init__(self, device_directory, monkeypatch):
        self.requested, self._edges, self._unread_edges = None, queue.SimpleQueue(), []
        device_directory.mkdir()
        (device_directory / "gpiochip0").write_text("raspberrypi-exp-gpio")
        (device_directory / "gpiochip1").write_text("pinctrl-bcm2835")
        monkeypatch.setattr(button, "DEVICE_DIRECTORY", device_directory)
        monkeypatch.setattr(gpiod, "Chip", self._open_chip)

    def _open_chip(self, path):
        label = (button.DEVICE_DIRECTORY / path).read_text()

        def request_lines(config, consumer):
            if self.requested:
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            self.requested = label, *config
            return self

        return nullcontext(SimpleNamespace(get_info=lambda: SimpleNamespace(label=label), request_lines=request_lines))

    def press_button(self):
        self._edges.put(gpiod.EdgeEvent.Type.FALLING_EDGE)

    def release_button(self):
        self._edges.put(gpiod.EdgeEvent.Type.RISING_EDGE)

    def wait_edge_events(self, timeout_s):
        with suppress(queue.Empty):
            self._unread_edges.append(self._edges.get(timeout=timeout_s))
        return bool(self._unread_edges)

    def read_edge_events(self, _count):
        return [SimpleNamespace(event_type=self._unread_edges.pop())]

    def release(self):
        self.requested = None
