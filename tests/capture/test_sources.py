from pathlib import Path

import pytest

from sottovoce.capture import device, presets, sources
from sottovoce.config import CaptureSettings


@pytest.mark.parametrize(("firmware_channels", "microphones"), [(6, [1, 2, 3, 4]), (1, [0])])
def test_a_respeaker_usb_array_opens_with_either_firmware(firmware_channels, microphones):
    device_info = {
        "name": "ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:1,0)",
        "max_input_channels": firmware_channels,
    }
    _, name, channels = device.select_device(CaptureSettings(), [device_info])
    assert channels == firmware_channels
    assert list(range(channels))[presets.select_preset(name, channels).microphones] == microphones


@pytest.mark.parametrize("source", ["", "MATRIXIO"])
def test_device_name_is_recognised_in_an_unreadable_working_directory(monkeypatch, source):
    def raise_permission_error(path, **_):
        raise PermissionError(13, "Permission denied", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", raise_permission_error)
        kind = sources.get_source_kind(source)
    assert kind == "device"
