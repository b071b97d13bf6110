"""The commands that set up a study and its boxes."""

import shlex
from pathlib import Path

import click

from sottovoce import clock
from sottovoce.commands.common import PATH, CommandContext, command
from sottovoce.commands.terminal import print_notice
from sottovoce.errors import ConflictError, InvalidInputError
from sottovoce.storage import audit
from sottovoce.storage.study_directory import mark_study_directory
from sottovoce.system.files import create_private_file, lock_directory, set_private_umask, write_file_atomically
from sottovoce_study.commands.editing import require_study_directory
from sottovoce_study.commands.report import require_known_homes
from sottovoce_study.fleet import plan

LOGIN_KEY_NAME = "technician.key"


@command("key")
@click.argument("key_file", metavar="OUT", type=PATH)
def generate_key(context: CommandContext, key_file: Path) -> None:
    """Generate the study's secret key, and print the public one for each box's sync.public_key."""
    import pyrage

    identity = pyrage.x25519.Identity.generate()
    public_key = str(identity.to_public())
    with create_private_file(key_file) as file:
        file.write(f"# public key: {public_key}\n{identity}\n".encode())
    context.print_result({"public_key": public_key}, public_key)


@command("provision")
@click.argument("roster_file", metavar="ROSTER", type=PATH)
@click.option("--out", "output_directory", type=PATH, required=True, metavar="DIR", help="Gets a directory per home.")
@click.option("--key", "study_key", required=True, metavar="KEY", help="The file from `lab key`, or its public key.")
@click.option("--destination", required=True, metavar="DEST", help="USER@HOST:DIRECTORY, or /media/sottovoce.")
@click.option("--host-key", "host_key_file", type=PATH, metavar="FILE", help="The SFTP server's public host key.")
@click.option("--repo", "repository", type=PATH, metavar="DIR", help="From `lab publish`; turns model updates on.")
@click.option("--url", metavar="URL", help="Where that directory is hosted.")
@click.option("--software-updates", "has_software_updates", is_flag=True, help="Let the study replace the boxes' code.")
@click.option("--template", "template_file", type=PATH, metavar="FILE", help="A config.toml for every box.")
@click.option(
    "--login-key", "login_key_file", type=PATH, metavar="FILE", help="Technicians' SSH public keys; else one is made."
)
def provision_homes(
    context: CommandContext,
    roster_file: Path,
    output_directory: Path,
    study_key: str,
    destination: str,
    host_key_file: Path | None,
    repository: Path | None,
    url: str | None,
    has_software_updates: bool,
    template_file: Path | None,
    login_key_file: Path | None,
) -> None:
    """Write the files that install each home's box at its first boot.

    ROSTER is a CSV or xlsx file with the columns home, participant and timezone, and optionally room, wifi_ssid,
    wifi_password and wifi_country.
    """
    from sottovoce.sync.destinations import is_sftp_address
    from sottovoce_study.provisioning import cards, cloud_config, roster, source_archive, template

    homes = roster.read_roster(roster_file)
    fleet_template = template.read_template(template_file)
    template.add_sync(fleet_template, study_key, destination, host_key_file)
    if repository:
        template.add_updates(fleet_template, repository, url, has_software_updates=has_software_updates)
    elif url or has_software_updates:
        raise InvalidInputError("--url and --software-updates need --repo")
    fleet_template.login_keys = template.read_ssh_public_keys(login_key_file) if login_key_file else []
    study_directory = context.study_directory or context.data_directory.path
    if not context.study_directory and context.data_directory.read_identity():
        raise ConflictError(f"{study_directory} is a box's data directory; give the study's with --data")
    _require_distinct_names([home.name for home in homes], plan.list_known_homes(study_directory))

    set_private_umask()
    output_directory.mkdir(0o700, parents=True, exist_ok=True)
    if not login_key_file:
        fleet_template.login_keys = [cards.ensure_ssh_key(output_directory / LOGIN_KEY_NAME)]
    archive_file = output_directory / source_archive.ARCHIVE_NAME
    write_file_atomically(archive_file, source_archive.build_source_archive())
    mark_study_directory(study_directory)
    with lock_directory(study_directory), plan.edit_plan(study_directory) as fleet_plan:
        for home in homes:
            if home.name in fleet_plan.homes and fleet_plan.homes[home.name].retired_at:
                print_notice(f"Skipped {home.name}, which is retired.")
                continue
            cards.write_card(directory := output_directory / home.name, home, fleet_template, archive_file)
            cards.register_card(study_directory, fleet_plan, home, directory)
            hostname = cloud_config.get_hostname(home.name)
            record = {"home": home.name, "directory": str(directory), "hostname": hostname}
            identity_option = [] if login_key_file else ["-i", str(output_directory / LOGIN_KEY_NAME)]
            login_command = shlex.join(["ssh", *identity_option, f"{cloud_config.LOGIN_USER}@{hostname}.local"])
            context.print_result(record, f"{home.name:16} {directory}  {login_command}")
    print_notice(f"The study in {study_directory} now expects these homes. {output_directory} holds their secret keys.")
    if is_sftp_address(destination):
        authorized_keys = cards.format_authorized_keys(study_directory, fleet_plan)
        write_file_atomically(path := output_directory / "authorized_keys", authorized_keys.encode())
        path.chmod(0o644)  # a copy keeps this mode, and sshd reads the file as the boxes' user
        print_notice(f"Install {path} on the SFTP server.")
        if not host_key_file:
            print_notice("warning: with no --host-key, each box trusts the first server that answers")


def _require_distinct_names(names: list[str], known_names: list[str]) -> None:
    by_lower_case = {name.lower(): name for name in known_names}
    for name in names:
        if (known_name := by_lower_case.get(name.lower(), name)) != name and name not in known_names:
            raise ConflictError(f"the roster has the home {name!r}, and the study has {known_name!r}; use one spelling")


@command("retire")
@click.argument("homes", metavar="HOME...", nargs=-1, required=True)
@click.option("--undo", is_flag=True, help="Expect a box there again.")
def retire_homes(context: CommandContext, homes: list[str], undo: bool) -> None:
    """Stop expecting a box in these homes. Their data stays."""
    study_directory = require_study_directory(context)
    require_known_homes(homes, plan.list_known_homes(study_directory))
    outcome = "expected again" if undo else "retired"
    with plan.edit_plan(study_directory) as fleet_plan:
        for name in homes:
            audit.append_event(study_directory, "fleet", f"{name} {outcome}")
            home = fleet_plan.homes.setdefault(name, plan.HomePlan())
            home.retired_at = None if undo else home.retired_at or clock.get_time()
            context.print_result({"home": name, "retired": not undo}, f"{name} is {outcome}.")
