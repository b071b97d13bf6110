import subprocess
import sys

from sottovoce.board import ring
from support import create_settings


def test_missing_device_is_reported_until_it_appears(tmp_path):
    device = tmp_path / "everloop"
    led_ring = ring.LedRing(create_settings(tmp_path, resident__ring=str(device)))
    led_ring.show_pattern("listening")
    assert f"{device} is missing" in led_ring.problem
    device.touch()
    led_ring.show_pattern("listening")
    assert (led_ring.problem, device.read_bytes()) == ("", ring.render_frame("listening", 35, dim=False))


def test_empty_device_setting_reports_no_problem(tmp_path):
    (led_ring := ring.LedRing(create_settings(tmp_path, resident__ring=""))).show_pattern("listening")
    assert not led_ring.problem


def test_ring_on_pi_5_is_written_only_if_enabled(tmp_path, monkeypatch):
    (device := tmp_path / "everloop").touch()
    monkeypatch.setattr(ring, "_DEVICE_TREE_FILE", board := tmp_path / "compatible")
    board.write_bytes(b"raspberrypi,5-model-b\0brcm,bcm2712\0")
    (led_ring := ring.LedRing(create_settings(tmp_path, resident__ring=str(device)))).show_pattern("listening")
    assert "Pi 5" in led_ring.problem
    assert not device.read_bytes()
    ring.LedRing(create_settings(tmp_path, resident__ring=str(device), resident__ring_on_pi_5=True)).show_pattern(
        "listening"
    )
    assert any(device.read_bytes())


def test_running_the_module_turns_the_ring_off(tmp_path):
    (device := tmp_path / "everloop").write_bytes(ring.render_frame("hearing", 18, dim=False))
    (tmp_path / "config.toml").write_text(f'capture.preset = "matrix-voice"\nresident.ring = "{device}"')
    subprocess.run([sys.executable, "-m", "sottovoce.board.ring", tmp_path / "config.toml"], check=True)
    assert device.read_bytes() == bytes(72)
