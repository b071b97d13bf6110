"""The Pi's thermometer and voltage alarm."""

from pathlib import Path

THROTTLE_TEMPERATURE_C = 80


def read_sensors(sysfs_directory: Path = Path("/sys/class")) -> tuple[float | None, bool | None]:
    """Returns the temperature in Celsius and whether there is under-voltage; None for a missing sensor."""
    temperature_file = sysfs_directory / "thermal/thermal_zone0/temp"
    alarm_files = [
        path.parent / "in0_lcrit_alarm"
        for path in sysfs_directory.glob("hwmon/*/name")
        if "rpi_volt" in path.read_text()
    ]
    return (
        int(temperature_file.read_text()) / 1000 if temperature_file.exists() else None,
        alarm_files[0].read_text().strip() == "1" if alarm_files else None,
    )
