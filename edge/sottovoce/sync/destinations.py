"""The inbox as a device reaches it: a local directory, such as a USB stick, or a directory on an SFTP server."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from sottovoce.config import SyncSettings
from sottovoce.errors import ConfigError, NotFoundError, TransferError
from sottovoce.system.files import fsync_path

TRANSFER_TIMEOUT_S = 3600
# The device and the researcher often use different accounts. Every file is encrypted, or is a receipt.
_FILE_MODE = 0o644
_SSH_FAILURE = 255
_PWD_REPLY = "Remote working directory"


class Destination(Protocol):
    def write_file(self, name: str, data: bytes, partial_name: str) -> None:
        """Writes `data` as `partial_name`, and renames it to `name` once it is complete."""

    def get_sizes(self, names: Sequence[str]) -> dict[str, int]:
        """Returns the size in bytes of each file that exists."""

    def read_files(self, names: Sequence[str]) -> dict[str, bytes]:
        """Returns the content of each file that exists. Raises TransferError if one exists and cannot be read."""

    def remove_files(self, names: Sequence[str]) -> None:
        """Removes those files that exist and that this account may remove."""


class DirectoryDestination:
    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():  # creating it would fill the card when the stick is not mounted
            raise NotFoundError(f"{directory}: no such directory; is the stick mounted?")
        self._directory = directory

    def write_file(self, name: str, data: bytes, partial_name: str) -> None:
        partial_path = self._directory / partial_name
        try:
            partial_path.write_bytes(data)
            with suppress(PermissionError):  # FAT has no modes
                partial_path.chmod(_FILE_MODE)
            fsync_path(partial_path)
            if partial_path.read_bytes() != data:
                raise TransferError(f"{self._directory / name}: the file does not read back as it was written")
            partial_path.replace(self._directory / name)
        finally:
            partial_path.unlink(missing_ok=True)
        fsync_path(self._directory)

    def get_sizes(self, names: Sequence[str]) -> dict[str, int]:
        return {name: path.stat().st_size for name in names if (path := self._directory / name).is_file()}

    def read_files(self, names: Sequence[str]) -> dict[str, bytes]:
        try:
            return {name: (self._directory / name).read_bytes() for name in self.get_sizes(names)}
        except OSError as error:
            raise TransferError(f"{error.filename}: {error.strerror}") from error

    def remove_files(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError, PermissionError):
                (self._directory / name).unlink()


class SftpDestination:
    """Needs only SFTP on the server, so the account can be one with no shell."""

    def __init__(self, address: str, ssh_config: str, scratch_directory: Path) -> None:
        self._address, self._scratch_directory = address, scratch_directory
        self._options = ["-oConnectTimeout=30", "-oServerAliveInterval=30"]
        if ssh_config:
            try:
                Path(ssh_config).read_bytes()
            except OSError as error:
                raise ConfigError(f"sync.ssh_config: cannot read {ssh_config}: {error.strerror}") from error
            self._options += ["-F", ssh_config]
        if _PWD_REPLY not in (process := self._run_sftp(["pwd"], scratch_directory)).stdout:
            message = " ".join(process.stderr.split())
            is_connected = process.returncode != _SSH_FAILURE  # or else a missing file is one of ours, such as the key
            is_missing = is_connected and (not message or re.search("not found|No such file|Not a directory", message))
            raise TransferError(f"{address}: {'no such directory on the server' if is_missing else message}")

    def write_file(self, name: str, data: bytes, partial_name: str) -> None:
        with tempfile.TemporaryDirectory(dir=self._scratch_directory) as directory:
            Path(directory, name).write_bytes(data)
            commands = f"put {name} {partial_name}", f"-chmod {_FILE_MODE:o} {partial_name}"
            self._run_commands([*commands, f"rename {partial_name} {name}"], Path(directory))

    def get_sizes(self, names: Sequence[str]) -> dict[str, int]:
        listing = self._run_commands([f"-ls -ln {name}" for name in names], self._scratch_directory)
        rows = (line.split() for line in listing.splitlines() if line.startswith("-"))
        return {Path(row[-1]).name: int(row[4]) for row in rows}

    def read_files(self, names: Sequence[str]) -> dict[str, bytes]:
        existing = list(self.get_sizes(names))
        with tempfile.TemporaryDirectory(dir=self._scratch_directory) as directory:
            self._run_commands([f"get {name}" for name in existing], Path(directory))
            return DirectoryDestination(Path(directory)).read_files(existing)

    def remove_files(self, names: Sequence[str]) -> None:
        self._run_commands([f"-rm {name}" for name in names], self._scratch_directory)

    def _run_commands(self, commands: list[str], local_directory: Path) -> str:
        """Returns sftp's output. A command that starts with "-" may fail."""
        if not commands:
            return ""
        if (process := self._run_sftp(commands, local_directory)).returncode:
            raise TransferError(f"{self._address}: {' '.join(process.stderr.split())}")
        return process.stdout

    def _run_sftp(self, commands: list[str], local_directory: Path) -> subprocess.CompletedProcess[str]:
        # Given a file, sftp would download it and ignore the commands. No file has a "." inside it.
        remote_directory = self._address.rstrip("/") + ("." if self._address.endswith(":") else "/.")
        try:
            return subprocess.run(
                ["sftp", "-b", "-", *self._options, "--", remote_directory],
                input="\n".join(commands),
                text=True,
                capture_output=True,
                cwd=local_directory,
                timeout=TRANSFER_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired as error:
            raise TransferError(f"{self._address}: the transfer took over {TRANSFER_TIMEOUT_S} s") from error


def is_sftp_address(destination: str) -> bool:
    """As for scp, a colon before any slash ends a host name."""
    return bool(re.match(r"[^/]+:", destination))


def open_destination(settings: SyncSettings, scratch_directory: Path) -> Destination:
    if is_sftp_address(settings.destination):
        ssh_config = settings.ssh_config and str(Path(settings.ssh_config).absolute())
        return SftpDestination(settings.destination, ssh_config, scratch_directory)
    return DirectoryDestination(Path(settings.destination))
