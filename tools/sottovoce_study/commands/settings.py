"""The command group `lab settings`."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from sottovoce.commands.common import CommandContext, Group
from sottovoce.commands.terminal import print_notice
from sottovoce.config import Config
from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.storage import audit, remote_settings
from sottovoce.storage.remote_settings import REMOTE_KEYS, Values
from sottovoce.system.files import lock_directory
from sottovoce_study.commands.editing import require_study_directory
from sottovoce_study.commands.report import require_known_homes
from sottovoce_study.fleet import plan

_home_option = click.option("--home", "homes", multiple=True, metavar="HOME", help="Only this home; repeatable.")


@click.group("settings", cls=Group)
def settings_group() -> None:
    """Change the boxes' operational settings from the study."""


@settings_group.command("set", epilog=f"Keys: {', '.join(REMOTE_KEYS)}.")
@click.argument("assignments", metavar="KEY=VALUE...", nargs=-1, required=True)
@_home_option
def set_settings(context: CommandContext, assignments: list[str], homes: list[str]) -> None:
    """Set values, which each box applies at its next sync. A list is written as a,b."""
    values = dict(map(_parse_assignment, assignments))
    _change_settings(context, homes, remote_settings.validate_values(values))


@settings_group.command("unset")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@_home_option
def unset_settings(context: CommandContext, keys: list[str], homes: list[str]) -> None:
    """Remove values. A home then follows the fleet's value, or else its box's config.toml."""
    _change_settings(context, homes, dict.fromkeys(keys))


@settings_group.command("list")
@_home_option
def list_settings(context: CommandContext, homes: list[str]) -> None:
    """Show the values that are set: all of them, or those that apply in a home."""
    study_directory = require_study_directory(context)
    require_known_homes(homes, plan.list_known_homes(study_directory))
    fleet_plan = plan.read_plan(study_directory)
    scopes: dict[str | None, Values] = {home: fleet_plan.get_settings(home) for home in homes}
    scopes = scopes or {None: fleet_plan.settings, **{name: home.settings for name, home in fleet_plan.homes.items()}}
    for home, values in scopes.items():
        for key, value in sorted(values.items()):
            _print_setting(context, home, key, value)


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Takes TOML's syntax, with or without the quotes that a shell removes."""
    key, separator, text = map(str.strip, assignment.partition("="))
    if not separator:
        raise InvalidInputError(f"{assignment!r}: expected KEY=VALUE, as storage.quota_gb=8")
    if key in REMOTE_KEYS and isinstance(remote_settings.get_values(Config(), [key])[key], list):
        return key, [item.strip() for item in re.sub(r"""[][ "']""", "", text).split(",") if item]
    try:
        return key, json.loads(text.lower())
    except ValueError:
        return key, text.strip("\"'")


def _change_settings(context: CommandContext, homes: Sequence[str], values: Values) -> None:
    """Changes the values of `homes`, or of the whole fleet if it is empty. None removes a key."""
    from sottovoce_study.fleet.desired_states import publish_desired_states

    study_directory = require_study_directory(context)
    require_known_homes(homes, plan.list_known_homes(study_directory))
    changes = [(home, key, value) for home in dict.fromkeys(homes) or [None] for key, value in values.items()]
    with lock_directory(study_directory):
        with plan.edit_plan(study_directory) as fleet_plan:
            for home, key, value in changes:
                settings = fleet_plan.homes.setdefault(home, plan.HomePlan()).settings if home else fleet_plan.settings
                if value is not None:
                    settings[key] = value
                elif settings.pop(key, None) is None:
                    raise NotFoundError(f"{key} is not set for {home or 'the whole fleet'}; see `lab settings list`")
            for change in changes:
                audit.append_event(study_directory, "settings", _describe_setting(*change))
        publish_desired_states(study_directory)
    for change in changes:
        _print_setting(context, *change)
    exceptions = [name for name, home in fleet_plan.homes.items() if home.settings.keys() & values.keys()]
    if exceptions and not homes:
        print_notice(f"These homes keep a value of their own: {', '.join(exceptions)}.")


def _describe_setting(home: str | None, key: str, value: Any) -> str:
    return f"{home or 'all homes'}: {key} {'unset' if value is None else f'= {json.dumps(value)}'}"


def _print_setting(context: CommandContext, home: str | None, key: str, value: Any) -> None:
    context.print_result({"home": home, "key": key, "value": value}, _describe_setting(home, key, value))
