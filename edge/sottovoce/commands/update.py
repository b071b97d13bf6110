"""The command `update`."""

import os
import threading
from pathlib import Path

import click

from sottovoce import config
from sottovoce.commands.common import CommandContext, command, install_stop_handler
from sottovoce.commands.terminal import print_error, print_notice
from sottovoce.errors import ConfigError, InvalidInputError, SottovoceError
from sottovoce.storage import installed_models
from sottovoce.system.files import set_private_umask
from sottovoce.system.installation import find_installation


@command("update")
@click.option("--from", "source", metavar="URL|DIR", help="A repository to use instead of the configured one.")
@click.option("--rollback", is_flag=True, help="Restore the previous release. Needs no network.")
@click.option("--watch", is_flag=True, help="Keep watching updates.drop_folder.")
@click.option("--software", is_flag=True, help="Update the software, as sottovoce-software.service does.")
@click.option("--dry-run", is_flag=True, help="With --software: only name the release that the study offers.")
def run_update(
    context: CommandContext, source: str | None, rollback: bool, watch: bool, software: bool, dry_run: bool
) -> None:
    """Install the models that the study has signed for this home. The daemon switches between two segments."""
    if (software and (rollback or watch)) or (dry_run and not software):
        raise InvalidInputError("--rollback and --watch are for models, and --dry-run is for --software")
    if software:
        return _update_software(context, source or context.settings.updates.url, is_dry_run=dry_run)
    from sottovoce.updates.model_update import update_models

    set_private_umask()
    if rollback:
        installed_models.roll_back(context.settings.data, "by hand")
        _print_model_release(context, has_changed=True)
    elif watch:
        _watch_drop_directory(context, source or context.settings.updates.drop_folder)
    else:
        new_release = update_models(context.settings, source or _find_source(context))
        _print_model_release(context, has_changed=bool(new_release))


def _update_software(context: CommandContext, source: str, *, is_dry_run: bool) -> None:
    from sottovoce.updates.software_update import SoftwareUpdater

    if not (installation := find_installation()):
        raise ConfigError("software updates need a box that systemd/install.sh has installed")
    if not os.access(installation.prefix, os.W_OK):
        raise ConfigError(f"only root can change {installation.prefix}; run `sudo systemctl start sottovoce-software`")
    os.umask(0o022)  # the service's user must be able to read the new version
    updater = SoftwareUpdater(installation, context.settings, context.config_file or config.SYSTEM_CONFIG_FILE, source)
    if is_dry_run:
        release = updater.find_offered_release()
        return context.print_result({"offered": release}, f"The study offers release {release or 'none'}.")
    has_changed = updater.update()
    release = installation.get_active_release() or "built-in"
    message = f"{'Now' if has_changed else 'Still'} on software release {release}."
    context.print_result({"release": release, "changed": has_changed}, message)


def _find_source(context: CommandContext) -> str:
    from sottovoce.updates.repository_client import find_repositories

    settings = context.settings.updates
    local_repositories = find_repositories(Path(settings.drop_folder)) if settings.drop_folder else []
    if not (source := settings.url or next(iter(local_repositories), "")):
        raise ConfigError("no repository: set updates.url, or put a repository into updates.drop_folder")
    return source


def _watch_drop_directory(context: CommandContext, directory: str) -> None:
    from sottovoce.capture.directory_watcher import watch_directory_changes
    from sottovoce.updates.model_update import update_models
    from sottovoce.updates.repository_client import find_repositories

    if not directory or not Path(directory).is_dir():
        raise ConfigError(f"updates.drop_folder is {directory!r}; expected an existing directory")
    stop_event = threading.Event()
    install_stop_handler(stop_event.set)
    print_notice(f"Watching {directory}")
    for _ in watch_directory_changes(Path(directory), stop_event):
        for repository in find_repositories(Path(directory)):
            try:
                _print_model_release(context, has_changed=bool(update_models(context.settings, repository)))
            except (SottovoceError, OSError) as error:
                print_error(error)


def _print_model_release(context: CommandContext, *, has_changed: bool) -> None:
    state = installed_models.read_state(context.settings.data)
    release = state.active or "built-in"
    message = f"{'Now' if has_changed else 'Still'} on release {release}."
    context.print_result({"release": release, "changed": has_changed}, message)
    if state.problem and not has_changed:
        print_notice(f"The {state.problem}. It will not be installed again.")
