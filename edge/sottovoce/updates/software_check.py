"""Checks a new software version before the box switches to it: the demo, and a migration of a copy of the data.

`python -m sottovoce.updates.software_check SOURCE DESTINATION` makes that copy, as the service's user.
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from sottovoce import DEMO
from sottovoce.errors import ConflictError, StorageError
from sottovoce.storage.data_directory import SOFTWARE_CHECK_DIRECTORY
from sottovoce.updates.software_environment import CommandError, ServiceAccount

# Clips and features are too large to copy, and no migration may depend on having room to rewrite them.
_NOT_COPIED = shutil.ignore_patterns("clips", "features", "sync", "staging", "work", ".*", "*.sock", "*.sqlite-*")


def check_software(account: ServiceAccount, stable_environment: Path, new_environment: Path) -> bool:
    """Returns whether the stable version can open the data that the new one has migrated.

    Raises CommandError if the new version fails. Any other error is not that version's fault.
    """
    check_directory = account.data_directory / SOFTWARE_CHECK_DIRECTORY
    sentinel = check_directory / "sentinel"  # an erasure deletes `check_directory`, and no command creates this again
    account.run_program("starting the check", ["mkdir", "-p", sentinel])
    try:
        if not account.run_sottovoce(new_environment, "run", "--demo", data_directory=check_directory / "demo"):
            raise CommandError("it stored nothing of the demo")
        return _check_migration(account, stable_environment, new_environment, check_directory / "data")
    finally:
        if not account.run_program("finding the sentinel", ["ls", "-d", sentinel], check=False):
            raise ConflictError("an erasure interrupted the check of the new version; the next run repeats it")


def _check_migration(account: ServiceAccount, stable_environment: Path, new_environment: Path, data_copy: Path) -> bool:
    def count_residents(environment: Path) -> int:
        return len(account.run_sottovoce(environment, "residents", "list", data_directory=data_copy))

    def open_copy(environment: Path) -> int:
        """Processes a recording, which needs the store, the models and the voiceprints. Returns the resident count."""
        account.run_sottovoce(environment, "process", "--again", DEMO, data_directory=data_copy)
        return count_residents(environment)

    python = stable_environment / "bin/python"
    try:
        account.run_program("copying the data", [python, "-P", "-m", __name__, account.data_directory, data_copy])
        expected_count = count_residents(stable_environment)
    except CommandError as error:
        raise StorageError(str(error)) from error
    if (resident_count := open_copy(new_environment)) != expected_count:
        raise CommandError(f"its migration left {resident_count} of {expected_count} residents")
    try:
        return open_copy(stable_environment) == expected_count
    except CommandError:
        return False


def delete_check_directory(account: ServiceAccount) -> None:
    check_directory = account.data_directory / SOFTWARE_CHECK_DIRECTORY
    account.run_program("deleting the copy of the data", ["rm", "-rf", check_directory])


def _copy_file(source: str, destination: str) -> None:
    """The daemon is running, so a database is copied with SQLite's backup API."""
    if source.endswith(".sqlite"):
        with closing(sqlite3.connect(source)) as database, closing(sqlite3.connect(destination)) as copy:
            database.backup(copy)
    else:
        shutil.copy2(source, destination)


if __name__ == "__main__":
    shutil.copytree(sys.argv[1], sys.argv[2], ignore=_NOT_COPIED, copy_function=_copy_file)
