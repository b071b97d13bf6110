from contextlib import closing

import pytest

from pins import FakeGpioHeader
from sottovoce.board import button
from sottovoce.board.button import Button
from sottovoce.errors import ConfigError
from support import wait_until


@pytest.fixture
def header(tmp_path, monkeypatch):
    return FakeGpioHeader(tmp_path / "dev", monkeypatch)


def test_line_is_requested_on_the_header_and_released(header):
    with closing(Button(17, print, print)):
        assert header.requested == ("pinctrl-bcm2835", 17)
        with pytest.raises(ConfigError, match="GPIO 17 cannot be used: Device or resource busy"):
            Button(17, print, print)
    assert header.requested is None


def test_release_after_a_long_press_or_at_startup_does_not_toggle(header, monkeypatch):
    monkeypatch.setattr(button, "LONG_PRESS_S", 0.1)
    events = []
    with closing(Button(17, lambda: events.append("toggle"), events.append)):
        header.release_button()
        header.press_button()
        wait_until(lambda: events)
        header.release_button()
        header.press_button()
        header.release_button()
        wait_until(lambda: len(events) > 1)
    assert events == [900, "toggle"]


def test_missing_header_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(button, "DEVICE_DIRECTORY", tmp_path)
    with pytest.raises(ConfigError, match="no GPIO header"):
        Button(17, print, print)
