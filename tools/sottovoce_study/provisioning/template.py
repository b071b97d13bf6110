"""Turns the options of `lab provision` into the settings and files that all its boxes share."""

import re
import tomllib
from pathlib import Path
from typing import Any

import pyrage
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from sottovoce.config import load_config
from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.storage.sealing import parse_recipient
from sottovoce.sync.destinations import is_sftp_address
from sottovoce.updates.software_environment import SOFTWARE_DIRECTORY
from sottovoce_study.provisioning.cloud_config import CONFIG_DIRECTORY, DEVICE_KEY_NAME, SSH_KEY_NAME, FleetTemplate

DATA_DIRECTORY = "/var/lib/sottovoce"
_HOST_ALIAS = "sottovoce-study"  # the server's name in known_hosts, whatever its address and port


def read_template(config_file: Path | None) -> FleetTemplate:
    """Starts from the settings in `config_file`, if given."""
    settings: dict[str, Any] = {}
    if config_file:
        load_config(config_file)
        settings = tomllib.loads(config_file.read_text(encoding="utf-8-sig"))
    template = FleetTemplate(settings | {"data": DATA_DIRECTORY})
    template.set_setting("updates", "software_root", "")  # only `add_updates` may turn software updates on
    return template


def add_sync(template: FleetTemplate, study_key: str, destination: str, host_key_file: Path | None) -> None:
    """`study_key` is the public key or its secret's file. With no `host_key_file`, the first host key is trusted."""
    template.set_setting("sync", "destination", destination)
    template.set_setting("sync", "public_key", _read_public_key(study_key))
    template.set_setting("sync", "device_key", DEVICE_KEY_NAME)
    if not is_sftp_address(destination):
        if host_key_file or not Path(destination).is_absolute():
            raise InvalidInputError(
                f"--destination is {destination!r}; expected USER@HOST:DIRECTORY, or an absolute path"
            )
        return
    if not re.match(r"(sftp://)?[^/:@\s]+@", destination):
        raise InvalidInputError(f"--destination is {destination!r}; expected a user name, as in USER@HOST:DIRECTORY")
    options = {
        "IdentityFile": f"{CONFIG_DIRECTORY}/{SSH_KEY_NAME}",
        "IdentitiesOnly": "yes",
        "HostKeyAlias": _HOST_ALIAS,
    }
    if host_key_file:
        known_hosts = "".join(f"{_HOST_ALIAS} {key}\n" for key in read_ssh_public_keys(host_key_file))
        options |= {"UserKnownHostsFile": template.add_file("known_hosts", known_hosts), "StrictHostKeyChecking": "yes"}
    else:
        options |= {"UserKnownHostsFile": f"{DATA_DIRECTORY}/sync/known_hosts", "StrictHostKeyChecking": "accept-new"}
    ssh_config = "".join(f"{name} {value}\n" for name, value in options.items())
    template.set_setting("sync", "ssh_config", template.add_file("ssh_config", ssh_config))


def add_updates(template: FleetTemplate, repository: Path, url: str | None, *, has_software_updates: bool) -> None:
    """`repository` is the directory from `lab publish`. Without its `url`, boxes look for it on the USB stick."""
    if url and not re.fullmatch(r"https?://\S+", url):
        raise InvalidInputError(f"--url is {url!r}; expected http:// or https://")
    if has_software_updates and not url:
        raise InvalidInputError("--software-updates needs --url")
    template.set_setting("updates", *(("url", url) if url else ("drop_folder", "/media")))
    template.set_setting("updates", "root", template.add_file("root.json", _read_root(repository, "lab publish")))
    if has_software_updates:
        root = _read_root(repository / SOFTWARE_DIRECTORY, "lab publish --software")
        template.set_setting("updates", "software_root", template.add_file("software-root.json", root))


def read_ssh_public_keys(path: Path) -> list[str]:
    """Returns "TYPE KEY" for each line of a .pub file, an authorized_keys file or ssh-keyscan's output."""
    keys = re.findall(r"^(?!#)(?:\S+ +)??((?:ssh|ecdsa|sk)-\S+ \S+)", path.read_text(errors="replace"), re.MULTILINE)
    try:
        for key in keys or [""]:
            load_ssh_public_key(key.encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise InvalidInputError(f"{path}: expected SSH public keys, as in a .pub file") from error
    return keys


def _read_public_key(study_key: str) -> str:
    if study_key.startswith("AGE-SECRET-KEY-"):
        raise InvalidInputError("--key is the secret key itself; give its file, or the public key (age1...)")
    if study_key.startswith("age1") and not Path(study_key).exists():
        return str(parse_recipient(study_key))
    secret_keys = re.findall(r"^AGE-SECRET-KEY-\w+", Path(study_key).read_text(errors="replace"), re.MULTILINE)
    try:
        (secret_key,) = secret_keys
        return str(pyrage.x25519.Identity.from_str(secret_key).to_public())
    except (ValueError, pyrage.IdentityError) as error:
        raise InvalidInputError(f"{study_key}: expected one key from `lab key`; or give --key age1...") from error


def _read_root(repository: Path, command: str) -> str:
    if not (path := repository / "root.json").is_file():
        raise NotFoundError(
            f"{path} does not exist; --repo is the directory that `{command}` writes, and --url its URL"
        )
    return path.read_text()
