"""Writes each home's files for the boot partition, and records its keys at the study."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_private_key,
)

from sottovoce import clock
from sottovoce.errors import CorruptDataError
from sottovoce.sync.keys import DeviceKeys, generate_key_file, read_key_file
from sottovoce.system.files import write_file_atomically
from sottovoce_study.fleet import devices
from sottovoce_study.fleet.plan import FleetPlan, HomePlan
from sottovoce_study.provisioning import cloud_config
from sottovoce_study.provisioning.cloud_config import DEVICE_KEY_NAME, SSH_KEY_NAME, FleetTemplate
from sottovoce_study.provisioning.roster import Home

# The server must own this file: a box that could rewrite it could lift the restriction.
_SFTP_ONLY = 'restrict,command="internal-sftp"'


def ensure_ssh_key(path: Path) -> str:
    """Generates a private key at `path` unless one is there. Returns its public key."""
    if not path.exists():
        content = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        write_file_atomically(path, content, 0o600)
    try:
        public_key = load_ssh_private_key(path.read_bytes(), None).public_key()
    except (ValueError, TypeError) as error:
        raise CorruptDataError(f"{path}: expected an SSH private key with no passphrase ({error})") from error
    return public_key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def write_card(directory: Path, home: Home, template: FleetTemplate, archive_file: Path) -> None:
    """Keeps the keys that `directory` already has, so that a corrected roster does not lock a running box out."""
    directory.mkdir(0o700, exist_ok=True)
    if not (directory / DEVICE_KEY_NAME).exists():
        write_file_atomically(directory / DEVICE_KEY_NAME, generate_key_file()[0], 0o600)
    ensure_ssh_key(directory / SSH_KEY_NAME)
    keys = {name: (directory / name).read_text() for name in (DEVICE_KEY_NAME, SSH_KEY_NAME)}
    write_file_atomically(directory / "config.toml", cloud_config.build_config(home, template).encode())
    write_file_atomically(directory / "user-data", cloud_config.build_user_data(home, template, keys).encode(), 0o600)
    (directory / archive_file.name).unlink(missing_ok=True)
    (directory / archive_file.name).hardlink_to(archive_file)


def register_card(study_directory: Path, plan: FleetPlan, home: Home, directory: Path) -> None:
    """Expects `home` in `plan`, and pins the key in `directory`. The caller holds the study's lock."""
    home_plan = plan.homes.setdefault(home.name, HomePlan())
    home_plan.participants = list(home.participants)
    home_plan.provisioned_at = home_plan.provisioned_at or clock.get_time()
    keys = DeviceKeys(read_key_file(directory / DEVICE_KEY_NAME))
    if keys.device_id not in home_plan.ssh_public_keys:
        devices.pin_device(study_directory, home.name, keys.public_key)
    home_plan.ssh_public_keys[keys.device_id] = ensure_ssh_key(directory / SSH_KEY_NAME)


def format_authorized_keys(study_directory: Path, plan: FleetPlan) -> str:
    """Returns a line for each box that the study has provisioned, unless it is revoked or its home is retired."""
    return "".join(
        f"{_SFTP_ONLY} {key} sottovoce:{name}:{device_id}\n"
        for name, home in sorted(plan.homes.items())
        for device_id, key in home.ssh_public_keys.items()
        if not home.retired_at and devices.get_status(study_directory, device_id) != "revoked"
    )
