from sottovoce.board import sensors


def test_temperature_and_under_voltage_are_read(tmp_path):
    assert sensors.read_sensors(tmp_path) == (None, None)
    files = {
        "thermal/thermal_zone0/temp": "61300",
        "hwmon/hwmon1/name": "rpi_volt",
        "hwmon/hwmon1/in0_lcrit_alarm": "1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert sensors.read_sensors(tmp_path) == (61.3, True)
