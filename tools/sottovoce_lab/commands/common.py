"""What the lab's commands share."""

from functools import partial
from typing import Any

import click

from sottovoce.commands import common
from sottovoce.commands.common import PATH, CommandContext, create_choice
from sottovoce.config import Method
from sottovoce_lab.train import scale
from sottovoce_study.commands.common import ParallelCommand

corpus_argument = click.argument("corpus_directory", metavar="CORPUS", type=PATH)
corpora_argument = click.argument("corpora", type=PATH)
split_option = click.option("--split", default="test", show_default=True, help="The split of the corpus index.")
seed_option = click.option("--seed", default=0, help="The same seed gives the same result.")
scale_option = click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies the steps and the made-up examples. 0.001 tries the corpora quickly, and gives a useless model.",
)
method_option = partial(click.option, "--method", type=create_choice(Method), show_default=True, help="The disguise.")


class LabCommand(ParallelCommand):
    """Applies `--scale` to a recipe. Recipes need the extra `train`, and other commands `lab`."""

    def run_callback(self, ctx: click.Context) -> Any:
        with scale.use_scale(ctx.params.pop("scale", 1)):
            return super().run_callback(ctx)

    def get_required_extra(self, package: str) -> str:
        is_recipe = any(parameter.name == "scale" for parameter in self.params)
        return "train" if is_recipe or package in ("torch", "transformers", "piper") else "lab"


class Group(common.Group):
    command_class = LabCommand


command = partial(click.command, cls=LabCommand)


def get_bundle_directory(context: CommandContext) -> str:
    return context.settings.analysis.models
