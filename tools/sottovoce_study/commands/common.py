"""What the workstation's commands share: parallel execution, and printing findings."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import click

from sottovoce.commands import common
from sottovoce.commands.common import CommandContext

scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Work on a Dask cluster.")


class ParallelCommand(common.Command):
    """Runs its jobs on every core, or on the Dask cluster that `--scheduler` names."""

    def run_callback(self, ctx: click.Context) -> Any:
        from sottovoce_study import workers

        with workers.use_scheduler(ctx.params.pop("scheduler", None)):
            return super().run_callback(ctx)

    def get_required_extra(self, package: str) -> str:
        return "lab" if package == "distributed" else "study"


command = partial(click.command, cls=ParallelCommand)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name} {_format_value(item)}" for name, item in value.items()]
    if isinstance(value, list):
        return ", ".join(map(_format_value, value)) or "none"
    return "-" if value is None else str(value)


def print_findings(context: CommandContext, findings: Iterable[dict[str, Any]]) -> None:
    """Prints one line for each finding. Its values may be numpy scalars."""
    for finding in findings:
        values = json.loads(json.dumps(finding, default=float))
        context.print_result(values, "; ".join(f"{name}: {_format_value(value)}" for name, value in values.items()))
