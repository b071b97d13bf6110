"""Builds one box's config.toml, and the cloud-init user-data that installs it."""

import re
from dataclasses import dataclass, field
from typing import Any

import tomli_w
import yaml

from sottovoce.config import parse_config
from sottovoce_study.provisioning.roster import Home, WifiNetwork
from sottovoce_study.provisioning.source_archive import SOURCE_DIRECTORY

CONFIG_DIRECTORY = "/etc/sottovoce"
DEVICE_KEY_NAME = "device.key"
SSH_KEY_NAME = "ssh.key"
LOGIN_USER = "technician"
_INSTALL_UNIT = "install-sottovoce.service"


@dataclass
class FleetTemplate:
    """What all boxes of one provisioning run share."""

    settings: dict[str, Any]  # config.toml's tables
    public_files: dict[str, str] = field(default_factory=dict)  # contents by path on the box
    login_keys: list[str] = field(default_factory=list)  # the technicians' SSH public keys

    def set_setting(self, section: str, key: str, value: str) -> None:
        self.settings.setdefault(section, {})[key] = value

    def add_file(self, name: str, content: str) -> str:
        """Returns the path that the file will have on the box."""
        self.public_files[path := f"{CONFIG_DIRECTORY}/{name}"] = content
        return path


def get_hostname(home: str) -> str:
    return re.sub(r"[_-]+", "-", f"sottovoce-{home.lower()}").rstrip("-")


def build_config(home: Home, template: FleetTemplate) -> str:
    settings = template.settings | {"home": {"id": home.name, "room": home.room}}
    parse_config(settings)
    return tomli_w.dumps(settings)


def build_user_data(home: Home, template: FleetTemplate, keys: dict[str, str]) -> str:
    """`keys` has the contents of the box's own key files, by name."""
    secret_files = {f"{CONFIG_DIRECTORY}/{name}": content for name, content in keys.items()}
    scripts = SOURCE_DIRECTORY / "systemd/first-boot"
    enrolments = "".join(f"  sottovoce enrol NAME --participant {participant}\n" for participant in home.participants)
    public_files = template.public_files | {
        f"/etc/systemd/system/{_INSTALL_UNIT}": (scripts / _INSTALL_UNIT).read_text(),
        "/etc/motd": f"Sottovoce, home {home.name}. Run `sottovoce doctor`, and then with each resident:\n{enrolments}",
    }
    # Without a user made by its imager, Raspberry Pi OS waits at the console for one to be typed in.
    commands = [
        ["systemctl", "disable", "--now", "userconfig.service"],
        ["systemctl", "enable", "--now", "ssh.service"],
    ]
    if home.wifi:
        connection_file = "/etc/NetworkManager/system-connections/sottovoce.nmconnection"
        secret_files[connection_file] = _format_wifi_connection(home.wifi)
        # The radio is blocked until it has a country.
        commands += [
            ["raspi-config", "nonint", "do_wifi_country", home.wifi.country],
            ["nmcli", "connection", "reload"],
        ]
    files_by_mode = {
        "0600": secret_files,
        "0640": {f"{CONFIG_DIRECTORY}/config.toml": build_config(home, template)},
        "0644": public_files,
        "0755": {"/usr/local/sbin/install-sottovoce": (scripts / "install-sottovoce.sh").read_text()},
    }
    user = {
        "name": LOGIN_USER,
        "shell": "/bin/bash",
        "groups": ["adm"],  # to read the system journal
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "lock_passwd": True,
        "ssh_authorized_keys": template.login_keys,
    }
    document = {
        "hostname": get_hostname(home.name),
        "manage_etc_hosts": True,
        "timezone": home.timezone,
        "users": [user],
        "ssh_pwauth": False,
        "write_files": [
            {"path": path, "permissions": mode, "content": content}
            for mode, files in files_by_mode.items()
            for path, content in files.items()
        ],
        "runcmd": [*commands, ["systemctl", "enable", "--now", "--no-block", _INSTALL_UNIT]],
    }
    return "#cloud-config\n" + yaml.dump(document, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True)


def _format_wifi_connection(wifi: WifiNetwork) -> str:
    """NetworkManager's keyfile format. The SSID is a list of bytes, so that none of its characters is special."""
    ssid = "".join(f"{byte};" for byte in wifi.ssid.encode())
    password = wifi.password.replace("\\", "\\\\").replace(" ", "\\s")
    security = f"[wifi-security]\nkey-mgmt=wpa-psk\npsk={password}\n" if password else ""
    connection = "[connection]\nid=sottovoce\ntype=wifi\nautoconnect-retries=0\n"  # 0 retries for ever
    return f"{connection}[wifi]\nssid={ssid}\n{security}[ipv4]\nmethod=auto\n[ipv6]\nmethod=auto\n"


class _BlockDumper(yaml.SafeDumper):
    """Writes the contents of files as readable blocks."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
