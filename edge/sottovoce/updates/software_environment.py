"""Builds the virtual environment of a software release, and runs its commands."""

import json
import os
import subprocess
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sottovoce.errors import SottovoceError
from sottovoce.system.installation import RELEASE_FILE, Installation

SOFTWARE_DIRECTORY = "software"  # the software repository, inside the models' repository
MAX_WHEEL_BYTES = 128 << 20
PROJECT_DIRECTORY = "sottovoce_study/source"  # in the wheel
PROJECT_FILES = "pyproject.toml", "uv.lock"
COMMAND_TIMEOUT_S = 1800
EXTRAS_FILE = "extras"  # in each environment: the names of its extras, one a line


class SoftwareManifest(msgspec.Struct, frozen=True):
    format: Literal[1]
    wheel: Annotated[str, msgspec.Meta(pattern=r"^sottovoce-[\w.+!-]+\.whl\Z")]  # its file name
    is_one_way: bool = False  # install it even if the previous version cannot open the data that it has migrated


@dataclass(frozen=True)
class SoftwareRelease:
    name: str
    manifest: SoftwareManifest
    wheel: bytes  # it holds the lock file, with the version and the hashes of each library


class CommandError(SottovoceError):
    """A child process failed or timed out."""


def get_wheel_target(release: str) -> str:
    return f"wheels/{release}.whl"


def run_command(description: str, arguments: Sequence[str | Path], *, check: bool = True, **options: Any) -> str:
    """Returns the standard output. `description` names the command in an error; `options` go to `subprocess.run`."""
    try:
        result = subprocess.run(
            arguments, capture_output=True, text=True, errors="replace", timeout=COMMAND_TIMEOUT_S, cwd="/", **options
        )
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{description} did not finish in {COMMAND_TIMEOUT_S} s") from error
    if check and result.returncode:
        detail = " ".join(result.stderr.split())[-300:] or f"exit status {result.returncode}"
        raise CommandError(f"{description} failed: {detail}")
    return str(result.stdout)


def build_environment(installation: Installation, release: SoftwareRelease) -> Path:
    """Installs `release` beside the running version, with the same extras, and returns its environment."""
    prefix = installation.prefix
    environment = prefix / f"venv-{release.name}"
    scratch_directory = prefix / f"tmp-{release.name}"  # /tmp is in RAM, and too small
    scratch_directory.mkdir()
    extras = (installation.stable_environment / EXTRAS_FILE).read_text()
    (wheel_file := scratch_directory / release.manifest.wheel).write_bytes(release.wheel)
    with zipfile.ZipFile(wheel_file) as wheel:
        wheel.extractall(scratch_directory, [f"{PROJECT_DIRECTORY}/{name}" for name in PROJECT_FILES])
    variables = os.environ | {
        "HOME": str(scratch_directory),  # the unit's sandbox hides root's
        "TMPDIR": str(scratch_directory),
        "UV_PYTHON_INSTALL_DIR": str(prefix / "python"),
    }

    def run_uv(description: str, *arguments: str | Path) -> None:
        run_command(description, [prefix / "uv", "--quiet", "--no-cache", *arguments], env=variables)

    # The same steps as systemd/install.sh's.
    project = f"--project={scratch_directory / PROJECT_DIRECTORY}"
    requirements_file = scratch_directory / "requirements.txt"
    selection = "--no-dev", "--no-emit-project", *(f"--extra={extra}" for extra in extras.split())
    install = "pip", "install", f"--python={environment}", "--no-deps", "--only-binary=:all:"
    run_uv("installing Python", "venv", project, environment)
    run_uv("reading the lock file", "export", project, "--frozen", *selection, "--output-file", requirements_file)
    run_uv("installing the libraries", *install, "--require-hashes", "--requirement", requirements_file)
    run_uv("installing the wheel", *install, wheel_file)
    # The service cannot write bytecode. Some libraries hold files that do not compile, so errors are ignored.
    compile_all = ["-m", "compileall", "-qq", "-x", "/tests/", str(environment / "lib")]
    run_command("compiling", [environment / "bin/python", *compile_all], check=False)
    (environment / EXTRAS_FILE).write_text(extras)
    (environment / RELEASE_FILE).write_text(release.name)
    os.sync()
    return environment


@dataclass(frozen=True)
class ServiceAccount:
    """Runs commands as the owner of `data_directory`, with the settings in `config_file`."""

    data_directory: Path
    config_file: Path

    def run_program(self, description: str, arguments: Sequence[str | Path], *, check: bool = True) -> str:
        owner = self.data_directory.stat()
        is_owner = owner.st_uid == os.geteuid()
        identity: dict[str, Any] = {} if is_owner else {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        variables = os.environ | {"HOME": str(self.data_directory)}
        return run_command(description, arguments, check=check, env=variables, **identity)

    def run_sottovoce(
        self, environment: Path, *arguments: str | Path, data_directory: Path | None = None, check: bool = True
    ) -> list[dict[str, Any]]:
        """Runs the version in `environment`, and returns its JSON output."""
        options = "--json", "--config", self.config_file, "--data", data_directory or self.data_directory
        output = self.run_program(
            f"`{arguments[0]}`", [environment / "bin/sottovoce", *arguments, *options], check=check
        )
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    def query_status(self, environment: Path) -> dict[str, Any]:
        """Returns `status --json`, or an empty dictionary if that command fails."""
        return next(iter(self.run_sottovoce(environment, "status", check=False)), {})
