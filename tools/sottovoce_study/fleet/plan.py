"""What the study intends for its fleet: which homes are expected or retired, and their remote settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from sottovoce.errors import CorruptDataError
from sottovoce.storage.remote_settings import Values
from sottovoce.system.files import lock_directory, write_file_atomically

FLEET_DIRECTORY = "fleet"
PLAN_FILE = f"{FLEET_DIRECTORY}/plan.json"


class HomePlan(msgspec.Struct, omit_defaults=True):
    participants: list[str] = []  # those whom the roster expects to enrol there
    provisioned_at: float | None = None  # in Unix seconds, as is the next
    retired_at: float | None = None
    ssh_public_keys: dict[str, str] = {}  # by the id of each device that was provisioned for it
    settings: Values = {}  # they take precedence over the fleet's


class FleetPlan(msgspec.Struct):
    format: Literal[1] = 1
    settings: Values = {}
    homes: dict[str, HomePlan] = {}

    def get_settings(self, home: str) -> Values:
        return self.settings | self.homes.get(home, HomePlan()).settings

    def list_retired_homes(self, time: float) -> list[str]:
        """Returns those that were retired by the Unix `time`."""
        return [name for name, home in self.homes.items() if home.retired_at and home.retired_at <= time]


def read_plan(study_directory: Path) -> FleetPlan:
    path = study_directory / PLAN_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=FleetPlan) if path.exists() else FleetPlan()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptDataError(f"{path} cannot be read ({error}); restore it from a backup") from error


@contextmanager
def edit_plan(study_directory: Path) -> Iterator[FleetPlan]:
    """Writes the plan when the block ends without an error."""
    with lock_directory(study_directory / FLEET_DIRECTORY):
        yield (plan := read_plan(study_directory))
        write_file_atomically(study_directory / PLAN_FILE, msgspec.json.format(msgspec.json.encode(plan)))


def list_known_homes(study_directory: Path) -> list[str]:
    """Returns the homes that were provisioned or collected."""
    collected_homes = {path.name for path in study_directory.glob("homes/*") if path.is_dir()}
    return sorted(collected_homes | read_plan(study_directory).homes.keys())
