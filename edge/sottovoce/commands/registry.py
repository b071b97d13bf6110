"""A command group that imports each command on first use, and lists its commands by role."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import click

# Help heading -> command name -> the module that defines the command.
type CommandTable = Mapping[str, Mapping[str, str]]

MAX_SUMMARY_LENGTH = 200  # long enough that click never truncates a command's first sentence


class LazyGroup(click.Group):
    """Serves the commands of `table`, and of each table registered under `entry_point_group`."""

    def __init__(self, name: str, table: CommandTable, entry_point_group: str, **options: Any) -> None:
        super().__init__(name, **options)
        self._table = table
        self._entry_point_group = entry_point_group

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for _, modules in self._iter_sections() for name in modules]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for _, modules in self._iter_sections():
            if cmd_name in modules:
                return _load_command(cmd_name, modules[cmd_name])
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows_by_heading: dict[str, list[tuple[str, str]]] = {}
        for heading, modules in self._iter_sections():
            for name, module_name in modules.items():
                summary = _load_command(name, module_name).get_short_help_str(MAX_SUMMARY_LENGTH)
                rows_by_heading.setdefault(heading, []).append((name, summary))
        for heading, rows in rows_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def _iter_sections(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        """Yields the group's own sections first, because looking up entry points is slow."""
        yield from self._table.items()
        from importlib.metadata import entry_points

        for entry_point in entry_points(group=self._entry_point_group):
            yield from entry_point.load().items()


def _load_command(name: str, module_name: str) -> click.Command:
    members = vars(import_module(module_name)).values()
    return next(member for member in members if isinstance(member, click.Command) and member.name == name)
